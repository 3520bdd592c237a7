"""Each step alone, and policies composed in Python."""

import re
from collections import Counter

import polars as pl
import pytest

from kencorpus.errors import InputError
from kencorpus.normalizers import (
    Characters,
    Flag,
    Hyphens,
    Lowercase,
    Markers,
    Mojibake,
    Policy,
    Punctuation,
    Quotes,
    Reject,
    UnicodeForm,
    Words,
    find_loops,
    find_markers,
    is_loop,
    policy,
)
from kencorpus.normalizers.step import Edit
from tests.normalizers.texts import MARKER_PARTS, hostile_texts

MARKERS = next(step for step in policy("generic").steps if isinstance(step, Markers))
EDITS = [
    (Hyphens("split"), "mũciĩ-inĩ bang'-e 20-30 covid-19", "mũciĩ inĩ bang' e 20-30 covid 19"),
    (Hyphens("join"), "me\u2011et 20-30 a - b", "meet 20-30 a - b"),
    (Hyphens(), "m\u2010pesa", "m-pesa"),
    (Punctuation(), "a--b -c d- 1,000. 06:30 a/b 😀 \u0301x", "a b c d 1,000 06:30 a b x"),
    (Punctuation(replace_with="", keep_numbers=False, keep_hyphens=False), "m-pesa, 3.5", "mpesa 35"),
    (Quotes(), "'ber' 'bang'' ng''ato a''b 90's", "ber bang' ng'ato a b 90's"),
    (Quotes("none"), "bang' ng'ato", "bang ng'ato"),
    (Quotes("unpaired"), "da' 'waa run' la' 'lo'' 5'", "da' waa run la' lo' 5"),
    (UnicodeForm("NFKC"), "ﬁ", "fi"),
    (UnicodeForm("NFD"), "ũ", "u\u0303"),
    (Characters({"a": "b", "b": "a", "ab": "$1\\1"}), "ab b a", "$1\\1 a b"),
    (Characters({"ú": "ũ"}, except_words_with="l"), "raúl múno-raúl", "raúl mũno-raúl"),
    (Words({"tukul": "tugul", "ko mi": "komi", "ee": ""}), "ee tukul tukulen ko mi ko", "tugul tukulen komi ko"),
    (Words({f"w{number}": "x" for number in range(300)}), "w7 w300", "x w300"),
    (Markers(["door slam"]), "a [Door_Slam] b (door) [cs]", "a b (door) [cs]"),
    (MARKERS, "[cs]CS[cs] (CS Matiang'i) [csr] [politics]", "CS (CS Matiang'i) [csr] [politics]"),
    (MARKERS, "a cs[huduma]cs b cs] c [pause d {cs} <cs/>", "a huduma b c d"),
    (MARKERS, "[music is good] [cs-matiangi]", "[music is good] [cs-matiangi]"),
]


@pytest.mark.parametrize(("step", "text", "edited"), EDITS)
def test_edit(step, text, edited):
    assert step.on_text(text) == (edited, edited != text)
    assert step.on_column(pl.Series([text]))[0].to_list() == [edited]


def test_no_gate_or_polars_short_cut_changes_what_a_step_does():
    texts = [" ".join(filter(None, text.split(" "))) for text in hostile_texts(500, seed=1)]
    steps = [*policy("kikuyu").steps, *(step for step, _, _ in EDITS[:-2])]
    for step in (step for step in steps if isinstance(step, Edit)):
        assert step.on_column(pl.Series(texts))[0].to_list() == list(map(step.edit, texts)), step


def test_fuzzed_markers_cost_no_other_word():
    texts = list(hostile_texts(3000, seed=2, parts=MARKER_PARTS))
    edited = MARKERS.on_column(pl.Series(texts))[0].to_list()
    assert edited == list(map(MARKERS.edit, texts))
    for before, after in zip(texts, edited, strict=True):
        assert Counter(re.findall("bank|ko|ĩ", before)) == Counter(re.findall("bank|ko|ĩ", after))
    assert find_markers(policy("generic").label(texts)["text"]).list.len().sum() == 0


