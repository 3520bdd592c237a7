"""What the columns of lists, manifests and shards are called, and the units that their headers name."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import polars as pl

from kencorpus.errors import InputError, shell_quote

# Each of our fields, with the headers that mean it, the best first.
Fields = Mapping[str, Sequence[str]]

MAX_COLUMNS = 1000

_TIMES = ("duration", "offset", "start", "end")
_UNITS = {("ms", "msec", "millis", "milliseconds"): 1000, ("min", "mins", "minutes"): 1 / 60}
# Praat's `tmin` and `xmin` are not minutes, and ELAN's `ss.msec` are not milliseconds.
_IN_SECONDS = re.compile(r"(?i)(?<![a-z])(?:[tx]_?min|ss\.ms(?:ec)?)\W*$")
# `Start (samples)` is not `start`.
_NOTE_IN_BRACKETS = re.compile(r"(?i)[(\[](?!\s*(?:sample|frame))[^][()]*[)\]]")
_COPIED_FIELDS = ("id", "speaker", "split", "source_split", "language", "dialect", "gender", "type", "domain")


def _with_units(*names: str) -> tuple[str, ...]:
    endings = ("", "_s", "_sec", "_secs", "_seconds", "_ms", "_msec", "_millis", "_milliseconds")
    return tuple(f"{name}{time}{ending}" for name in names for time in ("", "_time") for ending in endings)


FIELDS: Fields = {
    "audio": (
        *("path", "audio_filepath", "filepath", "audio_path", "wav_path", "wav_filename", "audio_file", "audio"),
        *("audio_filename", "wav_file", "wav", "file", "file_name", "mediaPathId", "clip", "recording"),
    ),
    # A build's manifest has both `raw_text` and `text`, and a policy always starts from the raw one.
    "text": ("raw_text", "text", "transcription", "transcript", "sentence", "utterance", "normalized_text", "label"),
    "id": ("id", "audio_id", "utt_id", "utterance_id", "clip_id"),
    "speaker": ("speaker", "speaker_id", "recorder_uuid", "client_id", "spk", "spk_id", "speaker_name", "recorder"),
    "split": ("split", "subset", "set", "partition"),
    "source_split": ("source_split",),
    "language": ("language", "locale", "lang", "language_code", "language_name", "lang_code", "lugha"),
    "dialect": ("dialect", "sentenceDialect", "accent", "accents", "variant"),
    "gender": ("gender", "sex"),
    "type": ("type",),
    "domain": ("domain", "topic"),
    "decision": ("decision", "verdict", "review_status", "status"),
    "channel": ("channel", "channel_id", "audio_channel"),
    "duration": (*_with_units("duration", "dur"), "seconds"),
    "offset": _with_units("offset"),
    "start": _with_units("start", "begin", "onset", "from", "t_start", "tmin", "xmin", "segment_start", "time_start"),
    "end": _with_units("end", "stop", "finish", "to", "t_end", "tmax", "xmax", "segment_end", "time_end"),
}


def match_columns(headers: Sequence[str], fields: Fields) -> dict[str, str]:
    """The header for each field. One with a note in brackets counts only if it is the only header that matches.

    >>> match_columns(["Text (English)", "Text (Swahili)", "Speaker (id)"], {"text": ["text"], "who": ["speaker"]})
    {'who': 'Speaker (id)'}
    """
    plain = {header_key(header): header for header in reversed(headers)}
    starts = [header_key(re.sub(_NOTE_IN_BRACKETS, "", header)) for header in headers]
    counts = Counter(starts)
    noted = {start: header for start, header in zip(starts, headers, strict=True) if counts[start] == 1}
    matches = {}
    for name, names in fields.items():
        ranks = _ranks(tuple(names))
        if by_key := next((each for each in (plain, noted) if ranks.keys() & each.keys()), None):
            matches[name] = by_key[min(ranks.keys() & by_key.keys(), key=ranks.__getitem__)]
    return matches


def text_headers(headers: Sequence[str]) -> list[str]:
    """All the headers that are usual for transcripts."""
    return [header for header in headers if header_key(header) in _ranks(tuple(FIELDS["text"]))]


def fields_with(columns: Mapping[str, str]) -> Fields:
    """FIELDS, with the user's headers in place of the usual ones. A blank header gives its field no column."""
    if unknown := [name for name in columns if name not in FIELDS]:
        raise InputError(f"There is no field {unknown[0]!r}. You can name a column for: {', '.join(FIELDS)}.")
    taken = {header.casefold() for header in columns.values()}
    usual: dict[str, Sequence[str]] = {
        name: [header for header in headers if header.casefold() not in taken] for name, headers in FIELDS.items()
    }
    return usual | {name: [header] if header else [] for name, header in columns.items()}


