"""Removes recordings from a cache: their audio, fingerprints, measurements, and all that was computed from them."""

import re
from collections.abc import Set
from pathlib import Path

import polars as pl

from kencorpus.base.files import write_atomically
from kencorpus.scanner.fingerprints import FingerprintStore
from kencorpus.scanner.workspace import AudioStore

_HASH = re.compile(rb"[0-9a-f]{32}")


def erase(cache: Path, hashes: Set[str]) -> None:
    """Safe to run again after a kill."""
    store = AudioStore(cache)
    pieces = store.pieces.read({"audio_hash": pl.String, "parent_hash": pl.String})
    hashes = {*hashes, *pieces.filter(pl.col("parent_hash").is_in(list(hashes)))["audio_hash"]}
    for file in store.folder.glob("*/*"):
        if file.name[:32] in hashes:
            file.unlink()
    FingerprintStore(cache).remove(hashes)
    for part in cache.glob("*-v*/**/*.jsonl"):
        lines = part.read_bytes().splitlines(keepends=True)
        kept = [line for line in lines if not _is_about(line, hashes)]
        if len(kept) < len(lines):
            write_atomically(part, b"".join(kept))
    for weights in cache.glob("*-v*/*.safetensors"):
        if learned_from(weights, hashes):
            weights.unlink()


def learned_from(aligner: Path, hashes: Set[str]) -> bool:
    """An aligner's file starts with the length of its header, which lists the hashes of its training clips."""
    with aligner.open("rb") as file:
        header = file.read(min(int.from_bytes(file.read(8), "little"), aligner.stat().st_size))
    return _names_any(header, hashes)


def _is_about(record: bytes, hashes: Set[str]) -> bool:
    # Release 0.2.0 did not say which clip an alignment was of.
    return _names_any(record, hashes) or (b'"result"' in record and b'"audio_hash"' not in record)


def _names_any(content: bytes, hashes: Set[str]) -> bool:
    return any(found.decode() in hashes for found in _HASH.findall(content))
