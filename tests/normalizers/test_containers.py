"""Policies and steps are callable, and give back the kind of thing that they were given."""

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from kencorpus.errors import InputError
from kencorpus.normalizers import Flag, Lowercase, Policy, Reject, Replace, policy, suggest

TEXTS = ["Mûndû!", None, "[inaudible]"]


@pytest.mark.parametrize(
    ("normalizer", "labels"),
    [
        (policy("kikuyu"), ["mũndũ", None, None]),
        (Lowercase(), ["mûndû!", None, "[inaudible]"]),
        (Replace("û", "u"), ["Mundu!", None, "[inaudible]"]),
        (Reject("out", contains=["!"]), [None, None, "[inaudible]"]),
        (Reject("out", has="loop"), TEXTS),
        (Flag("look", letters_outside="a"), TEXTS),
    ],
)
def test_each_container_gives_its_own_kind(normalizer, labels):
    assert [normalizer(text) for text in TEXTS] == normalizer(TEXTS) == normalizer(iter(TEXTS)) == labels
    assert normalizer(tuple(TEXTS)) == tuple(labels)
    assert normalizer(np.array(TEXTS)).tolist() == normalizer(pa.chunked_array([TEXTS])).to_pylist() == labels
    assert normalizer({"id": 1, "text": TEXTS}) == {"id": 1, "text": labels}
    frame = pl.DataFrame({"words": TEXTS})
    expected = pl.DataFrame({"words": labels})
    assert normalizer(frame["words"]).to_frame().equals(expected)
    assert frame.with_columns(normalizer(pl.col("words"))).equals(expected)
    assert frame.lazy().select(normalizer(pl.col("words").cast(pl.Categorical))).collect().equals(expected)
    assert normalizer(frame.clear()["words"]).dtype == pl.String and frame["words"].to_list() == TEXTS


def test_label_takes_an_expression_and_texts_with_nan():
    labels = policy("kikuyu").label(["Mûndû!", float("nan"), "[inaudible]"])
    frame = pl.DataFrame({"text": TEXTS}).select(policy("kikuyu").label(pl.col("text")).alias("label"))
    assert frame.unnest("label").equals(labels)


def test_a_policy_is_a_step_of_another():
    rules = Policy("mine", [Replace("^A: ", ""), policy("kikuyu")])
    assert rules.frozen and rules(["A: Mûndû", "A: [?]"]) == ["mũndũ", None]


def test_suggest_takes_texts_and_a_policy_by_name():
    texts = ["Tugul ko"] * 4 + ["tukul ko"] * 3
    for found in (suggest(texts, "kalenjin"), suggest({"text": texts}, language="kln")):
        assert found.minority.select("spelling", "group").rows() == [("tukul", "tugul")]


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (5, "5 is not text"),
        (b"a", "not text"),
        ([["a"]], "must be a string"),
        (pl.DataFrame({"a": ["b"]}), "the column"),
    ],
)
def test_what_is_not_text_is_refused(texts, message):
    for call in (policy("kikuyu"), policy("kikuyu").label):
        with pytest.raises(InputError, match=message):
            call(texts)
