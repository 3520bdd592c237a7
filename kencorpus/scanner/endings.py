"""Where a file leaves its end in doubt, its label decides: words that cannot be said in the time show missing audio."""

import math
from collections.abc import Callable

import polars as pl

from kencorpus.audio.endings import OPEN_ENDING
from kencorpus.audio.sound import WAV_TAIL
from kencorpus.schema import cannot_be_said

_MARKERS_AND_PUNCTUATION = r"\[[^\[\]]*\]|<[^<>]*>|[^\w\s]"
_WORDS = pl.col("raw_text").str.replace_all(_MARKERS_AND_PUNCTUATION, "").str.replace_all(r"\s+", " ").str.strip_chars()
_LABEL_CANNOT_FIT = cannot_be_said(_WORDS.str.len_chars(), pl.col("duration"))


def with_settled_endings(clips: pl.DataFrame, measured: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
    """A row that needs its WAV file's tail becomes a span that reaches into it, and is `measured` again."""
    cut = _short_of_their_labels(clips, OPEN_ENDING).with_columns(
        audio_fault=pl.lit("truncated_audio"),
        audio_note=pl.lit("the file has no proper end, and is too short for its label"),
    )
    settled = [cut]
    if (tailed := _short_of_their_labels(clips, WAV_TAIL)).height:
        whole = measured(tailed.with_columns(pl.col("span_start").fill_null(0.0), span_end=math.inf))
        whole = whole.filter(pl.col("audio_fault").is_null(), ~_LABEL_CANNOT_FIT)
        settled.append(whole.with_columns(span_end=pl.col("span_start") + pl.col("duration")))
    changed = pl.concat(settled)
    if changed.is_empty():
        return clips
    others = clips.with_row_index("_row").join(changed, on="_row", how="anti")
    return pl.concat([others, changed]).sort("_row").drop("_row")


def _short_of_their_labels(clips: pl.DataFrame, flag: str) -> pl.DataFrame:
    flagged = clips.with_row_index("_row").filter(pl.col("audio_repairs").list.contains(flag))
    return flagged.filter(pl.col("span_end").is_null(), _LABEL_CANNOT_FIT)
