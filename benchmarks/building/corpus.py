"""Seeded corpora in the shape of African Next Voices: 44.1 kHz WAV in Snappy parquet, 100 rows a group."""

import base64
from dataclasses import replace
from pathlib import Path

import pyarrow.parquet as pq

from kencorpus.testing import make_clips, write_shard
from kencorpus.testing.corpora import write_side_files

BASE64_EVERY = 37  # 2.7% of scripted rows, about as reported for Kalenjin

# Split, type, clips and mean seconds. Real shards close at 750 MiB.
FULL = (
    ("train", "scripted", 1400, 6),
    ("train", "unscripted", 130, 65),
    ("dev", "scripted", 100, 6),
    ("dev_test", "scripted", 100, 6),
)
TINY = (("train", "scripted", 3, 6), ("dev", "scripted", 2, 6))


def write_corpus(root: Path, shards: tuple[tuple[str, str, int, int], ...]) -> Path:
    """Write the corpus, unless an earlier run already did."""
    if (root / "complete").exists():
        return root
    by_folder: dict[Path, list] = {}
    for seed, (split, kind, count, seconds) in enumerate(shards):
        clips = [
            replace(
                clip,
                id=f"{split}-{seed}-{number}",
                speaker=f"{split}-{clip.speaker}",
                split=split,
                type=kind,
                audio=base64.b64encode(clip.audio) if kind == "scripted" and number % BASE64_EVERY == 1 else clip.audio,
            )
            for number, clip in enumerate(make_clips(count, seed=seed, seconds=seconds))
        ]
        write_shard(root / split / kind / "audios" / f"{split}_{kind}_{seed:03}.parquet", clips)
        by_folder.setdefault(root / split / kind, []).extend(replace(clip, audio=None) for clip in clips)
    for folder, clips in by_folder.items():
        write_side_files(folder / "files", clips)
    (root / "complete").touch()
    return root


def write_one_large_shard(root: Path, shards: list[Path]) -> Path:
    """The row groups of several shards in one file."""
    if (root / "complete").exists():
        return root
    root.mkdir(parents=True, exist_ok=True)
    with pq.ParquetWriter(root / "train.parquet", pq.read_schema(shards[0])) as writer:
        for shard in map(pq.ParquetFile, shards):
            for group in range(shard.num_row_groups):
                writer.write_table(shard.read_row_group(group))
    (root / "complete").touch()
    return root


def largest_row_group(root: Path) -> int:
    footers = [pq.read_metadata(shard) for shard in root.rglob("*.parquet")]
    return max(footer.row_group(group).total_byte_size for footer in footers for group in range(footer.num_row_groups))
