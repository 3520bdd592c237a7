"""Suspect words and restored letters, as the review page and `listen` are given them."""

import json
import re

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.reviews import preparation
from kencorpus.reviews.marking import span_in
from kencorpus.reviews.selection import candidates, choose
from tests.helpers import speakers_folder
from tests.reviews.marked import marked_corpus
from tests.reviews.sheets import rows_of, typed


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return marked_corpus(tmp_path_factory.mktemp("marked"))


@pytest.fixture(scope="module")
def out(corpus, tmp_path_factory):
    return corpus.export(tmp_path_factory.mktemp("built") / "out").out


def data_of(review):
    return json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', review.page.read_text(encoding="utf-8"))[1])


@pytest.mark.parametrize(
    ("text", "label", "word", "position", "marked"),
    [
        ("Na [na] na, NA.", "na na na", "na", 1, "Na [na] <na>, NA."),
        ("Chamgei [cs]bank[cs] ng’ato!", "camgei bank ng'ato", "ng'ato", 2, "Chamgei [cs]bank[cs] <ng’ato>!"),
        ("Chamgei mising", "camgei mising", "camgei", 0, "<Chamgei> mising"),
        ("mu\u0303ndu\u0303 mwega", "mũndũ mwega", "mũndũ", 0, "<mu\u0303ndu\u0303> mwega"),
        ("Ber, ahinya.", "ber ahinya", None, 0, "<>Ber, ahinya."),
        ("Ber, ahinya.", "ber ahinya", None, 1, "Ber, <>ahinya."),
    ],
)
def test_a_label_s_word_is_found_in_its_transcript(text, label, word, position, marked):
    start, end = span_in(text, label, {"word": word, "position": position})
    assert f"{text[:start]}<{text[start:end]}>{text[end:]}" == marked


@pytest.mark.parametrize("pick", ["suspect", "flagged"])
def test_the_likeliest_fault_comes_first(out, tmp_path, pick):
    ids = kc.review(out, tmp_path, pick=pick, workers=1).clips["id"]
    assert [clip for clip in ids if clip in ("wrong", "missing")] == ["wrong", "missing"]


def test_a_word_that_the_review_s_own_label_check_finds_is_ranked_with_the_build_s(corpus):
    rows = candidates(corpus.ledger, corpus.settings).with_columns(errors=0, words=0, badness=0.0, misfit=0.0)
    word = {"word": "wĩra", "position": 4, "start": 0.5, "end": 0.8, "score": 2.0}
    rows = preparation._with_flag(rows, "suspect_word", pl.DataFrame({"id": ["c3"], "suspect": [word]}))
    assert choose(rows, ["suspect"], 9, None, 0)["id"].to_list() == ["wrong", "c3", "missing"]


def test_listen_shows_the_word_until_its_text_changes(corpus, tmp_path):
    heard = corpus.listen(["wrong", "missing"])
    assert "<mark>mũndũ</mark>" in heard._repr_html_() and '<rect x="140.0"' in heard._repr_html_()
    assert "“mũndũ” may not be what is said at 1.4 s" in repr(heard) and "may be missing at 0.2 s" in repr(heard)
    corrected = corpus.apply_reviews(typed(tmp_path / "a.csv", "wrong,correct,Ee mwana nĩ mwega"))
    assert "<mark>" not in corrected.listen("wrong")._repr_html_()


def test_letters_are_restored_from_training_labels_and_only_offered(out, tmp_path):
    review = kc.review(out, tmp_path, pick="restorable", workers=1)
    [card] = data_of(review)["cards"]
    [offer] = card["offers"]
    assert re.fullmatch("Mũndũ ũyũ nĩ mwega, w[ĩũ]ra.", offer["text"])
    assert offer["marks"] == [[21, 22]]
    assert review.clips["suggested_text"].to_list() == [offer["text"]]
    assert [(row["decision"], row["text"]) for row in rows_of(review.sheet)] == [("", "")]


def test_the_letter_buttons_follow_a_declared_alphabet(tmp_path):
    policy = kc.policy("generic").extend("ewe/v1", language="ewe", alphabet="abcdeɛhinrsyɔ")
    source = speakers_folder(tmp_path / "source", 1, language="ewe")
    out = kc.build(source, tmp_path / "out", policy=policy, workers=1).out
    keys = data_of(kc.review(out, tmp_path / "review", workers=1))["languages"]["ewe"]["keys"]
    assert {"ɛ", "ɔ", "Ɛ"} <= set(keys) and "ĩ" not in keys
