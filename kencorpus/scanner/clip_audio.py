"""The one way to get the 16 kHz audio of clips. `one_clip` uses it for a single clip.

It comes from the first of these that has it: a file of an opened build, a file in the cache, or the source. A piece
with no file of its own is cut from its parent, which is found in the same way. Whatever is read is first checked
against its checksum or its hash.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from kencorpus.audio.clip_job import Resources
from kencorpus.audio.decoding import decode
from kencorpus.audio.payloads import Payload
from kencorpus.audio.sound import MAX_RECORDING_SECONDS, SAMPLE_RATE, AudioFault, Samples
from kencorpus.errors import BuildRefused, name_some
from kencorpus.ledgers.schema import LOCATOR, RECORDING, SOURCE_HASH
from kencorpus.scanner import units
from kencorpus.scanner.units import SECONDS_BETWEEN_SAVES, Request, in_batches, payloads, selection_of
from kencorpus.scanner.workspace import AudioStore, Workspace, checksum

_RECEIPT = {"name": pl.String, "size": pl.Int64, "modified": pl.Int64, "checksum": pl.String}
_FILE_STATUS = {"name": pl.String, "path": pl.String, "size": pl.Int64, "modified": pl.Int64}
_CONVERTED_FILE = {"audio_hash": pl.String, "path": pl.String, "checksum": pl.String}
_CHANGED = "its file has changed since it was scanned"


@dataclass(slots=True)
class ClipRequest(Request):
    """Its `key` is the clip's id. Its locator points at a converted file if it has a `checksum`, else at the source."""

    audio_hash: str
    recording: str
    duration: float
    input: str
    checksum: str | None
    source_hash: str | None
    parent_offset: float | None  # set if the clip must be cut from what the locator points at


class Fault(NamedTuple):
    """Why a clip's audio cannot be read."""

    note: str
    is_unreadable_file: bool = False


ClipStream = Iterator[tuple[ClipRequest, Samples]]
_Work = Callable[[ClipStream], dict[str, Any]]
_Outcome = tuple[dict[str, Any], dict[str, Fault]]


def read_clips(
    rows: pl.DataFrame, work: _Work, workspace: Workspace, description: str, resources: Resources | None = None
) -> _Outcome:
    """Stream the samples of these rows to `work`, in the workers. Returns its values and the faults, both by clip id.

    For a model, which has `resources`, the clips first get files in the cache, so that they can be batched by length.
    """
    requests = _locate(rows, workspace)
    if resources:
        has_no_file = requests["checksum"].is_null() | requests["parent_offset"].is_not_null()
        if has_no_file.any():
            audio_files(rows.filter(has_no_file), workspace)
            requests = _locate(rows, workspace)
    values, faults = _read(requests, work, workspace, description, resources)
    # If a converted file is damaged or missing, try the next place.
    again = rows.filter(requests["checksum"].is_not_null() & requests["key"].is_in(list(faults)))
    if again.height:
        if workspace.opened_builds:
            outcome = read_clips(again, work, replace(workspace, opened_builds=()), description, resources)
        else:
            outcome = _read(_in_source(again), work, workspace, description, resources)
        values |= outcome[0]
        faults |= outcome[1]
    return values, {clip: fault for clip, fault in faults.items() if clip not in values}


def audio_files(rows: pl.DataFrame, workspace: Workspace) -> tuple[pl.DataFrame, dict[str, Fault]]:
    """Give each row a file in the cache. Returns their `name`, `path` and `checksum` in order, and the faults by id."""
    store = workspace.store
    names = store.names(rows["audio_hash"])
    files = intact_files(names, store.folders, store)
    is_missing = ~names.is_in(files["name"].implode()) & names.is_first_distinct()
    faults: dict[str, Fault] = {}
    if is_missing.any():
        pieces = rows.filter(is_missing).select("audio_hash", "parent_hash").drop_nulls()
        store.pieces.append(pieces.iter_rows(named=True))
        _, faults = read_clips(rows.filter(is_missing), partial(_write_files, store), workspace, "Converting audio")
        files = pl.concat([files, intact_files(names.filter(is_missing), [store.folder], store)])
    files = names.to_frame().join(files, on="name", how="left", maintain_order="left")
    return files, {clip: faults.get(clip, Fault(_CHANGED)) for clip in rows["id"].filter(files["path"].is_null())}


