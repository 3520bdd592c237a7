import json
import random
from pathlib import Path

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.testing import make_corpus
from tests.doc_examples import run_page
from tests.helpers import manifest
from tests.reviews.sheets import filled

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_hypotheses(path, rows, error_rate, seed=0):
    """A made-up recognizer's output, in which each word is wrong by chance."""
    chance = random.Random(seed)
    texts = (" ".join("uh" if chance.random() < error_rate else word for word in row["text"].split()) for row in rows)
    lines = (json.dumps({"id": row["id"], "pred_text": text}) for row, text in zip(rows, texts, strict=True))
    Path(path).write_text("\n".join(lines), encoding="utf-8")


def test_the_reference(cli):
    kc.build(make_corpus("Kalenjin", 12, ["unintelligible"]), "out", workers=1)
    write_hypotheses("hypotheses.jsonl", manifest("out", "validation"), 0.5)
    assert run_page("docs/reference/review.md", cli)


def test_the_guide_to_reviews(cli):
    make_corpus("Kalenjin", 12, ["unintelligible"])
    assert run_page("docs/guides/review-transcripts.md", cli)
    assert "clip-0002" not in [row["id"] for row in manifest("out")]


def prepare_a_paper(real_data):
    """240 real clips by 24 speakers, with a made-up review of the test split and two made-up recognizers."""
    source = real_data / "english-learners"
    rows = pl.read_csv(source / "metadata.csv", infer_schema=False)
    rows = rows.group_by("speaker", maintain_order=True).head(10).head(240)
    Path("corpus").mkdir()
    rows.with_columns(path=f"{source}/" + pl.col("path")).write_csv("corpus/metadata.csv")
    shares = {"train": 0.6, "validation": 0.1, "test": 0.3}
    kc.build("corpus", "out", language="english", resplit=True, shares=shares, workers=1)
    sample = kc.review("out", "first-sample", pick="random", split="test", clips=40, workers=1)
    texts = dict(sample.clips.select("id", "raw_text").iter_rows())
    corrections = {clip: f"correct: Well {texts[clip]}" for clip in list(texts)[:2]}
    filled(sample.sheet, Path("review-Amina.csv"), dict.fromkeys(texts, "keep") | corrections)
    write_hypotheses("baseline.jsonl", manifest("out", "test"), 0.3)
    write_hypotheses("ours.jsonl", manifest("out", "test"), 0.15, seed=1)


def test_the_guide_to_answering_a_referee(real_data, voice_model, cli):
    prepare_a_paper(real_data)
    assert run_page("docs/guides/answer-a-referee.md", cli)
    assert manifest("again", "test") == manifest("out", "test")
