"""Whether two scores can be compared: they must rest on the same policy, rows, audio and way of decoding."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from kencorpus.digests import fingerprint
from kencorpus.files import PathLike, user_path
from kencorpus.ledgers.record import is_build, read_build
from kencorpus.schema import TEST
from kencorpus.scoring.basis import label_pairs
from kencorpus.scoring.counts import rows_fingerprint
from kencorpus.scoring.pairs import read_references
from kencorpus.tables.columns import file_stem

# What must be equal, what it is called, and the key that shows a difference best.
_CONDITIONS = {
    "policy_fingerprint": ("label policy", "policy"),
    "rows_fingerprint": ("rows or labels", "rows"),
    "audio_fingerprint": ("audio", None),
    "build_audio_fingerprint": ("audio", None),
    "context": ("context", "context"),
    "decoder": ("decoder", "decoder"),
    "streamed": ("streaming", "streamed"),
}


def obstacles(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """What differs between two scores' JSON, evaluations' reports or results of `conditions_of`. Empty if nothing.

    >>> old = {"policy": "clean-v2", "policy_fingerprint": "a1", "rows": 40, "rows_fingerprint": "b1"}
    >>> obstacles(old, old | {"policy": "clean-v3", "policy_fingerprint": "a2", "rows_fingerprint": "b2"})
    ['label policy (clean-v2 against clean-v3)', 'rows or labels']
    """
    found = []
    for key, (name, shown) in _CONDITIONS.items():
        if key in first and key in second and first[key] != second[key]:
            is_telling = shown and first[shown] != second[shown]
            found.append(f"{name} ({first[shown]} against {second[shown]})" if shown and is_telling else name)
    return found


def conditions_of(build: PathLike) -> dict[str, Any] | None:
    """What any score on a build's test split, or on one of its manifests, would rest on. None with no test split."""
    path = user_path(build)
    if not (manifest := path / f"{TEST}.jsonl" if path.is_dir() else path).is_file():
        return None
    pairs = read_references(manifest)
    recorded = read_build(manifest.parent)["policy"] if is_build(manifest.parent) else None
    if recorded and not recorded["frozen"]:
        # A policy that ran Python cannot be loaded, but its labels and its fingerprint are on record.
        rows, _ = label_pairs(replace(pairs, is_column_chosen=True), "none")
        policy = recorded
    else:
        rows, basis = label_pairs(pairs, None)
        policy = {"name": basis.policies.name, "fingerprint": basis.policies.fingerprint}
    # A build names each file after its samples.
    sounds = rows.select(file_stem(pl.col("audio_filepath")).sort()).to_series()
    return {
        "policy": policy["name"],
        "policy_fingerprint": policy["fingerprint"],
        "rows": rows.height,
        "rows_fingerprint": rows_fingerprint(rows["id"], rows["reference"]),
        "build_audio_fingerprint": fingerprint(sounds.to_list()),
    }
