from pathlib import Path

import numpy as np
import polars as pl
import pytest

import kencorpus as kc
from kencorpus.alignment import misfits
from kencorpus.alignment.choice import Choice
from kencorpus.alignment.jobs import Fit
from kencorpus.alignment.misfits import LabelCheck, Limits, wrong_texts
from kencorpus.alignment.pretrained import Aligner
from kencorpus.audits.label_fit import label_findings
from kencorpus.ledgers.schema import CLIPS, conform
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
    return label_findings([LabelCheck("kikuyu", "short clips", rows, limits, wrong)], drops=True)[0]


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


def test_right_texts_that_spread_widely_do_not_carry_the_limits_past_chance():
    chance = np.random.default_rng(0)
    right, wrong = 0.2 + 0.69 * chance.beta(1.5, 2, 91), chance.uniform(0.95, 1.04, 322)
    own = np.concatenate([right, wrong[:22]])
    limits = Limits.of(own, np.ones(len(own)), wrong[22:])
    assert right.max() < limits.doubtful <= limits.wrong < wrong.min()


def test_nothing_is_certain_where_right_texts_come_as_far_as_chance():
    chance = np.random.default_rng(0)
    right = chance.normal(0.8, 0.08, 500)
    assert Limits.of(right, np.ones(500), chance.uniform(0.95, 1.04, 300)).wrong > right.max()


def test_each_common_kind_of_speech_has_its_own_limits(monkeypatch):
    """Alone, the easy clips would flag every hard one."""
    kinds = [("read", 4.0, 0.03)] * 300 + [("talk", 4.0, 0.65)] * 40 + [(None, 30.0, 0.7)] * 40 + [("song", 4.0, 0.03)]
    rows = pl.DataFrame(kinds, ["type", "duration", "planted"], orient="row").with_row_index("number")
    rows = rows.with_columns(id=pl.format("c{}", "number"), raw_text=pl.format("mũndũ{} mwega{}", "number", "number"))
    rows = conform(rows.with_columns(audio_hash="id", language=pl.lit("kikuyu")), CLIPS)
    chance = np.random.default_rng(0)

    def fits(some, texts, *_):
        scores = zip(chance.normal(some["planted"], 0.04), texts, strict=True)
        return [Fit([own, *chance.normal(1, 0.03, len(others) - 1)], 0.8, None) for own, others in scores]

    monkeypatch.setattr(misfits, "fits", fits)
    monkeypatch.setattr(misfits, "wrong_texts", lambda texts, _: [[("other",)] * 4] * len(texts))
    checks = misfits.score_labels(rows, rows, {"kikuyu": Choice(Aligner("learned", "0", Path("file")), "")}, None)
    sizes = {check.kind: check.clips.height for check in checks}
    assert sizes == {"long clips": 40, "short clips (read)": 301, "short clips (talk)": 40}
    finding = label_findings(checks, drops=True)[0]
    assert (finding.count, finding.message.count("had a median misfit of")) == (0, 3)


@pytest.mark.parametrize(
    ("long", "expected"),
    [
        ([None] * 4, {"short clips": 104}),
        ([None] * 5, {"short clips": 100, "long clips": 5}),
        (["talk"] * 20 + ["song"], {"short clips": 100, "long clips (talk)": 21}),
    ],
)
def test_a_few_long_clips_are_not_held_to_the_limits_of_short_ones(long, expected):
    rows = pl.DataFrame({"type": [None] * 100 + long, "duration": [4.0] * 100 + [30.0] * len(long)})
    assert {kind: some.height for kind, some in misfits._by_kind(conform(rows, CLIPS))} == expected


def test_a_corpus_whose_rows_all_slipped_does_not_pass():
    finding = finding_for(0, 500, 0.3, 0.1)
    assert (finding.status, finding.count > 450, "have shifted" in finding.remedy) == ("warning", True, True)
    assert not finding.evidence["certain"].any()


@pytest.mark.slow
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
