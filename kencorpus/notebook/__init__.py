"""Clips to hear in a notebook."""
