"""Parses CSV-like text and JSON into rows of strings. A stray quote or field spoils only its own row."""

import csv
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.audio import AUDIO_SUFFIXES
from kencorpus.base.files import MAX_TEXT_FILE_BYTES, without_surrogates
from kencorpus.errors import InputError
from kencorpus.sources.tables.headers import MAX_COLUMNS

# For each line that cannot be read as a row: its number, what is wrong and its text.
Malformed = list[tuple[int, str, str]]

AUDIO_NAME = re.compile(rf"\.(?:{'|'.join(AUDIO_SUFFIXES)})\b", re.IGNORECASE)

LINES_BEFORE_HEADER = 50
_LINES_IN_A_CELL = 200

# An over-long transcript must not stop the parser. Its row is rejected later.
csv.field_size_limit(2**31 - 1)

_COMMENT_STARTS = ("#", "//", "```")
_ROWS_AT_ONCE = 20_000
# Numbers stay as they were typed, and the NaN that pandas writes for a blank becomes null.
_parse_json = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False).decode


def delimited_rows(
    lines: list[str], start: int, delimiter: str, headers: list[str], quoted: bool
) -> tuple[pl.DataFrame, list[int], Malformed]:
    """A column for each header, the first line of each row, and the lines that cannot be read."""
    records = list(_records(lines, start, delimiter, len(headers), quoted))
    width = len(headers)
    named_width = max(place for place, header in enumerate(headers) if header) + 1
    # An extra separator at a row's end is harmless, unless it may be a blank last cell that was pushed to the right.
    usual = max(width, min((len(cells) for _, cells in records), default=width))
    last_is_blank = any(not cells[named_width - 1] for _, cells in records if named_width <= len(cells) <= usual)
    rows: dict[int, list[str]] = {}
    malformed: Malformed = []
    for place, (number, cells) in enumerate(records):
        if place and _is_broken(records[place - 1], records[place], width):
            continue
        if place + 1 < len(records) and _is_broken(records[place], records[place + 1], width):
            malformed.append((number, "the row is split over two lines; join them", lines[number - 1]))
        elif any(cells[named_width:]) or (last_is_blank and len(cells) > usual):
            fault = (
                f"it has more fields than the header's {named_width}; put quotes around text that has a {delimiter!r}"
            )
            malformed.append((number, fault, lines[number - 1]))
        elif [cells[0].removeprefix("\ufeff"), *cells[1:width]] != headers:
            rows[number] = cells + [""] * (width - len(cells))
    columns: dict[str, list[str]] = {}
    for place, header in enumerate(headers):
        if header:
            columns[header + "_" * headers[:place].count(header)] = [cells[place] for cells in rows.values()]
    return pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String)), list(rows), malformed


def split_line(line: str, delimiter: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def is_json(lines: Iterable[str]) -> bool:
    opening = islice((line for line in lines if line.strip() and not line.startswith(_COMMENT_STARTS)), 3)
    return bool(re.match(r'\s*(\[\s*)?\{\s*"', "".join(opening)))


def json_rows(path: Path, lines: list[str]) -> tuple[pl.DataFrame, list[int], Malformed]:
    """A column for each key, the line of each row, and the lines that cannot be read."""
    lines = ["" if line.startswith(_COMMENT_STARTS) else line for line in lines]
    if not next(filter(str.strip, lines), "").lstrip().startswith("["):
        return _json_table(path, _json_lines(lines))
    try:
        values = _parse_json("\n".join(lines))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}). Fix it, or write one object on each line.") from error
    return _json_table(path, ((number, value, str(value)) for number, value in enumerate(values, 1)))


def streamed_json_rows(path: Path) -> tuple[pl.DataFrame, list[int], Malformed] | None:
    """Like `json_rows`, without holding the file in memory. None unless the file is clean JSON lines in UTF-8."""
    with suppress(OSError, UnicodeDecodeError), path.open(encoding="utf-8", newline="\n") as file:
        if file.read(2) == '{"' and path.stat().st_size <= MAX_TEXT_FILE_BYTES:
            file.seek(0)
            frame, numbers, malformed = _json_table(path, _json_lines(file))
            return None if malformed else (frame, numbers, malformed)
    return None


