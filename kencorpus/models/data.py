"""The rows that a model is trained or scored on, read from any manifests or tarred shards, with scanned audio."""

import os
import re
import tarfile
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import polars as pl

from kencorpus.audio import load
from kencorpus.audio.payloads import part_of
from kencorpus.audio.sound import Floats
from kencorpus.base.files import PathLike, fingerprint, sha256_of, user_path
from kencorpus.errors import InputError, counted, name_some
from kencorpus.languages import language_name
from kencorpus.ledgers.built import StoredBuild, is_build
from kencorpus.ledgers.schema import LISTED, TEST, TRAIN, UNKNOWN_LANGUAGE, VALIDATION, conform
from kencorpus.models.records import Record
from kencorpus.scanner import Workspace, materialize, measure
from kencorpus.scoring import score
from kencorpus.sources.listing import Listing, as_rows
from kencorpus.sources.tables.tabular import manifest_rows

_SHARD_NAME = re.compile(r"audio[^/]*_(\d+)[^/]*\.tar")
_OPTIONAL = ("lang", "target_lang", "language", "label_policy", "source_split", "shard_id")


class Clip(NamedTuple):
    id: str
    file: str
    offset: float | None
    seconds: float
    text: str
    language: str

    def samples(self) -> Floats:
        return load(self.file) if self.offset is None else load(self.file, self.offset, self.seconds)


@dataclass(frozen=True)
class Split:
    """One manifest's rows, in order, with the scanner's columns, `prompt`, `source_hash` and `cut_from`."""

    name: str
    source: Path
    sha256: str
    rows: pl.DataFrame
    build: Path | None
    workspace: Workspace

    @property
    def is_tarred(self) -> bool:
        return not self.rows["shard"].has_nulls()

    @property
    def seconds(self) -> float:
        return float(self.rows["duration"].sum())

    @cached_property
    def clips(self) -> list[Clip]:
        names = {name: language_name(name) for name in self.rows["language"].drop_nulls().unique()}
        language = pl.col("language").replace(names).fill_null(UNKNOWN_LANGUAGE)
        # Each span of a compressed recording would decode all of it again, so those get files in the cache.
        is_slow = pl.col("audio_file").is_duplicated() & ~pl.col("audio").str.contains(r"(?i)\.wav$")
        spans = self.rows.filter(is_slow).drop_nulls("audio_hash")
        files = spans.select("id", audio_file=materialize(spans, self.workspace)["path"], offset=0.0)
        rows = self.rows.update(files, on="id")
        return list(map(Clip._make, rows.select("id", "audio_file", "offset", "duration", "text", language).rows()))

    @cached_property
    def is_scorable(self) -> bool:
        """Whether `source` is a manifest of exactly these rows, and its policy can be found."""
        try:
            return self.source.is_file() and score(self.source, [""] * self.rows.height).words > 0
        except InputError:
            return False

    def only(self, column: str) -> str | None:
        """The value that every row with one has."""
        values = self.rows[column].drop_nulls().unique()
        return str(values[0]) if len(values) == 1 else None

    def facts(self) -> Record:
        """The manifest's fingerprint, for the record. `content` changes if any label or sample does."""
        return {
            "manifest": self.source.name,
            "build": self.build and self.build.name,
            "sha256": self.sha256,
            "rows": self.rows.height,
            "seconds": round(self.seconds, 3),
            "tokens": int(self.rows["text"].str.count_matches(r"\S+").sum()),
            "distinct_paths": self.rows.select("shard", "audio").n_unique(),
            "content": fingerprint(self.rows.select("audio_hash", "text").sort(pl.all()).rows()),
            "tarred": self.is_tarred,
            "language": self.only("language"),
            "label_policy": self.only("label_policy"),
        }


