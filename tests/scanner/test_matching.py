import numpy as np
import polars as pl
import pytest

import kencorpus as kc
from kencorpus.audio.comparison import differ
from kencorpus.audio.decoding import decode
from kencorpus.audio.sound import Sound
from kencorpus.errors import InputError
from kencorpus.scanner import Fingerprints, copies, fingerprints_of, matched_in
from kencorpus.scanner.fingerprints import Fingerprint, find_landmarks
from kencorpus.scanner.matching import is_matchable, matching_pairs
from kencorpus.testing import voice, wav_bytes, write_anv
from tests.copies import RATE, WHOLE_COPIES, dithered
from tests.helpers import clip, entries, manifest


def prints(*recordings):
    bands = [Sound(samples, RATE).bands for samples in recordings]
    return Fingerprints.of({f"{at:03}": Fingerprint(len(each), find_landmarks(each)) for at, each in enumerate(bands)})


def speech(seed, seconds=3):
    return voice(seconds, seed, RATE)


def test_different_recordings_do_not_match():
    assert matching_pairs(prints(*(speech(seed, 1.2) for seed in range(150)))).is_empty()


def test_a_shared_jingle_is_no_copy():
    jingle = speech(0, 4)
    opened = [np.concatenate([jingle, speech(seed, 2)]) for seed in (1, 2)]
    framed = [np.concatenate([jingle, speech(seed, 3), jingle]) for seed in (3, 4)]
    assert matching_pairs(prints(*opened)).is_empty()
    assert matching_pairs(prints(*framed)).is_empty()


def with_words(place, seconds, count):
    """One prompt, with a different word at a share of its length."""
    before, after = np.split(speech(0), [round(place * 3 * RATE)])
    return [np.concatenate([before, speech(seed, seconds), after]) for seed in range(1, count + 1)]


@pytest.mark.parametrize("seconds", [0.3, 0.5, 1])
@pytest.mark.parametrize("place", [0, 0.5, 1])
def test_clips_that_differ_in_one_word_are_not_the_same(place, seconds):
    assert not matching_pairs(prints(*with_words(place, seconds, 10)))["same"].any()


@pytest.mark.parametrize("place", [0, 0.5, 1])
def test_a_build_keeps_every_answer_to_one_prompt(place, tmp_path):
    clips = [clip(number, audio=wav_bytes(each, RATE)) for number, each in enumerate(with_words(place, 0.4, 10))]
    kc.build(write_anv(tmp_path / "source", clips), tmp_path / "out")
    assert len(manifest(tmp_path / "out")) == len(clips)


