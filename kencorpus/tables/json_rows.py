"""Rows of JSON lines, or of one JSON array, with every value as text."""

import json
import re
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from kencorpus.errors import InputError
from kencorpus.files import without_surrogates
from kencorpus.tables.delimited import Malformed, Rows
from kencorpus.tables.headers import MAX_COLUMNS, header_key

_NOT_ROWS = ("#", "//", "```")


def as_json(lines: list[str]) -> list[str] | None:
    """The lines with comments and code fences blanked, or None if they are not JSON."""
    opening = islice((line for line in lines if line.strip() and not line.startswith(_NOT_ROWS)), 3)
    if not re.match(r'\s*(\[\s*)?\{\s*"', "".join(opening)):
        return None
    return ["" if line.startswith(_NOT_ROWS) else line for line in lines]


def json_rows(path: Path, lines: list[str]) -> tuple[list[str], Rows, Malformed]:
    objects, malformed, key_of = [], [], cache(header_key)
    for number, value, source in _json_values(path, lines):
        if isinstance(value, dict):
            objects.append((number, {key_of(key): (key, cell) for key, cell in value.items()}))
        else:
            malformed.append((number, "it is not a JSON object", source))
    headers = {key: _json_text(header) for _, row in objects for key, (header, _) in row.items()}
    if len(headers) > MAX_COLUMNS:
        raise InputError(f"{path} has over {MAX_COLUMNS:,} different keys. Give every row the same ones.")
    rows = [(number, [_json_text(row[key][1]) if key in row else "" for key in headers]) for number, row in objects]
    return list(headers.values()), rows, malformed


def _json_values(path: Path, lines: list[str]) -> Iterator[tuple[int, Any, str]]:
    # Numbers stay as typed, and the NaN that pandas writes for a blank is a blank.
    parse = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False).decode
    if next(filter(str.strip, lines)).lstrip().startswith("["):
        try:
            values = parse("\n".join(lines))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is not valid JSON ({error}). Mend it, or write one object a line.") from error
        yield from ((number, value, str(value)) for number, value in enumerate(values, 1))
        return
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield number, parse(line.strip().removeprefix("\ufeff").removesuffix(",")), line
            except (ValueError, RecursionError):
                yield number, None, line


def _json_text(value: Any) -> str:
    if isinstance(value, dict) and isinstance(value.get("path"), str):
        value = value["path"]  # the audio field of a Hugging Face export
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)
    return without_surrogates(text.strip())
