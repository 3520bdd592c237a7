"""NeMo's tarred shards: `tarred/<split>/audio_N.tar`, each with its `manifest_N.json`."""

import os
import tarfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import xxhash

from kencorpus.base.progress import progress
from kencorpus.errors import InputError
from kencorpus.exports.manifests import Export, write_json_lines
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.schema import MANIFEST, conform
from kencorpus.sources.tables.tabular import read_manifest

TARRED = "tarred"  # the folder, and the key in build.json

_USUAL_SHARDS = 64  # one for each loader worker, on 8 GPUs with 8 workers each
_MOST_SECONDS_IN_A_SHARD = 4 * 3600  # 460 MB of WAV
_FEWEST_ROWS_IN_A_SHARD = 16
_MEMBER = pl.col("audio_filepath").str.extract(r"([^/]*)$")


def write_tarred(export: Export) -> None:
    seed = export.output.seed
    splits = {}
    for split, rows in export.splits.items():
        count = shard_count(rows.height, float(rows["duration"].sum()))
        _write_split(assign_shards(rows, count, seed), export.out, export.staging / TARRED / split)
        # NeMo reads these as braces, which Hydra's command line would refuse.
        numbers = f"_OP_0..{count - 1}_CL_"
        splits[split] = {
            "shards": count,
            "manifest_filepath": f"{TARRED}/{split}/manifest_{numbers}.json",
            "tarred_audio_filepaths": f"{TARRED}/{split}/audio_{numbers}.tar",
        }
    export.record[TARRED] = {"seed": seed, "splits": splits}


def shard_count(rows: int, seconds: float) -> int:
    """A power of two, so that the shards divide evenly among GPUs and loader workers.

    >>> shard_count(20, 60), shard_count(200, 700), shard_count(20_000, 40 * 3600), shard_count(140_000, 700 * 3600)
    (1, 8, 64, 256)
    """
    count = 1
    while rows >= 2 * count * _FEWEST_ROWS_IN_A_SHARD and (
        count < _USUAL_SHARDS or seconds > count * _MOST_SECONDS_IN_A_SHARD
    ):
        count *= 2
    return count


def assign_shards(rows: pl.DataFrame, count: int, seed: int) -> pl.DataFrame:
    """Shuffled rows with a `shard_id`. Shards differ by at most one row, and in length by at most the longest clip."""
    # A hash gives the same order under every version of Python and Polars.
    order = [xxhash.xxh3_64_intdigest(f"{seed}:{clip_id}".encode()) for clip_id in rows["id"]]
    rows = rows.sort(pl.lit(pl.Series(order, dtype=pl.UInt64)), "id")
    durations, totals, shard_of = rows["duration"].to_list(), [0.0] * count, [0] * rows.height
    for start in range(0, rows.height, count):
        longest_first = sorted(range(start, min(start + count, rows.height)), key=lambda row: -durations[row])
        for row, shard in zip(longest_first, sorted(range(count), key=totals.__getitem__), strict=False):
            shard_of[row] = shard
            totals[shard] += durations[row]
    return rows.with_columns(shard_id=pl.Series(shard_of, dtype=pl.Int64))


def _write_split(rows: pl.DataFrame, out: Path, folder: Path) -> None:
    def write_shard(shard: pl.DataFrame) -> int:
        manifest, archive = _file_names(shard["shard_id"][0])
        write_json_lines(shard.with_columns(_MEMBER), folder / manifest)
        _write_tar([out / name for name in shard["audio_filepath"]], folder / archive)
        return shard.height

    folder.mkdir(parents=True)
    with ThreadPoolExecutor(4) as pool, progress(f"Writing {folder.name} shards", rows.height) as advance:
        for written in pool.map(write_shard, rows.partition_by("shard_id")):
            advance(written)


def _file_names(number: int) -> tuple[str, str]:
    return f"manifest_{number}.json", f"audio_{number}.tar"


def _write_tar(files: list[Path], path: Path) -> None:
    with tarfile.TarFile(path, "w", format=tarfile.USTAR_FORMAT, copybufsize=1 << 20) as archive:
        for file in files:
            with file.open("rb") as content:
                # A new TarInfo has no time or owner, so equal audio gives equal bytes.
                member = tarfile.TarInfo(file.name)
                member.size = os.fstat(content.fileno()).st_size
                archive.addfile(member, content)


def tarred_faults(build: StoredBuild, rows: pl.DataFrame) -> list[str]:
    """Where the shards, their manifests and the plain manifests' `rows` disagree. NeMo skips such rows silently."""
    out = build.folder
    faults: list[str] = []
    hashed = ["id", pl.struct(*MANIFEST, "split").hash().alias("row")]
    listed = [rows.with_columns(_MEMBER).select(hashed)]
    for split, entry in build.record[TARRED]["splits"].items():
        folder = f"{TARRED}/{split}"
        for number in range(entry["shards"]):
            shard, shard_faults = _read_shard(out, folder, number)
            listed.append(shard.with_columns(split=pl.lit(split)).select(hashed))
            faults += shard_faults
        ours = {name for number in range(entry["shards"]) for name in _file_names(number)}
        present = {path.name for pattern in ("audio*.tar", "manifest*.json") for path in (out / folder).glob(pattern)}
        faults += [f"{folder}/{name} does not belong to this build" for name in sorted(present - ours)]
    unpaired = unpaired_ids(pl.concat(listed))
    return faults + [f"{clip_id} is missing, repeated or changed in the shards" for clip_id in unpaired]


def unpaired_ids(rows: pl.DataFrame) -> list[str]:
    """`rows` is two tables that should be equal, concatenated. Returns the ids whose `row` hash is not there twice."""
    return rows.filter(pl.len().over("row") != 2)["id"].unique(maintain_order=True).to_list()


def _read_shard(out: Path, folder: str, number: int) -> tuple[pl.DataFrame, list[str]]:
    manifest, archive = (f"{folder}/{name}" for name in _file_names(number))
    try:
        rows = conform(read_manifest(out / manifest), {**MANIFEST, "shard_id": pl.String})
    except InputError:
        return pl.DataFrame(schema=MANIFEST), [f"{manifest} cannot be read"]
    try:
        with tarfile.open(out / archive, "r:") as tar:
            members = Counter(tar.getnames())
    except (OSError, tarfile.TarError):
        return rows.select(*MANIFEST), [f"{archive} is missing or truncated"]
    names, wrong_shard = Counter(rows["audio_filepath"]), rows.filter(pl.col("shard_id").ne_missing(str(number)))
    return rows.select(*MANIFEST), [
        *(f"{archive} lacks {name}" for name in names - members),
        *(f"{manifest} lacks {name}" for name in members - names),
        *(f"{manifest} gives {clip_id} the wrong shard_id" for clip_id in wrong_shard["id"]),
    ]
