"""Makes sure that rows have sound 16 kHz files, reading the source only for those that lack one."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from kencorpus.errors import BuildRefused, name_some
from kencorpus.scanner.loans import borrow
from kencorpus.scanner.plan import refuse_unreadable, run_requests
from kencorpus.scanner.store import AudioStore, checksum
from kencorpus.scanner.units import CutUnit, cut_unit
from kencorpus.scanner.workspace import Workspace
from kencorpus.schema import LOCATOR

_RECEIPT = {"name": pl.String, "size": pl.Int64, "modified": pl.Int64, "checksum": pl.String}
_FILE = {"name": pl.String, "path": pl.String, "size": pl.Int64, "modified": pl.Int64}


def materialize(rows: pl.DataFrame, workspace: Workspace) -> pl.DataFrame:
    """For each row of a clip table, in order: its file's `name` in the store, its `path` and its `checksum`."""
    store = workspace.store
    rows = rows.with_columns(name=pl.Series(map(store.name, rows["audio_hash"]), dtype=pl.String))
    folders = [folder for folder in (store.folder, store.published) if folder]
    files = intact_files(rows["name"], folders, store)
    missing = rows.join(files, on="name", how="anti").unique("name", keep="first", maintain_order=True)
    if missing.height and workspace.lenders:
        borrow(missing, workspace)
        files = pl.concat([files, intact_files(missing["name"], [store.folder], store)])
        missing = missing.join(files, on="name", how="anti", maintain_order="left")
    if missing.height:
        _convert(missing.filter(pl.col("parent_id").is_null()), workspace)
        _cut(missing.filter(pl.col("parent_id").is_not_null()), workspace)
        files = pl.concat([files, intact_files(missing["name"], [store.folder], store)])
    if changed := rows.join(files, on="name", how="anti")["id"].to_list():
        raise BuildRefused(f"The source's audio changed after it was scanned, for {name_some(changed)}. Scan it again.")
    return rows.select("name").join(files, on="name", how="left", maintain_order="left")


def intact_files(names: pl.Series, folders: Sequence[Path], store: AudioStore) -> pl.DataFrame:
    """The `name`, `path` and `checksum` of those files that are as kencorpus wrote them."""
    present = pl.DataFrame([found for folder in folders for found in _stat(names, folder)], _FILE, orient="row")
    receipts = store.receipts.read(_RECEIPT)
    untouched = present.join(receipts, on=["name", "size", "modified"])
    # A file with a new time was copied, or edited. Only reading it tells which.
    touched = present.join(untouched, on="name", how="anti").join(receipts, on=["name", "size"], how="semi")
    checksums = pl.Series("checksum", [checksum(Path(path).read_bytes()) for path in touched["path"]], pl.String)
    copied = touched.with_columns(checksums).join(receipts, on=["name", "checksum"], how="semi")
    store.receipts.append(copied.select(*_RECEIPT).iter_rows(named=True))
    return pl.concat([untouched, copied]).unique("name").select("name", "path", "checksum")


def _stat(names: pl.Series, folder: Path) -> list[tuple[str, str, int, int]]:
    found = []
    for name in names.unique() if folder.is_dir() else ():
        path = f"{folder}/{name}"
        try:
            status = os.stat(path)  # noqa: PTH116 - runs for every clip, and Path costs more than the call
        except FileNotFoundError:
            continue
        found.append((name, path, status.st_size, status.st_mtime_ns))
    return found


def _convert(rows: pl.DataFrame, workspace: Workspace) -> None:
    requests = rows.select(*LOCATOR, key="name", convert_up_to=math.inf)
    outcome = run_requests(requests, workspace.engine, "Converting audio", workspace.store, overwrite=True)
    refuse_unreadable(outcome.unreadable)


def _cut(pieces: pl.DataFrame, workspace: Workspace) -> None:
    """A piece is cut from its parent's 16 kHz file, and has its parent's locator for making that."""
    if pieces.is_empty():
        return
    parents = pieces.with_columns(id="parent_id", audio_hash="parent_hash", parent_id=pl.lit(None, pl.String))
    by_parent = pieces.with_columns(materialize(parents, workspace)["path"]).partition_by("path")
    units = [
        CutUnit(same["path"][0], same.select("audio_hash", "parent_offset", "duration").rows(), workspace.store)
        for same in by_parent
    ]
    workspace.engine.map(cut_unit, units, description="Cutting pieces")