def header_key(header: str) -> str:
    """A header without its case, spacing and punctuation.

    >>> header_key(" Speaker ID"), header_key("Duration (s)")
    ('speakerid', 'durations')
    """
    return re.sub(r"[\W_]", "", header).casefold()


def naming(**headers: str) -> str:
    """The options that name these columns, ready to paste.

    >>> naming(text="What was said", language="")
    "--column text='What was said' --column language="
    """
    return " ".join(f"--column {field}={header and shell_quote(header)}" for field, header in headers.items())


def field_values(frame: pl.DataFrame, columns: Mapping[str, str], named: Collection[str]) -> dict[str, pl.Series]:
    """Each field's values as text, all null where the source lacks it. Times are in seconds."""
    nulls = pl.Series([None] * frame.height, dtype=pl.String)
    values = {field: (frame[columns[field]] if field in columns else nulls).alias(field) for field in FIELDS}
    if columns["text"] == "raw_text" and "text" in frame and "text" not in named:
        values["text"] = values["text"].fill_null(frame["text"])
    return values | {field: in_seconds(values[field], columns.get(field, "")) for field in _TIMES}


def plain_fields(values: Mapping[str, pl.Series]) -> list[pl.Series]:
    """The fields that go into the clip table as they are, under its names."""
    renamed = [values["text"].alias("raw_text"), seconds(values["duration"]).alias("listed_duration")]
    return [*(values[name] for name in _COPIED_FIELDS), *renamed]


def in_seconds(values: pl.Series, header: str) -> pl.Series:
    """Convert times from the unit that their header names to seconds, as text. Other values are unchanged."""
    values = values.cast(pl.String)
    if _IN_SECONDS.search(header):
        return values
    for ending, to_a_second in _UNITS.items():
        if header_key(header).endswith(ending):
            numbers = seconds(values.set(values.str.contains(":").fill_null(False), None))
            return (numbers / to_a_second).cast(pl.String).fill_null(values).alias(values.name)
    return values


def seconds(values: pl.Series) -> pl.Series:
    """Times written as `3.5`, `3,5` or `0:03.5`. Anything else is null."""
    parts = values.cast(pl.String).str.replace(",", ".").str.extract_groups(r"^(?:(?:(\d+):)?(\d+):)?([^:]+)$")
    hours, minutes, rest = (part.cast(pl.Float64, strict=False) for part in parts.struct.unnest())
    total = hours.fill_null(0) * 3600 + minutes.fill_null(0) * 60 + rest
    return pl.select(pl.when(total.is_finite() & (total >= 0)).then(total)).to_series()


def file_stem(path: pl.Expr) -> pl.Expr:
    """A path's last part without its extension, for either kind of slash."""
    return path.str.extract(r"([^/\\]*)$").str.replace(r"\.[A-Za-z][A-Za-z0-9]{1,3}$|\.3gp$", "")


@lru_cache(maxsize=256)
def _ranks(names: tuple[str, ...]) -> dict[str, int]:
    """Cached, because the first lines of every text file in a folder are matched against the same names."""
    return {header_key(name): rank for rank, name in reversed(list(enumerate(names)))}
