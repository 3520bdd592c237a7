import numpy as np
import polars as pl
import pytest

from kencorpus.errors import InputError
from kencorpus.scoring import compare, policy_effect, score
from kencorpus.scoring.slices import WER, macro_estimate
from tests.scoring.test_basis import labelled
from tests.scoring.test_intervals import TRUE_WER, simulate, unequal

# Only the Kikuyu policy takes û for ũ.
ROWS = [
    *(row | {"language": "kikuyu"} for row in labelled("kikuyu", "Mũndũ mwega", "Nĩ wega", "Mũno mũno", "Ĩĩ nĩguo")),
    *(row | {"language": "luo", "id": f"d{at}"} for at, row in enumerate(labelled("dholuo", "Ũ", "Ber"))),
]
HEARD = ["mûndû mwega", "nĩ wega", "mũno mũno", "ĩĩ", "û", "ber"]


def test_each_row_is_under_its_own_policy_and_each_language_counts_alike():
    result = score(ROWS, HEARD)
    report = result.to_dict(details=True)
    assert {name: rates["wer"] for name, rates in report["languages"].items()} == {"dholuo": 1 / 2, "kikuyu": 1 / 8}
    assert (report["wer"], report["macro_wer"]) == (2 / 10, (1 / 2 + 1 / 8) / 2)
    assert report["macro_wer_interval"][0] <= report["macro_wer"] < report["macro_wer_interval"][1]
    assert report["languages"]["kikuyu"]["cer_interval"][1] > report["languages"]["kikuyu"]["cer"]
    assert set(report["policies"]) == {row["label_policy"] for row in ROWS}
    assert report["slices"][0]["by"] == "language"
    assert "Macro WER" in repr(result)
    assert "By language" in repr(result)


def test_one_language_has_a_macro_wer_equal_to_its_wer():
    result = score(ROWS[:4], HEARD[:4])
    assert (result.macro_wer, result.macro_wer_interval) == (result.wer, result.wer_interval)
    assert "Macro" not in repr(result)


@pytest.mark.parametrize("policy", [{"luo": "none"}, "dholuo/historical-cs"])
def test_a_policy_for_one_language_leaves_the_other_its_own(policy):
    assert score(ROWS, HEARD, policy=policy).languages["wer"][1] == 1 / 8
    assert policy_effect(ROWS, HEARD, second=policy).first.policy == score(ROWS, HEARD).policy


def test_a_policy_for_an_absent_language_is_refused():
    with pytest.raises(InputError, match="named for somali, but the languages here are: dholuo, kikuyu"):
        score(ROWS, HEARD, policy={"somali": "none"})


def test_a_comparison_has_the_change_in_macro_wer():
    change = compare(score(ROWS, HEARD), score(ROWS, [*HEARD[:4], "ũ", "ber"])).difference
    assert (change.wer, change.macro_wer) == (pytest.approx(-1 / 10), pytest.approx(-1 / 4))


def test_the_macro_interval_covers_the_truth_with_unequal_languages():
    rng = np.random.default_rng(0)
    language = pl.when(pl.col("speaker").cast(int) < 8).then(pl.lit("small")).otherwise(pl.lit("large"))
    trials = (simulate(rng, unequal(rng, 38)).with_columns(language=language) for _ in range(150))
    estimates = [macro_estimate(clips, (1, WER)) for clips in trials]
    assert 0.92 <= np.mean([each.low <= TRUE_WER <= each.high for each in estimates]) < 1
