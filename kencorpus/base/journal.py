"""A cache of keyed records that many processes add to, and that survives being killed at any moment."""

import io
import json
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.base.files import replacing


@dataclass(frozen=True)
class Journal:
    """A folder of JSON-lines parts, each written whole. Put the records' format version in the folder's name."""

    folder: Path
    read_only: bool = False  # a damaged part is then skipped, and not deleted

    def append(self, records: Iterable[Mapping[str, Any]]) -> None:
        if lines := encode(records):
            with replacing(self.folder / f"{secrets.token_hex(12)}.jsonl") as partial:
                partial.write_bytes(lines)

    def read(self, schema: Mapping[str, Any]) -> pl.DataFrame:
        """Every record, in no promised order and perhaps repeated. A damaged part is deleted, so its work is redone."""
        parts = {path: path.read_bytes() for path in self.folder.glob("*.jsonl")}
        # A corpus leaves thousands of parts, and decoding them one by one would take seconds.
        if (records := _decoded(b"\n".join(parts.values()), schema)) is not None:
            return records
        for path in [path for path, lines in parts.items() if _decoded(lines, schema) is None]:
            if not self.read_only:
                path.unlink(missing_ok=True)
            del parts[path]
        return decode(b"\n".join(parts.values()), schema)


def encode(records: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(record, allow_nan=False) + "\n" for record in records).encode()


def decode(lines: bytes, schema: Mapping[str, Any]) -> pl.DataFrame:
    return pl.read_ndjson(io.BytesIO(lines), schema=schema) if lines else pl.DataFrame(schema=schema)


def _decoded(lines: bytes, schema: Mapping[str, Any]) -> pl.DataFrame | None:
    try:
        return decode(lines, schema)
    except pl.exceptions.ComputeError:
        return None
