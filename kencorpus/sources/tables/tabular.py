"""Reads lists as people save them (CSV, JSON, parquet, spreadsheets), and NeMo manifests, as tables of strings."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from kencorpus.base.files import PathLike, read_text_and_encoding, user_path, without_surrogates
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers.schema import TRAITS
from kencorpus.ledgers.traits import unify_traits
from kencorpus.sources.tables import parsing
from kencorpus.sources.tables.headers import FIELDS, MAX_COLUMNS, Fields, header_key, in_seconds, match_columns
from kencorpus.sources.tables.parquet_columns import read_scalars
from kencorpus.sources.tables.parsing import AUDIO_NAME, LINES_BEFORE_HEADER, Malformed, is_json, split_line
from kencorpus.sources.tables.workbooks import WORKBOOK_SUFFIXES, workbook_lines

LIST_SUFFIXES = (".csv", ".tsv", ".psv", ".jsonl", ".ndjson", ".json", ".parquet")

_DELIMITERS = "\t,;|"
_LINE_BREAK = re.compile(r"\r*\n|\r")

_MANIFEST_TIMES = ("duration", "offset", "parent_offset")


class NoHeader(InputError):
    """No line of the file names the columns that are needed. `headers` is the likeliest such line."""

    def __init__(self, message: str, headers: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.headers = list(headers)


@dataclass(frozen=True)
class Table:
    """A file's rows under its own headers. `columns` maps each field that was found to its header."""

    path: Path
    frame: pl.DataFrame
    lines: pl.Series  # where each row starts, from 1
    columns: dict[str, str]
    malformed: Malformed
    encoding: str
    is_json: bool

    def field(self, name: str) -> pl.Series:
        """A field's values, all null if the file lacks it."""
        if name in self.columns:
            return self.frame[self.columns[name]].alias(name)
        return pl.Series(name, [None] * len(self.lines), pl.String)


def read_table(
    path: PathLike,
    fields: Fields,
    required: Collection[str] = (),
    *,
    quoted: bool = True,
    headerless: bool = False,
    cells: pl.DataFrame | None = None,
) -> Table:
    """Read a list whose header names the `required` fields, or any one field if none is required.

    With `quoted=False` a quote is an ordinary character. With `headerless=True` the rows begin at the first
    line that names an audio file, and the columns are called `1`, `2` and so on. Given `cells`, no file is read.
    """
    path = user_path(path)
    frame, numbers, malformed, encoding, was_json = _cells(path, fields, required, quoted, headerless, cells)
    # One column at a time, so that a large table is never held twice.
    for place in range(frame.width):
        frame.replace_column(place, frame.to_series(place).str.strip_chars().replace("", None))
    columns = match_columns(frame.columns, fields)
    if any(name not in columns for name in required):
        raise _no_header(path, frame.columns, fields, required)
    frame = _with_duplicate_columns_merged(path, frame, columns.values())
    return Table(path, frame, pl.Series("line", numbers, pl.Int64), columns, malformed, encoding, was_json)


def has_header(lines: list[str], fields: Fields, required: Collection[str]) -> bool:
    with suppress(NoHeader):
        return bool(_header(Path(), lines, fields, required))
    return False


