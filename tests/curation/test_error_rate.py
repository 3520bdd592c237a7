"""The share of wrong labels, from the page that was drawn to every later build."""

import csv
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import kencorpus as kc
from kencorpus.curation import error_rate
from kencorpus.curation.reviews.file import blank_row, to_csv
from kencorpus.curation.reviews.sample import sample_cells, transcripts_version
from kencorpus.ledgers.settings import BuildSettings
from kencorpus.reviews.selection import candidates, choose
from kencorpus.testing import write_anv
from tests.helpers import clip, corpus_of
from tests.reviews.sheets import filled, rows_of, typed

CODE = "label_error_rate"


def corpus(texts=None, rows=200):
    texts = texts or [f"ber ahinya wuod {'a' * (number + 1)}" for number in range(rows)]
    splits = ["test" if number % 4 == 3 else "train" for number in range(len(texts))]
    return corpus_of(duration=[len(text) / 10 for text in texts], raw_text=texts, split=splits, speaker=splits)


@pytest.fixture
def sheet(tmp_path):
    """Writes a file for the first clips of a corpus, drawn in their order. An answer is `DECISION: TEXT`."""

    def write(corpus, answers, name="a.csv", first=0, earlier=0, **cells):
        clips = corpus.clips.slice(first, len(answers))
        drawn = sample_cells(clips["id"].to_list(), transcripts_version(corpus.clips, BuildSettings()), earlier)
        rows = []
        for row, answer in zip(clips.to_dicts(), answers, strict=True):
            decision, _, text = answer.partition(": ")
            facts = {"id": row["id"], "raw_text": row["raw_text"], "chosen_as": "random", "sample": drawn[row["id"]]}
            answered = {"decision": decision, "text": text.format(row["raw_text"])}
            rows.append(blank_row(facts, row["audio_hash"], 1) | answered | cells)
        (tmp_path / name).write_bytes(to_csv(rows))
        return tmp_path / name

    return write


def finding(corpus, *files):
    [found] = error_rate.label_error_rate(corpus.apply_reviews(*files).normalize())
    return found


def test_each_split_has_its_shares_of_labels_and_words(sheet):
    answers = ["correct: {} moro", "drop", "correct: {}!", "keep"] * 2 + ["keep"] * 32
    report = corpus().apply_reviews(sheet(corpus(), answers)).audit()
    train, test = report[CODE].evidence.to_dicts()
    assert (train["judged"], train["wrong labels"], train["% of labels"]) == (30, 4, 13.3)
    assert train["% of words"] == round(100 * (2 + 2 * 4) / (30 * 4 + 2), 1)
    assert (train["labels low"], train["labels high"]) == (5.3, 29.7)
    assert train["words low"] < train["% of words"] < train["words high"]
    assert (test["% of labels"], test["labels high"], test["words high"]) == (0, 27.8, 27.8)
    assert report.verdict == "Train with care: a random review found many transcripts wrong"


def test_a_low_rate_is_shown_and_leaves_the_verdict(sheet):
    report = corpus().apply_reviews(sheet(corpus(), ["drop"] + ["keep"] * 39)).audit()
    assert report[CODE].status == "passed" and report.verdict.startswith("No serious fault")
    assert "found 1 of 40 labels wrong" in " ".join(repr(report).split())


def test_a_high_rate_shows_beside_a_possible_leak(sheet):
    unnamed = corpus()
    unnamed = replace(unnamed, clips=unnamed.clips.with_columns(speaker=pl.lit(None, pl.String)))
    verdict = unnamed.apply_reviews(sheet(unnamed, ["drop"] * 9)).audit().verdict
    assert verdict.endswith("a leak was not ruled out, and a random review found many transcripts wrong")


def test_a_corpus_that_was_reviewed_whole_keeps_its_rate_and_needs_no_care(sheet):
    found = finding(corpus(rows=20), sheet(corpus(rows=20), ["correct: {} moro", "keep"] * 10))
    assert (found.status, found.count) == ("passed", 10)


def test_only_a_random_sample_counts(sheet, tmp_path):
    others = typed(tmp_path / "typed.csv", *(f"c{number},drop," for number in range(100, 140)))
    assert finding(corpus(), others).status == "not_checked"
    assert "found 0 of 20 labels" in finding(corpus(), others, sheet(corpus(), ["keep"] * 20)).message
    assert error_rate.label_error_rate(corpus()) == []