@dataclass(frozen=True)
class TrainingData:
    train: Split
    validation: Split
    held_out: tuple[Split, ...] = ()  # only checked for leaks
    left_out: tuple[Record, ...] = ()

    @property
    def used(self) -> tuple[Split, Split]:
        return self.train, self.validation

    def rows(self, *columns: str) -> pl.DataFrame:
        """`id`, `split` and `columns` of the training and validation rows."""
        return pl.concat(split.rows.select("id", "split", *columns) for split in self.used)

    def reasons_left_out(self, split: Split) -> dict[str, int]:
        return dict(Counter(row["reason"] for row in self.left_out if row["split"] == split.name))

    def without(self, rows: pl.DataFrame, reason: str) -> "TrainingData":
        """Leave out `rows`, each with its `id`, `split` and a `detail`, and record them."""
        train, validation = (
            replace(split, rows=split.rows.join(rows.filter(split=split.name), "id", "anti", maintain_order="left"))
            for split in self.used
        )
        rows = self.rows("duration").join(rows, ["id", "split"], maintain_order="left")
        entries = rows.select("id", "split", reason=pl.lit(reason), seconds="duration", detail="detail").to_dicts()
        return replace(self, train=train, validation=validation, left_out=(*self.left_out, *entries))


def read_training_data(source: PathLike, validation: PathLike | None, tarred: bool | None) -> TrainingData:
    """From a build or any folder with `train.jsonl`, or from one manifest or folder of tarred shards."""
    path = user_path(source).absolute()
    has_splits = path.is_dir() and not _shards_in(path)
    train = _find(path, TRAIN, tarred) if has_splits else path
    validation_source = (
        user_path(validation).absolute() if validation else _find(path, VALIDATION) if has_splits else None
    )
    if not path.exists():
        raise InputError(f"There is no {source}. Check the path.")
    if train is None:
        missing = "tarred shards. Leave out --tarred" if tarred else f"{TRAIN}.jsonl. Name a build or a manifest"
        raise InputError(f"{source} has no {missing}.")
    if validation_source is None:
        raise InputError(
            f"{source} has no validation rows, which are needed to choose the best checkpoint. "
            "Name a validation manifest with --validation, or build the corpus with --resplit to make one."
        )
    sources = {TRAIN: train, VALIDATION: validation_source}
    if has_splits and (test := _find(path, TEST)):
        sources[TEST] = test
    splits = read_splits(sources, path if has_splits else path.parent)
    if has_splits and splits[0].is_tarred and tarred is None and (plain := _find(path, TRAIN, tarred=False)):
        _require_same_rows(splits[0], plain)
    return TrainingData(splits[0], splits[1], tuple(splits[2:]))


def read_splits(sources: Mapping[str, Path], folder: Path) -> list[Split]:
    """Read manifests or folders of tarred shards, by split, and scan their audio. `folder` may be their build."""
    listed = [_listed_rows(source).with_columns(split=pl.lit(name)) for name, source in sources.items()]
    # A build's own cache saves the next command from decoding again. No other folder is written to.
    workspace = Workspace(out=folder if is_build(folder) and os.access(folder, os.W_OK) else None)
    rows = _scan(pl.concat(listed, how="diagonal"), workspace)
    rows = rows.with_columns(prompt=pl.coalesce("target_lang", "lang"))
    splits = []
    for name, source in sources.items():
        digests = [sha256_of(manifest) for manifest in _manifests_in(source)]
        build = folder if source.is_relative_to(folder) else source.parent
        own = _with_build_facts(rows.filter(split=name), build)
        digest = fingerprint(digests) if source.is_dir() else digests[0]
        splits.append(Split(name, source, digest, own, build if is_build(build) else None, workspace))
    return splits


def _find(folder: Path, split: str, tarred: bool | None = None) -> Path | None:
    plain = [folder / f"{split}{suffix}" for suffix in (".jsonl", ".json")]
    shards = [path for path in [folder / "tarred" / split] if _shards_in(path)]
    preferred = shards if tarred else plain if tarred is False else shards + plain if split == TRAIN else plain + shards
    return next((path for path in preferred if path.exists()), None)


def _require_same_rows(shards: Split, plain: Path) -> None:
    """An edit to the plain manifest must not be silently ignored because there are shards beside it."""
    listed = _listed_rows(plain)
    if not listed.select("id", "text").sort("id").equals(shards.rows.select("id", "text").sort("id")):
        raise InputError(f"{plain} and the shards in {shards.source} list different rows. Choose --plain or --tarred.")


