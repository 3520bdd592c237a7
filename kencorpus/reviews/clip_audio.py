"""Finds 16 kHz audio for clips of a build: in the build if it is there, else from the source. OUT is only read."""

from contextlib import suppress
from pathlib import Path

import polars as pl

from kencorpus.errors import BuildRefused
from kencorpus.scanner import Workspace, materialize
from kencorpus.scanner.materialization import intact_files
from kencorpus.scanner.store import checksum


def with_audio(rows: pl.DataFrame, out: Path, workspace: Workspace) -> pl.DataFrame:
    """`rows` with a `path`, which is null where the source is gone or no longer holds the same sound."""
    published = [_published(out, *file) for file in rows.select("audio_filepath", "audio_checksum").iter_rows()]
    rows = rows.with_columns(path=pl.Series(published, dtype=pl.String))
    wanted = rows.filter(pl.col("path").is_null()).drop("path")
    if wanted.is_empty():
        return rows
    _fetch(wanted, workspace)
    store = workspace.store
    names = pl.Series("name", map(store.name, rows["audio_hash"]), pl.String)
    files = intact_files(names, [store.folder], store)
    fetched = names.to_frame().join(files, on="name", how="left", maintain_order="left")["path"]
    return rows.with_columns(path=pl.coalesce("path", fetched))


def _published(out: Path, name: str | None, expected: str | None) -> str | None:
    path = out / (name or "")
    return str(path) if name and path.is_file() and checksum(path.read_bytes()) == expected else None


def _fetch(rows: pl.DataFrame, workspace: Workspace) -> None:
    """A refusal keeps the whole clips that it could read, but stops all cutting, so each parent is tried alone."""
    for group in rows.partition_by("parent_id"):
        with suppress(BuildRefused):
            materialize(group, workspace)
