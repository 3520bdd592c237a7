"""Infers what a source does not state: its columns, splits, languages and plain texts."""
