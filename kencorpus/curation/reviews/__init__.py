"""Reviewers' decisions: their file format, how they are combined, and how they are applied."""
