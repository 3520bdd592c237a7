"""A test set stays a test set: over rebuilds, policies and reviews."""

import shutil

import numpy as np
import polars as pl
import pytest

import kencorpus as kc
from kencorpus.curation.carrying import next_history
from kencorpus.curation.runner import run
from kencorpus.curation.splits.splitting import Resplit
from kencorpus.curation.state import with_history
from kencorpus.ledgers.settings import Draw
from kencorpus.testing import write_shard
from tests.changing_source import Recording, save
from tests.helpers import clip, corpus_of, entries, manifest, sound, visible_files


def splits(built):
    return dict(built.ledger.outcomes.filter(outcome="kept").select("id", "split").rows())


def known(corpus):
    return next_history(corpus, freezes=False)


def drawn(corpus, draw, earlier):
    return run(with_history(corpus, earlier), Resplit.of(draw))


@pytest.fixture
def source(tmp_path):
    """Writes a source of so many speakers, with one short clip each."""

    def write(speakers, held_out=()):
        clips = [
            clip(
                n,
                text="la" * (n % 8 + 1),
                speaker=f"s{n}",
                audio=sound(n, 0.2),
                split="test" if n in held_out else "train",
            )
            for n in speakers
        ]
        return write_shard(tmp_path / "clips.parquet", clips)

    return write


@pytest.fixture
def build(source, tmp_path):
    return lambda speakers, held_out=(), out="out", **options: kc.build(
        source(speakers, held_out), tmp_path / out, workers=1, **options
    )


@pytest.mark.parametrize("speakers", [None, [f"s{n // 4}" for n in range(401)]])
def test_no_row_moves_when_one_is_added_to_400(speakers):
    before = corpus_of(duration=[2.0] * 400, speaker=speakers and speakers[:400]).resplit(speaker_overlap="allow")
    grown = corpus_of(duration=[2.0] * 401, speaker=speakers).curate(speaker_overlap="allow")
    after = drawn(grown, Draw(), known(before))
    assert after.table.filter(split="test").height == 40
    assert splits(before).items() < splits(after).items()


def test_new_speakers_are_dealt_toward_the_shares():
    before = corpus_of(duration=[2.0] * 50, speaker=[f"s{n}" for n in range(50)]).resplit()
    after = drawn(corpus_of(duration=[2.0] * 200, speaker=[f"S{n}" for n in range(200)]), Draw(), known(before))
    assert splits(before).items() < splits(after).items()
    assert dict(after.table["split"].value_counts().rows()) == {"train": 160, "validation": 20, "test": 20}


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({"speaker": list("abcdefghij")}, {"speaker": list("klmnopqrst")}),
        ({}, {"audio_hash": list("abcdefghij")}),
        ({}, {"speaker": list("abcdefghij")}),
    ],
)
def test_rows_stay_when_speakers_are_renamed_or_audio_is_saved_again(first, then):
    before = corpus_of(duration=[2.0] * 10, **first).resplit(speaker_overlap="allow")
    assert splits(drawn(corpus_of(duration=[2.0] * 10, **then), Draw(seed=1), known(before))) == splits(before)


def test_new_copies_of_training_clips_are_not_held_out():
    sounds = [f"sound {n % 20}" for n in range(40)]
    speakers = [f"s{n}" for n in range(40)]
    before = corpus_of(duration=2.0, sound_id=sounds[:20], speaker=speakers[:20]).resplit()
    after = drawn(corpus_of(duration=2.0, sound_id=sounds, speaker=speakers), Draw(), known(before))
    assert after.clips["split"].to_list() == before.clips["split"].to_list() * 2


def test_a_rerun_leaves_a_mirror_with_no_speakers_in_train():
    corpus = corpus_of(duration=2.0, audio_hash=list("abcdefghij") * 2, speaker=[*"abcdefghij", *[None] * 10])
    corpus = corpus.curate(speaker_overlap="allow")
    first = corpus.resplit()
    assert drawn(corpus, Draw(), known(first)).ledger.table.equals(first.ledger.table)


def test_a_partial_download_forgets_no_speaker_and_settles_none():
    def corpus(absent):
        faults = ["missing_audio" if n in absent else None for n in range(40)]
        hashes = [None if fault else str(n) for n, fault in enumerate(faults)]
        return corpus_of(speaker=[f"s{n}" for n in range(40)], duration=2.0, audio_fault=faults, audio_hash=hashes)

    first = corpus(absent=range(20, 40)).resplit()
    second = drawn(corpus(absent=range(1, 40)), Draw(), known(first))
    third = drawn(corpus(absent=()), Draw(seed=1), known(second))
    assert splits(first).items() < splits(third).items()
    assert third.table.filter(split="test").height == 4


