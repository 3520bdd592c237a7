import json
import math
import unicodedata

import jiwer
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kencorpus.errors import InputError
from kencorpus.normalizers import Characters, Policy
from kencorpus.scoring import score

sentences = st.lists(st.sampled_from(["a", "na", "mũndũ", "mundu", "ng'ato", "ɛ́", "A"]), max_size=8).map(" ".join)


@pytest.mark.slow
@settings(max_examples=50)
@given(st.lists(st.tuples(sentences, sentences), min_size=1, max_size=6).filter(lambda pairs: pairs[0][0]))
def test_counts_agree_with_jiwer(pairs):
    references, hypotheses = map(list, zip(*pairs, strict=True))
    ours, words = score(references, hypotheses, policy="none"), jiwer.process_words(references, hypotheses)
    assert (ours.substitutions, ours.deletions, ours.insertions) == (
        words.substitutions,
        words.deletions,
        words.insertions,
    )
    assert ours.wer == words.wer
    assert ours.cer == jiwer.cer(references, hypotheses)
    assert ours.ns_cer == jiwer.cer(*([text.replace(" ", "") for text in side] for side in (references, hypotheses)))
    assert ours.coverage == len(" ".join(hypotheses).split()) / len(" ".join(references).split())
    assert ours.error_kinds["errors"].sum() == words.substitutions + words.deletions + words.insertions
    assert ours.lenient.wer <= ours.wer


@pytest.mark.parametrize("policy", [None, "none", "kikuyu", Policy("folded/v1", [Characters({"ũ": "u"})])])
def test_composed_and_decomposed_are_the_same_word(policy):
    both = ["mũndũ", unicodedata.normalize("NFD", "mũndũ")]
    result = score(both, both[::-1], policy=policy)
    assert (result.wer, result.cer, result.ns_cer) == (0, 0, 0)


def test_none_forgives_nothing_that_can_be_seen():
    assert score(["mũndũ", "Wega", "wega."], ["mundu", "wega", "wega"], policy="none").wer == 1


def test_any_run_of_spaces_is_one_space():
    result = score([" a\tb\u00a0 c\x1fd "], ["a b c d"], policy="none")
    assert (result.wer, result.cer, result.words) == (0, 0, 4)


def test_counts_are_pooled_and_not_averaged():
    nine = "b c d e f g h i j"
    result = score(["a", nine], ["x y z", nine])
    assert result.wer == 0.3
    assert result.clips["wer"].to_list() == [3, 0]


@pytest.mark.parametrize("policy", [None, "none", "kalenjin/clean-v3"])
def test_an_empty_reference_is_silence(policy):
    result = score(["", "w x y z"], ["a b", "w x y z"], policy=policy)
    assert (result.insertions, result.wer, result.rows) == (2, 0.5, 2)
    assert result.clips["wer"].to_list() == [None, 0]
    assert "empty_references" in [finding.code for finding in result.warnings]


def test_only_empty_references_give_no_rate_and_valid_output():
    result = score(["", ""], ["a b", ""], lenient=True)
    assert result.insertions == 2
    assert math.isnan(result.wer)
    assert json.loads(json.dumps(result.to_dict(details=True), allow_nan=False))["wer"] is None
    assert "n/a" in repr(result)
    assert "n/a" in result.to_html()


@pytest.mark.parametrize("policy", [None, "none", "kikuyu/filtered-v4"])
@pytest.mark.parametrize("heard", ["nĩ <en-US> wega", "nĩ<kik-KE>wega<sw-KE>", "<|sw|> nĩ wega <luo_Latn> <es-419>"])
def test_a_language_tag_is_not_a_word(policy, heard):
    result = score(["nĩ wega"], [heard], policy=policy)
    assert (result.wer, result.cer, result.coverage) == (0, 0, 1)


def test_other_angle_brackets_are_words_under_none():
    assert score(["a"], ["a <unk> <no-talk>"], policy="none").insertions == 2


def test_a_rejected_reference_is_excluded_and_a_hypothesis_never_is():
    references = pl.DataFrame({"id": ["x", "y"], "text": ["a [?] b", "a b"], "duration": [36.0, 72.0]})
    result = score(references, ["a b", "a \ufffd [?] c d"])
    assert result.clips["id"].to_list() == ["y"]
    assert result.wer > 0
    assert result.hours == 0.02
    assert result.to_dict()["excluded"] == {"rows": 1, "hours": 0.01, "reasons": {"unintelligible_marker": 1}}


def test_a_score_with_every_reference_rejected_is_refused():
    with pytest.raises(InputError, match=r"rejects every reference \(too_short\)"):
        score(["a b"], ["a b"], policy="kalenjin/clean-v3")


def test_an_endless_hypothesis_is_refused():
    with pytest.raises(InputError, match="over 100,000 characters for 1 clip: 2"):
        score(["a", "b"], ["a", "b " * 60_000])


@pytest.mark.parametrize("letters", [128, 129])
def test_a_large_alphabet_is_counted_alike_across_batches(letters, monkeypatch):
    monkeypatch.setattr("kencorpus.scoring.counts._ROWS_AT_ONCE", 2)
    alphabet = "".join(chr(0x4E00 + number) for number in range(letters))
    said, heard = [f"a {alphabet}", "", "ũ b"], [f"a{alphabet[::-1]}", "x", "ĩ b"]
    result = score(said, heard, policy="none")
    assert result.clips["errors"].to_list() == [2, 1, 1]
    assert result.cer == jiwer.cer(said, heard)


def test_a_decoders_sentence_tokens_are_not_words():
    assert score(["ber ahinya"], ["<s>ber ahinya</s><pad>"]).wer == 0
