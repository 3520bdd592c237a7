"""Single words, on made-up output of a learned model whose true word times are known."""

import numpy as np
import polars as pl
import pytest

from kencorpus.alignment import word_fit
from kencorpus.alignment.forced_alignment import Pairing
from kencorpus.alignment.transcript import LearnedAlphabet
from kencorpus.alignment.word_fit import WorstWord, suspect_words, worst_word

LETTERS = " aeioukmnstlwbr"
ALPHABET = LearnedAlphabet({letter: index for index, letter in enumerate(LETTERS) if index}, [0])
FRAME, LETTER_FRAMES = 0.03, 3
SPOKEN = ["mutoni", "sebale", "wakiru", "nolesa", "tumbeki"]


def worst_of(text):
    truth = np.repeat([LETTERS.index(letter) for letter in f" {' '.join(SPOKEN)} "], LETTER_FRAMES)
    logits = np.random.default_rng(0).normal(size=(len(truth), len(LETTERS))) + 7 * np.eye(len(LETTERS))[truth]
    output = (logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).astype(np.float32)
    return worst_word(Pairing.of(output, text, ALPHABET), FRAME)


def flagged(worst, raw_text="a b c", text="a b c"):
    rows = pl.DataFrame({"id": list(worst), "raw_text": raw_text, "text": text})
    return suspect_words(rows, worst)


def word(score, other_score=3.0, number=1, is_missing=False):
    return WorstWord(number, is_missing, 1.0, 1.5, score, other_score)


@pytest.mark.parametrize(
    ("text", "is_missing", "seconds"),
    [
        (["mutoni", "sebale", "lomesto", "nolesa", "tumbeki"], False, 1.62),
        (["mutoni", "sebale", "nolesa", "tumbeki"], True, 1.62),
        (["mutoni", "sebale", "lomuski", "wakiru", "nolesa", "tumbeki"], False, 1.3),
    ],
    ids=["replaced", "missing", "extra"],
)
def test_a_changed_word_is_flagged_with_its_place_and_time(text, is_missing, seconds):
    worst = worst_of(text)
    assert (worst.number, worst.is_missing) == (2, is_missing)
    assert seconds - 0.6 < worst.start < seconds < worst.end < seconds + 0.6
    assert flagged({"right": worst_of(SPOKEN), "changed": worst})["id"].to_list() == ["changed"]


def test_a_number_takes_any_speech():
    assert flagged({"clip": worst_of(["mutoni", "sebale", "##", "nolesa", "tumbeki"])}).is_empty()


def test_a_text_too_long_for_its_clip_has_no_worst_word():
    assert worst_of(SPOKEN * 5) is None


def test_the_limit_rises_for_hard_speech_but_not_because_many_clips_are_wrong():
    assert flagged({f"c{number}": word(50) for number in range(30)}).height == 30
    hard = {f"c{number}": word(50, other_score=25) for number in range(30)}
    assert flagged(hard | {"wrong": word(150, other_score=25)})["id"].to_list() == ["wrong"]


@pytest.mark.parametrize(
    ("number", "is_missing", "expected"), [(2, False, ("mũno", 3)), (2, True, (None, 3)), (3, True, (None, 4))]
)
def test_a_position_counts_the_words_of_the_label(number, is_missing, expected):
    worst = {"clip": word(99, number=number, is_missing=is_missing)}
    found = flagged(worst, raw_text="[cs]Well-known[cs] [pause] nĩ, mũno!", text="well known nĩ mũno")
    assert found.select("word", "position").row(0) == expected


@pytest.mark.parametrize("number", [1, 3, 4])
def test_a_long_clip_is_judged_in_parts_with_the_same_result(monkeypatch, number):
    text = [*SPOKEN[:number], "rasmolu", *SPOKEN[number + 1 :]]
    whole = worst_of(text)
    monkeypatch.setattr(word_fit, "_WORDS_AT_ONCE", 2)
    assert worst_of(text)[:4] == whole[:4]
    assert whole.number == number


def test_a_missing_word_does_not_make_the_rest_of_its_clip_look_hard():
    worst = worst_of([*SPOKEN[:2], *SPOKEN[3:]])
    assert worst.other_score < worst.score / 10
