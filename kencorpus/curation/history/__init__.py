"""What later builds must remember: what was held out or trained on, what people decided, and who withdrew."""
