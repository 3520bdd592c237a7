"""Cuts long clips into pieces."""
