"""What a score tells of the build behind its references."""

import shutil

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.errors import InputError
from kencorpus.scoring.comparison import conditions_of, differing_conditions
from kencorpus.testing import write_anv
from tests.helpers import clip, manifest


def reasons(result):
    return {reason: amount["rows"] for reason, amount in result.removed["reasons"].items()}


def score_of(out, split="test", **options):
    return kc.score(out / f"{split}.jsonl", [row["text"] for row in manifest(out, split)], **options)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("origin")
    held_out = [clip(number, split="dev_test") for number in range(2, 9)]
    held_out += [clip(9, split="dev_test", text=clip(0).text.upper()), clip(10, split="dev_test", audio=None)]
    source = write_anv(folder / "Kalenjin", [clip(0), clip(1), *held_out, clip(11, split="dev_test", text="Kilo 5 ra")])
    (folder / "decisions.csv").write_text("id,decision\nc2,drop\nc3,quarantine\nc1,drop\n")
    corpus = kc.scan(source, workers=1).apply_reviews(folder / "decisions.csv").normalize("kalenjin")
    corpus.drop(label_mismatch=pl.col("id") == "c4", mine=pl.col("id") == "c5").export(folder / "out")
    return folder / "out"


def test_every_row_that_was_dropped_from_the_split_is_told(built):
    result = score_of(built)
    assert reasons(result) == {"review": 2, "label_mismatch": 1, "mine": 1, "missing_audio": 1}
    assert (result.to_dict()["removed"]["rows"], result.removed["hours"] * 3600) == (5, pytest.approx(4))
    for shown in (repr(result), result.to_html(), repr(kc.compare(result, result))):
        assert "Rows removed from this split: 5 (at least 4.0 s). Reasons: review (2), label_mismatch (1)," in shown


@pytest.mark.slow
def test_a_build_made_from_a_build_still_tells_of_them(built, tmp_path):
    second = kc.build(built, tmp_path / "second", workers=1).out
    third = kc.build([second / "train.jsonl", second / "test.jsonl"], tmp_path / "third", workers=1).out
    assert score_of(third).removed == score_of(built).removed
    assert not kc.verify(third).failed


def test_rows_deleted_by_hand_or_rejected_by_another_policy_are_told(built, tmp_path):
    out = shutil.copytree(built, tmp_path / "out")
    (out / "test.jsonl").write_bytes((out / "test.jsonl").read_bytes().partition(b"\n")[2])
    told = reasons(score_of(out, policy="kalenjin/clean-v3"))
    assert (told["manifest_edited"], told["digit_or_alphanumeric_artifact"], sum(told.values())) == (1, 1, 7)


def test_builds_of_0_1_0_tell_of_drops_and_moves_and_can_be_held_against_each_other(released):
    plain, resplit = released / "plain", released / "nemo"
    assert reasons(score_of(plain)) == {"review": 1, "unintelligible_marker": 1}
    assert reasons(score_of(resplit)) == {"resplit": 5, "review": 1}
    assert differing_conditions(conditions_of(resplit), conditions_of(released / "audiofolder")) == []
    assert differing_conditions(conditions_of(plain), conditions_of(resplit)) == [
        "label policy (kalenjin/standard-v1 against my-lab/kalenjin-v1)",
        "rows or labels",
        "audio",
    ]
    assert conditions_of(plain)["rows_fingerprint"] == score_of(plain).rows_fingerprint
    assert conditions_of(released / "refused") is None


def test_a_build_whose_policy_ran_python_still_has_conditions(built, tmp_path):
    def voiced(text):
        return text.replace("k", "g")

    mine = kc.policy("kalenjin").extend("mine/v1", voiced)
    out = kc.build(built, tmp_path / "out", policy=mine, workers=1).out
    assert differing_conditions(conditions_of(out), score_of(out, policy=mine).to_dict()) == []
    assert differing_conditions(conditions_of(built), conditions_of(out))[0].startswith("label policy")


def test_without_a_build_nothing_is_claimed():
    result = kc.score(["a"], ["a"])
    assert (result.to_dict()["removed"], "not known" in repr(result)) == (None, True)


def test_sentences_that_are_also_in_train_are_a_slice(built):
    result = score_of(built)
    assert result.slices.filter(by="seen_in_train").select("group", "rows").rows() == [("no", 4), ("yes", 1)]
    assert "also in train: 1 of 5" in repr(result)
    assert "seen_in_train" not in score_of(built, "train").sliced_by


def test_a_column_that_only_the_build_has_can_slice(built):
    result = score_of(built, by="Sample_Rate")
    assert result.slices.select("by", "group", "rows").rows() == [("sample_rate", "16000", 5)]
    assert kc.score(result.scored, policy="none", by="sample_rate").slices.equals(result.slices)


def test_a_measure_slices_by_its_ranges(built):
    slices = score_of(built, by="snr_db").slices
    assert (slices["group"].str.ends_with(" dB").all(), slices["rows"].sum()) == (True, 5)


def test_a_damaged_ledger_is_named(built, tmp_path):
    out = shutil.copytree(built, tmp_path / "out")
    (out / "clips.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"The ledger in .* is damaged"):
        score_of(out)