def test_a_quiet_word_keeps_two_clips_apart(tmp_path):
    answers = [np.concatenate([speech(seed, 0.25) // 30, speech(0)]) for seed in range(1, 9)]
    assert matching_pairs(prints(*answers))["same"].any()
    clips = [clip(number, audio=wav_bytes(each, RATE)) for number, each in enumerate(answers)]
    assert kc.scan(write_anv(tmp_path, clips)).clips["sound_id"].n_unique() == len(answers)


def test_a_quieter_copy_is_the_same_even_if_most_of_it_is_digital_silence():
    padded = np.pad(speech(0), (0, 5 * RATE))
    assert not differ(padded, padded // 3, 0)


def test_each_of_many_copies_is_compared_once(tmp_path, monkeypatch):
    compared = []
    monkeypatch.setattr(copies, "differ", lambda *pair: compared.append(pair) or differ(*pair))
    clips = [clip(number, audio=wav_bytes(speech(0) // (number + 1), RATE)) for number in range(8)]
    assert kc.scan(write_anv(tmp_path, clips)).clips["sound_id"].n_unique() == 1
    assert len(compared) == 7


def test_clips_that_match_only_through_a_third_still_cannot_leak(tmp_path, monkeypatch):
    """Of a crowd of alike clips, the matcher finds only some pairs. Here it finds those of one clip."""

    def some_pairs(prints):
        hub = matching_pairs(prints).filter("same")["name"].min()
        return matching_pairs(prints).filter((pl.col("name") == hub) | (pl.col("other") == hub))

    monkeypatch.setattr(copies, "matching_pairs", some_pairs)
    monkeypatch.setattr(copies, "differ", lambda *_: True)
    clips = [clip(number, audio=wav_bytes(speech(0) // (number + 1), RATE)) for number in range(3)]
    assert kc.scan(write_anv(tmp_path, clips)).clips["sound_overlaps"].list.len().to_list() == [2, 2, 2]


@pytest.mark.slow
@pytest.mark.parametrize("place", [0, 0.5, 1])
def test_a_build_keeps_forty_real_words_around_a_real_prompt(place, real_data, tmp_path):
    sentence = max((real_data / "swahili-radio").glob("*/*.*"), key=lambda path: path.stat().st_size)
    prompt = decode(sentence.read_bytes()).at_16_khz[: 3 * RATE]
    words = [
        decode(path.read_bytes()).at_16_khz for path in sorted(real_data.glob("english-digits/*/*.wav"))[::37][:40]
    ]
    answers = [np.insert(prompt, round(place * len(prompt)), word) for word in words]
    clips = [clip(number, audio=wav_bytes(each, RATE)) for number, each in enumerate(answers)]
    copy = clip(40, audio=WHOLE_COPIES["louder"](answers[0] // 4), text=clips[0].text)
    built = kc.build(write_anv(tmp_path / "source", [*clips, copy]), tmp_path / "out")
    assert len(manifest(built.out)) == 40
    assert list(entries(built, "drop").values()) == ["duplicate_audio"]


def test_answers_to_one_prompt_still_overlap():
    assert matching_pairs(prints(*with_words(1, 0.4, 2)))["same"].to_list() == [False, False]


@pytest.mark.parametrize("kind", WHOLE_COPIES)
def test_a_whole_copy_is_the_same_even_among_other_answers_to_its_prompt(kind):
    answers = with_words(1, 0.4, 5)
    copy = decode(WHOLE_COPIES[kind](answers[0])).at_16_khz
    same = matching_pairs(prints(copy, *answers)).filter("same")
    assert same.select("name", "other").rows() == [("000", "001"), ("001", "000")]


@pytest.mark.parametrize("silence", [(0, 5000), (5000, 0), (777, 16_000)])
def test_a_copy_with_more_silence_is_the_same(silence):
    for seed in range(10):
        assert matching_pairs(prints(speech(seed), np.pad(speech(seed), silence)))["same"].to_list() == [True, True]


def test_spans_match_where_they_overlap_and_not_where_they_meet():
    whole = speech(1, 12)
    pairs = matching_pairs(prints(whole[: 6 * RATE], whole[3 * RATE : 9 * RATE], whole[9 * RATE - 2000 :]))
    assert pairs.rows() == [("000", "001", 3.0, 5.99, False), ("001", "000", 0.0, 2.99, False)]


def test_a_clip_is_found_in_each_of_a_crowd_of_longer_ones():
    crowd = [np.concatenate([speech(seed, 1), speech(0), speech(seed, 1.5)]) for seed in range(1, 41)]
    assert matching_pairs(prints(speech(0), *crowd)).filter(name="000").height == len(crowd)


@pytest.mark.parametrize("seconds", [0.01, 0.5, 1, 3])
def test_steady_and_throbbing_sounds_are_not_compared(seconds):
    time = np.arange(round(seconds * RATE)) / RATE
    tone = 5000 * np.sin(2 * np.pi * 300 * time)
    noise = np.random.default_rng(0).normal(0, 1000, len(time))
    sounds = [tone, noise, tone * np.sin(np.pi * 4.3 * time) ** 2]
    assert not is_matchable(prints(*(sound.astype(np.int16) for sound in sounds))).any()


def test_stored_fingerprints_know_a_later_copy(tmp_path):
    trained = kc.scan(write_anv(tmp_path / "a", [clip(0, audio=WHOLE_COPIES["mp3"](speech(0)))]))
    stored = fingerprints_of(trained.clips, trained.workspace).to_bytes()
    clips = [clip(seed, audio=WHOLE_COPIES["louder"](dithered(speech(seed)))) for seed in (0, 1)]
    tested = kc.scan(write_anv(tmp_path / "b", [*clips, clip(2, audio=None)]))
    assert matched_in(tested.clips, Fingerprints.from_bytes(stored), tested.workspace).to_list() == [True, False, False]
    with pytest.raises(InputError, match="damaged"):
        Fingerprints.from_bytes(stored[:-50])


def test_real_radio_clips_match_nothing(real_data):
    clips = kc.scan(real_data / "swahili-radio/metadata.csv").clips
    assert clips["sound_id"].equals(clips["audio_hash"])
    assert clips.select(pl.col("sound_overlaps").is_null().all()).item()
