"""Lists the rows of a corpus, with the location of each row's audio, without decoding any audio."""
