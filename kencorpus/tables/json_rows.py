"""Rows of JSON lines, or of one JSON array, with every value as text."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.errors import InputError
from kencorpus.files import MAX_TEXT_FILE_BYTES, without_surrogates
from kencorpus.tables.columns import MAX_COLUMNS
from kencorpus.tables.delimited import Malformed

_NOT_ROWS = ("#", "//", "```")
_ROWS_AT_ONCE = 20_000
# Numbers stay as typed, and the NaN that pandas writes for a blank is a blank.
_parse = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False).decode


def is_json(lines: Iterable[str]) -> bool:
    opening = islice((line for line in lines if line.strip() and not line.startswith(_NOT_ROWS)), 3)
    return bool(re.match(r'\s*(\[\s*)?\{\s*"', "".join(opening)))


def streamed_json_rows(path: Path) -> tuple[pl.DataFrame, list[int], Malformed] | None:
    """As `json_rows`, for JSON lines as programs write them, which are never held whole. None for any other file."""
    with suppress(OSError, UnicodeDecodeError), path.open(encoding="utf-8", newline="\n") as file:
        if file.read(2) == '{"' and path.stat().st_size <= MAX_TEXT_FILE_BYTES:
            file.seek(0)
            frame, numbers, malformed = _rows(path, _line_values(file))
            return None if malformed else (frame, numbers, malformed)
    return None


def json_rows(path: Path, lines: list[str]) -> tuple[pl.DataFrame, list[int], Malformed]:
    """A column for each key, the line of each row, and the lines that are no rows."""
    return _rows(path, _values(path, lines))


def _rows(path: Path, values: Iterator[tuple[int, Any, str]]) -> tuple[pl.DataFrame, list[int], Malformed]:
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
            raise InputError(f"{path} has over {MAX_COLUMNS:,} different keys. Give every row the same ones.")
        columns = {without_surrogates(key): [_text(row.get(key)) for row in rows] for key in keys}
        frames.append(pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String)))
    return pl.concat(frames or [pl.DataFrame()], how="diagonal"), numbers, malformed


def _values(path: Path, lines: list[str]) -> Iterator[tuple[int, Any, str]]:
    lines = ["" if line.startswith(_NOT_ROWS) else line for line in lines]
    if next(filter(str.strip, lines), "").lstrip().startswith("["):
        try:
            values = _parse("\n".join(lines))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON ({error}). Mend it, or write one object a line.") from error
        yield from ((number, value, str(value)) for number, value in enumerate(values, 1))
    else:
        yield from _line_values(lines)


def _line_values(lines: Iterable[str]) -> Iterator[tuple[int, Any, str]]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield number, _parse(line.strip().removeprefix("\ufeff").removesuffix(",")), line
            except (ValueError, RecursionError):
                yield number, None, line


def _text(value: Any) -> str | None:
    if isinstance(value, dict) and isinstance(value.get("path"), str):
        value = value["path"]  # the audio field of a Hugging Face export
    if value is None:
        return None
    return without_surrogates(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
