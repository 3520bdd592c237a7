"""What a clip sounds like, with no model: its fingerprint, and how much of it is speech."""