def materialize(rows: pl.DataFrame, workspace: Workspace) -> pl.DataFrame:
    """As `audio_files`, but refuses if any row has no audio."""
    files, faults = audio_files(rows, workspace)
    refuse_faults(faults, workspace)
    return files


def refuse_faults(faults: Mapping[str, Fault], workspace: Workspace) -> None:
    units.refuse_unreadable([fault.note for fault in faults.values() if fault.is_unreadable_file], workspace)
    if faults:
        raise BuildRefused(f"The audio of {name_some(faults)} changed after it was scanned. Scan the source again.")


def intact_files(names: pl.Series, folders: Sequence[Path], store: AudioStore) -> pl.DataFrame:
    """The `name`, `path` and `checksum` of those files that are as kencorpus wrote them."""
    present = pl.DataFrame([found for folder in folders for found in _stat(names, folder)], _FILE_STATUS, orient="row")
    receipts = store.receipts.read(_RECEIPT) if present.height else pl.DataFrame(schema=_RECEIPT)
    untouched = present.join(receipts, on=["name", "size", "modified"])
    # A file with a new time was copied, or edited. Only reading it tells which.
    touched = present.join(untouched, on="name", how="anti").join(receipts, on=["name", "size"], how="semi")
    checksums = pl.Series("checksum", [checksum(Path(path).read_bytes()) for path in touched["path"]], pl.String)
    copied = touched.with_columns(checksums).join(receipts, on=["name", "checksum"], how="semi")
    store.receipts.append(copied.select(*_RECEIPT).iter_rows(named=True))
    return pl.concat([untouched, copied]).unique("name").select("name", "path", "checksum")


def _stat(names: pl.Series, folder: Path) -> Iterator[tuple[str, str, int, int]]:
    for name in names.unique() if folder.is_dir() else ():
        path = f"{folder}/{name}"
        try:
            status = os.stat(path)  # noqa: PTH116 - runs for every clip, and Path costs more than the call
        except FileNotFoundError:
            continue
        yield name, path, status.st_size, status.st_mtime_ns


def _locate(rows: pl.DataFrame, workspace: Workspace) -> pl.DataFrame:
    """A request for each row, in order, that points at its own file, else its parent's, else the source."""
    files = _converted_files(pl.concat([rows["audio_hash"], rows["parent_hash"]]).drop_nulls().unique(), workspace)
    has_own_file = pl.col("audio_hash").is_in(files["audio_hash"].implode()).fill_null(False)
    requests = _in_source(rows).with_columns(
        file_hash=pl.when(has_own_file).then("audio_hash").otherwise("source_hash"),
        parent_offset=pl.when(~has_own_file).then("parent_offset"),
    )
    files = files.rename({"audio_hash": "file_hash"})
    requests = requests.drop("checksum").join(files, on="file_hash", how="left", maintain_order="left")
    requests = requests.with_columns(pl.when(pl.col("path").is_null()).then(name) for name in LOCATOR)
    return requests.with_columns(audio_file=pl.coalesce("path", "audio_file"))


def _in_source(rows: pl.DataFrame) -> pl.DataFrame:
    """A piece has its parent's locator."""
    return rows.select(
        *LOCATOR,
        *("audio_hash", "duration", "parent_offset", "audio_note"),
        key="id",
        recording=RECORDING,
        input="_input" if "_input" in rows.columns else pl.lit("null"),
        checksum=pl.lit(None, pl.String),
        source_hash=SOURCE_HASH,
    )