def test_a_file_of_an_earlier_release_counts_if_all_of_it_is_random(tmp_path):
    lines = ["c0,drop,random", "c1,keep,random", "c2,keep,Random"]
    whole = typed(tmp_path / "whole.csv", *lines, header="id,decision,chosen_as")
    mixed = typed(tmp_path / "mixed.csv", *lines, "c3,drop,flagged", header="id,decision,chosen_as")
    assert "found 1 of 3 labels" in finding(corpus(), whole).message
    assert finding(corpus(), mixed).status == "not_checked"
    assert "may be higher" not in finding(corpus(), whole).message
    assert "may be higher" in finding(corpus(), whole, typed(tmp_path / "flagged.csv", "c9,drop,")).message


def test_stopping_early_costs_nothing_but_undecided_clips_widen_the_interval(sheet):
    def train(answers, **cells):
        return finding(corpus(), sheet(corpus(), answers, **cells)).evidence.row(0, named=True)

    whole = train(["keep"] * 40)
    assert train(["keep"] * 40 + [""] * 40) == whole
    for undecided in ("", "quarantine"):
        row = train([undecided] * 8 + ["keep"] * 40)
        assert row["% of labels"] == 0 and row["labels high"] > whole["labels high"] + 10
    assert train(["drop"] + ["keep"] * 9, error_kind="bad audio")["wrong labels"] == 0


def test_a_reviewer_who_marks_only_the_wrong_clips_gives_no_rate(sheet):
    found = finding(corpus(), sheet(corpus(), ([""] * 19 + ["drop"]) * 4))
    assert found.status == "not_checked" and found.evidence["% of labels"].count() == 0
    assert "left 76 more undecided" in found.message


def test_two_reviewers(sheet):
    first = ["drop", "correct: a b c", "drop", "keep"] + ["keep"] * 6
    second = ["drop", "correct: a b d", "keep", "drop"] + ["keep"] * 6
    found = finding(corpus(), sheet(corpus(), first), sheet(corpus(), second, "b.csv"))
    assert "found 2 of 8 labels wrong" in found.message and "left 2 more undecided" in found.message
    assert "10 clips that two people judged, their agreement is 80.0% (Cohen's kappa 0.52)" in found.message
    saves = [sheet(corpus(), first[:count], f"{count}.csv", reviewer="A") for count in (5, 10)]
    assert "no reviewer's name" in found.message
    assert "agreement" not in finding(corpus(), *saves).message


def test_two_people_can_share_a_page_and_a_later_round_settles_a_clip(sheet, tmp_path):
    halves = [sheet(corpus(), ["quarantine"] + ["keep"] * 9), sheet(corpus(), [""] * 10 + ["keep"] * 10, "b.csv")]
    later = typed(tmp_path / "later.csv", "c0,correct,a b c,2", header="id,decision,text,round")
    assert finding(corpus(), *halves, later).message.startswith(
        "Reviewers found 1 of 20 labels wrong, in clips drawn at random. In train"
    )


def test_a_mended_source_keeps_the_rate_until_a_new_sample_is_drawn(sheet):
    old = sheet(corpus(), ["correct: {} moro"] * 10 + ["keep"] * 10)
    texts = corpus().clips["raw_text"].to_list()
    mended = corpus([f"{text} moro" for text in texts[:10]] + texts[10:])
    found = finding(mended, old)
    assert (found.status, found.count) == ("warning", 10) and "have changed since" in found.message
    new = sheet(mended, ["keep"] * 30, "new.csv", first=20, earlier=20)
    renewed = finding(mended, old, new)
    assert "found 0 of 30 labels" in renewed.message and "changed" not in renewed.message
    grown = corpus([*mended.clips["raw_text"], "ber"])
    assert "found 0 of 30 labels" in finding(grown, old, new).message
    assert "found 0 of 9 labels" in finding(grown, new, sheet(grown, ["keep"] * 9, "again.csv", first=20)).message


