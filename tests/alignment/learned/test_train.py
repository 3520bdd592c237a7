import polars as pl
import pytest

from kencorpus.alignment.learned import train
from kencorpus.alignment.learned.train import TrainingSet
from kencorpus.curation.aligners import training_candidates
from kencorpus.ledgers.schema import CLIPS, conform


def clips(count=100, **columns):
    rows = pl.DataFrame({"id": [f"c{number}" for number in range(count)]})
    rows = rows.with_columns(audio_hash="id", raw_text=pl.lit("Mũndũ nĩ mwega."), duration=3.0, split=pl.lit("train"))
    return conform(rows.with_columns(**columns), CLIPS)


def first_has(name, value):
    return {name: pl.when(pl.col("id") == "c0").then(pl.lit(value)).otherwise(name)}


def test_speakers_take_turns_in_a_bounded_sample_whatever_the_order(monkeypatch):
    monkeypatch.setattr(train, "MOST_SECONDS", 60)
    rows = clips(speaker=pl.when(pl.int_range(pl.len()) < 90).then(pl.lit("talkative")).otherwise(pl.lit("shy")))
    chosen = TrainingSet.choose(rows)
    assert chosen.rows.group_by("speaker", "half").len()["len"].to_list() == [5] * 4
    assert (chosen.letters, chosen.seconds) == ("adegimnuw", 60)
    assert TrainingSet.choose(rows.reverse()).rows.equals(chosen.rows)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(
            ("raw_text", text)
            for text in ("mũndũ 20 mwega", "mũndũ [?] mwega", "mũndũ xylo", "nĩ", "mũndũ " * 20, None)
        ),
        ("duration", 21.0),
        ("split", "validation"),
        ("audio_fault", "truncated_audio"),
        ("parent_id", "story"),
    ],
)
def test_a_clip_that_could_mislead_is_not_trained_on(name, value):
    chosen = TrainingSet.choose(training_candidates(clips().with_columns(**first_has(name, value))))
    assert (chosen.rows.height, "c0" in chosen.rows["id"]) == (99, False)


def test_a_recording_is_learned_once_and_never_if_it_is_held_out_too():
    rows = clips().with_columns(**first_has("audio_hash", "c1"))
    assert TrainingSet.choose(training_candidates(rows)).rows.height == 99
    assert TrainingSet.choose(training_candidates(rows.with_columns(**first_has("split", "test")))).rows.height == 98


def test_no_clips_give_an_empty_training_set():
    assert TrainingSet.choose(clips().clear()).seconds == 0


def test_a_clip_that_holds_part_of_a_held_out_clip_is_never_learned():
    overlap = pl.Series([[{"sound_id": "c1", "start": 0.5, "end": 2.5}], *[None] * 99])
    rows = clips(sound_id=pl.col("id"), sound_overlaps=overlap)
    assert "c0" in training_candidates(rows)["id"]
    held_out = rows.with_columns(split=pl.when(id="c1").then(pl.lit("test")).otherwise("split"))
    assert {"c0", "c1"}.isdisjoint(training_candidates(held_out)["id"])
