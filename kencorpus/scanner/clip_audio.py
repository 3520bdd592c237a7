"""Finds 16 kHz audio for clips of a build: in the build if it is there, else from the source. OUT is only read.

Runs a function over clips' 16 kHz samples, from a build's files or else from the source. Nothing is written.

Makes sure that rows have sound 16 kHz files, reading the source only for those that lack one.

The audio of builds that were opened. It needs no converting, and is there when their source is not.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from kencorpus.audio.conversion import as_floats
from kencorpus.audio.decoding import decode
from kencorpus.audio.payloads import Payload, UnreadableFile
from kencorpus.audio.sound import MAX_RECORDING_SECONDS, AudioFault, Floats, Samples
from kencorpus.errors import BuildRefused, InputError, name_some
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.schema import LOCATOR, SOURCE_HASH
from kencorpus.scanner.plan import refuse_unreadable, run_requests, run_units
from kencorpus.scanner.store import AudioStore, checksum
from kencorpus.scanner.units import CutUnit, Request, cut_unit, payloads, piece_of
from kencorpus.scanner.workspace import Workspace

_FILES_IN_A_UNIT = 500


def at_lent_files(rows: pl.DataFrame, workspace: Workspace) -> pl.DataFrame:
    """Those rows that a lender has a file for, pointing at that file and with the `checksum` that it should have."""
    found = [pl.DataFrame(schema=dict.fromkeys(("audio_hash", "_path", "checksum"), pl.String))]
    for out in workspace.opened_builds:
        if (build := StoredBuild.find(out)) and build.has_ledger:
            clips = build.scan_clips().filter(pl.col("audio_hash").is_in(rows["audio_hash"].implode()))
            files = clips.select("audio_hash", _path=f"{out}/" + pl.col("audio_filepath"), checksum="audio_checksum")
            found.append(files.drop_nulls().collect())
    lent = rows.join(pl.concat(found).unique("audio_hash", keep="first"), on="audio_hash", maintain_order="left")
    nowhere = {name: pl.lit(None, dtype) for name, dtype in LOCATOR.items()}
    return lent.with_columns(**nowhere | {"audio_file": pl.col("_path")}).drop("_path")


def borrow(rows: pl.DataFrame, workspace: Workspace) -> None:
    """Put into the store those of these rows' files that a lender has, unchanged."""
    files = at_lent_files(rows, workspace).select("audio_hash", "audio_file", "checksum")
    units = [(some.rows(), workspace.store) for some in files.iter_slices(_FILES_IN_A_UNIT)]
    workspace.engine.map(_copy_files, units, description="Copying audio")


def _copy_files(unit: tuple[list[tuple[str, str, str]], AudioStore]) -> None:
    files, store = unit
    receipts = []
    for audio_hash, file, expected in files:
        if Path(file).is_file() and checksum(content := Path(file).read_bytes()) == expected:
            receipts.append(store.put(audio_hash, decode(content).at_16_khz))
    store.receipts.append(receipts)


_RECEIPT = {"name": pl.String, "size": pl.Int64, "modified": pl.Int64, "checksum": pl.String}
_FILE = {"name": pl.String, "path": pl.String, "size": pl.Int64, "modified": pl.Int64}


def materialize(rows: pl.DataFrame, workspace: Workspace) -> pl.DataFrame:
    """For each row of a clip table, in order: its file's `name` in the store, its `path` and its `checksum`."""
    store = workspace.store
    rows = rows.with_columns(name=pl.Series(map(store.name, rows["audio_hash"]), dtype=pl.String))
    folders = [folder for folder in (store.folder, store.published) if folder]
    files = intact_files(rows["name"], folders, store)
    missing = rows.join(files, on="name", how="anti").unique("name", keep="first", maintain_order=True)
    if missing.height and workspace.opened_builds:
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


_CHANGED = "its file is no longer the one that was scanned"


