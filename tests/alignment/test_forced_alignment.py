"""The aligner's judgement, on made-up model output whose true word times are known."""

from itertools import pairwise

import numpy as np
import pytest

from kencorpus.alignment.forced_alignment import Pairing, align, label_misfit
from kencorpus.alignment.timeline import MARKED, POOR_FIT, WRONG_TEXT, word_ranges
from kencorpus.alignment.transcript import Alphabet, LearnedAlphabet

LETTERS = "_aeioukmnstlwbr"
ALPHABET = Alphabet({letter: index for index, letter in enumerate(LETTERS) if index}, [0])
FRAME, WORD_FRAMES = 0.02, 21


def made_up_words(count, seed):
    chance = np.random.default_rng(seed)
    syllables = [consonant + vowel for consonant in LETTERS[6:] for vowel in LETTERS[1:6]]
    return ["".join(chance.choice(syllables, 3)) for _ in range(count)]


def model_output(words, misheard):
    chance = np.random.default_rng(0)
    logits = chance.normal(size=(len(words) * WORD_FRAMES, len(LETTERS)))
    logits[:, 0] += 7
    for number, word in enumerate(words):
        for place, letter in enumerate(word):
            heard = chance.integers(1, len(LETTERS)) if chance.random() < misheard else LETTERS.index(letter)
            logits[number * WORD_FRAMES + 3 * place, [0, heard]] += (-7, 6)
    return (logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).astype(np.float32)


SPOKEN, OTHER = made_up_words(90, seed=1), made_up_words(90, seed=2)


@pytest.fixture(params=[0.05, 0.35], ids=["a model of the language", "a model that mishears a third"])
def heard(request):
    return model_output(SPOKEN, request.param)


def spans_of(heard, text):
    return align(Pairing.of(heard, text, ALPHABET), text, FRAME)


def trusted_runs(heard, text):
    """For each run with no doubt, its words and the words that are really spoken in it."""
    spans, runs = spans_of(heard, text), [[]]
    for span, words in zip(spans, word_ranges(spans), strict=True):
        runs.append([]) if span.doubt else runs[-1].append((span, text[words.start]))
    assert sum(span.words for span in spans) == len(text)
    middles = (np.arange(len(SPOKEN)) * WORD_FRAMES + 8) * FRAME
    return [
        ([word for _, word in run], np.array(SPOKEN)[(middles > run[0][0].start) & (middles < run[-1][0].end)].tolist())
        for run in runs
        if run
    ]


@pytest.mark.parametrize(
    ("text", "fewest_kept"),
    [
        pytest.param(SPOKEN, 90, id="right"),
        pytest.param(SPOKEN[:45], 35, id="first half"),
        pytest.param(SPOKEN[45:], 35, id="last half"),
        pytest.param(SPOKEN[:40] + SPOKEN[46:], 65, id="a stretch missing"),
        pytest.param(SPOKEN[:40] + OTHER[:12] + SPOKEN[40:], 70, id="a stretch added"),
        pytest.param(SPOKEN[:30] + OTHER[:25] + SPOKEN[55:], 45, id="a stretch replaced"),
        pytest.param(SPOKEN + OTHER, 80, id="audio cut short"),
        pytest.param([*SPOKEN[:45], "##"], 35, id="first half, ending in a number"),
        pytest.param([*SPOKEN[:40], "*", *SPOKEN[44:]], 78, id="unintelligible"),
    ],
)
def test_only_words_that_are_in_their_place_are_trusted(heard, text, fewest_kept):
    runs = trusted_runs(heard, text)
    assert all(words == spoken for words, spoken in runs)
    assert sum(len(words) for words, _ in runs) >= fewest_kept


@pytest.mark.parametrize(
    "text",
    [OTHER, OTHER[:3], OTHER[:1], OTHER * 8, SPOKEN[::-1], OTHER[:40] + SPOKEN[40:50] + OTHER[50:], ["ሰላም"] * 80],
)
def test_a_wrong_transcript_is_doubted_whole(heard, text):
    assert [span.doubt for span in spans_of(heard, text)] == [WRONG_TEXT]


def test_silence_matches_no_text():
    assert [span.doubt for span in spans_of(model_output([""] * 90, 0), SPOKEN)] == [WRONG_TEXT]


def test_a_number_takes_its_own_speech_and_its_neighbours_keep_theirs(heard):
    spans = spans_of(heard, [*SPOKEN[:40], "####", *SPOKEN[45:]])
    assert not any(span.doubt for span in spans)
    assert (spans[39].start, spans[41].start) == pytest.approx((39 * 0.42, 45 * 0.42), abs=0.15)


def test_a_marker_is_doubted_as_such(heard):
    assert {span.doubt for span in spans_of(heard, [*SPOKEN[:40], "*", *SPOKEN[42:]])} == {None, MARKED}


@pytest.mark.parametrize("count", [12, 90], ids=["short clip", "long clip"])
def test_misfit_grows_with_the_share_of_wrong_text(count):
    heard = model_output(SPOKEN[:count], 0.1)
    texts = (SPOKEN[:count], SPOKEN[: count // 2], OTHER[:count])
    right, half, wrong = (label_misfit(Pairing.of(heard, text, ALPHABET), text, FRAME) for text in texts)
    assert right < 0.3 < 0.45 < half < wrong
    assert wrong == pytest.approx(1, abs=0.15)


LEARNED = LearnedAlphabet(ALPHABET.tokens, [0])


def learned_spans(text, spoken=SPOKEN):
    """Each letter lasts two frames, and a pause lasts twelve."""
    truth = np.repeat([LETTERS.index(letter) for letter in "______".join(spoken)], 2)
    logits = np.random.default_rng(0).normal(size=(len(truth), len(LETTERS))) + 7 * np.eye(len(LETTERS))[truth]
    output = (logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)).astype(np.float32)
    return align(Pairing.of(output, text, LEARNED), text, 0.03)


def test_a_long_number_is_not_taken_for_wrong_words_by_a_learned_model():
    assert not any(span.doubt for span in learned_spans([*SPOKEN[:40], "#########", *SPOKEN[48:]]))


@pytest.mark.parametrize(("noise", "not_offered"), [(["e"], [39, 40]), ([], [])], ids=["a noise", "no noise"])
def test_the_pauses_around_a_word_with_little_sound_are_not_cut_if_there_is_noise(noise, not_offered):
    text = [*SPOKEN[:40], "a", *SPOKEN[40:]]
    spans = [span for span in learned_spans(text, spoken=[*text, *noise]) if span.words]
    pauses = [right.start - left.end for left, right in pairwise(spans)]
    assert [number for number, pause in enumerate(pauses) if pause < 0.3] == not_offered


@pytest.mark.parametrize(
    ("usual_misfit", "decoy_regret", "is_poor"),
    [(0.2, 240, True), (0.2, 80, False), (0.3, 240, False)],
    ids=["clear sound", "muffled sound", "hard speech"],
)
def test_a_middling_misfit_is_poor_only_in_clear_and_easy_speech(monkeypatch, usual_misfit, decoy_regret, is_poor):
    def regrets(pairing, cases):
        usual, middling = (usual_misfit * 160, 160), (0.7 * decoy_regret, decoy_regret)
        return np.array([middling if number == 20 else usual for number in range(len(cases))])

    monkeypatch.setattr(Pairing, "regrets", regrets)
    assert any(span.doubt == POOR_FIT for span in learned_spans(SPOKEN)) == is_poor