def read_lines(path: Path) -> tuple[list[str], str]:
    """A list's lines, and the encoding it was in."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return workbook_lines(path), "utf-8"
    text, encoding = read_text_and_encoding(path)
    if text.startswith(("PK\x03\x04", "ÐÏ\x11à")):
        raise InputError(f"{path} is a spreadsheet or an archive, not a text file. Save the list as CSV in UTF-8.")
    if text[:1000].count("\0") > len(text[:1000]) / 10:
        raise InputError(
            f"{path} holds NUL bytes, so it is a binary file, or UTF-16 with no byte-order mark. Save it as UTF-8."
        )
    lines = _LINE_BREAK.split(without_surrogates(text).removeprefix("ï»¿").replace("\0", "").rstrip("\x1a"))
    return lines, encoding.removeprefix("sloppy-")


def read_manifest(path: PathLike) -> pl.DataFrame:
    """A column for each key, with no row skipped. Times are floats, and the rest is text, so that `007` is not 7."""
    path = user_path(path)
    rows, lines, malformed = parsing.streamed_json_rows(path) or parsing.json_rows(path, read_lines(path)[0])
    refuse_malformed(path, malformed)
    for key in filter(rows.columns.__contains__, _MANIFEST_TIMES):
        times = rows[key].cast(pl.Float64, strict=False)
        bad = (times.is_null() & rows[key].is_not_null()).arg_true()
        refuse_malformed(path, [(lines[row], f"its {key} is not a number", "") for row in bad])
        rows = rows.with_columns(times)
    return rows


def manifest_rows(path: PathLike) -> pl.DataFrame:
    """A manifest's keys, and these columns, which are null where it lacks them.

    `id`, the `TRAITS`, and `duration` and `offset` in seconds come from any of their usual names. `text`, `raw_text`
    and `audio_filepath` are unchanged, and `audio` is the whole path.
    """
    rows = read_manifest(path)
    nulls = pl.Series([None] * rows.height, dtype=pl.String)
    fields = {key: rows.get_column(key, default=nulls) for key in ("text", "raw_text", "audio_filepath")}
    for field in ("id", *TRAITS):
        # Manifests that were joined may spell one key in several ways.
        keys = [key for name in FIELDS[field] for key in rows.columns if header_key(key) == header_key(name)]
        filled = (rows[key].str.strip_chars().replace("", None) for key in keys)
        fields[field] = pl.select(pl.coalesce(*filled, nulls)).to_series()
    times = match_columns(rows.columns, FIELDS)
    for field in ("duration", "offset"):
        values = in_seconds(rows[times[field]], times[field]) if field in times else nulls
        fields[field] = values.cast(pl.Float64, strict=False)
    folder = user_path(path).absolute().parent
    fields["audio"] = pl.Series([name and str(folder / name) for name in fields["audio_filepath"]], dtype=pl.String)
    return unify_traits(pl.DataFrame({**rows.to_dict(), **fields}))


def refuse_malformed(path: Path, malformed: Malformed) -> None:
    """Refuse a file in which no row may be skipped."""
    if malformed:
        line, fault, _ = malformed[0]
        others = f" ({counted(len(malformed), 'line')} in all)" if len(malformed) > 1 else ""
        raise InputError(f"Line {line} of {path} cannot be read{others}: {fault}. Fix or remove that line.")


def _cells(
    path: Path, fields: Fields, required: Collection[str], quoted: bool, headerless: bool, cells: pl.DataFrame | None
) -> tuple[pl.DataFrame, list[int], Malformed, str, bool]:
    if cells is not None or path.suffix.lower() == ".parquet":
        frame = read_scalars(path) if cells is None else cells.clone()
        return frame, list(range(frame.height)), [], "utf-8", False
    if streamed := parsing.streamed_json_rows(path):
        return *streamed, "utf-8", True
    lines, encoding = read_lines(path)
    if is_json(lines):
        return *parsing.json_rows(path, lines), encoding, True
    header = _first_row(path, lines) if headerless else _header(path, lines, fields, required)
    return *parsing.delimited_rows(lines, *header, quoted), encoding, False


def _first_row(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    opening = _opening_lines(lines)
    rows = [(index, line) for index, line in opening if AUDIO_NAME.search(line)] or opening
    # Transcripts hold commas and semicolons, so tabs and bars are tried first.
    for delimiter in "\t|;,":
        widths = [len(split_line(line, delimiter)) for _, line in rows]
        if not widths or sum(width > 1 for width in widths) < 0.9 * len(widths):
            continue
        width = max(sorted(set(widths)), key=widths.count)
        start = rows[0][0]
        above = [split_line(line, delimiter) for index, line in opening if index < start]
        if width <= MAX_COLUMNS and not (above and sum(map(bool, above[-1])) >= width):
            return start, delimiter, [str(number + 1) for number in range(width)]
        break
    raise NoHeader(f"{path} is not a list of audio files and transcripts.")


def _opening_lines(lines: list[str]) -> list[tuple[int, str]]:
    return list(islice(((index, line) for index, line in enumerate(lines) if line.strip()), LINES_BEFORE_HEADER))


def _header(path: Path, lines: list[str], fields: Fields, required: Collection[str]) -> tuple[int, str, list[str]]:
    widest: list[str] = []
    for position, (index, line) in enumerate(_opening_lines(lines)):
        candidates = [(delimiter, split_line(line, delimiter)) for delimiter in _DELIMITERS]
        delimiter, headers = max(candidates, key=lambda pair: (len(match_columns(pair[1], fields)), len(pair[1])))
        found = match_columns(headers, fields)
        if found and all(name in found for name in required):
            if len(headers) > MAX_COLUMNS:
                raise InputError(f"{path} has over {MAX_COLUMNS:,} columns. Delete those that are not needed.")
            return index + 1, delimiter, headers
        if position == 0 or len(widest) < 2:
            widest = headers
    raise _no_header(path, widest, fields, required)


def _no_header(path: Path, headers: Sequence[str], fields: Fields, required: Collection[str]) -> NoHeader:
    found = match_columns(headers, fields)
    missing = [name for name in required or fields if name not in found]
    wanted = " and none for ".join(f"{name} (such as {' or '.join(fields[name][:2])})" for name in missing[:3])
    seen = f"Its columns are: {name_some((header[:40] for header in headers), 12)}." if headers else "It is empty."
    return NoHeader(f"{path} has no column for {wanted}. {seen}", headers)


def _with_duplicate_columns_merged(path: Path, frame: pl.DataFrame, headers: Iterable[str]) -> pl.DataFrame:
    """Lists that were joined may have both `Text` and `text`, with one of them filled in each row."""
    for header in headers:
        key = header_key(header)
        for duplicate in [other for other in frame.columns if other != header and header_key(other) == key]:
            if (frame[duplicate] != frame[header]).any():
                raise InputError(f"{path} has two different columns named {header!r}. Rename or delete one.")
            frame = frame.with_columns(frame[header].fill_null(frame[duplicate])).drop(pl.selectors.by_name(duplicate))
    return frame