class Heard(NamedTuple):
    """By clip id: what the function gave, and why it could not be run."""

    values: dict[str, Any]
    faults: dict[str, str]


class _Clip(NamedTuple):
    checksum: str | None  # of its file in a build
    audio_hash: str | None  # of the recording in the source, of which a piece is a part
    parent_offset: float | None
    duration: float


def map_samples(rows: pl.DataFrame, function: Callable[[Floats], Any], workspace: Workspace, description: str) -> Heard:
    """`rows` are a clip table's. A build's own file is tried first, since its source may be on another machine."""
    rows = rows.select("id", "audio_hash", "parent_hash", "parent_offset", "duration", "audio_note", *LOCATOR)
    from_builds = _run(at_lent_files(rows, workspace), function, workspace, description)
    rest = rows.filter(~pl.col("id").is_in(list(from_builds.values)))
    from_source = _run(rest.with_columns(checksum=None), function, workspace, description)
    values = from_builds.values | from_source.values
    unheard = rest.filter(~pl.col("id").is_in(list(values))).select("id", "audio_note")
    faults = {clip: from_source.faults.get(clip) or note or "its file is gone" for clip, note in unheard.iter_rows()}
    return Heard(values, faults)


def _run(rows: pl.DataFrame, function: Callable[[Floats], Any], workspace: Workspace, description: str) -> Heard:
    rows = rows.drop_nulls("audio_file").with_columns(audio_hash=SOURCE_HASH)
    clips = {clip: _Clip(*facts) for clip, *facts in rows.select("id", *_Clip._fields).iter_rows()}

    def unit_of(requests: list[Request]) -> _Unit:
        return _Unit(requests, {request.key: clips[request.key] for request in requests}, function)

    requests = rows.select(*LOCATOR, key="id", convert_up_to=0.0)
    results, _ = run_units(requests, workspace.engine, description, unit_of, _hear)
    return Heard(
        {clip: value for result in results for clip, value in result.values.items()},
        {clip: fault for result in results for clip, fault in result.faults.items()},
    )


@dataclass(frozen=True)
class _Unit:
    requests: list[Request]
    clips: dict[str, _Clip]
    function: Callable[[Floats], Any]


def _hear(unit: _Unit) -> Heard:
    heard = Heard({}, {})
    for clip, samples in _each_clip(unit):
        if isinstance(samples, str):
            heard.faults[clip] = samples
            continue
        try:
            heard.values[clip] = unit.function(as_floats(samples))
        except Exception as error:
            raise InputError(f"The function failed on the clip {clip}: {error!r}") from error
    return heard


def _each_clip(unit: _Unit) -> Iterator[tuple[str, Samples | str]]:
    """Each clip's samples, or why there are none."""
    for _, same_file in groupby(unit.requests, key=lambda request: request.audio_file):
        requests = list(same_file)
        try:
            for payload, sharing in payloads(requests):
                yield from _clips_of(payload, sharing, unit.clips)
        except UnreadableFile as error:
            yield from ((request.key, str(error)) for request in requests)


def _clips_of(
    payload: Payload, requests: list[Request], clips: dict[str, _Clip]
) -> Iterator[tuple[str, Samples | str]]:
    try:
        recording = decode(payload, MAX_RECORDING_SECONDS)
        for request in requests:
            clip = clips[request.key]
            sound = recording if request.span_start is None else recording.span(request.span_start, request.span_end)
            if clip.checksum:
                is_same = checksum(Path(request.audio_file).read_bytes()) == clip.checksum
                yield request.key, sound.at_16_khz if is_same else _CHANGED
            elif clip.audio_hash not in (None, sound.digest()):
                yield request.key, _CHANGED
            else:
                yield request.key, _part(sound.at_16_khz, clip)
    except AudioFault as fault:
        yield from ((request.key, fault.note) for request in requests)


def _part(samples: Samples, clip: _Clip) -> Samples:
    if clip.parent_offset is None:
        return samples
    return piece_of(samples, clip.parent_offset, clip.duration)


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
