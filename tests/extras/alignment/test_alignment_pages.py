"""The guides that use an aligner, and the remedies of its findings.

They run on the language of tones, with the aligner of the released samples, so that none has to be learned.
"""

from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.alignment.choice import aligner_finding, kept_choices
from tests.doc_examples import run_page
from tests.extras.alignment import tones
from tests.helpers import manifest
from tests.remedies import follow

pytestmark = pytest.mark.parametrize("release_number", ["0.2.0"])


@pytest.fixture
def aligner(released, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return released / "aligned/aligner-kikuyu.safetensors"


def test_the_guide_to_checking_transcripts_runs(aligner, cli):
    rows = [tones.clip(number, id=str(4460 + number), speaker=f"s{number // 10}") for number in range(30)]
    for row in rows[7:9]:
        row["text"] = tones.sentence(int(row["id"]) - 4461)
    for row in rows[:2]:
        row["text"] = row["text"].replace(" ", " kasimonetu ", 1)
    rows[6]["text"] = tones.sentence(100)
    tones.write_source(Path("luganda"), rows)
    # The guide shows real Luganda, so its words are compared and its figures and transcripts are not.
    of_luganda = ["1,219", "1,248", "1.50 h", "29", "27", "0.886", "0.118", "4468"]
    of_luganda += ["Guno omulimu tujja kusobola okugukola.", "Enjala mpulira ennuma nnyo era tugende tufune ekyokulya."]
    swaps = {"--resplit ": f"--aligner {aligner} --workers 1 ", '"luganda")': '"luganda", workers=1)'}
    swaps = dict.fromkeys(of_luganda, "...") | swaps

    assert run_page("docs/guides/check-transcripts.md", cli, swaps) == 5

    assert {"4466", "4467", "4468"}.isdisjoint(row["id"] for row in manifest("strict"))


def test_the_guide_to_cutting_long_clips_runs(aligner, cli):
    story = tones.clip(0, words=90, id="story")
    words = story["text"].split()
    story["text"] = " ".join([*words[:30], "[?]", *words[31:]])
    tones.write_source(Path("corpus"), [story, tones.clip(1, words=70, id="interview"), tones.clip(2)])
    each = len(story["samples"]) / tones.RATE / len(words)
    Path("words.ctm").write_text("".join(f"story 1 {at * each:.2f} 0.3 {word}\n" for at, word in enumerate(words)))
    swaps = {"--max-duration": f"--aligner {aligner} --max-duration", " corpus/ ": " corpus/ --workers 1 "}

    assert run_page("docs/guides/cut-long-clips.md", cli, swaps) == 6

    assert [row["id"] for row in manifest("timed")] == ["story-001", "story-003", "c2"]


def test_a_long_clip_with_no_words_is_cut_once_it_has_a_transcript(aligner, cli):
    story = tones.clip(0, words=70)
    listed = tones.write_source(Path("corpus"), [story | {"text": "..."}, tones.clip(1)])
    finding = kc.build(listed, "out", segment=True, aligner=aligner, policy="none", workers=1).report[
        "segment_coverage"
    ]
    assert finding.status == "warning"

    pl.read_csv(listed).with_columns(pl.col("text").replace("...", story["text"])).write_csv(listed)
    follow(finding, cli)
    assert [row["id"] for row in manifest("out")] == ["c0-001", "c0-002", "c1"]


def test_an_aligner_that_failed_to_learn_offers_training_clips_to_listen_to(aligner, cli):
    out = aligner.parent
    failed = {language: replace(choice, has_failed=True) for language, choice in kept_choices(out).items()}
    follow(aligner_finding(failed), cli, out=out, FOLDER="review")
    offered = set(pl.read_csv(next(Path("review").glob("*.csv")))["id"])
    assert offered
    assert offered <= set(kc.Ledger.read(out).clips.filter(split="train")["id"])
