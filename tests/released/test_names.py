"""Every name that a release's user docs give. Those that need an extra are in `extras/test_released_names.py`."""

from pkgutil import resolve_name

import polars as pl
import pytest

import kencorpus as kc
from tests.models.conftest import workshop  # noqa: F401

NAMES_0_1_0 = {
    "kencorpus": """audit build BuildRefused CheckFailed compare concat Corpus KencorpusError Ledger Policy policy
        policy_effect Report review scan score verify""",
    "kencorpus:Corpus": "apply_reviews audit check_labels curate drop export normalize resplit sample segment",
    "kencorpus:Ledger": "read summary why",
    "kencorpus:Policy": "apply explain extend",
    "kencorpus:Report": "having raise_on_failure verdict write_html",
    "kencorpus.audio": "load",
    "kencorpus.audits.leakage": "speaker_overlap",
    "kencorpus.models": "evaluate finetune preflight promote",
    "kencorpus.normalizers": """alphabet Apostrophes Characters diff Example find_loops find_markers Flag Hyphens
        Invisible known_markers Lowercase Markers Mojibake Policy Punctuation Quotes Reject repair_mojibake
        UnicodeForm Whitespace Words""",
    "kencorpus.scoring": "policy_effect",
    "kencorpus.scoring:Score": """cer clips confusions coverage error_kinds excluded findings gaps lenient ns_cer
        slices to_dict warnings wer wer_interval worst write_html""",
    "kencorpus.testing": "Clip FAULTS make_corpus write_anv write_shard",
    "kencorpus.testing.checks": """assert_examples_hold assert_fingerprint assert_labels_follow assert_no_markers
        assert_splits_disjoint""",
}
ADDED_IN_0_2_0 = {
    "kencorpus": "diff open results",
    "kencorpus:Corpus": "audio ledger listen measure table with_columns",
    "kencorpus:Policy": "frozen label to_toml",
    "kencorpus.normalizers": "suggest",
    "kencorpus.testing": "checks voice",
}
NAMES = [*NAMES_0_1_0.items(), *ADDED_IN_0_2_0.items()]


def missing(owner, names):
    return [name for name in names.split() if not hasattr(owner, name)]


@pytest.mark.parametrize(("home", "names"), NAMES, ids=[home for home, _ in NAMES])
def test_documented_names_are_there(home, names):
    assert missing(resolve_name(home), names) == []


def test_no_module_hides_a_function_of_the_same_name():
    names = [name for home, names in NAMES if home == "kencorpus" for name in names.split()]
    assert [name for name in names if not callable(resolve_name(f"kencorpus:{name}"))] == []


def test_a_refusal_is_a_failed_check():
    assert issubclass(kc.BuildRefused, kc.CheckFailed)


def test_what_policies_return_has_the_documented_attributes():
    from kencorpus.normalizers import diff, suggest

    policy, texts = kc.policy("kalenjin"), ["Bik tukul", "Bik tugul"]

    assert missing(policy.apply(texts[0]), "flags rejected text") == []
    assert missing(diff(policy, "none", texts), "summary word_changes") == []
    assert missing(suggest(pl.DataFrame({"raw_text": texts}), policy), "draft summary") == []


def test_what_scoring_returns_has_the_documented_attributes():
    references, hypotheses = ["moja mbili", "tatu nne"], ["moja", "tatu nne"]
    score = kc.score(references, hypotheses)
    change = kc.compare(score, kc.score(references, references))
    effect = kc.policy_effect(references, hypotheses, second="none")

    assert missing(score, NAMES_0_1_0["kencorpus.scoring:Score"] + " languages macro_wer out_of_scope removed") == []
    assert missing(change, "difference regressions") == []
    assert missing(change.difference, "p_value verdict wer") == []
    assert missing(effect, "difference row_effect") == []
    assert missing(effect.difference, "wer") == []


@pytest.mark.slow
def test_what_building_returns_has_the_documented_attributes(released, tmp_path):
    corpus = kc.open(released / "plain", workers=1)
    report = corpus.audit()
    built = corpus.export(tmp_path / "out")
    review = kc.review(built.out, tmp_path / "review", ids=["kept-1"], workers=1)

    assert missing(corpus.ledger, "summary table why") == []
    assert missing(report, "next_step not_ruled_out raise_on_failure status verdict") == []
    assert missing(report["hours_lost"], "code count evidence message remedy status") == []
    assert missing(built, "manifests out rows") == []
    assert missing(kc.verify(built.out), "raise_on_failure") == []
    assert missing(kc.diff(released / "plain", built.out), "rows") == []
    assert missing(review, "clips page") == []


@pytest.mark.usefixtures("workshop")
def test_what_training_returns_has_the_documented_attributes():
    from kencorpus.models import evaluate, finetune, promote

    run = finetune("data", "base", "run")
    evaluation = evaluate("data/test.jsonl", "run", "scores")

    assert missing(run, "model result") == []
    assert "validation_wer" in run.result
    assert missing(evaluation, "folder score") == []
    assert missing(promote(evaluation.folder, "champions", dry_run=True), "slices") == []
