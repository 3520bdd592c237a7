"""Lhotse cuts: `lhotse/cuts_<split>.jsonl.gz`, which point at the build's audio by paths relative to OUT."""

import gzip
import json
from pathlib import Path
from typing import Any

from kencorpus.audio import SAMPLE_RATE
from kencorpus.exports.manifests import Export, sample_count

LHOTSE = "lhotse"  # the folder, and the key in build.json

_SUPERVISION_FIELDS = ("text", "language", "speaker", "gender")


def write_cuts(export: Export) -> None:
    (export.staging / LHOTSE).mkdir()
    names = {split: f"{LHOTSE}/cuts_{split}.jsonl.gz" for split in export.splits}
    for split, rows in export.splits.items():
        with gzip.GzipFile(export.staging / names[split], "wb", compresslevel=6, mtime=0) as file:
            for row in rows.iter_rows(named=True):
                # Escaped to ASCII, because Lhotse reads the file in the system's own encoding.
                file.write(json.dumps(_cut(row, export.out)).encode() + b"\n")
    export.record[LHOTSE] = {"splits": {split: {"cuts": name} for split, name in names.items()}}


def _cut(row: dict[str, Any], out: Path) -> dict[str, Any]:
    known = {key: value for key, value in row.items() if value is not None and key != "duration"}
    clip_id, path = known.pop("id"), known.pop("audio_filepath")
    samples = sample_count(f"{out}/{path}")
    whole = {"id": clip_id, "start": 0, "duration": samples / SAMPLE_RATE, "channel": 0}
    fields = {key: known.pop(key) for key in _SUPERVISION_FIELDS if key in known}
    recording = {
        "id": clip_id,
        "sources": [{"type": "file", "channels": [0], "source": path}],
        "sampling_rate": SAMPLE_RATE,
        "num_samples": samples,
        "duration": whole["duration"],
        "channel_ids": [0],
    }
    supervision = {**whole, "recording_id": clip_id, **fields, "custom": known}
    return {**whole, "supervisions": [supervision], "recording": recording, "type": "MonoCut"}
