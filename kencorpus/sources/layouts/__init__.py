"""A reader for each layout of corpus. Each lists a source's rows without reading any audio."""
