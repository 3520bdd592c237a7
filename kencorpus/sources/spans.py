"""The stretch of its file that a list's row means, where that is not the whole file."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import polars as pl

from kencorpus.audio.decoding import decode
from kencorpus.audio.payloads import file_payload
from kencorpus.audio.sound import MAX_RECORDING_SECONDS, AudioFault
from kencorpus.errors import InputError, name_some
from kencorpus.reports import Finding
from kencorpus.sources.listing import notice
from kencorpus.tables.columns import naming, seconds
from kencorpus.tables.contents import kind_of
from kencorpus.tables.tabular import Table

_FILES_PROBED = 5
_SLACK_SECONDS = 0.5
_HINTS_AT_TIMES = re.compile(r"(?i)start|begin|onset|offset|stop|(?<![a-z])end")


def read_spans(
    table: Table, values: Mapping[str, pl.Series], files: Sequence[str | None], named: Mapping[str, str]
) -> tuple[pl.DataFrame, list[Finding]]:
    """`span_start`, `span_end` and `is_bad`, from a start or NeMo's `offset`, with an end or a duration."""
    given = {field for field in ("offset", "start", "end", "duration") if values[field].is_not_null().any()}
    is_onset = table.columns.get("start", "").lower().startswith("onset") and "end" not in given
    if is_onset and "offset" in given:
        # After an onset, the offset is where the sound stops.
        values = {**values, "end": values["offset"]}
        given = given - {"offset"} | {"end"}
    first = values["offset" if "offset" in given else "start"]
    by_length = "end" not in given or given >= {"offset", "duration"}
    last = values["duration" if by_length else "end"]
    start = seconds(first)
    end = start + seconds(last) if by_length else seconds(last)
    is_unreadable = first.is_not_null() & (start.is_null() | (last.is_not_null() & end.is_null()))
    is_bad = is_unreadable | (end < start).fill_null(False)
    spans = pl.DataFrame({"span_start": start, "span_end": end, "is_bad": is_bad})
    rows = spans.with_columns(file=pl.Series(files, dtype=pl.String), text=values["text"])
    if "offset" in given:
        return spans, []
    if given > {"start"} and _are_spans(rows):
        # Among spans of one recording, a row with a blank time would be given all the rest of it.
        is_blank = end.is_null() & rows["file"].is_duplicated() & rows["file"].is_not_null()
        return spans.with_columns(is_bad=is_bad | is_blank), []
    whole = spans.clear(spans.height).with_columns(is_bad=False)
    return whole, [] if named.get("start") == "" else _unused_times(table, rows, given)


def _unused_times(table: Table, rows: pl.DataFrame, given: set[str]) -> list[Finding]:
    """Refuses rows that share a recording and may say which part of it each is."""
    times = [table.columns.get(field) for field in ("start", "end", "duration")]
    others = set(table.columns.values()) - set(times)
    numbers = [each.name for each in table.frame if each.name not in others and kind_of(each) in ("number", "duration")]
    hinted = list(filter(_HINTS_AT_TIMES.search, numbers))
    found = rows.drop_nulls("file")
    is_cut_up = found.filter(pl.col("text").n_unique().over("file") > 1).height > found.height / 2
    if is_cut_up and (hinted or len(numbers) > 1):
        pair = (hinted if len(hinted) > 1 else numbers)[-2:]
        advice = f"Name them, as in {naming(start=pair[0], end=pair[1])}" if len(pair) > 1 else "Add a column `end`"
        raise InputError(
            f"Rows of {table.path} share recordings, and no two of its columns are clearly the start and end of each. "
            f"Its numbers are in: {name_some(numbers)}. {advice}, in seconds or under headers that end in ms. "
            f"If each row is a whole file, add {naming(start='')}."
        )
    if not hinted or given > {"start"}:
        return []
    message = f"The times under {name_some(hinted)} in {table.path.name} were not used: each row is a whole file."
    remedy = "To cut by them, write them in seconds and add --column start=NAME --column end=NAME."
    return [notice("unused_times", len(hinted), message, remedy)]


def _are_spans(rows: pl.DataFrame) -> bool:
    """Lists of clips that are already cut often keep each one's times in the recording it came from."""
    times = rows.select("file", "span_start", "span_end").drop_nulls(["file", "span_start"])
    times = times.unique(["file", "span_start"], maintain_order=True)
    probed = times.drop_nulls().head(_FILES_PROBED)
    return bool(times["file"].is_duplicated().any()) or any(_holds_more(*row) for row in probed.iter_rows())


def _holds_more(file: str, start: float, end: float) -> bool:
    length = _length(file)
    return end - _SLACK_SECONDS < length > end - start + _SLACK_SECONDS


def _length(file: str) -> float:
    """From the file's header, where it has one that says."""
    import soundfile

    with suppress(soundfile.SoundFileError):
        return float(soundfile.info(file).duration)
    with suppress(AudioFault):
        return decode(file_payload(file), MAX_RECORDING_SECONDS).seconds
    return 0.0
