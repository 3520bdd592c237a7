"""The stretch of its file that a list's row means, where that is not the whole file."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import permutations

import polars as pl

from kencorpus.audio.decoding import decode
from kencorpus.audio.payloads import file_payload
from kencorpus.audio.sound import MAX_RECORDING_SECONDS, AudioFault
from kencorpus.errors import InputError, name_some
from kencorpus.reports import Finding
from kencorpus.sources.listing import notice
from kencorpus.tables.columns import in_seconds, naming, seconds
from kencorpus.tables.contents import kind_of
from kencorpus.tables.tabular import Table

_FILES_PROBED = 5
_SLACK_SECONDS = 0.5
_SHARE_IN_PLACE = 0.8
_MOST_COLUMNS_PAIRED = 8
_TWO_TIMES = r"^[\[(\"]*\d[\d.:]*\"?(?:\s*(?:-+>?|–|,|to)\s*|\s+)\"?\d[\d.:]*[\])\"]*$"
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
    if "start" in named:
        given -= {"offset"}
    first = values["offset" if "offset" in given else "start"]
    by_length = "end" not in given or given >= {"offset", "duration"}
    last = values["duration" if by_length else "end"]
    start = seconds(first)
    end = start + seconds(last) if by_length else seconds(last)
    is_unreadable = first.is_not_null() & (start.is_null() | (last.is_not_null() & end.is_null()))
    is_bad = is_unreadable | (end < start).fill_null(False)
    spans = pl.DataFrame({"span_start": start, "span_end": end, "is_bad": is_bad})
    rows = spans.with_columns(file=pl.Series(files, dtype=pl.String), text=values["text"])
    has_ends = bool(given & {"end", "duration"})
    if "offset" in given and (has_ends or not _is_cut_up(rows)):
        return spans, []
    if "start" in given and has_ends and _are_spans(rows):
        # Among spans of one recording, a row with a blank time would be given all the rest of it.
        is_blank = end.is_null() & rows["file"].is_duplicated() & rows["file"].is_not_null()
        return spans.with_columns(is_bad=is_bad | is_blank), []
    whole = spans.clear(spans.height).with_columns(is_bad=False)
    if named.get("start") == "":
        return whole, []
    return whole, _unused_times(table, rows, were_probed="start" in given and has_ends)


def _is_cut_up(rows: pl.DataFrame) -> bool:
    """Whether most rows share their file with rows of other words."""
    found = rows.drop_nulls("file")
    return found.filter(pl.col("text").n_unique().over("file") > 1).height > found.height / 2


def _unused_times(table: Table, rows: pl.DataFrame, were_probed: bool) -> list[Finding]:
    """Refuses rows that share a recording and may say which part of it each is."""
    taken = [header for field, header in table.columns.items() if field not in ("offset", "start", "end", "duration")]
    free = [values for values in table.frame if values.name not in taken]
    numbers = [values.name for values in free if kind_of(values) in ("number", "duration")]
    hinted = list(filter(_HINTS_AT_TIMES.search, numbers))
    if _is_cut_up(rows):
        ranges = [values.name for values in free if values.str.contains(_TWO_TIMES).sum() > len(values) / 2]
        if hinted or ranges or len(numbers) > 1:
            raise InputError(
                f"Rows of {table.path} share recordings, and it is not clear where each starts and ends. Times may be "
                f"in: {name_some(dict.fromkeys(numbers + ranges))}. {_advice(table, numbers, rows['file'])} "
                f"If each row is a whole file, add {naming(start='')}."
            )
    if not hinted or were_probed:
        return []
    message = f"The times under {name_some(hinted)} in {table.path.name} were not used: each row is a whole file."
    remedy = "To cut by them, write them in seconds and add --column start=NAME --column end=NAME."
    return [notice("unused_times", len(hinted), message, remedy)]


def _advice(table: Table, numbers: list[str], files: pl.Series) -> str:
    """Names two columns only if they give spans that follow one another inside their recording."""
    file = files.drop_nulls().mode().sort()[0]
    rows = table.frame.filter(files == file)
    length = _length(file) or MAX_RECORDING_SECONDS
    for field in ("end", "duration"):
        for first, last in permutations(numbers[:_MOST_COLUMNS_PAIRED], 2):
            start, other = (seconds(in_seconds(rows[header], header)) for header in (first, last))
            spans = pl.DataFrame({"start": start, "end": other if field == "end" else start + other}).sort("start")
            limit = pl.col("start").shift(-1).fill_null(length) + _SLACK_SECONDS
            is_in_place = (pl.col("start") < pl.col("end")) & (pl.col("end") <= limit)
            if start.is_unique().all() and spans.select(is_in_place.mean() > _SHARE_IN_PLACE).item():
                return f"If these are right, add {naming(start=first, **{field: last})}."
    return "Write each row's times in seconds, in two columns called start and end."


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
