"""Each remedy of a finding about splits and samples is run, and does what it says."""

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.errors import InputError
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


def test_another_assignment_keeps_the_settings_of_the_earlier_build(tmp_path, cli):
    source, out = speakers_folder(tmp_path / "source", 3), tmp_path / "out"
    settings = {"shares": {"train": 0.5, "test": 0.5}, "disjoint_prompts": True}
    kc.build(source, out, resplit=True, workers=1, **settings)

    follow(kc.build(source, out, workers=1).report["split_targets"], cli)
    assert kc.open(out).settings.resplit.model_dump(exclude_defaults=True) == settings | {"seed": 1}


def test_speaker_ids_in_a_column_of_another_name_need_no_voice_model(tmp_path, no_voice_model, cli):
    listed, out = speakers_folder(tmp_path / "source", 3) / "metadata.csv", tmp_path / "out"
    pl.read_csv(listed).rename({"speaker": "account"}).write_csv(listed)
    refused = cli("build", listed, "-o", out, "--resplit", "--workers", 1)

    follow(refused.err.replace("=NAME", "=account"), cli, having="--column")
    assert [len(speakers_in(out, split)) for split in ("train", "validation", "test")] == [1, 1, 1]


def test_an_old_build_whose_pieces_would_go_to_test_can_be_built_again(released, cli):
    out = released / "nemo"
    with pytest.raises(InputError, match="pieces of story in test") as refused:
        kc.open(out, workers=1).resplit({"train": 0.2, "test": 0.8}, redraw=True)

    follow(str(refused.value), cli, released / "source", out, YOUR_CTM=released / "words.ctm")
    story = kc.open(out).table.filter(pl.col("id").str.starts_with("story"))
    assert story["id"].to_list() == ["story-001", "story-002", "story-003"]
    assert "test" not in story["split"]


def test_the_speaker_cap_applies_once_the_rows_have_speakers(tmp_path, cli):
    listed, out = speakers_folder(tmp_path / "source", 2) / "metadata.csv", tmp_path / "out"
    rows = pl.read_csv(listed)
    rows.drop("speaker").write_csv(listed)
    finding = kc.build(listed, out, speaker_cap=0.01, workers=1).report["speaker_cap"]
    assert len(manifest(out)) == 4

    rows.write_csv(listed)
    follow(finding, cli, listed, out)
    assert len(manifest(out)) == 2
