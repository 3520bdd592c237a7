import numpy as np
import polars as pl
import pytest

import kencorpus as kc
from kencorpus.alignment.misfits import LabelCheck, Limits, wrong_texts
from kencorpus.audits.label_fit import label_findings
from kencorpus.testing import make_corpus


def finding_for(right, swapped, usual, spread):
    chance = np.random.default_rng(0)
    scores = np.concatenate([chance.normal(0.97, 0.07, swapped), chance.normal(usual, spread, right)])
    rows = pl.DataFrame({"label_misfit": scores}).with_columns(
        id=pl.when(pl.int_range(pl.len()) < swapped).then(pl.lit("swapped")).otherwise(pl.lit("right")),
        split=pl.lit("train"),
        duration=3.0,
        raw_text=pl.lit(""),
    )
    wrong = chance.normal(0.97, 0.07, 300)
    limits = Limits.of(scores, np.ones(len(scores)), wrong)
    rows = rows.with_row_index("row").with_columns(
        flagged=pl.col("label_misfit") > limits.doubtful,
        certain=pl.col("label_misfit") > limits.wrong,
        clarity=1.0,
        **dict.fromkeys(("fits_text_of", "shift", "its_misfit", "suggested_text")),
    )
    return label_findings([LabelCheck("kikuyu", rows, limits, wrong)], drops=True)[0]


@pytest.mark.parametrize(("usual", "spread"), [(0.05, 0.03), (0.3, 0.15), (0.6, 0.09)])
@pytest.mark.parametrize("swapped", [0, 100, 400])
def test_the_threshold_follows_the_corpus(usual, spread, swapped):
    finding = finding_for(1000 - swapped, swapped, usual, spread)
    flagged = finding.evidence.filter("flagged")["id"].to_list()
    assert flagged.count("swapped") >= 0.9 * swapped
    assert flagged.count("right") <= 0.02 * (1000 - swapped)
    assert finding.count == len(flagged)
    certain = finding.evidence.filter("certain")["id"].to_list()
    assert certain.count("right") <= 1
    assert certain.count("swapped") >= 0.95 * swapped * (usual < 0.1)
    assert finding.evidence["label_misfit"].is_sorted(descending=True)


def test_a_corpus_whose_rows_all_slipped_does_not_pass():
    finding = finding_for(0, 500, 0.3, 0.1)
    assert (finding.status, finding.count > 450, "slipped" in finding.remedy) == ("warning", True, True)
    assert not finding.evidence["certain"].any()


def test_a_corpus_that_nobody_listened_to_says_so_with_the_command_and_its_cost(tmp_path):
    build = kc.build(make_corpus(tmp_path / "source", 6), tmp_path / "out", workers=1)
    finding = build.report["label_fit"]
    assert (finding.status, "--check-labels" in finding.remedy, "CPU time" in finding.remedy) == (
        "not_checked",
        True,
        True,
    )
    assert "--check-labels" in repr(build)


def test_no_clips_is_not_a_pass():
    assert finding_for(0, 0, 0.3, 0.1).status == "not_checked"


def test_a_copy_of_a_prompt_is_never_its_wrong_text():
    prompt, near_copy, other = ("a", "b", "c"), ("a", "b", "d"), ("x", "y", "z")
    assert wrong_texts([prompt, prompt, near_copy, other], list("1234"))[:3] == [[other]] * 3
