"""What the second round learns from, given made-up results of the first."""

from pathlib import Path

import polars as pl
import pytest

from kencorpus.alignment import adaptation
from kencorpus.alignment.learned.train import TrainingSet
from kencorpus.alignment.pretrained import Aligner
from kencorpus.alignment.timeline import POOR_FIT, WRONG_TEXT, Span
from tests.alignment.learned.test_train import clips

FIRST = Aligner("learned", "0", Path("first"))
WORDS = ["mwega"] * 20 + ["20"] + ["mwega"] * 19


def timeline(doubted=range(30, 35)):
    return [Span(second, second + 0.8, 1, POOR_FIT if second in doubted else None) for second in range(40)]


@pytest.fixture
def pieces_learned(monkeypatch):
    def learn(count, timelines, **columns):
        long = clips(count, id="long " + pl.col("id"), audio_hash="long " + pl.col("id"), duration=40.0, **columns)
        long = long.with_columns(raw_text=pl.lit(" ".join(WORDS)))
        monkeypatch.setattr(adaptation, "timelines", lambda rows, *_: timelines[: rows.height])
        monkeypatch.setattr(adaptation, "train_aligner", lambda data, *_: data.rows.drop_nulls("start"))
        result = adaptation.adapt_aligner(FIRST, TrainingSet.choose(clips()), long, "kikuyu", None)
        return None if result is FIRST.file else result

    return learn


def test_only_sure_and_spelled_words_are_learned_and_a_clip_goes_to_one_network(pieces_learned):
    pieces = pieces_learned(6, [timeline()] * 6)
    stretches = pieces.filter(id="long c0").select("start", "end", pl.col("words").list.len()).rows()
    assert stretches == [(0, 9.9, 10), (9.9, 19.9, 10), (20.9, 29.9, 9), (34.9, 39.8, 5)]
    assert pieces.unique(["audio_hash", "half"])["half"].sort().to_list() == [0, 0, 0, 1, 1, 1]


def test_seconds_that_another_recording_also_holds_are_not_learned(pieces_learned):
    overlaps = pl.Series([[{"sound_id": "other", "start": 12.0, "end": 14.0}]] * 6)
    assert set(pieces_learned(6, [timeline()] * 6, sound_overlaps=overlaps)["start"]) == {0, 20.9, 34.9}


def test_a_long_copy_of_a_short_clip_is_not_learned_again(pieces_learned):
    sound_id = pl.when(pl.col("id") == "c0").then(pl.lit("c1"))
    assert "long c0" not in pieces_learned(7, [timeline()] * 7, sound_id=sound_id)["id"]


def test_the_sample_of_long_clips_is_bounded(pieces_learned, monkeypatch):
    monkeypatch.setattr(adaptation, "_MOST_SECONDS", 8 * 40)
    assert pieces_learned(50, [timeline()] * 50)["id"].n_unique() == 8


@pytest.mark.parametrize(
    "timelines",
    [
        pytest.param([timeline()], id="one long clip"),
        pytest.param([timeline()] * 2, id="too little speech"),
        pytest.param([timeline(doubted=range(40))] * 6, id="no sure piece"),
        pytest.param([timeline(doubted=())] * 6 + [[Span(0, 40, 40, WRONG_TEXT)]], id="nothing to win back"),
    ],
)
def test_the_round_is_skipped_where_it_cannot_help(pieces_learned, timelines):
    assert pieces_learned(len(timelines), timelines) is None
