"""Turns a listing into a clip table. Each row's audio is decoded once, to measure, fingerprint and convert it."""

import math
import sys
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import polars as pl
import xxhash

from kencorpus.audio.decoding import decode
from kencorpus.audio.isolation import CRASH_NOTE
from kencorpus.audio.measures import MEASURES, take_measures
from kencorpus.audio.payloads import Payload, file_version
from kencorpus.audio.sound import MAX_CLIP_SECONDS, MAX_RECORDING_SECONDS, OPEN_ENDING, WAV_TAIL, AudioFault, Sound
from kencorpus.base import journal
from kencorpus.base.files import fingerprint
from kencorpus.ledgers.schema import CLIPS, LOCATOR, MEASURED, cannot_be_said, conform
from kencorpus.scanner.copies import with_matches
from kencorpus.scanner.fingerprints import Fingerprint, Fingerprints, FingerprintStore
from kencorpus.scanner.units import (
    SECONDS_BETWEEN_SAVES,
    Request,
    payloads,
    refuse_unreadable,
    run_in_file_order,
    selection_of,
)
from kencorpus.scanner.workspace import AudioStore, Receipt, Workspace
from kencorpus.sources.listing import Listing

NEVER = -1.0  # the `convert_up_to` of a row that is only measured

_MEASUREMENT = {"key": pl.String, **MEASURED}
_MARKERS_AND_PUNCTUATION = r"\[[^\[\]]*\]|<[^<>]*>|[^\w\s]"
_WORDS = pl.col("raw_text").str.replace_all(_MARKERS_AND_PUNCTUATION, "").str.replace_all(r"\s+", " ").str.strip_chars()
_LABEL_CANNOT_FIT = cannot_be_said(_WORDS.str.len_chars(), pl.col("duration"))

# Raise this when the same payload would be decoded differently.
_SCANNER_VERSION = 2


def measure(listing: Listing, workspace: Workspace, convert_up_to: pl.Series | None = None) -> pl.DataFrame:
    """Measure what the cache lacks. A row no longer than its `convert_up_to` seconds is converted in the same pass.

    If part of the source is unreadable, the rest is still scanned and cached before the refusal is raised.
    """
    clips = _measured(listing, workspace, convert_up_to)
    clips = _with_settled_endings(clips, listing, workspace)
    return with_matches(conform(clips, CLIPS), workspace)


def _measured(listing: Listing, workspace: Workspace, convert_up_to: pl.Series | None) -> pl.DataFrame:
    cache = workspace.lasting_cache
    measurements = journal.Journal(cache / _journal_name()) if cache else None
    known = measurements.read(_MEASUREMENT) if measurements else pl.DataFrame(schema=_MEASUREMENT)
    rows = listing.rows
    requests = rows.select(*LOCATOR, key=_keys(rows), convert_up_to=NEVER if convert_up_to is None else convert_up_to)
    pending = requests.drop_nulls("key").join(known, on="key", how="anti")
    pending = pending.sort("convert_up_to", descending=True).unique("key", keep="first")
    if listing.unreadable and not cache:
        refuse_unreadable(listing.unreadable, workspace)
    if listing.unreadable and pending.height > 10_000:
        print(f"{listing.unreadable[0]}\nThe other files are scanned now, so the next run is faster.", file=sys.stderr)
    fresh, unreadable = _scan(pending, workspace, measurements, None if convert_up_to is None else workspace.store)
    refuse_unreadable([*listing.unreadable, *unreadable, *_changed_shards(listing)], workspace)
    results = pl.concat([known, fresh]).unique("key")
    found = requests.select("key").join(results, on="key", how="left", maintain_order="left")
    faults = {name: pl.coalesce(name, found[name]) for name in ("audio_fault", "audio_note")}
    rows = rows.with_columns(*found.select(name for name in MEASURED if name not in faults), **faults)
    return rows.with_columns(
        pl.col("duration").fill_null(0.0), pl.col("audio_repairs").fill_null([]), pl.coalesce("text", "raw_text")
    )


def _with_settled_endings(clips: pl.DataFrame, listing: Listing, workspace: Workspace) -> pl.DataFrame:
    """Where a file's end is in doubt, a label that cannot be said in the time shows that audio is missing.

    A row that needs its WAV file's tail becomes a span that reaches into it, and is measured again.
    """
    cut = _too_short_for_their_labels(clips, OPEN_ENDING).with_columns(
        audio_fault=pl.lit("truncated_audio"),
        audio_note=pl.lit("the file has no proper end, and is too short for its transcript"),
    )
    settled = [cut]
    if (tailed := _too_short_for_their_labels(clips, WAV_TAIL)).height:
        tailed = tailed.with_columns(pl.col("span_start").fill_null(0.0), span_end=math.inf)
        whole = _measured(replace(listing, rows=tailed), workspace, None)
        whole = whole.filter(pl.col("audio_fault").is_null(), ~_LABEL_CANNOT_FIT)
        settled.append(whole.with_columns(span_end=pl.col("span_start") + pl.col("duration")))
    changed = pl.concat(settled)
    if changed.is_empty():
        return clips
    others = clips.with_row_index("_row").join(changed, on="_row", how="anti")
    return pl.concat([others, changed]).sort("_row").drop("_row")


def _too_short_for_their_labels(clips: pl.DataFrame, flag: str) -> pl.DataFrame:
    flagged = clips.with_row_index("_row").filter(pl.col("audio_repairs").list.contains(flag))
    return flagged.filter(pl.col("span_end").is_null(), _LABEL_CANNOT_FIT)


