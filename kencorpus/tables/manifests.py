"""NeMo manifests exactly as they stand, for code that scores or trains on them."""

import json
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.errors import InputError
from kencorpus.files import PathLike, read_text

_SECONDS = ("duration", "offset", "parent_offset")


def read_manifest(path: PathLike) -> pl.DataFrame:
    """A column for each key. Times are floats, and every other value is a string, so that `007` is not 7."""
    # Only LF ends a row: a transcript may hold U+2028 or U+0085, at which splitlines() would cut.
    rows = [_parse(path, number, line) for number, line in enumerate(read_text(path).split("\n"), 1) if line.strip()]
    keys = dict.fromkeys(key for row in rows for key in row)
    schema = {key: pl.Float64 if key in _SECONDS else pl.String for key in keys}
    return pl.DataFrame({key: [row.get(key) for row in rows] for key in keys}, schema=schema)


def audio_paths(manifest: PathLike, rows: pl.DataFrame) -> list[Path]:
    """Where each row's audio is: a relative path starts at the manifest's folder."""
    folder = Path(manifest).absolute().parent
    return [folder / (name or "") for name in rows["audio_filepath"]]


def _parse(path: PathLike, number: int, line: str) -> dict[str, Any]:
    try:
        row = json.loads(line, parse_constant=lambda _: None)
        if not isinstance(row, dict):
            raise ValueError("it is not an object")
        return {key: _value(key, value) for key, value in row.items() if value is not None}
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"Line {number} of {path} is not a manifest row ({error}). Mend or remove it.") from error


def _value(key: str, value: Any) -> float | str:
    if key in _SECONDS:
        return float(value)
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text.encode()  # refuses a lone surrogate here, where the line is known
    return text