def _records(lines: list[str], index: int, delimiter: str, width: int, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    """Each record that is not blank, with the number of its first line."""
    while index < len(lines):
        line = lines[index]
        used = 1
        cells = line.split(delimiter)
        if quoted and '"' in line:
            cells, used = _quoted_record(lines, index, delimiter, width) or ([_unquoted(cell) for cell in cells], 1)
        if any(cells := [cell.strip() for cell in cells]):
            yield index + 1, cells
        index += used


def _quoted_record(lines: list[str], index: int, delimiter: str, width: int) -> tuple[list[str], int] | None:
    """A record by CSV's quoting rules and its number of lines, or None if its quotes are only punctuation."""
    line = lines[index]
    # R, Spark and MySQL write a quote inside quotes as \", and people leave a space after the closing one.
    respelt = re.sub(rf'" +(?=[{delimiter}]|$)', '"', line.replace('\\"', '""'))
    needs_it = respelt != line and ('\\"' in line or len(_first_record([line], delimiter)[0]) != width)
    if needs_it and 0 < len(cells := _first_record([respelt], delimiter)[0]) <= width:
        # The parser does not undouble a quote in an unquoted cell, so that is done here.
        return [cell if cell not in respelt else cell.replace('""', '"') for cell in cells], 1
    following = (lines[place] + "\n" for place in range(index, min(index + _LINES_IN_A_CELL, len(lines))))
    cells, used = _first_record(following, delimiter)
    if not cells:
        return None
    # A quote that opens in one row and closes in a later one must not join the rows between into one cell.
    for line in lines[index + 1 : index + used]:
        if line.count(delimiter) >= max(width - 1, 1) and (delimiter in "\t|" or AUDIO_NAME.search(line)):
            return None
    if delimiter in "\t|" and len(cells) < width == lines[index].count(delimiter) + 1:
        return None
    return cells, used


def _first_record(lines: Iterable[str], delimiter: str) -> tuple[list[str], int]:
    """The first record and its number of lines. It has no cells if it breaks the rules of quoting."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return next(reader), reader.line_num
    except csv.Error:
        return [], 1


def _unquoted(cell: str) -> str:
    cell = cell.strip()
    return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell


def _is_broken(first: tuple[int, list[str]], second: tuple[int, list[str]], width: int) -> bool:
    """Whether two short lines are one row with a line break in a cell."""
    if second[0] != first[0] + 1 or len(first[1]) >= width or len(first[1]) + len(second[1]) != width + 1:
        return False
    return sum(bool(AUDIO_NAME.search(" ".join(cells))) for _, cells in (first, second)) == 1


def _json_table(path: Path, values: Iterator[tuple[int, Any, str]]) -> tuple[pl.DataFrame, list[int], Malformed]:
    frames: list[pl.DataFrame] = []
    numbers: list[int] = []
    malformed: Malformed = []
    keys: dict[str, None] = {}
    while batch := list(islice(values, _ROWS_AT_ONCE)):
        rows = [value for _, value, _ in batch if isinstance(value, dict)]
        numbers += [number for number, value, _ in batch if isinstance(value, dict)]
        malformed += [(at, "it is not a JSON object", text) for at, value, text in batch if not isinstance(value, dict)]
        keys |= {key: None for row in rows for key in row}
        if len(keys) > MAX_COLUMNS:
            raise InputError(f"{path} has over {MAX_COLUMNS:,} different keys. Use the same keys in every row.")
        columns = {without_surrogates(key): [_json_cell(row.get(key)) for row in rows] for key in keys}
        frames.append(pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String)))
    return pl.concat(frames or [pl.DataFrame()], how="diagonal"), numbers, malformed


def _json_cell(value: Any) -> str | None:
    if isinstance(value, dict) and isinstance(value.get("path"), str):
        value = value["path"]  # the audio field of a Hugging Face export
    if value is None:
        return None
    return without_surrogates(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _json_lines(lines: Iterable[str]) -> Iterator[tuple[int, Any, str]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield number, _parse_json(line.strip().removeprefix("\ufeff").removesuffix(",")), line
            except (ValueError, RecursionError):
                yield number, None, line
