"""The unit of work: read a range of rows, measure each, and convert those that are wanted.

A unit is safe to run twice and writes only whole files. That gives resuming, local workers and Dask alike.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from kencorpus.audio.decoding import decode
from kencorpus.audio.isolation import CRASH_NOTE
from kencorpus.audio.landmarks import find_marks
from kencorpus.audio.measures import take_measures
from kencorpus.audio.payloads import Payload, UnreadableFile, file_payload, open_shard, shard_payloads
from kencorpus.audio.sound import MAX_CLIP_SECONDS, MAX_RECORDING_SECONDS, SAMPLE_RATE, AudioFault, Samples, Sound
from kencorpus.base import journal
from kencorpus.scanner.fingerprints import Fingerprint, Fingerprints, FingerprintStore
from kencorpus.scanner.store import AudioStore, Receipt

_AUDIO_SECONDS_BETWEEN_SAVES = 1800


class Request(NamedTuple):
    """One row's locator. Its audio is converted if it lasts no longer than `convert_up_to` seconds."""

    key: str
    convert_up_to: float
    audio_file: str
    audio_column: str | None
    row_group: int | None
    row_in_group: int | None
    span_start: float | None
    span_end: float | None


@dataclass(frozen=True)
class ScanUnit:
    requests: list[Request]  # in file order
    measurements: journal.Journal | None
    store: AudioStore | None
    overwrite: bool = False
    fingerprints: FingerprintStore | None = None


class Scanned(NamedTuple):
    measurements: bytes  # JSON lines, which are far smaller than dicts
    unreadable: list[str]
    fingerprints: Fingerprints  # those that the unit had no store for


def scan_unit(unit: ScanUnit) -> Scanned:
    work = _Work(unit)
    unreadable = []
    for _, requests in groupby(unit.requests, key=lambda request: request.audio_file):
        try:
            for payload, sharing in payloads(list(requests)):
                work.add(payload, sharing)
                del payload  # it would keep its whole page in memory while the next is read
        except UnreadableFile as error:
            unreadable.append(str(error))
    work.save()
    return Scanned(journal.encode(work.measurements), unreadable, Fingerprints.of(work.fingerprints))


def payloads(requests: list[Request]) -> Iterator[tuple[Payload, list[Request]]]:
    """Each payload of one file, with the rows that take their audio from it."""
    first = requests[0]
    if first.audio_column is None:
        yield file_payload(first.audio_file), requests
        return
    with open_shard(first.audio_file) as shard:
        for row_group, in_group in groupby(requests, key=lambda request: request.row_group or 0):
            by_row = {row: list(same) for row, same in groupby(in_group, key=lambda request: request.row_in_group or 0)}
            for row, payload in shard_payloads(shard, first.audio_column, row_group, by_row):
                yield payload, by_row[row]
                del payload


class _Work:
    """What a unit has finished, saved now and then so that a kill loses little even in a huge row group."""

    def __init__(self, unit: ScanUnit) -> None:
        self.unit = unit
        self.measurements: list[dict[str, Any]] = []
        self.receipts: list[Receipt] = []
        self.fingerprints: dict[str, Fingerprint] = {}
        self.saved = 0
        self.unsaved_seconds = 0.0

    def add(self, payload: Payload, requests: list[Request]) -> None:
        all_spans = all(request.span_start is not None for request in requests)
        try:
            recording = decode(payload, MAX_RECORDING_SECONDS if all_spans else MAX_CLIP_SECONDS)
        except AudioFault as fault:
            seconds = 0.0 if all_spans else fault.seconds
            self.measurements += [_faulty(request, fault, seconds) for request in requests]
            return
        whole_hash = recording.digest()
        for request in requests:
            try:
                self.measurements.append(self._measure(recording, whole_hash, request))
            except AudioFault as fault:
                self.measurements.append(_faulty(request, fault, fault.seconds))
        self.unsaved_seconds += recording.seconds
        if self.unsaved_seconds > _AUDIO_SECONDS_BETWEEN_SAVES:
            self.save()

    def _measure(self, recording: Sound, whole_hash: str, request: Request) -> dict[str, Any]:
        sound = recording if request.span_start is None else recording.span(request.span_start, request.span_end)
        measures = take_measures(sound)
        audio_hash = whole_hash if sound is recording else sound.digest()
        self.fingerprints[audio_hash] = Fingerprint(len(sound.bands), find_marks(sound.bands))
        store = self.unit.store
        if store and sound.seconds <= request.convert_up_to and (self.unit.overwrite or not store.holds(audio_hash)):
            self.receipts.append(store.put(audio_hash, sound.at_16_khz))
        return {
            "key": request.key,
            "duration": sound.seconds,
            "sample_rate": sound.rate,
            "channels": sound.channels,
            "audio_hash": audio_hash,
            "whole_hash": None if sound is recording else whole_hash,
            "audio_repairs": sound.repairs,
            **measures,
        }

    def save(self) -> None:
        if self.unit.store:
            self.unit.store.receipts.append(self.receipts)
        if self.unit.fingerprints:
            self.unit.fingerprints.add(Fingerprints.of(self.fingerprints))
            self.fingerprints = {}
        if self.unit.measurements:
            # A crash may have been for lack of memory, so it is tried again on the next run.
            unsaved = self.measurements[self.saved :]
            self.unit.measurements.append(row for row in unsaved if row.get("audio_note") != CRASH_NOTE)
        self.receipts, self.saved, self.unsaved_seconds = [], len(self.measurements), 0.0


def _faulty(request: Request, fault: AudioFault, seconds: float) -> dict[str, Any]:
    return {"key": request.key, "duration": seconds, "audio_fault": fault.reason, "audio_note": fault.note}


@dataclass(frozen=True)
class CutUnit:
    """Pieces of one converted recording, each as its hash, start and length in seconds."""

    parent_file: str
    pieces: list[tuple[str, float, float]]
    store: AudioStore


def piece_of(samples: Samples, start: float, seconds: float) -> Samples:
    return samples[round(start * SAMPLE_RATE) : round((start + seconds) * SAMPLE_RATE)]


def cut_unit(unit: CutUnit) -> None:
    samples = decode(file_payload(unit.parent_file)).samples
    unit.store.receipts.append(
        unit.store.put(audio_hash, piece_of(samples, start, seconds)) for audio_hash, start, seconds in unit.pieces
    )
