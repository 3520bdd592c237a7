"""Scores against references that the build knows to be wrong."""

import json
from dataclasses import replace

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.ledgers import decide
from kencorpus.testing import write_anv
from tests.helpers import clip, manifest
from tests.models import parrot
from tests.remedies import follow
from tests.reviews.sheets import typed

LONG = "kongoi mising ak lakwet age tugul eng oret"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """Of the flagged test clips, a reviewer has vouched for c2."""
    folder = tmp_path_factory.mktemp("doubted")
    clips = [clip(0), clip(1, split="dev_test", text=LONG), *(clip(n, split="dev_test") for n in (2, 3, 4))]
    corpus = kc.scan(write_anv(folder / "source", clips), workers=1).normalize()
    flags = decide(pl.DataFrame({"id": ["c1", "c2"]}), "flag", "label_mismatch")
    corpus = replace(corpus, decisions=corpus.decisions.add("label_fit", flags))
    return corpus.apply_reviews(typed(folder / "kept.csv", "c2,keep,")).export(folder / "out").out


def heard(out):
    return {row["id"]: row["text"] for row in manifest(out, "test")} | {"c1": "ee", "c3": "kongoi mising x"}


def test_the_headline_is_whole_and_the_recognizer_is_not_blamed(out, cli, write):
    result = kc.score(out, heard(out))
    assert result.wer == 9 / 17
    assert result.doubted == {"rows": 1, "wer_without": 1 / 9}
    assert result.worst()["id"].to_list() == ["c3"]
    assert result.error_kinds["errors"].sum() == 1
    assert {finding.code for finding in result.warnings} == {"few_speakers", "doubted_references"}
    for shown in (repr(result), result.to_html()):
        assert "Without the 1 reference that the build flagged as wrong: WER 11.11%" in shown
    file = write("heard.jsonl", [{"id": key, "pred_text": text} for key, text in heard(out).items()])
    assert cli("score", out, file, "--json").json["doubted"] == result.doubted
    assert kc.score(out, heard(out), policy="generic").doubted["rows"] == 1


def test_an_evaluation_has_it_too(out, cli, tmp_path, monkeypatch):
    monkeypatch.setattr("kencorpus.models.evaluation.family_of", lambda _: parrot)
    evaluated = cli("evaluate", out, "--model", parrot.write_model(tmp_path / "model"), "-o", tmp_path / "o", "--json")
    assert evaluated.json["doubted"] == {"rows": 1, "wer_without": 1}
    assert "Without the 1 reference that the build flagged as wrong" in (tmp_path / "o/report.html").read_text(
        encoding="utf-8"
    )


def test_a_comparison_does_not_list_a_doubted_clip_as_changed(out):
    change = kc.compare(kc.score(out, heard(out) | {"c1": LONG}), kc.score(out, heard(out)))
    assert change.difference.wer == 8 / 17
    assert change.view(True).galleries == []


def test_a_reference_that_was_edited_by_hand_is_no_longer_doubted(out, tmp_path):
    for name in ("build.json", "ledger.parquet", "clips.parquet"):
        (tmp_path / name).write_bytes((out / name).read_bytes())
    (tmp_path / "test.jsonl").write_text((out / "test.jsonl").read_text().replace(LONG, "ee"))
    edited = kc.score(tmp_path, heard(out))
    assert edited.doubted == {"rows": 0, "wer_without": edited.wer}
    (tmp_path / "test.jsonl").write_text(json.dumps(manifest(out, "test")[0]))
    only_doubted = kc.score(tmp_path, {"c1": "ee"})
    assert only_doubted.to_dict(details=True)["doubted"]["wer_without"] is None
    assert "WER n/a" in only_doubted.to_html()


def test_without_a_ledger_nothing_is_known():
    assert kc.score(["a b"], ["a c"]).to_dict()["doubted"] is None


def test_the_remedy_makes_a_review_page_of_the_flagged_references(out, cli, write):
    file = write("heard.jsonl", [{"id": key, "pred_text": text} for key, text in heard(out).items()])
    follow(cli("score", out, file).out, cli, having="kencorpus review")
    assert LONG in (out.parent / "out-review/index.html").read_text(encoding="utf-8")
