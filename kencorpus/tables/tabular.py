"""CSV, TSV and JSON-lines files as people and spreadsheets save them. Every value stays a string."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import polars as pl

from kencorpus.audio.payloads import open_shard
from kencorpus.errors import InputError, name_some
from kencorpus.files import PathLike, read_text_and_encoding, without_surrogates
from kencorpus.normalizers import repair_mojibake
from kencorpus.tables.delimited import AUDIO_NAME, Malformed, Rows, delimited_rows, split_line
from kencorpus.tables.headers import MAX_COLUMNS, Fields, header_key, match_columns
from kencorpus.tables.json_rows import as_json, json_rows
from kencorpus.tables.parquet_columns import as_text, is_scalar

_DELIMITERS = "\t,;|"
_LINES_BEFORE_HEADER = 50
_LINE_BREAK = re.compile(r"\r*\n|\r")


class NoHeader(InputError):
    """No line of the file names the columns that are needed."""


@dataclass(frozen=True)
class Table:
    """A file's rows under its own headers. `columns` maps each field that was found to its header."""

    path: Path
    frame: pl.DataFrame
    lines: pl.Series  # where each row starts, from 1
    columns: dict[str, str]
    malformed: Malformed
    encoding: str

    def field(self, name: str) -> pl.Series:
        """A field's values, all null if the file lacks it."""
        if name in self.columns:
            return self.frame[self.columns[name]].alias(name)
        return pl.Series(name, [None] * len(self.lines), pl.String)


def read_table(
    path: PathLike, fields: Fields, required: Collection[str] = (), *, quoted: bool = True, headerless: bool = False
) -> Table:
    """Read a list whose header names the `required` fields, or any one field if none is required.

    With `quoted=False` a quote is an ordinary character. With `headerless=True` the rows begin at the first
    line that names an audio file, and the columns are called `1`, `2` and so on.
    """
    path = Path(path)
    is_parquet = path.suffix.lower() == ".parquet"
    lines, encoding = ([], "utf-8") if is_parquet else read_lines(path)
    if is_parquet:
        headers, rows, malformed = _parquet_rows(path)
    elif (json_lines := as_json(lines)) is not None:
        headers, rows, malformed = json_rows(path, json_lines)
    else:
        start, delimiter, headers = _first_row(path, lines) if headerless else _header(path, lines, fields, required)
        rows, malformed = delimited_rows(lines, start, delimiter, headers, quoted)
    columns = match_columns(headers, fields)
    if any(name not in columns for name in required):
        raise _no_header(path, headers, fields, required)
    _refuse_twin_columns(path, headers, rows, columns)
    kept = {header: index for index, header in reversed(list(enumerate(headers))) if header}
    values = {header: [row[kept[header]] or None for _, row in rows] for header in headers if header}
    frame = pl.DataFrame(values, schema=dict.fromkeys(values, pl.String))
    return Table(path, frame, pl.Series("line", [line for line, _ in rows], pl.Int64), columns, malformed, encoding)


def read_lines(path: Path) -> tuple[list[str], str]:
    """A list's lines, and the encoding it was in."""
    text, encoding = read_text_and_encoding(path)
    if text.startswith(("PK\x03\x04", "ÐÏ\x11à")):
        raise InputError(f"{path} is a spreadsheet or an archive. Save the list as CSV in UTF-8.")
    if text[:1000].count("\0") > len(text[:1000]) / 10:
        raise InputError(f"{path} holds NUL bytes: it is binary, or UTF-16 with no byte-order mark. Save it as UTF-8.")
    lines = _LINE_BREAK.split(without_surrogates(text).removeprefix("ï»¿").replace("\0", "").rstrip("\x1a"))
    if "1252" in encoding:
        # One stray byte makes the whole of a UTF-8 file read as cp1252. Undo that for the rest of it.
        lines = [line if line.isascii() else repair_mojibake(line) for line in lines]
    return lines, encoding.removeprefix("sloppy-")


def _parquet_rows(path: Path) -> tuple[list[str], Rows, Malformed]:
    with open_shard(str(path)) as file:
        table = file.read(columns=[field.name for field in file.schema_arrow if is_scalar(field.type)])
        frame = as_text(table).fill_null("")
    return frame.columns, [(number, list(row)) for number, row in enumerate(frame.iter_rows())], []


def _opening_lines(lines: list[str]) -> list[tuple[int, str]]:
    return list(islice(((index, line) for index, line in enumerate(lines) if line.strip()), _LINES_BEFORE_HEADER))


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


def _first_row(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    opening = _opening_lines(lines)
    rows = [(index, line) for index, line in opening if AUDIO_NAME.search(line)] or opening
    # Transcripts hold commas and semicolons, so tabs and bars are tried first.
    for delimiter in "\t|;,":
        widths = [len(split_line(line, delimiter)) for _, line in rows]
        if not widths or sum(width > 1 for width in widths) < 0.9 * len(widths):
            continue
        width, start = max(sorted(set(widths)), key=widths.count), rows[0][0]
        above = [split_line(line, delimiter) for index, line in opening if index < start]
        if width <= MAX_COLUMNS and not (above and sum(map(bool, above[-1])) >= width):
            return start, delimiter, [str(number + 1) for number in range(width)]
        break
    raise NoHeader(f"{path} is not a list of audio files and transcripts.")


def _no_header(path: Path, headers: Sequence[str], fields: Fields, required: Collection[str]) -> NoHeader:
    found = match_columns(headers, fields)
    missing = [name for name in required or fields if name not in found]
    wanted = " and none for ".join(f"{name} (such as {' or '.join(fields[name][:2])})" for name in missing)
    seen = f"Its columns are: {name_some((header[:40] for header in headers), 12)}." if headers else "It is empty."
    return NoHeader(f"{path} has no column for {wanted}. {seen}")


def _refuse_twin_columns(path: Path, headers: list[str], rows: Rows, columns: dict[str, str]) -> None:
    for header in columns.values():
        first, *twins = [index for index, other in enumerate(headers) if header_key(other) == header_key(header)]
        if any(row[twin] != row[first] for twin in twins for _, row in rows):
            raise InputError(f"{path} has two different columns named {header!r}. Rename or delete one.")
