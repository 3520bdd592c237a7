"""The stretch of its file that a list's row means, where that is not the whole file."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import polars as pl

from kencorpus.audio.decoding import decode
from kencorpus.audio.payloads import file_payload
from kencorpus.audio.sound import MAX_RECORDING_SECONDS, AudioFault
from kencorpus.tables.columns import seconds

_FILES_PROBED = 5
_SLACK_SECONDS = 0.5


def read_spans(values: Mapping[str, pl.Series], files: Sequence[str | None]) -> pl.DataFrame:
    """`span_start` and `span_end` from NeMo's `offset` and `duration` or from `start` and `end`, and `is_bad`."""
    if values["offset"].is_not_null().any():
        first, last = values["offset"], values["duration"]
        start, end = seconds(first), seconds(first) + seconds(last)
    else:
        first, last = values["start"], values["end"]
        start, end = seconds(first), seconds(last)
        if not _are_spans(pl.DataFrame({"file": pl.Series(files, dtype=pl.String), "start": start, "end": end})):
            first = last = first.clear(len(first))
            start = end = start.clear(len(start))
    is_unreadable = first.is_not_null() & (start.is_null() | (last.is_not_null() & end.is_null()))
    return pl.DataFrame(
        {"span_start": start, "span_end": end, "is_bad": is_unreadable | (end < start).fill_null(False)}
    )


def _are_spans(times: pl.DataFrame) -> bool:
    """Lists of clips that are already cut often keep each one's times in the recording it came from."""
    times = times.drop_nulls(["file", "start"]).unique(["file", "start"], maintain_order=True)
    probed = times.drop_nulls().head(_FILES_PROBED)
    return bool(times["file"].is_duplicated().any()) or any(_holds_more(*row) for row in probed.iter_rows())


def _holds_more(file: str, start: float, end: float) -> bool:
    with suppress(AudioFault):
        length = decode(file_payload(file), MAX_RECORDING_SECONDS).seconds
        return end - _SLACK_SECONDS < length > end - start + _SLACK_SECONDS
    return False
