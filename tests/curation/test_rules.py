import math

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.curation.rules import apply_rules
from kencorpus.ledgers.schema import validate
from tests.helpers import corpus_of, entries


def test_the_counted_reason_follows_the_papers_order_and_the_rest_are_flags():
    corpus = corpus_of(
        raw_text=["", "ak ko mi", "we 5107 ak", "we 5107 ak", "we 5107 ak", "ak ko mi"],
        audio_fault=["decode_error", "silent_audio", None, None, None, None],
        audio_hash=[None, None, "same", "a", "b", "same"],
        duration=[60.0, 60.0, 60.0, 60.0, 5.0, 60.0],
        split=["train"] * 5 + ["test"],
    )
    curated = corpus.normalize("kalenjin/clean-v3").curate()
    assert entries(curated, "drop") == {
        "c0": "empty_transcription",
        "c1": "silent_audio",
        "c2": "duplicate_audio",
        "c3": "too_long",
        "c4": "digit_or_alphanumeric_artifact",
    }
    assert {"decode_error", "too_long"} <= set(entries(curated, "flag")["c0"].split())
    assert {"too_long", "digit_or_alphanumeric_artifact"} <= set(entries(curated, "flag")["c2"].split())


def test_a_recording_stays_once_in_the_most_held_out_split():
    corpus = corpus_of(
        split=["train", "validation", "test", "extra", "train", "extra"], audio_hash=list("aaaabb"), duration=1.0
    )
    assert corpus.curate().table["id"].to_list() == ["c2", "c5"]


def test_a_second_run_of_the_rules_leaves_the_same_entries_in_the_same_order():
    corpus = corpus_of(split=["train", "test"], audio_hash=["a", "a"], raw_text=["ber", "ak"], duration=60.0)
    once = apply_rules(corpus.clips, corpus.decisions, corpus.rules)
    twice = apply_rules(corpus.clips, once, corpus.rules)
    assert once.frame["step"].unique(maintain_order=True).to_list() == ["conflicts", "copies", "cap"]
    assert twice.frame.equals(once.frame)


def test_an_invalid_copy_does_not_cost_the_valid_one():
    corpus = corpus_of(split=["train", "train"], audio_hash=["a", "a"], raw_text=[None, "ber"], duration=1.0)
    assert corpus.curate().table["id"].to_list() == ["c1"]


def test_a_shared_speaker_refuses_or_leaves_the_less_held_out_split():
    corpus = corpus_of(
        split=["train", "validation", "test", "train", "train", "test"], speaker=[*"aaab", None, None], duration=1.0
    )
    assert "1 speaker in more than one split (a)" in corpus.draft().refusal
    dropped = corpus.draft(speaker_overlap="drop")
    assert (dropped.refusal, entries(dropped, "drop")) == (None, {"c0": "speaker_overlap", "c1": "speaker_overlap"})
    allowed = corpus.draft(speaker_overlap="allow")
    assert (allowed.refusal, allowed.ledger.rows["kept"], allowed.report["speaker_overlap"].count) == (None, 6, 1)
    assert corpus.drop(mine=(pl.col("speaker") == "a") & (pl.col("split") != "test")).draft().refusal is None


def test_the_cap_spares_held_out_test_splits_unless_asked():
    corpus = corpus_of(
        split=["train", "train", "validation", "test", "extra"], duration=[39.99, 40.0, 60.0, 60.0, 60.0]
    )
    assert corpus.curate().table["id"].to_list() == ["c0", "c3", "c4"]
    assert corpus.curate(cap_test=True).table["id"].to_list() == ["c0"]
    assert len(corpus.curate().curate(max_duration=math.inf)) == 5


def test_a_policy_always_starts_from_the_raw_text():
    corpus = corpus_of(raw_text=["Ak [cs]bank[cs] ko", "Kongoi"], duration=1.0)
    strict = corpus.normalize("kalenjin/clean-v3")
    again = strict.normalize("kalenjin/clean-v1")
    assert (strict.table["text"].to_list(), again.table["text"].to_list()) == (
        ["ak bank ko"],
        ["ak cs bank cs ko", "kongoi"],
    )
    assert again.ledger.table.equals(corpus.normalize("kalenjin/clean-v1").ledger.table)
    assert corpus.table["text"].to_list() == ["Ak [cs]bank[cs] ko", "Kongoi"]


def test_a_users_rule_is_in_the_ledger_under_its_name():
    corpus = corpus_of(duration=[0.1, 3600.0, 1800.0], dialect=["Nandi", "Nandi", "Kipsigis"])
    clean = corpus.drop(too_fast=pl.col("text").str.len_chars() / pl.col("duration") > 30)
    assert clean.ledger.summary(by="dialect").rows() == [
        ("Kipsigis", "kept", None, 1, 0.5),
        ("Nandi", "kept", None, 1, 1.0),
        ("Nandi", "dropped", "too_fast", 1, pytest.approx(0.1 / 3600)),
    ]
    assert clean.ledger.out_of_scope("train") == {"too_fast": {"rows": 1, "seconds": 0.1}}
    with pytest.raises(kc.KencorpusError, match="The rule typo"):
        corpus.drop(typo=pl.col("lenght") > 3)


def test_a_row_that_vanishes_is_caught():
    corpus = corpus_of(duration=[1.0, 2.0])
    with pytest.raises(kc.KencorpusError, match="does not balance"):
        kc.Corpus(corpus.clips.head(1), 2, corpus.decisions).draft()


@pytest.mark.parametrize("spoil", [{"id": pl.lit("same")}, {"duration": -1.0}, {"split": pl.lit(None, pl.String)}])
def test_the_schema_refuses_a_bad_clip_table(spoil):
    with pytest.raises(kc.KencorpusError, match="not a valid clips table"):
        validate(corpus_of(duration=[1.0, 2.0]).clips.with_columns(**spoil), "clips")


def test_a_users_rule_holds_for_rows_that_come_back():
    corpus = corpus_of(speaker=list("xxy"), duration=[60.0, 1.0, 60.0], raw_text=["ak ko mi", "kongoi", "ak ko mi"])
    withdrawn = corpus.normalize("kalenjin/clean-v3").curate().drop(withdrawn=pl.col("speaker") == "x")
    assert withdrawn.normalize("kalenjin").curate(max_duration=90).table["id"].to_list() == ["c2"]


def test_an_audit_foresees_just_what_a_build_drops():
    corpus = corpus_of(
        split=["train", "test", "train", "test", "train", "train"],
        audio_hash=list("abccde"),
        audio_file=["s.wav", "s.wav", None, None, None, None],
        span_start=[0.0, 1.0, None, None, None, None],
        raw_text=[*["ak ko mi"] * 5, ""],
        duration=[2.0, 2.0, 2.0, 2.0, 60.0, 60.0],
    )
    foreseen, done = (each.audit().to_dict()["lost"] for each in (corpus, corpus.curate()))
    assert foreseen == done
    assert sum(loss["clips"] for loss in foreseen) == 4
