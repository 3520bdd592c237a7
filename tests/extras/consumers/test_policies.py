"""Policies on pandas series and Hugging Face datasets."""

import datasets
import pandas as pd
import pytest

import kencorpus as kc
from kencorpus.normalizers import Lowercase, suggest

TEXTS = ["Mûndû!", None, "[inaudible]"]
LABELS = ["mũndũ", None, None]


@pytest.mark.parametrize("dtype", [None, object, "string", "category"])
def test_a_pandas_series_keeps_its_index_and_name(dtype):
    texts = pd.Series(TEXTS, index=[7, 5, 5], name="said", dtype=dtype)
    labels = kc.policy("kikuyu")(texts)
    assert (labels.name, list(labels.index), list(labels.isna())) == ("said", [7, 5, 5], [False, True, True])
    assert labels[7] == texts.map(kc.policy("kikuyu"))[7] == "mũndũ" and Lowercase()(texts)[7] == "mûndû!"
    assert kc.policy("kikuyu").label(texts)["rejected"][1] == "empty_transcription"


def test_suggest_takes_a_pandas_table():
    table = pd.DataFrame({"text": ["tugul"] * 4 + ["tukul"] * 3 + [None], "speaker": [1] * 7 + [None]})
    assert suggest(table, "kalenjin").minority.select("spelling", "speakers").rows() == [("tukul", 1)]


@pytest.mark.parametrize("options", [{}, {"batched": True}, {"batched": True, "num_proc": 2}])
def test_a_dataset_is_mapped(options):
    kikuyu = kc.policy("kikuyu")
    dataset = datasets.Dataset.from_dict({"text": TEXTS * 2, "number": range(6)})
    assert kikuyu.label(dataset["text"])["text"][0] == "mũndũ"  # Polars has now started its threads, before any fork
    assert dataset.map(kikuyu, **options).to_dict() == {"text": LABELS * 2, "number": list(range(6))}
    assert kikuyu(dataset["text"]) == LABELS * 2