@pytest.mark.parametrize("unit", ["[", "[ ", "]cs", "cs[", "[?", "'", "a-", " ", "ƒ", "\u0301\u0323"])
def test_the_longest_hostile_text_is_labelled(unit):
    """A rule that backtracks would not finish."""
    label = policy("kikuyu").apply("Ã" + unit * (99_000 // len(unit)) + " ko")
    assert label.text.endswith(" ko")


@pytest.mark.parametrize(
    ("condition", "yes", "no"),
    [
        ({"contains": ["a.", "x"]}, "ba.", "bab"),
        ({"phrases": ["long pause"]}, "a long pause", "along pause"),
        ({"markers": ["cough"]}, "a <Cough>", "a cough"),
        ({"letters_outside": "ab"}, "ab c", "a'b 12, a-b"),
        ({"fewer_words_than": 2}, " a ", "a\nb"),
        ({"pattern": r"(a+)+$"}, "baa", "a" * 5000 + "b"),
        ({"has": "digit"}, "km²", "km"),
    ],
)
def test_condition(condition, yes, no):
    rules = Policy("mine", [Reject("out", **condition), Flag("look", **condition)])
    assert rules.label([yes, no]).select("rejected", "flags").rows() == [("out", ["look"]), (None, [])]
    assert [rules.apply(text).rejected for text in (yes, no)] == ["out", None]


def test_loops():
    texts = {"a " * 8: True, "a " * 7: False, "x a b c " * 4: True, "a b c " * 3: False, "a b a c a d a e " * 2: False}
    assert {text: is_loop(text) for text in texts} == texts
    assert find_loops(pl.Series([*texts, None])).to_list() == [*texts.values(), False]


def test_the_fingerprint_covers_steps_and_parameters_but_not_names():
    lists = [
        [Lowercase(), Hyphens()],
        [Hyphens(), Lowercase()],
        [Lowercase(), Hyphens("join")],
        [Lowercase(), Words({"a": "b"})],
        [Lowercase(), Words({"a": "c"})],
    ]
    assert len({Policy("mine", steps).fingerprint for steps in lists}) == len(lists)
    assert Policy("a", lists[0]).fingerprint == Policy("b", [Lowercase(name="small"), Hyphens("keep")]).fingerprint


def test_the_fingerprint_covers_versions(monkeypatch):
    before = Policy("mine", [Lowercase()]).fingerprint
    monkeypatch.setattr(Lowercase, "version", 2)
    assert Policy("mine", [Lowercase()]).fingerprint != before


def test_a_policy_cannot_be_changed_after_it_is_made():
    spellings = {"a": "b"}
    rules = Policy("mine", [Words(spellings)])
    spellings["a"] = "c"
    assert rules.apply("a").text == "b"
    with pytest.raises(TypeError):
        rules.steps[0].map["a"] = "c"
    with pytest.raises(AttributeError):
        rules.name = "none"


def test_added_edits_come_before_the_final_checks():
    rules = policy("kln").extend("mine", Words({"ee": ""}), Reject("tiny", fewer_words_than=2), without=["mojibake"])
    label = rules.apply("Ee, ee kongoi")
    assert (label.text, label.rejected, label.flags) == ("kongoi", "tiny", ["short_label"])
    assert rules.language == "kalenjin" and rules.apply("Ã© a").steps == ["lowercase", "punctuation"]


def test_a_rule_may_seek_capitals_that_a_later_step_brings_back():
    rules = policy("kln").extend("mine", Words({"hiv": "HIV"}), Flag("acronym", contains=["HIV"]))
    assert "acronym" in rules.apply("hiv").flags


def test_a_function_is_a_step_and_thaws_the_policy():
    def fold(text):
        return text.replace("k", "g")

    rules = policy("kln").extend("mine", fold)
    assert not rules.frozen
    assert rules.label(["Tukul", None]).select("text", "steps").rows() == [("tugul", ["lowercase", "fold"]), ("", [])]
    first = Policy("mine", [lambda text: text + "a"])
    second = Policy("mine", [lambda text: text + "b"])
    assert first.fingerprint != second.fingerprint


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: Policy("mine", [len]).apply("a"), "'len' returned 1"),
        (lambda: Policy("mine", [Lowercase]), "is not a step"),
        (lambda: Policy("mine", [Mojibake(name="mend")]), "must have the name 'mojibake'"),
        (lambda: Policy("mine", [Lowercase(name=f"s{number}") for number in range(61)]), "at most 60"),
        (lambda: Policy("mine", [Flag("a", contains=["ĩ" * 30_000])]), "too many texts"),
        (lambda: Policy("mine", [Lowercase(), Words({"Tukul": "tugul"})]), "after step 'lowercase'. Move it before"),
        (lambda: policy("kln").extend("mine", Characters({"%": "p"}), after="quotes"), "kencorpus will choose a place"),
        (lambda: Policy("mine", [UnicodeForm(), Flag("a", contains=["ni\u0303"])]), "after step 'unicode'"),
        (lambda: policy("kln").extend("mine", Flag("a", markers=["laugh"]), after="markers"), "after step 'markers'"),
        (lambda: Policy("mine", [Punctuation(), Markers(["cs"])]), "after step 'punctuation'"),
        (lambda: Markers(["a" * 10_001]), "List fewer"),
        (lambda: policy("kln").extend("kalenjin/standard-v1", Words({"a": "b"})), "belongs to the shipped"),
        (lambda: policy("kln").apply(["a"]), "or policy.label"),
        (lambda: policy("kln").label("a"), "use policy.apply"),
        (lambda: policy("kln").label(pl.Series([float("nan")])), "holds Float64"),
        (lambda: policy(None), "is not a policy"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse()


@pytest.mark.parametrize("parent", ["kalenjin", "kalenjin/clean-v1"])
def test_added_rules_on_markers_go_where_they_see_the_brackets(parent):
    added = Markers(["crosstalk"], name="mine"), Reject("laughs", markers=["laugh"]), Words({"a": "b"})
    rules = policy(parent).extend("mine", *added)
    assert vars(rules.apply("A, [crosstalk] ko ak")).items() >= {"text": "b ko ak", "rejected": None}.items()
    assert rules.apply("ko (Laugh) ak").rejected == "laughs"


def test_a_rule_on_punctuation_that_stays_in_words_is_allowed():
    rules = policy("kik").extend("mine", Characters({"-inĩ": " inĩ", ",": ""}))
    assert rules.apply("mũciĩ-inĩ 1,000").text == "mũciĩ inĩ 1000"
