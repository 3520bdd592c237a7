import numpy as np
import polars as pl
import pytest

from tests.helpers import corpus_of, entries

TARGETS = {"train": 0.8, "validation": 0.1, "test": 0.1}


def unequal_speakers(seed, speakers=300, long_share=0.0):
    random = np.random.default_rng(seed)
    speaker = np.repeat(np.arange(speakers), np.ceil(random.lognormal(2, 1.4, speakers)).astype(int))
    is_long = random.random(len(speaker)) < long_share
    return corpus_of(
        speaker=speaker.astype(str),
        dialect=random.choice(["Nandi", "Kipsigis", "Other"], speakers, p=[0.6, 0.3, 0.1])[speaker],
        gender=random.choice(["female", "male"], speakers)[speaker],
        duration=np.where(is_long, 65, random.uniform(2, 12, len(speaker))),
    )


def shares(table, column):
    totals = table.group_by(column).agg(pl.col("duration").sum() / table["duration"].sum())
    return dict(totals.rows())


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "long_share"), [(0, 0), (1, 0), (2, 0), (3, 0.1)])
def test_300_unequal_speakers_meet_the_targets_in_exported_hours(seed, long_share):
    split = unequal_speakers(seed, long_share=long_share).resplit(stratify=["dialect", "gender"], seed=seed)
    table = split.table
    assert table.select(pl.col("split").n_unique().over("speaker").max()).item() == 1
    assert shares(table, "split") == pytest.approx(TARGETS, abs=0.01)
    for column in ("dialect", "gender"):
        for part in table.partition_by("split"):
            assert shares(part, column) == pytest.approx(shares(table, column), abs=0.02)
    assert [notice.status for notice in split.notices] == ["passed"]
    assert max(shares(table.filter(split="test"), "speaker").values()) < 0.35


@pytest.mark.slow
def test_a_resplit_follows_its_seed_and_is_in_the_ledger():
    corpus = unequal_speakers(0, 60)
    first, again, other = (corpus.resplit(seed=seed) for seed in (5, 5, 6))
    assert first.table.equals(again.table)
    assert not first.table.equals(other.table)
    moves = first.ledger.table.filter(action="move")
    assert (
        moves.select("id", "after").rows()
        == first.table.filter(pl.col("split") != "train").select("id", "split").rows()
    )


def test_other_shares_can_be_asked_for():
    table = unequal_speakers(0).resplit({"train": 70, "dev_test": 30}).table
    assert shares(table, "split") == pytest.approx({"train": 0.7, "test": 0.3}, abs=0.01)


def test_targets_that_cannot_be_met_are_reported():
    split = corpus_of(speaker=list("abc"), duration=1.0).resplit()
    assert sorted(split.table["split"]) == ["test", "train", "validation"]
    assert "train has 33.3% of the hours (target 80.0%)" in split.audit()["split_targets"].message


def test_clips_of_unknown_speakers_are_never_held_out_beside_known_ones():
    table = corpus_of(speaker=[*"abcdefgh", None, None], duration=1.0).resplit(speaker_overlap="allow").table
    assert table["split"].tail(2).to_list() == ["train", "train"]
    nameless = corpus_of(duration=[1.0] * 100).resplit(speaker_overlap="allow")
    assert shares(nameless.table, "split") == pytest.approx(TARGETS)
    assert nameless.audit()["split_speakers"].status == "warning"


def test_five_speakers_who_read_the_same_ten_prompts():
    corpus = corpus_of(
        speaker=np.repeat(list("abcde"), 10), raw_text=[f"prompt {n}" for n in range(10)] * 5, duration=2.0
    )
    assert len(corpus.resplit()) == 50
    apart = corpus.resplit(disjoint_prompts=True)
    assert set(apart.table["split"]) == set(TARGETS)
    assert apart.table.select(pl.col("split").n_unique().over("text").max()).item() == 1
    assert set(entries(apart, "drop").values()) == {"text_overlap"}
    assert apart.audit()["prompt_cost"].count == 50 - len(apart)


def test_a_sample_is_in_proportion_whatever_the_order_and_touches_only_train():
    dialects = ["Nandi"] * 1500 + ["Kipsigis"] * 500
    corpus = corpus_of(dialect=dialects, duration=[9.0, 60.0] * 1000, split=["test"] * 10 + ["train"] * 1990)
    small, large = (corpus.sample(hours, seed=1).table.filter(split="train") for hours in (0.25, 1))
    assert large["duration"].sum() == 3600
    assert shares(large, "dialect") == pytest.approx({"Nandi": 0.75, "Kipsigis": 0.25}, abs=0.005)
    assert set(small["id"]) < set(large["id"])
    assert set(corpus.sample(1, seed=2).table["id"]) != set(large["id"])
    sampled = corpus.sample(1, seed=1)
    assert sampled.table.filter(split="test").height == 10
    assert set(entries(sampled, "drop").values()) == {"too_long", "not_sampled"}
    assert sampled.curate(max_duration=90).table.equals(sampled.table)


def test_asking_for_more_hours_than_there_are_says_so():
    sampled = corpus_of(duration=[1.0, 2.0]).sample(hours=5)
    assert (len(sampled), sampled.audit()["sample_size"].status) == (2, "warning")


def test_a_speaker_cap_limits_only_train_and_keeps_one_clip_of_everyone():
    speakers = ["much"] * 40 + ["little"] * 3 + ["long"] + [None] * 20 + ["held"] * 20
    lengths = [6.0] * 43 + [35.0] + [6.0] * 40
    corpus = corpus_of(speaker=speakers, duration=lengths, split=["train"] * 64 + ["test"] * 20)
    capped = corpus.cap_speakers(0.5)
    seconds = dict(capped.table.group_by("speaker").agg(pl.col("duration").sum()).rows())
    assert seconds == {"much": 30, "little": 18, "long": 35, None: 120, "held": 120}
    assert set(entries(capped, "drop").values()) == {"speaker_cap"}
    assert capped.audit()["speaker_cap"].count == 20
    assert set(capped.table["id"]) < set(corpus.cap_speakers(1).table["id"])
    assert set(capped.table["id"]) != set(corpus.cap_speakers(0.5, seed=1).table["id"])


def test_a_speaker_cap_is_repeated_after_a_new_draw():
    corpus = unequal_speakers(0, 30)
    assert corpus.cap_speakers(1).resplit().table.equals(corpus.resplit().cap_speakers(1).table)