def test_a_careful_sample_of_one_split_does_not_vouch_for_a_careless_one(sheet):
    halves = corpus()
    halves = replace(halves, clips=halves.clips.with_columns(split=pl.Series(["train"] * 180 + ["test"] * 20)))
    files = sheet(halves, ["keep"] * 180), sheet(halves, ([""] * 4 + ["drop"]) * 4, "b.csv", first=180)
    assert finding(halves, *files).evidence["% of labels"].to_list() == [0, None]


def test_a_sample_after_a_review_of_flagged_clips_has_its_share_of_the_others():
    flagged = corpus([f"ber ahinya {'a' * (number + 1)} {'7' * (number % 2)}" for number in range(200)]).normalize()
    rows = candidates(flagged.ledger, flagged.settings).with_columns(errors=0, words=0, badness=0.0, misfit=0.0)
    heard = choose(rows, ["flagged"], 40, None, 0)["id"].implode()
    sample = choose(rows.with_columns(is_reviewed=pl.col("id").is_in(heard)), ["random"], 40, None, 0)
    assert 9 <= (sample["flags"].list.len() > 0).sum() <= 21


def test_a_page_of_several_kinds_does_not_hide_the_flagged_clips_from_the_sample():
    flagged = corpus([f"ber ahinya {'a' * (number + 1)} {'7' * (number % 2)}" for number in range(60)]).normalize()
    rows = candidates(flagged.ledger, flagged.settings).with_columns(errors=0, words=0, badness=0.0, misfit=0.0)

    def sample(*kinds):
        return choose(rows, kinds, 30, None, 0).drop_nulls("place_in_draw").sort("place_in_draw")

    mixed = sample("flagged", "random")
    assert set(mixed["chosen_as"]) == {"flagged", "random"}
    assert mixed["id"].to_list() == sample("random")["id"][: mixed.height].to_list()
    assert sample("flagged").is_empty()


@pytest.mark.slow
@pytest.mark.parametrize(("clips", "share"), [(30, 0.05), (100, 0.03), (100, 0.25)])
def test_the_intervals_hold_the_truth(clips, share):
    """A third of the wrong labels are wholly wrong, and the others have one wrong word in ten."""
    random = np.random.default_rng(0)
    held = []
    for _ in range(100):
        errors = (random.random(clips) < share) * random.choice([1.0, 1.0, 10.0], clips)
        decided = pl.DataFrame({"id": map(str, range(clips)), "errors": errors, "words": 10.0})
        labels, words = error_rate._estimates(decided, int((errors > 0).sum()))
        held.append((labels.low <= share <= labels.high, words.low <= 0.4 * share <= words.high))
    assert np.mean(held, axis=0).min() >= 0.9


@pytest.mark.slow
def test_the_rate_lasts_through_rebuilds(tmp_path):
    clips = [clip(number, split="dev_test" if number > 19 else "train") for number in range(24)]
    source = write_anv(tmp_path / "source", clips)
    out = kc.build(source, tmp_path / "out", workers=1).out
    review = kc.review(out, tmp_path / "review", pick="random", clips=12, workers=1)
    ids = review.clips["id"].to_list()
    answers = dict.fromkeys(ids, "keep") | dict.fromkeys(ids[:6], "correct: Kongoi ak <b>lakwet</b>&nbsp;age")
    rows = rows_of(filled(review.sheet, tmp_path / "done.csv", answers))
    with (tmp_path / "done.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(sorted(rows, key=lambda row: row["id"]))
    first = kc.build(source, out, reviews=tmp_path / "done.csv", workers=1).report[CODE]
    assert (first.status, first.count) == ("warning", 6)
    (tmp_path / "done.csv").unlink()
    assert kc.build(source, out, workers=1).report[CODE] == first
    assert kc.audit(out, workers=1)[CODE] == first
    opened = kc.open(out, workers=1)
    assert sorted(opened.listen(first).ids) == sorted(ids[:6])
    assert opened.table.filter(id=ids[0])["text"].item() == "kongoi ak lakwet age"
    copied = opened.export(tmp_path / "copy").report[CODE]
    assert replace(copied, remedy=first.remedy) == first  # its commands name the copy
    others = [each for each in clips if each.id not in ids[:6]]
    assert kc.build(write_anv(tmp_path / "tidied", others), out, workers=1).report[CODE].count == 6
    assert CODE not in kc.open(out, workers=1).export(out, discard="reviews").report
