"""The rows that a model trains on or is scored on, from anyone's manifests, with what their audio really holds."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from kencorpus.audio import load
from kencorpus.digests import fingerprint, sha256_of
from kencorpus.engine import Engine
from kencorpus.errors import InputError, counted, name_some
from kencorpus.files import PathLike
from kencorpus.ledgers.record import CLIPS_FILE, is_build
from kencorpus.models.families import Samples
from kencorpus.models.listening import Heard, Span, Unit, listen
from kencorpus.models.records import Record
from kencorpus.schema import TEST, TRAIN, VALIDATION
from kencorpus.tables.manifests import audio_paths, read_manifest
from kencorpus.tables.traits import speaker_key

# Of the row's own samples, of the recording that a build converted them from, and of the one they were cut from.
RECORDING_HASHES = ("audio_hash", "source_hash", "parent_hash")
SHARD_NAME = re.compile(r"audio[^/]*_(\d+)[^/]*\.tar")

_SPEAKER_KEYS = ("speaker", "speaker_id", "spk", "spk_id", "client_id", "recorder_uuid", "recorder")
_OPTIONAL = ("id", "text", "lang", "target_lang", "language", "label_policy", "source_split", "shard", *_SPEAKER_KEYS)
_HEARD = dict(zip(Heard._fields, (pl.Int64, pl.Float64, pl.Int64, pl.String, pl.String, pl.String), strict=True))
_FILES_IN_A_UNIT = 2000


@dataclass(frozen=True)
class Split:
    """One manifest's rows, in order. Beside the manifest's own keys, each has:

    `id`; `speaker`; `prompt`; `audio`, a whole path or a member of the tar file `shard`; `offset`; `listed_duration`
    and the measured `duration`; `channels`; `audio_fault`, in words; and the `RECORDING_HASHES`.
    """

    name: str
    source: Path
    sha256: str
    rows: pl.DataFrame

    @property
    def is_tarred(self) -> bool:
        return not self.rows["shard"].has_nulls()

    @property
    def audio_fingerprint(self) -> str:
        """Names the recordings, whatever their order, ids and labels."""
        return fingerprint(self.rows["audio_hash"].sort().to_list())

    def clips(self) -> Iterator[Samples]:
        """The audio of each row of a plain manifest."""
        for path, offset, seconds in self.rows.select("audio", "offset", "duration").iter_rows():
            yield load(path) if offset is None else load(path, offset, seconds)

    def only(self, column: str) -> str | None:
        """The value that every row with one has."""
        values = self.rows[column].drop_nulls().unique()
        return str(values[0]) if len(values) == 1 else None

    def facts(self) -> Record:
        """The manifest's fingerprint, for the record. `content` changes if any label or sample does."""
        return {
            "manifest": self.source.name,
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

    def rows(self, *columns: str, held_out: bool = False) -> pl.DataFrame:
        """`id`, `split` and `columns` of the training and validation rows, and of the `held_out` ones if asked."""
        splits = (*self.used, *self.held_out) if held_out else self.used
        return pl.concat(split.rows.select("id", pl.lit(split.name).alias("split"), *columns) for split in splits)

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
    path = Path(source).absolute()
    is_whole = path.is_dir() and not _shards(path)
    train = _find(path, TRAIN, tarred) if is_whole else path
    checking = Path(validation).absolute() if validation else _find(path, VALIDATION) if is_whole else None
    if train is None or not train.exists():
        kind = (
            "tarred shards. Build it with --format nemo-tarred" if tarred else f"{TRAIN}.jsonl. Name a build's folder"
        )
        raise InputError(f"{source} has no {kind}." if path.exists() else f"There is no {source}. Check the path.")
    if checking is None:
        raise InputError(
            f"{source} has no validation rows, by which the best checkpoint is chosen. "
            "Build it with --resplit, or name a manifest with --validation."
        )
    home, test = (path, _find(path, TEST)) if is_whole else (None, None)
    held_out = (read_split(test, TEST, home),) if test else ()
    data = TrainingData(read_split(train, TRAIN, home), read_split(checking, VALIDATION, home), held_out)
    if home and data.train.is_tarred and tarred is None and (plain := _find(home, TRAIN, tarred=False)):
        _require_same_rows(data.train, plain)
    return data


def read_split(source: Path, name: str, home: Path | None = None) -> Split:
    """Read a manifest, or a folder of tarred shards, and decode all its audio. `home` is the build it is part of."""
    manifests = sorted(source.rglob("manifest*_[0-9]*.json*")) if source.is_dir() else [source]
    parts = [_listed(manifest) for manifest in manifests if manifest.stat().st_size or len(manifests) == 1]
    if not parts:
        raise InputError(f"{source} has no manifest_N.json beside its shards. Name a manifest or a build.")
    rows = pl.concat(parts, how="diagonal")
    if source.is_dir():
        rows = rows.with_columns(shard=_shard_of_each(rows, source), audio=_member())
    elif "shard_id" in rows:
        raise InputError(f"{source} lists tarred audio. Name the folder that holds the shards, or a plain manifest.")
    else:
        rows = rows.with_columns(audio=pl.Series(map(str, audio_paths(source, rows))), shard=pl.lit(None, pl.String))
    digest = fingerprint([sha256_of(path) for path in manifests]) if source.is_dir() else sha256_of(source)
    build = home if home and source.is_relative_to(home) else source.parent
    return Split(name, source, digest, _with_sources(_with_audio(_with_ids(rows, source), name), build))


def speaker_keys(rows: pl.DataFrame) -> pl.Series:
    """One key for all the spellings that a build takes for one speaker."""
    keys = {speaker: speaker_key(speaker) for speaker in rows["speaker"].drop_nulls().unique()}
    return pl.Series("speaker", [keys.get(speaker) for speaker in rows["speaker"]], pl.String)


def _find(folder: Path, split: str, tarred: bool | None = None) -> Path | None:
    plain = [folder / f"{split}{suffix}" for suffix in (".jsonl", ".json")]
    shards = [path for path in [folder / "tarred" / split] if _shards(path)]
    preferred = shards if tarred else plain if tarred is False else shards + plain if split == TRAIN else plain + shards
    return next((path for path in preferred if path.exists()), None)


def _require_same_rows(shards: Split, plain: Path) -> None:
    """An edit to the plain manifest must not be ignored in silence because shards lie beside it."""
    listed = _with_ids(_listed(plain), plain)
    if not listed.select("id", "text").sort("id").equals(shards.rows.select("id", "text").sort("id")):
        raise InputError(f"{plain} and the shards in {shards.source} list different rows. Choose --plain or --tarred.")


def _shards(folder: Path) -> dict[int, Path]:
    return {int(match[1]): path for path in folder.glob("*.tar") if (match := SHARD_NAME.fullmatch(path.name))}


def _listed(manifest: Path) -> pl.DataFrame:
    rows = read_manifest(manifest)
    if rows.is_empty():
        raise InputError(f"{manifest} has no rows.")
    absent = rows["audio_filepath"].is_null().arg_true() + 1 if "audio_filepath" in rows else range(1, len(rows) + 1)
    if len(absent):
        raise InputError(f"{manifest} has no audio_filepath in row {name_some(absent)}. Give every row one.")
    return rows


def _shard_of_each(rows: pl.DataFrame, folder: Path) -> pl.Series:
    shards = {str(number): str(path) for number, path in _shards(folder).items()}
    numbers = rows.get_column("shard_id", default=pl.Series([None]))
    if lacking := sorted(set(numbers) - shards.keys(), key=str):
        raise InputError(f"{folder} has no audio_N.tar for the shard_id {name_some(lacking)}. Copy or build it again.")
    return numbers.replace_strict(shards)


def _member() -> pl.Expr:
    """NeMo names the rows that share one member `clip-sub1.wav`, `clip-sub2.wav` and so on."""
    return pl.col("audio_filepath").str.replace(r"-sub\d+(\.\w+)?$", "${1}")


def _with_ids(rows: pl.DataFrame, source: Path) -> pl.DataFrame:
    kinds = dict.fromkeys(_OPTIONAL, pl.String) | dict.fromkeys(("offset", "duration"), pl.Float64)
    rows = rows.with_columns(pl.lit(None, kind).alias(name) for name, kind in kinds.items() if name not in rows)
    offset = ("@" + pl.col("offset").round(3).replace(0, None).cast(pl.String)).fill_null("")
    rows = rows.with_columns(
        id=pl.coalesce("id", pl.col("audio_filepath") + offset),
        speaker=pl.coalesce(pl.col(_SPEAKER_KEYS).str.strip_chars().replace("", None)),
        prompt=pl.coalesce("target_lang", "lang"),
        listed_duration="duration",
    )
    if len(repeated := rows["id"].filter(rows["id"].is_duplicated()).unique(maintain_order=True)):
        raise InputError(
            f"{source} has more than one row for {counted(len(repeated), 'clip')}: {name_some(repeated)}. "
            "Keep one row for each, or give them different ids."
        )
    return rows


def _with_audio(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    units = list(_units(rows))
    weights = [len(unit.files) for unit in units]
    engine = Engine(workers=1 if sum(weights) <= _FILES_IN_A_UNIT else None)
    found = engine.map(listen, units, description=f"Checking the {name} audio", weights=weights)
    heard = pl.DataFrame([row for unit in found for row in unit], _HEARD, orient="row").sort("row")
    columns = heard.select("channels", "audio_hash", "audio_fault", duration="seconds", parent_hash="whole_hash")
    return rows.with_columns(columns.get_columns())


def _units(rows: pl.DataFrame) -> Iterator[Unit]:
    by_shard: dict[str | None, dict[str, list[Span]]] = {}
    for row, (shard, audio, offset, seconds) in enumerate(rows.select("shard", "audio", "offset", "duration").rows()):
        by_shard.setdefault(shard, {}).setdefault(audio, []).append(Span(row, offset, seconds))
    for shard, files in by_shard.items():
        names: Sequence[str] = list(files)
        size = len(names) if shard else _FILES_IN_A_UNIT
        for start in range(0, len(names), size):
            yield Unit(shard, {name: files[name] for name in names[start : start + size]})


def _with_sources(rows: pl.DataFrame, build: Path) -> pl.DataFrame:
    """A build names each file by the hash of its source, which matches that source in anyone's manifest."""
    rows = rows.with_columns(source_hash=pl.col("audio").str.extract(r"(?:^|[/\\])([0-9a-f]{32})\.(?:wav|flac)$"))
    if not (is_build(build) and (build / CLIPS_FILE).is_file()):
        return rows
    clips = pl.read_parquet(build / CLIPS_FILE, glob=False, columns=["id", "audio_hash", "parent_hash"])
    return rows.update(clips.unique("id").rename({"audio_hash": "source_hash"}), on="id")
