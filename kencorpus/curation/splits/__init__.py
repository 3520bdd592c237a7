"""Assigns rows to splits, and draws training samples."""
