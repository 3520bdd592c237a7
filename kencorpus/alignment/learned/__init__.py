"""An aligner that learns a language from a corpus's own short clips."""
