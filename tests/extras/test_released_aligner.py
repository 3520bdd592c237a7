"""The aligner that 0.2.0 learned. Its corpus is too short to learn from again, so only the stored weights can pass."""

from pathlib import Path

import polars as pl
import pytest

import kencorpus as kc
from tests.released.samples import ALIGNED, assert_is_the_build, manifests, stored_entries

pytestmark = pytest.mark.parametrize("release_number", ["0.2.0"])

FILE = "aligner-kikuyu.safetensors"


@pytest.fixture(autouse=True)
def _in_the_samples(released, monkeypatch):
    monkeypatch.chdir(released)


def decisions(out):
    """Without `detail`, whose misfits may differ in the last digit on another processor."""
    return stored_entries(out).drop("detail")


def misfits(out):
    """Of whole clips, since that release gave pieces no score."""
    clips = pl.read_parquet(f"{out}/clips.parquet").filter(pl.col("parent_id").is_null())
    return dict(clips.select("id", "label_misfit").drop_nulls().rows())


@pytest.mark.parametrize("out", ALIGNED)
@pytest.mark.parametrize("is_in_place", [False, True], ids=["new folder", "own folder"])
def test_a_recipe_makes_its_build_with_the_stored_aligner(out, is_in_place):
    rows, entries, weights = manifests(out), decisions(out), Path(out, FILE).read_bytes()
    target = out if is_in_place else "again"

    kc.build("tones", target, recipe=f"{out}/recipe.toml", workers=1)

    assert_is_the_build(target, rows, entries)
    assert Path(target, FILE).read_bytes() == weights


@pytest.mark.parametrize("aligner", ["aligned", f"aligned/{FILE}"])
def test_the_aligner_is_named_for_a_new_build(aligner):
    options = {"language": "kikuyu", "check_labels": True, "segment": True, "max_duration": 15}
    kc.build("tones", "new", aligner=aligner, policy="kikuyu/standard-v2", workers=1, **options)
    assert_is_the_build("new", manifests("aligned"), decisions("aligned"))
    assert misfits("new") == pytest.approx(misfits("aligned"), abs=0.01)
