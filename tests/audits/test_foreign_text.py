import random

import polars as pl

from kencorpus.audits.foreign_text import FOREIGN_THRESHOLD, foreignness
from tests.helpers import corpus_of

REMARKS = ["the speaker did not say anything", "please record this clip again"]


def invented(count, consonants="kmnrtw", seed=0):
    draw = random.Random(seed)
    words = [
        "".join(draw.choice(consonants) + draw.choice("aiou") for _ in range(draw.randint(1, 4))) for _ in range(300)
    ]
    return [" ".join(draw.choices(words, k=draw.randint(4, 9))) for _ in range(count)]


def labelled(texts, **columns):
    return corpus_of(raw_text=texts, duration=[3.0] * len(texts), **columns).normalize()


def test_a_remark_is_flagged_and_kept_but_switched_words_and_names_are_not():
    own = invented(200)
    mixed = [f"{own[0]} [cs]fixed deposit cheque book[cs]", "kara Joseph Fitzgerald Phelps", f"{own[1]} phone {own[2]}"]
    corpus = labelled([*REMARKS, *mixed, *own])
    finding = corpus.audit()["foreign_text"]
    assert (finding.status, sorted(finding.evidence["id"])) == ("warning", ["c0", "c1"])
    assert corpus.ledger.table.filter(action="flag", reason="foreign_text")["id"].to_list() == ["c0", "c1"]
    assert len(corpus) == 205 and len(corpus.drop(foreign=pl.col("foreign_text") > FOREIGN_THRESHOLD)) == 203


def test_a_remark_that_is_typed_often_does_not_become_the_language():
    corpus = corpus_of(raw_text=[*REMARKS[:1] * 100, *invented(200)], duration=[3.0] * 300)
    assert corpus.audit()["foreign_text"].count == 100


def test_each_language_is_held_against_itself():
    other = invented(121, "bdglsz", seed=1)
    corpus = labelled([*invented(400), *other], language=["one"] * 401 + ["two"] * 120)
    flagged = corpus.table.filter(pl.col("foreign_text") > FOREIGN_THRESHOLD).sort("foreign_text")["id"].to_list()
    assert flagged.pop() == "c400" and len(flagged) <= 0.01 * len(corpus)


def test_too_few_labels_are_not_checked():
    assert labelled([*REMARKS, *invented(50)]).audit()["foreign_text"].status == "not_checked"


def test_swahili_among_real_kikuyu(real_data):
    own, planted = ((real_data / f"text/{name}-flores.txt").read_text("utf-8").splitlines() for name in ("kik", "swh"))
    rows = pl.DataFrame({"raw_text": [*planted[:20], *own], "language": "kikuyu"})
    is_foreign = foreignness(rows.with_columns(text="raw_text")) > FOREIGN_THRESHOLD
    assert is_foreign[:20].sum() >= 18 and is_foreign[20:].mean() <= 0.01
