"""Plumbing that knows nothing about speech: files, safe output, workers, progress, caches and the hub."""
