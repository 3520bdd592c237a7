"""Anyone's manifests and tarred shards as clip tables: their rows, with what the scanner finds in their audio."""

import os
import re
import tarfile
from contextlib import suppress
from pathlib import Path

import polars as pl

from kencorpus.audio.payloads import part_of
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers.record import CLIPS_FILE, is_build
from kencorpus.scanner import Workspace, measure
from kencorpus.schema import LISTED, conform
from kencorpus.sources.listing import Listing, as_rows
from kencorpus.tables.manifests import manifest_rows

_SHARD_NAME = re.compile(r"audio[^/]*_(\d+)[^/]*\.tar")
_OPTIONAL = ("lang", "target_lang", "language", "label_policy", "source_split", "shard_id")


def shards_in(folder: Path) -> dict[str, Path]:
    return {str(int(match[1])): path for path in folder.glob("*.tar") if (match := _SHARD_NAME.fullmatch(path.name))}


def manifests_in(source: Path) -> list[Path]:
    """A manifest itself, or those of a folder of tarred shards."""
    return sorted(source.rglob("manifest*_[0-9]*.json*")) if source.is_dir() else [source]


def listed_rows(source: Path) -> pl.DataFrame:
    """The rows of a manifest or a folder of shards. `audio_file` is null where the audio is not to be had."""
    parts = [manifest_rows(manifest) for manifest in manifests_in(source)]
    if not parts:
        raise InputError(f"{source} has no manifest_N.json beside its shards. Name a manifest or a build.")
    rows = conform(pl.concat(parts, how="diagonal"), dict.fromkeys(_OPTIONAL, pl.String))
    if rows.is_empty():
        raise InputError(f"{source} has no rows.")
    if len(absent := rows["audio_filepath"].is_null().arg_true() + 1):
        raise InputError(f"{source} has no audio_filepath in row {name_some(absent)}. Give every row one.")
    offset = ("@" + pl.col("offset").round(3).replace(0, None).cast(pl.String)).fill_null("")
    rows = rows.with_columns(id=pl.coalesce("id", pl.col("audio_filepath") + offset), listed_duration="duration")
    if len(repeated := rows["id"].filter(rows["id"].is_duplicated()).unique(maintain_order=True)):
        raise InputError(
            f"{source} has more than one row for {counted(len(repeated), 'clip')}: {name_some(repeated)}. "
            "Keep one row for each, or give them different ids."
        )
    return _in_shards(rows, source) if source.is_dir() else _in_files(rows, source)


def workspace_of(build: Path) -> Workspace:
    """A build's own cache spares the next command its decoding. No other folder is written to."""
    return Workspace(out=build if is_build(build) and os.access(build, os.W_OK) else None)


def scanned(rows: pl.DataFrame, workspace: Workspace) -> pl.DataFrame:
    """Listed rows with the scanner's columns."""
    negative = pl.when(pl.col("offset") < 0).then(pl.lit("the offset is negative"))
    note = pl.when(pl.col("audio_file").is_null()).then("audio_note").otherwise(negative)
    located = rows.select(
        "id",
        "split",
        "audio_file",
        span_start="offset",
        span_end=pl.col("offset") + pl.col("duration"),
        audio_fault=pl.when(note.is_not_null()).then(pl.lit("missing_audio")),
        audio_note=note,
    )
    return rows.with_columns(*measure(Listing(as_rows(located)), workspace).drop(*LISTED, "text"))


def with_source_hashes(rows: pl.DataFrame, build: Path) -> pl.DataFrame:
    """A build names each file by the hash of its source, which matches that source in anyone's manifest."""
    named = pl.col("audio").str.extract(r"(?:^|[/\\])([0-9a-f]{32})\.(?:wav|flac)$")
    rows = rows.with_columns(source_hash=named, cut_from=pl.lit(None, pl.String))
    if not (is_build(build) and (build / CLIPS_FILE).is_file()):
        return rows
    clips = pl.read_parquet(build / CLIPS_FILE, glob=False, columns=["id", "audio_hash", "parent_hash"])
    return rows.update(clips.unique("id").rename({"audio_hash": "source_hash", "parent_hash": "cut_from"}), on="id")


def _in_files(rows: pl.DataFrame, manifest: Path) -> pl.DataFrame:
    if rows["shard_id"].is_not_null().any():
        raise InputError(f"{manifest} lists tarred audio. Name the folder that holds the shards, or a plain manifest.")
    readable = [path for path in rows["audio"].unique() if os.access(path, os.R_OK) and Path(path).is_file()]
    return rows.with_columns(
        shard=pl.lit(None, pl.String),
        audio_file=pl.when(pl.col("audio").is_in(readable)).then("audio"),
        audio_note=pl.lit("the file cannot be read"),
    )


def _in_shards(rows: pl.DataFrame, folder: Path) -> pl.DataFrame:
    shards = {number: str(path) for number, path in shards_in(folder).items()}
    if lacking := sorted(set(rows["shard_id"]) - shards.keys(), key=str):
        raise InputError(f"{folder} has no audio_N.tar for the shard_id {name_some(lacking)}. Copy or build it again.")
    # NeMo names the rows that share one member `clip-sub1.wav`, `clip-sub2.wav` and so on.
    member = pl.col("audio_filepath").str.replace(r"-sub\d+(\.\w+)?$", "${1}")
    rows = rows.with_columns(shard=pl.col("shard_id").replace_strict(shards), audio=member)
    members = {shard: _members(shard) for shard in shards.values()}
    places = [members[shard].get(name) for shard, name in rows.select("shard", "audio").iter_rows()]
    absent = pl.format("it is not in {}, or that shard is cut short or compressed", "shard")
    return rows.with_columns(audio_file=pl.Series(places, dtype=pl.String), audio_note=absent)


def _members(shard: str) -> dict[str, str]:
    places = {}
    with suppress(OSError, tarfile.TarError), tarfile.open(shard, "r:") as archive:
        for member in archive:
            places[member.name] = part_of(shard, member.offset_data, member.size)
    return places
