"""Reads lists and manifests as tables of text, and matches their headers to our fields."""
