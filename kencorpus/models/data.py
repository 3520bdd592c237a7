"""The rows that a model trains on or is scored on, from anyone's manifests, with what their audio really holds."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import polars as pl

from kencorpus.audio import load
from kencorpus.audio.sound import Floats
from kencorpus.digests import fingerprint, sha256_of
from kencorpus.errors import InputError
from kencorpus.files import PathLike, user_path
from kencorpus.languages import language_name
from kencorpus.ledgers.record import is_build
from kencorpus.models.manifests import listed_rows, manifests_in, scanned, shards_in, with_source_hashes, workspace_of
from kencorpus.models.records import Record
from kencorpus.scanner import Workspace, materialize
from kencorpus.schema import TEST, TRAIN, UNKNOWN_LANGUAGE, VALIDATION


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
    def audio_fingerprint(self) -> str:
        """Names the recordings, whatever their order, ids and labels."""
        return fingerprint(self.rows["audio_hash"].sort().to_list())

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
            "seconds": round(float(self.rows["duration"].sum()), 3),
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
        """Leave out `rows`, each with its `id`, `split` and a `detail`, and keep them on record."""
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
    is_whole = path.is_dir() and not shards_in(path)
    train = _find(path, TRAIN, tarred) if is_whole else path
    checking = user_path(validation).absolute() if validation else _find(path, VALIDATION) if is_whole else None
    if not path.exists():
        raise InputError(f"There is no {source}. Check the path.")
    if train is None:
        way_on = "tarred shards. Build it with --format nemo-tarred" if tarred else f"{TRAIN}.jsonl. Name a build"
        raise InputError(f"{source} has no {way_on}.")
    if checking is None:
        raise InputError(
            f"{source} has no validation rows, by which the best checkpoint is chosen. "
            "Build it with --resplit, or name a manifest with --validation."
        )
    sources = {TRAIN: train, VALIDATION: checking}
    if is_whole and (test := _find(path, TEST)):
        sources[TEST] = test
    splits = read_splits(sources, path if is_whole else path.parent)
    if is_whole and splits[0].is_tarred and tarred is None and (plain := _find(path, TRAIN, tarred=False)):
        _require_same_rows(splits[0], plain)
    return TrainingData(splits[0], splits[1], tuple(splits[2:]))


def read_splits(sources: Mapping[str, Path], home: Path) -> list[Split]:
    """Read manifests or folders of tarred shards, by split, and scan their audio. `home` may be their build."""
    listed = [listed_rows(source).with_columns(split=pl.lit(name)) for name, source in sources.items()]
    workspace = workspace_of(home)
    rows = scanned(pl.concat(listed, how="diagonal"), workspace)
    rows = rows.with_columns(prompt=pl.coalesce("target_lang", "lang"))
    splits = []
    for name, source in sources.items():
        digests = [sha256_of(manifest) for manifest in manifests_in(source)]
        build = home if source.is_relative_to(home) else source.parent
        own = with_source_hashes(rows.filter(split=name), build)
        digest = fingerprint(digests) if source.is_dir() else digests[0]
        splits.append(Split(name, source, digest, own, build if is_build(build) else None, workspace))
    return splits


def _find(folder: Path, split: str, tarred: bool | None = None) -> Path | None:
    plain = [folder / f"{split}{suffix}" for suffix in (".jsonl", ".json")]
    shards = [path for path in [folder / "tarred" / split] if shards_in(path)]
    preferred = shards if tarred else plain if tarred is False else shards + plain if split == TRAIN else plain + shards
    return next((path for path in preferred if path.exists()), None)


def _require_same_rows(shards: Split, plain: Path) -> None:
    """An edit to the plain manifest must not be ignored in silence because shards lie beside it."""
    listed = listed_rows(plain)
    if not listed.select("id", "text").sort("id").equals(shards.rows.select("id", "text").sort("id")):
        raise InputError(f"{plain} and the shards in {shards.source} list different rows. Choose --plain or --tarred.")
