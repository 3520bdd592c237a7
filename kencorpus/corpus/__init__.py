"""The Corpus, and the functions that build, open, audit and compare corpora."""