def _converted_files(hashes: pl.Series, workspace: Workspace) -> pl.DataFrame:
    """The `path` and `checksum` of a 16 kHz file, for each `audio_hash` that an opened build or the cache has."""
    from kencorpus.ledgers.built import StoredBuild  # late, as the workers import this module and never need it

    found = [pl.DataFrame(schema=_CONVERTED_FILE)]
    for out in workspace.opened_builds:
        if (build := StoredBuild.find(out)) and build.has_ledger:
            clips = build.scan_clips().filter(pl.col("audio_hash").is_in(hashes.implode()))
            files = clips.select("audio_hash", path=f"{out}/" + pl.col("audio_filepath"), checksum="audio_checksum")
            found.append(files.drop_nulls().collect())
    if workspace.workers_see_cache:
        store = workspace.store
        wanted = pl.DataFrame({"audio_hash": hashes, "name": store.names(hashes)})
        found.append(wanted.join(intact_files(wanted["name"], store.folders, store), on="name").drop("name"))
    return pl.concat(found).unique("audio_hash", keep="first")


def _read(
    requests: pl.DataFrame, work: _Work, workspace: Workspace, description: str, resources: Resources | None
) -> _Outcome:
    no_file = requests.filter(pl.col("audio_file").is_null()).select("key", "audio_note")
    faults = {clip: Fault(note or "its file is gone") for clip, note in no_file.iter_rows()}
    run = partial(units.run_by_length, resources=resources) if resources else units.run_in_file_order
    values: dict[str, Any] = {}
    for unit_values, unit_faults in run(
        requests.drop_nulls("audio_file"), ClipRequest, partial(read_unit, work), workspace.engine, description
    ):
        values |= unit_values
        faults |= unit_faults
    return values, faults


def read_unit(work: _Work, requests: list[ClipRequest]) -> _Outcome:
    faults: dict[str, Fault] = {}
    unreadable: dict[str, str] = {}

    def stream() -> ClipStream:
        for payload, sharing in payloads(requests, unreadable):
            yield from _clips_in(payload, sharing, faults)
            del payload  # it would keep its whole page in memory while the next is read

    values = work(stream())
    lost = (request for request in requests if request.audio_file in unreadable)
    return values, faults | {request.key: Fault(unreadable[request.audio_file], True) for request in lost}


def _clips_in(payload: Payload, requests: list[ClipRequest], faults: dict[str, Fault]) -> ClipStream:
    """The samples of the clips that share one payload. Those that have none are added to `faults`."""
    try:
        recording = decode(payload, MAX_RECORDING_SECONDS, selection_of(requests))
    except AudioFault as fault:
        faults.update((request.key, Fault(fault.note)) for request in requests)
        return
    # The pieces of one parent are checked and resampled together.
    groups = groupby(requests, key=lambda each: (each.span_start, each.span_end, each.checksum, each.source_hash))
    for (start, end, expected_checksum, expected_hash), group in groups:
        try:
            sound = recording if start is None else recording.span(start, end)
        except AudioFault as fault:
            faults.update((request.key, Fault(fault.note)) for request in group)
            continue
        if expected_checksum:
            is_unchanged = checksum(payload or b"") == expected_checksum
        else:
            is_unchanged = expected_hash in (None, sound.digest())
        for request in group:
            if is_unchanged:
                yield request, _cut(sound.at_16_khz, request)
            else:
                faults[request.key] = Fault(_CHANGED)


def _cut(samples: Samples, request: ClipRequest) -> Samples:
    if (start := request.parent_offset) is None:
        return samples
    return samples[round(start * SAMPLE_RATE) : round((start + request.duration) * SAMPLE_RATE)]


def _write_files(store: AudioStore, stream: ClipStream) -> dict[str, Any]:
    receipts = ((store.put(request.audio_hash, samples), request.duration) for request, samples in stream)
    for batch in in_batches(receipts, SECONDS_BETWEEN_SAVES):
        store.receipts.append(batch)
    return {}
