"""Writes and reads the ledger's `suspect_word` flags, each of which names one word of a label and its time."""

import polars as pl

from kencorpus.ledgers.decisions import decide

SUSPECT_WORD = "suspect_word"

SUSPECT_WORDS = {
    "id": pl.String,
    # The label's word, which may be wrong or not spoken. Null if a word was spoken there that the label lacks.
    "word": pl.String,
    # Its index in `text.split()`, from 0. A missing word would be inserted at this index.
    "position": pl.Int64,
    # In seconds from the start of the clip or piece.
    "start": pl.Float64,
    "end": pl.Float64,
    # How badly the word fits. The higher it is, the likelier is a real fault.
    "score": pl.Float64,
}

_DETAIL = r"^(?:a missing )?word (?<number>\d+) .*?(?<start>[\d.]+) to (?<end>[\d.]+) s .*score (?<score>[\d.]+)\)$"


def flag_suspect_words(suspects: pl.DataFrame) -> pl.DataFrame:
    """The decisions for a table with the columns of `SUSPECT_WORDS`."""
    values = (pl.col("position") + 1, *(pl.col(name).round(2) for name in ("start", "end", "score")))
    wrong = pl.format("word {} does not fit the sound from {} to {} s (score {})", *values)
    missing = pl.format("a missing word {} may be spoken from {} to {} s (score {})", *values)
    detail = pl.when(pl.col("word").is_null()).then(missing).otherwise(wrong)
    return decide(suspects, "flag", SUSPECT_WORD, before=pl.col("word"), detail=detail)


def read_suspect_words(entries: pl.DataFrame) -> pl.DataFrame:
    """The suspect words in a ledger's table, the worst first. A clip or piece has at most one."""
    flags = entries.filter(action="flag", reason=SUSPECT_WORD)
    parts = flags.select("id", word="before", parts=pl.col("detail").str.extract_groups(_DETAIL)).unnest("parts")
    # A user's own rule may have the same name, and its flags name no word.
    parts = parts.drop_nulls("number").with_columns(position=pl.col("number").cast(pl.Int64) - 1)
    suspects = parts.select(pl.col(name).cast(dtype) for name, dtype in SUSPECT_WORDS.items())
    return suspects.sort("score", "id", descending=[True, False])
