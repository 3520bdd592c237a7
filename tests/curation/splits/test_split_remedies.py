"""Each remedy of a finding about splits and samples is run, and does what it says."""

import polars as pl
import pytest

import kencorpus as kc
from tests.helpers import manifest, speakers_folder
from tests.remedies import follow

pytestmark = pytest.mark.slow


def speakers_in(out, split):
    return {row["speaker"] for row in manifest(out, split)}


def test_a_source_s_own_splits_can_replace_those_that_were_kept(tmp_path, cli):
    listed, out = speakers_folder(tmp_path / "source", 3) / "metadata.csv", tmp_path / "out"
    rows = pl.read_csv(listed)
    for held_out in (["s0", "s1"], ["s1"]):
        split = pl.col("speaker").replace_strict(dict.fromkeys(held_out, "test"), default="train")
        rows.with_columns(split=split).write_csv(listed)
        built = kc.build(listed, out, workers=1)
    assert speakers_in(out, "test") == {"s0", "s1"}

    follow(built.report["kept_splits"], cli, listed, out)
    assert speakers_in(out, "test") == {"s1"}


def test_another_assignment_can_meet_targets_that_the_kept_splits_miss(tmp_path, cli):
    source, out = speakers_folder(tmp_path / "source", 10), tmp_path / "out"
    kc.build(source, out, resplit=True, shares={"train": 0.4, "validation": 0.3, "test": 0.3}, workers=1)
    missed = kc.build(source, out, resplit=True, workers=1).report["split_targets"]
    assert missed.status == "warning"

    follow(missed, cli, source, out)
    assert [len(speakers_in(out, split)) for split in ("train", "validation", "test")] == [8, 1, 1]


def test_the_speaker_cap_applies_once_the_rows_have_speakers(tmp_path, cli):
    listed, out = speakers_folder(tmp_path / "source", 2) / "metadata.csv", tmp_path / "out"
    rows = pl.read_csv(listed)
    rows.drop("speaker").write_csv(listed)
    finding = kc.build(listed, out, speaker_cap=0.01, workers=1).report["speaker_cap"]
    assert len(manifest(out)) == 4

    rows.write_csv(listed)
    follow(finding, cli, listed, out)
    assert len(manifest(out)) == 2
