"""Runs a function over clips' 16 kHz samples, from a build's files or else from the source. Nothing is written."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from kencorpus.audio.conversion import as_floats
from kencorpus.audio.decoding import decode
from kencorpus.audio.payloads import Payload, UnreadableFile
from kencorpus.audio.sound import MAX_RECORDING_SECONDS, AudioFault, Floats, Samples
from kencorpus.errors import InputError
from kencorpus.scanner.loans import at_lent_files
from kencorpus.scanner.plan import run_units
from kencorpus.scanner.store import checksum
from kencorpus.scanner.units import Request, payloads, piece_of
from kencorpus.scanner.workspace import Workspace
from kencorpus.schema import LOCATOR, SOURCE_HASH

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
