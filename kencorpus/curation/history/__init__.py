"""What outlasts a build: what was held out or trained on, what people decided, and who withdrew."""