def test_a_fresh_draw_is_the_same_under_any_policy_and_reviews(tmp_path):
    random = np.random.default_rng(0)
    texts = random.choice(["ak ko mi we", "ak 5107 ko", "kongoi", "ak [?] ko", ""], 600)
    corpus = corpus_of(
        speaker=random.integers(80, size=600).astype(str), raw_text=texts, duration=random.uniform(1, 9, 600)
    )
    lines = [f"c{n},drop," if n % 2 else f"c{n},correct,ak ko mi mi" for n in range(200)]
    (tmp_path / "reviews.csv").write_text("\n".join(["id,decision,text", *lines]))
    ways = [corpus.normalize(f"kalenjin/clean-v{n}") for n in (2, 3)] + [corpus.apply_reviews(tmp_path / "reviews.csv")]
    draws = [each.resplit(seed=3) for each in ways]
    assert len({len(each) for each in draws}) == 3
    assert len({tuple(each.clips["split"]) for each in draws}) == 1


def test_a_sentence_stays_in_its_split():
    def readers(count):
        return corpus_of(
            speaker=np.repeat(range(count), 30).astype(str),
            raw_text=[f"line {n}" for n in range(30)] * count,
            duration=2.0,
        )

    before = readers(10).resplit(disjoint_prompts=True)
    after = drawn(readers(12), Draw(disjoint_prompts=True, seed=1), known(before))
    assert splits(before).items() < splits(after).items()
    assert after.audit()["text_overlap"].status == "passed"


@pytest.mark.slow
def test_a_rebuild_keeps_speakers_until_a_new_draw_is_asked_for(build, source, tmp_path, cli):
    first = splits(build(range(10), resplit=True))
    written = visible_files(tmp_path / "out")
    build(range(10), resplit=True)
    assert visible_files(tmp_path / "out") == written

    held_out = [int(name[1:]) for name, split in first.items() if split != "train"]
    build([n for n in range(12) if n not in held_out], resplit=True)
    for options in ({"resplit": True, "seed": 1}, {}):
        again = build(range(12), **options)
        assert first.items() < splits(again).items()
    assert "--redraw" in repr(again)
    assert splits(build(range(12), out="other", splits_from=tmp_path / "out")) == splits(again)

    redrawn = cli("build", source(range(12)), "-o", tmp_path / "out", "--resplit", "--redraw", "--workers", 1)
    now = {row["id"]: split for split in set(first.values()) for row in manifest(tmp_path / "out", split)}
    moved = [name for name, split in splits(again).items() if now[name] != split]
    assert f"{len(moved)} rows changed split" in redrawn.out


@pytest.mark.slow
def test_an_export_keeps_the_speakers_of_the_build_that_it_replaces(build, source, tmp_path):
    first = splits(build(range(10), resplit=True))
    corpus = kc.scan(source(range(12)), workers=1).resplit(seed=1).sample(hours=1 / 3600)
    again = splits(corpus.export(tmp_path / "out"))
    assert all(again.get(name, "train") == split for name, split in first.items())
    assert list(again.values()).count("train") == 5
    assert corpus.export(tmp_path / "out", redraw=True).report["moved_splits"].status == "warning"


@pytest.mark.slow
def test_a_source_that_lets_a_test_speaker_down_is_overruled_on_record(build):
    build(range(4), held_out=[0, 1])
    again = build(range(4), held_out=[0])
    assert (splits(again)["c1"], entries(again, "move")) == ("test", {"c1": "kept_split"})
    assert "1 from test to train" in build(range(4), held_out=[0], redraw=True).report["moved_splits"].message


@pytest.mark.slow
def test_a_build_that_held_nothing_out_can_be_split(build):
    build(range(10))
    assert set(splits(build(range(10), resplit=True)).values()) == {"train", "validation", "test"}


@pytest.mark.slow
def test_the_splits_that_the_first_release_drew_are_kept(released):
    before = dict(kc.Ledger.read(released / "nemo").outcomes.select("id", "split").rows())
    shutil.copytree(released / "nemo", released / "old")
    for out, options in {
        "new": {"splits_from": released / "old"},
        "nemo": {"recipe": released / "recipe.toml"},
    }.items():
        built = kc.build(released / "source", released / out, language="kalenjin", seed=7, workers=1, **options)
        assert splits(built).items() <= before.items()


def test_lost_splits_are_not_drawn_again_in_silence(build, tmp_path):
    build(range(10), resplit=True)
    for folder in ("history", "recipe"):
        shutil.rmtree(tmp_path / "out" / folder)
    (tmp_path / "out/clips.parquet").unlink()
    with pytest.raises(kc.KencorpusError, match="--redraw"):
        build(range(10), resplit=True)
    with pytest.raises(kc.KencorpusError, match="no splits to keep"):
        build(range(10), out="other", splits_from=tmp_path)


def test_official_splits_lose_shared_sentences_only_from_train(tmp_path):
    places = [("train", "ak ko"), ("train", "mi we"), ("dev", "ak ko"), ("test", "Ak, ko.")]
    clips = [clip(n, split=split, text=text) for n, (split, text) in enumerate(places)]
    source = write_shard(tmp_path / "clips.parquet", clips)
    assert "drops 1 of 2 rows in train" in kc.audit(source, workers=1)["text_overlap"].remedy
    built = kc.build(source, tmp_path / "out", disjoint_prompts=True, workers=1)
    assert (entries(built, "drop"), entries(built, "move")) == ({"c0": "text_overlap"}, {})