def _journal_name() -> str:
    """A cache that lacks a measure is not read, so a scan never mixes measured and unmeasured rows."""
    measures = [[*measure.columns, measure.version] for measure in MEASURES]
    return f"measurements-v{_SCANNER_VERSION}-{fingerprint(measures)}"


def _changed_shards(listing: Listing) -> list[str]:
    """Texts are read before audio, so a shard replaced in between would pair one file's texts with another's audio."""
    in_use = set(listing.rows["audio_file"].unique())
    return [
        f"{shard} changed while it was being read. Run the command again. Only that shard is read again."
        for shard, version in listing.shard_versions.items()
        if shard in in_use and file_version(shard) != version
    ]


def _keys(rows: pl.DataFrame) -> pl.Series:
    """Names each row's bytes as they are now, so that a changed file is scanned again. Null if there are none."""
    versions = {file: str(file_version(file) or file) for file in rows["audio_file"].drop_nulls().unique()}
    version = pl.col("audio_file").replace_strict(versions, default=None, return_dtype=pl.String)
    parts = [pl.col(name).cast(pl.String).fill_null("") for name in LOCATOR if name != "audio_file"]
    described = rows.select(
        pl.when(pl.col("audio_fault").is_null()).then(pl.concat_str(version, *parts, separator="|"))
    )
    return pl.Series(
        [text and xxhash.xxh3_128_hexdigest(text.encode()) for text in described.to_series()], dtype=pl.String
    )


@dataclass(slots=True)
class _ScanRequest(Request):
    convert_up_to: float  # its audio is converted if it lasts no longer than this


class _Outputs(NamedTuple):
    """The parts of the cache that the workers write to."""

    measurements: journal.Journal | None
    fingerprints: FingerprintStore | None
    store: AudioStore | None
    overwrite: bool


class _Scanned(NamedTuple):
    measurements: bytes  # JSON lines, which are far smaller than dicts
    unreadable: list[str]
    fingerprints: Fingerprints  # those that the worker could not save


def _scan(
    requests: pl.DataFrame, workspace: Workspace, measurements: journal.Journal | None, store: AudioStore | None
) -> tuple[pl.DataFrame, list[str]]:
    """The measurements of these requests, and a message for each file that cannot be read."""
    # If the cache was deleted, the audio files have no receipts. Writing them again now saves a second pass.
    overwrite = store is not None and not store.receipts.folder.exists()
    outputs = _Outputs(measurements, workspace.fingerprints if workspace.workers_see_cache else None, store, overwrite)
    units = run_in_file_order(requests, _ScanRequest, partial(_scan_unit, outputs), workspace.engine, "Scanning audio")
    for unit in units:
        workspace.fingerprints.add(unit.fingerprints)
    measured = journal.decode(b"".join(unit.measurements for unit in units), _MEASUREMENT)
    return measured, [message for unit in units for message in unit.unreadable]


def _scan_unit(outputs: _Outputs, requests: list[_ScanRequest]) -> _Scanned:
    scanner = _UnitScanner(outputs)
    unreadable: dict[str, str] = {}
    for payload, sharing in payloads(requests, unreadable):
        scanner.add(payload, sharing)
        del payload  # it would keep its whole page in memory while the next is read
    scanner.save()
    measurements = journal.encode(scanner.measurements)
    return _Scanned(measurements, list(unreadable.values()), Fingerprints.of(scanner.fingerprints))


class _UnitScanner:
    """Gathers the results of one unit, and saves them at intervals."""

    def __init__(self, outputs: _Outputs) -> None:
        self.outputs = outputs
        self.measurements: list[dict[str, Any]] = []
        self.receipts: list[Receipt] = []
        self.fingerprints: dict[str, Fingerprint] = {}
        self.saved = 0
        self.unsaved_seconds = 0.0

    def add(self, payload: Payload, requests: list[_ScanRequest]) -> None:
        selection = selection_of(requests)
        all_spans = selection.spans is not None
        try:
            recording = decode(payload, MAX_RECORDING_SECONDS if all_spans else MAX_CLIP_SECONDS, selection)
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
        if self.unsaved_seconds > SECONDS_BETWEEN_SAVES:
            self.save()

    def _measure(self, recording: Sound, whole_hash: str, request: _ScanRequest) -> dict[str, Any]:
        sound = recording if request.span_start is None else recording.span(request.span_start, request.span_end)
        measures = take_measures(sound)
        audio_hash = whole_hash if sound is recording else sound.digest()
        self.fingerprints[audio_hash] = Fingerprint.of(sound)
        store = self.outputs.store
        if store and sound.seconds <= request.convert_up_to and (self.outputs.overwrite or not store.holds(audio_hash)):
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
        if self.outputs.store:
            self.outputs.store.receipts.append(self.receipts)
        if self.outputs.fingerprints:
            self.outputs.fingerprints.add(Fingerprints.of(self.fingerprints))
            self.fingerprints = {}
        if self.outputs.measurements:
            # A crash may have been for lack of memory, so it is tried again on the next run.
            unsaved = self.measurements[self.saved :]
            self.outputs.measurements.append(row for row in unsaved if row.get("audio_note") != CRASH_NOTE)
        self.receipts = []
        self.saved = len(self.measurements)
        self.unsaved_seconds = 0.0


def _faulty(request: _ScanRequest, fault: AudioFault, seconds: float) -> dict[str, Any]:
    return {"key": request.key, "duration": seconds, "audio_fault": fault.reason, "audio_note": fault.note}
