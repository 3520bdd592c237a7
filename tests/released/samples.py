"""What the archives hold, and how to hold a new build against a stored one."""

import json
from pathlib import Path

import polars as pl

import kencorpus as kc

RELEASES = ("0.1.0", "0.2.0")
FORMATS = ("nemo", "nemo-tarred", "lhotse", "audiofolder")
BUILDS_OF_EVERY_RELEASE = ("plain", *FORMATS)
# The builds of 0.2.0 whose recipes need no extra, each with the sources that its recipe takes.
SOURCES = {
    **dict.fromkeys(BUILDS_OF_EVERY_RELEASE, ("source",)),
    **dict.fromkeys(("sampled", "flac", "notebook", "function", "opened-once", "opened-twice"), ("source",)),
    **dict.fromkeys(("languages", "splits-from"), ("kikuyu", "dholuo")),
    **dict.fromkeys(("refused-rebuild", "edits-applied"), ("dholuo",)),
    "kept-splits": ("moved",),
    "concat": ("source", "dholuo"),
    "opened-0.1.0": ("build-of-0.1.0",),
}
ALIGNED = ("aligned", "aligned-notebook")


def read_json(path):
    return json.loads(Path(path).read_bytes())


def manifests(out):
    """The rows of all the manifests that a build lists, each with its split."""
    listed = sorted(read_json(Path(out, "build.json"))["manifests"])
    lines = ((name, line) for name in listed for line in Path(out, name).read_bytes().splitlines())
    return [json.loads(line) | {"split": Path(name).stem} for name, line in lines]


def stored_entries(out):
    """The ledger as it lies on disk, without the code under test."""
    return pl.read_parquet(Path(out, "ledger.parquet"))


def assert_holds(rows, old_rows):
    """The same rows in the same order, each with at least its old fields."""
    assert old_rows
    assert [{key: row[key] for key in old} for row, old in zip(rows, old_rows, strict=True)] == old_rows


def assert_is_the_build(out, old_rows, old_entries):
    """`out` is sound, and has these manifest rows and ledger entries."""
    assert_holds(manifests(out), old_rows)
    assert_holds(kc.Ledger.read(out).table.to_dicts(), old_entries.to_dicts())
    assert not kc.verify(out).failed