def _shards_in(folder: Path) -> dict[str, Path]:
    return {str(int(match[1])): path for path in folder.glob("*.tar") if (match := _SHARD_NAME.fullmatch(path.name))}


def _manifests_in(source: Path) -> list[Path]:
    """A manifest itself, or those of a folder of tarred shards."""
    return sorted(source.rglob("manifest*_[0-9]*.json*")) if source.is_dir() else [source]


def _listed_rows(source: Path) -> pl.DataFrame:
    """The rows of a manifest or a folder of shards. `audio_file` is null where the audio is not available."""
    parts = [manifest_rows(manifest) for manifest in _manifests_in(source)]
    if not parts:
        raise InputError(f"{source} has no manifest_N.json beside its shards. Name a manifest or a build.")
    rows = conform(pl.concat(parts, how="diagonal"), dict.fromkeys(_OPTIONAL, pl.String))
    if rows.is_empty():
        raise InputError(f"{source} has no rows.")
    if len(absent := rows["audio_filepath"].is_null().arg_true() + 1):
        raise InputError(f"{source} has no audio_filepath in row {name_some(absent)}. Add one to every row.")
    offset = ("@" + pl.col("offset").round(3).replace(0, None).cast(pl.String)).fill_null("")
    rows = rows.with_columns(id=pl.coalesce("id", pl.col("audio_filepath") + offset), listed_duration="duration")
    if len(repeated := rows["id"].filter(rows["id"].is_duplicated()).unique(maintain_order=True)):
        raise InputError(
            f"{source} has more than one row for {counted(len(repeated), 'clip')}: {name_some(repeated)}. "
            "Keep one row for each, or give them different ids."
        )
    return _in_shards(rows, source) if source.is_dir() else _in_files(rows, source)


def _scan(rows: pl.DataFrame, workspace: Workspace) -> pl.DataFrame:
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


def _with_build_facts(rows: pl.DataFrame, build: Path) -> pl.DataFrame:
    """Add what a build knows of its rows: the hashes of their sources, and the splits that it moved them to.

    A build names each file by the hash of its source, which matches that source in anyone's manifest.
    """
    named = pl.col("audio").str.extract(r"(?:^|[/\\])([0-9a-f]{32})\.(?:wav|flac)$")
    rows = rows.with_columns(source_hash=named, cut_from=pl.lit(None, pl.String))
    stored = StoredBuild.find(build)
    if not (stored and stored.has_ledger):
        return rows
    # A move that the ledger records, as after --resplit, is not a leak.
    moves = stored.entries(pl.col("action") == "move").unique("id", keep="last")
    rows = rows.update(moves.select("id", source_split="after"), on="id")
    clips = stored.clip_columns("id", "audio_hash", "parent_hash")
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
    shards = {number: str(path) for number, path in _shards_in(folder).items()}
    if lacking := sorted(set(rows["shard_id"]) - shards.keys(), key=str):
        raise InputError(f"{folder} has no audio_N.tar for the shard_id {name_some(lacking)}. Copy or build it again.")
    # NeMo names the rows that share one member `clip-sub1.wav`, `clip-sub2.wav` and so on.
    member = pl.col("audio_filepath").str.replace(r"-sub\d+(\.\w+)?$", "${1}")
    rows = rows.with_columns(shard=pl.col("shard_id").replace_strict(shards), audio=member)
    members = {shard: _members(shard) for shard in shards.values()}
    places = [members[shard].get(name) for shard, name in rows.select("shard", "audio").iter_rows()]
    absent = pl.format("it is not in {}, or that shard is incomplete or compressed", "shard")
    return rows.with_columns(audio_file=pl.Series(places, dtype=pl.String), audio_note=absent)


def _members(shard: str) -> dict[str, str]:
    places = {}
    with suppress(OSError, tarfile.TarError), tarfile.open(shard, "r:") as archive:
        for member in archive:
            places[member.name] = part_of(shard, member.offset_data, member.size)
    return places
