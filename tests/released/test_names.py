"""Every name that the user docs of 0.1.0 give. Those that need an extra are in `extras/test_released_names.py`."""

from pkgutil import resolve_name

import pytest

NAMES = {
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


@pytest.mark.parametrize("home", NAMES)
def test_documented_names_are_there(home):
    assert [name for name in NAMES[home].split() if not hasattr(resolve_name(home), name)] == []


def test_no_module_hides_a_function_of_the_same_name():
    hidden = [name for name in NAMES["kencorpus"].split() if not callable(resolve_name(f"kencorpus:{name}"))]
    assert hidden == []
