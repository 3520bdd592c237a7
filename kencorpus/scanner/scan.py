"""Turns a listing into a clip table by decoding each row's audio once.

Where a file leaves its end in doubt, its label decides: words that cannot be said in the time show missing audio.
"""

import math
import sys
from collections.abc import Callable
from dataclasses import replace

import polars as pl
import xxhash

from kencorpus.audio.measures import MEASURES
from kencorpus.audio.payloads import file_version
from kencorpus.audio.sound import OPEN_ENDING, WAV_TAIL
from kencorpus.base.files import fingerprint
from kencorpus.base.journal import Journal
from kencorpus.ledgers.schema import CLIPS, LOCATOR, MEASURED, cannot_be_said, conform
from kencorpus.scanner.copies import with_matches
from kencorpus.scanner.plan import MEASUREMENT, NEVER, refuse_unreadable, run_requests
from kencorpus.scanner.workspace import Workspace
from kencorpus.sources.listing import Listing

_MARKERS_AND_PUNCTUATION = r"\[[^\[\]]*\]|<[^<>]*>|[^\w\s]"
_WORDS = pl.col("raw_text").str.replace_all(_MARKERS_AND_PUNCTUATION, "").str.replace_all(r"\s+", " ").str.strip_chars()
_LABEL_CANNOT_FIT = cannot_be_said(_WORDS.str.len_chars(), pl.col("duration"))


def with_settled_endings(clips: pl.DataFrame, measured: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
    """A row that needs its WAV file's tail becomes a span that reaches into it, and is `measured` again."""
    cut = _short_of_their_labels(clips, OPEN_ENDING).with_columns(
        audio_fault=pl.lit("truncated_audio"),
        audio_note=pl.lit("the file has no proper end, and is too short for its label"),
    )
    settled = [cut]
    if (tailed := _short_of_their_labels(clips, WAV_TAIL)).height:
        whole = measured(tailed.with_columns(pl.col("span_start").fill_null(0.0), span_end=math.inf))
        whole = whole.filter(pl.col("audio_fault").is_null(), ~_LABEL_CANNOT_FIT)
        settled.append(whole.with_columns(span_end=pl.col("span_start") + pl.col("duration")))
    changed = pl.concat(settled)
    if changed.is_empty():
        return clips
    others = clips.with_row_index("_row").join(changed, on="_row", how="anti")
    return pl.concat([others, changed]).sort("_row").drop("_row")


def _short_of_their_labels(clips: pl.DataFrame, flag: str) -> pl.DataFrame:
    flagged = clips.with_row_index("_row").filter(pl.col("audio_repairs").list.contains(flag))
    return flagged.filter(pl.col("span_end").is_null(), _LABEL_CANNOT_FIT)


# Raise this when the same payload would be decoded differently.
_SCANNER_VERSION = 2


def measure(listing: Listing, workspace: Workspace, convert_up_to: pl.Series | None = None) -> pl.DataFrame:
    """Measure what the cache lacks. A row no longer than its `convert_up_to` seconds is converted in the same pass.

    If part of the source is unreadable, the rest is still scanned and cached before the refusal is raised.
    """
    clips = _measured(listing, workspace, convert_up_to)
    clips = with_settled_endings(clips, lambda rows: _measured(replace(listing, rows=rows), workspace, None))
    return with_matches(conform(clips, CLIPS), workspace)


def _measured(listing: Listing, workspace: Workspace, convert_up_to: pl.Series | None) -> pl.DataFrame:
    cache = workspace.lasting_cache
    measurements = Journal(cache / _journal_name()) if cache else None
    known = measurements.read(MEASUREMENT) if measurements else pl.DataFrame(schema=MEASUREMENT)
    rows = listing.rows
    requests = rows.select(*LOCATOR, key=_keys(rows), convert_up_to=NEVER if convert_up_to is None else convert_up_to)
    pending = requests.drop_nulls("key").join(known, on="key", how="anti")
    pending = pending.sort("convert_up_to", descending=True).unique("key", keep="first")
    if listing.unreadable and not cache:
        refuse_unreadable(list(listing.unreadable))
    if listing.unreadable and pending.height > 10_000:
        print(f"{listing.unreadable[0]}\nScanning the rest meanwhile; the rerun will reuse it.", file=sys.stderr)
    store = None if convert_up_to is None else workspace.store
    # Files that outlived their cache have no receipts, and would cost a second pass later.
    overwrite = store is not None and not store.receipts.folder.exists()
    fresh, unreadable = run_requests(
        pending, workspace.engine, "Scanning audio", store, measurements, overwrite, workspace.fingerprints
    )
    refuse_unreadable([*listing.unreadable, *unreadable, *_changed_shards(listing)])
    results = pl.concat([known, fresh]).unique("key")
    found = requests.select("key").join(results, on="key", how="left", maintain_order="left")
    faults = {name: pl.coalesce(name, found[name]) for name in ("audio_fault", "audio_note")}
    rows = rows.with_columns(*found.select(name for name in MEASURED if name not in faults), **faults)
    return rows.with_columns(
        pl.col("duration").fill_null(0.0), pl.col("audio_repairs").fill_null([]), pl.coalesce("text", "raw_text")
    )


def _journal_name() -> str:
    """A cache that lacks a measure is not read, so a scan never mixes measured and unmeasured rows."""
    measures = [[*measure.columns, measure.version] for measure in MEASURES]
    return f"measurements-v{_SCANNER_VERSION}-{fingerprint(measures)}"


def _changed_shards(listing: Listing) -> list[str]:
    """Texts are read before audio, so a shard replaced in between would pair one file's texts with another's audio."""
    in_use = set(listing.rows["audio_file"].unique())
    return [
        f"{shard} changed while it was being read. Run the command again, which redoes only that shard."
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
