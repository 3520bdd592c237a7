"""Gives one clip's audio at a time, from the places that `clip_audio` reads in bulk, and in the same order.

A data loader may call this in a forked worker, where any Polars query hangs because its threads are gone. So this
runs no query. It only takes single rows and whole columns out of a table that is already in memory.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet as pq

from kencorpus.audio.conversion import as_floats
from kencorpus.audio.payloads import file_version
from kencorpus.audio.sound import Floats
from kencorpus.errors import InputError
from kencorpus.ledgers.built import CLIPS_FILE
from kencorpus.ledgers.ledger import known_id
from kencorpus.ledgers.schema import LOCATOR
from kencorpus.scanner.clip_audio import ClipRequest, ClipStream, read_unit
from kencorpus.scanner.workspace import Workspace

_Files = dict[str, tuple[str, str]]  # a path and a checksum, by audio hash


class ClipReader:
    def __init__(self, clips: pl.DataFrame, workspace: Workspace) -> None:
        self._clips = clips
        self._workspace = workspace
        self._places = {clip: place for place, clip in enumerate(clips.get_column("id").to_list())}
        self._built: dict[Path, tuple[object, _Files]] = {}

    def samples(self, name: object) -> Floats:
        clip = known_id(str(name), self._places)
        row = self._clips.row(self._places[clip], named=True)
        note = row["audio_note"] or "its file is gone"
        for request in self._requests(row):
            values, faults = read_unit(_as_floats, [request])
            if clip in values:
                samples: Floats = values[clip]
                return samples
            note = faults[clip].note
        raise InputError(f"The audio of the clip {clip} cannot be read: {note.rstrip('.')}.")

    def _requests(self, row: dict[str, Any]) -> Iterator[ClipRequest]:
        """For its own file, then its parent's, then the source."""
        common = {
            "key": row["id"],
            "audio_hash": row["audio_hash"],
            "recording": row["audio_hash"],
            "duration": row["duration"],
            "input": "null",
            "source_hash": row["parent_hash"] or row["audio_hash"],
        }
        for audio_hash, offset in ((row["audio_hash"], None), (row["parent_hash"], row["parent_offset"])):
            for path, checksum in self._converted_files(audio_hash) if audio_hash else ():
                locator: dict[str, Any] = dict.fromkeys(LOCATOR) | {"audio_file": path}
                yield ClipRequest(**locator, **common, checksum=checksum, parent_offset=offset)
        if row["audio_file"]:
            locator = {name: row[name] for name in LOCATOR}
            yield ClipRequest(**locator, **common, checksum=None, parent_offset=row["parent_offset"])

    def _converted_files(self, audio_hash: str) -> Iterator[tuple[str, str]]:
        for out in self._workspace.opened_builds:
            if file := self._files_of(out).get(audio_hash):
                yield file
        if self._workspace.lasting_cache and (store := self._workspace.store).holds(audio_hash):
            name = store.name(audio_hash)
            if checksum := self._cached_checksums.get(name):
                yield from ((f"{folder}/{name}", checksum) for folder in store.folders)

    def _files_of(self, out: Path) -> _Files:
        """They are listed again if the build has been replaced."""
        version = file_version(str(out / CLIPS_FILE))
        if out not in self._built or self._built[out][0] != version:
            self._built[out] = version, _read_files(out) if version else {}
        return self._built[out][1]

    @cached_property
    def _cached_checksums(self) -> dict[str, str]:
        checksums = {}
        for part in self._workspace.store.receipts.folder.glob("*.jsonl"):
            with suppress(ValueError, KeyError, TypeError):
                receipts = map(json.loads, part.read_bytes().splitlines())
                checksums.update({receipt["name"]: receipt["checksum"] for receipt in receipts})
        return checksums


def _read_files(out: Path) -> _Files:
    with pq.ParquetFile(out / CLIPS_FILE) as file:
        table = file.read(["audio_hash", "audio_filepath", "audio_checksum"], use_threads=False)
    rows = zip(*table.to_pydict().values(), strict=True)
    return {audio_hash: (f"{out}/{name}", checksum) for audio_hash, name, checksum in rows if name}


def _as_floats(stream: ClipStream) -> dict[str, Any]:
    return {request.key: as_floats(samples) for request, samples in stream}