def test_a_build_with_no_training_rows_is_refused_and_never_advised():
    digits = corpus_of(speaker=list("abab"), split=["train"] * 2 + ["test"] * 2, raw_text="one", duration=1.0)
    advice = digits.draft().refusal + "".join(finding.remedy for finding in digits.audit())
    assert "--speaker-overlap drop" not in advice
    assert "--disjoint-prompts" not in advice
    for draft in (digits.draft(speaker_overlap="drop"), digits.separate_prompts().draft(speaker_overlap="allow")):
        assert "no training row would be left" in draft.refusal
    assert corpus_of(split=["test"], duration=1.0).draft().refusal is None
    assert corpus_of(split=["train", "test"], duration=1.0).drop(mine=pl.col("split") == "train").draft().refusal


@pytest.mark.slow
def test_english_digits_are_refused_without_a_training_set(real_data, tmp_path, cli):
    outcome = cli("build", real_data / "english-digits", "-o", tmp_path / "out", "--speaker-overlap", "drop")
    assert (outcome.status, "no training row would be left" in outcome.err) == (1, True)


def test_new_clips_that_overlap_training_clips_are_not_held_out():
    speakers = [f"s{n}" for n in range(40)]
    overlaps = [[{"sound_id": f"h{(n + 20) % 40}", "start": 0.0, "end": 1.0}] for n in range(40)]
    before = corpus_of(duration=2.0, speaker=speakers[:20]).resplit()
    after = drawn(corpus_of(duration=2.0, speaker=speakers, sound_overlaps=overlaps), Draw(), known(before))
    heard = [n for n, split in enumerate(before.clips["split"]) if split == "train"]
    assert set(after.clips["split"].gather([n + 20 for n in heard])) == {"train"}


@pytest.mark.parametrize(("durations", "held_out"), [([50.0] * 3, ()), ([50.0, 2.0, 2.0], (1, 2))])
def test_one_language_left_with_no_training_rows_is_refused(durations, held_out):
    corpus = corpus_of(
        language=["dholuo"] * 3 + ["kikuyu"] * 3,
        duration=[*durations, 2.0, 2.0, 2.0],
        split=["test" if n in held_out else "train" for n in range(6)],
    )
    assert "no training row in dholuo" in corpus.draft().refusal
    assert corpus.draft(max_duration=60).refusal is None
    assert corpus.drop(unwanted=pl.col("language") == "dholuo").draft().refusal is None


def test_a_stray_row_of_another_language_refuses_nothing():
    corpus = corpus_of(language=["english"] + ["kikuyu"] * 200, duration=[50.0] + [2.0] * 200)
    assert corpus.draft().refusal is None


def people(first, **splits):
    """One recording for each speaker id, numbered from `first`."""
    return [Recording(number, *each) for number, each in enumerate(splits.items(), first)]


def speakers_in(built, split):
    return {row["speaker"] for row in manifest(built.out, split)}


@pytest.mark.slow
@pytest.mark.parametrize(("before", "now"), [("007", "7"), ("7", "007")])
def test_a_test_speaker_stays_held_out_when_a_spreadsheet_has_dropped_the_zeros(tmp_path, before, now):
    source, out = tmp_path / "source", tmp_path / "out"
    kc.build(save(source, people(0, **{before: "test", "a": "train"})), out, workers=1)
    built = kc.build(save(source, people(2, **{now: "train", "a": "train"})), out, workers=1, discard="audio")
    assert (speakers_in(built, "test"), speakers_in(built, "train")) == ({now}, {"a"})


@pytest.mark.slow
def test_ids_that_once_shared_a_list_stay_two_people(tmp_path):
    source, out = tmp_path / "source", tmp_path / "out"
    kc.build(save(source, people(0, **{"007": "test", "7": "train"})), out, workers=1)
    built = kc.build(save(source, people(2, **{"7": "train", "a": "test"})), out, workers=1, discard="audio")
    assert speakers_in(built, "train") == {"7"}


@pytest.mark.slow
@pytest.mark.parametrize(("others", "kept"), [({}, {"a"}), ({"007": "train"}, {"a", "7"})])
def test_a_withdrawn_speaker_stays_out_without_the_zeros_unless_the_list_has_both_ids(tmp_path, others, kept):
    source, out = tmp_path / "source", tmp_path / "out"
    kc.build(save(source, people(0, **{"007": "train", "a": "train"})), out, workers=1)
    kc.withdraw(out, speaker="007")
    for _ in range(2):
        built = kc.build(
            save(source, people(2, **{"7": "train", "a": "train"}, **others)), out, workers=1, discard="audio"
        )
        assert speakers_in(built, "train") == kept
