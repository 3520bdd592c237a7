"""Finds the word of a text that fits its sound worst, and flags it if it stands out in its kind of speech.

Every change of one word is tried: unknown speech in place of a word, unknown speech between two words, and a word left
out. A change's score is how much better the text then fits, in nats. A letter or two that the model missed gain little
from any of these, because the rest of their word still fits.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl
from rapidfuzz.distance import Levenshtein

from kencorpus.alignment.forced_alignment import Pairing
from kencorpus.alignment.transcript import Transcript, spoken_form
from kencorpus.alignment.viterbi import TOKEN, Integers, PathWeights, best_route
from kencorpus.ledgers.suspect_words import SUSPECT_WORDS

# Unknown speech falls short of the best letter by this share of the mean letter's shortfall.
_UNKNOWN_SHORTFALL = 0.05
# A right text seldom fits better with a word added, and hardly ever with one removed, so those gains count for more.
_MISSING_WEIGHT = 1.2
_EXTRA_WEIGHT = 1.5
_EXTRA_SCORE_OF_A_LETTER = 1.0

# Time and memory grow with words times frames, so a long clip is judged in parts.
_WORDS_AT_ONCE = 150
_FEWEST_FRAMES_SHOWN = 10

# A word is flagged over this score, and over this many times the usual `other_score` in its kind of speech.
_LEAST_SCORE = 32.0
_TIMES_USUAL = 2.5


class WorstWord(NamedTuple):
    """`number` counts spoken words from 0. If a word `is_missing`, it would come before that one."""

    number: int
    is_missing: bool
    start: float
    end: float
    score: float
    other_score: float  # the worst that is left once a word over the least score is changed


def worst_word(pairing: Pairing, frame_seconds: float) -> WorstWord | None:
    """None if the text has more letters than the clip has frames."""
    if len(pairing.tokens) > len(pairing.best):
        return None
    worst, *others = sorted(
        (_worst_in_part(pairing, frames, words, frame_seconds) for frames, words in _parts(pairing)),
        key=lambda word: -word.score,
    )
    return worst._replace(other_score=max([worst.other_score, *(word.score for word in others)]))


def suspect_words(rows: pl.DataFrame, worst: Mapping[str, WorstWord]) -> pl.DataFrame:
    """The worst words that stand out among `rows`, which are clips of one kind. Its columns are `SUSPECT_WORDS`."""
    rows = rows.filter(pl.col("id").is_in(list(worst)))
    # The other scores show how hard the speech is, even if most clips do have a wrong word.
    usual = float(np.median([worst[clip].other_score for clip in rows["id"]] or [0.0]))
    limit = max(_LEAST_SCORE, _TIMES_USUAL * usual)
    suspects = []
    for clip, raw_text, label in rows.select("id", "raw_text", "text").iter_rows():
        word = worst[clip]
        if word.score > limit and (labelled := (label or "").split()):
            position = _position_in_label(word.number, Transcript.of(raw_text).spoken, labelled)
            position = position if word.is_missing else min(position, len(labelled) - 1)
            named = None if word.is_missing else labelled[position]
            suspects.append((clip, named, position, word.start, word.end, word.score))
    return pl.DataFrame(suspects, SUSPECT_WORDS, orient="row")


def _parts(pairing: Pairing) -> Iterator[tuple[slice, slice]]:
    """The frames and the words of each part. Parts meet where a word begins."""
    words = [*range(0, len(pairing.edges) - 1, _WORDS_AT_ONCE), len(pairing.edges) - 1]
    frames = [0, len(pairing.best)]
    if len(words) > 2:
        never_lost = PathWeights(np.zeros_like(pairing.best), 0, np.inf)
        route = best_route(pairing.gains, pairing.tokens, pairing.edges, never_lost)
        tokens_begun = route.positions + (route.kinds == TOKEN)
        frames[1:1] = np.searchsorted(tokens_begun, pairing.edges[words[1:-1]], side="right").tolist()
    for some_frames, some_words in zip(pairwise(frames), pairwise(words), strict=True):
        yield slice(*some_frames), slice(*some_words)


def _worst_in_part(pairing: Pairing, frames: slice, words: slice, frame_seconds: float) -> WorstWord:
    texts = [pairing.tokens[first:stop] for first, stop in pairwise(pairing.edges[words.start : words.stop + 1])]
    changes = _Changes(pairing, frames, texts)
    number, is_missing, score = changes.best()
    other_score = score
    if score > _LEAST_SCORE:
        corrected = [*texts[:number], np.array([pairing.wildcard]), *texts[number + (not is_missing) :]]
        _, _, other_score = _Changes(pairing, frames, corrected).best()
    first, stop = (frames.start + frame for frame in changes.frames(number, is_missing))
    # An extra word has no sound of its own.
    padding = max(_FEWEST_FRAMES_SHOWN - (stop - first), 0) / 2
    start = round(max(first - padding, 0) * frame_seconds, 2)
    end = round(min(stop + padding, len(pairing.best)) * frame_seconds, 2)
    return WorstWord(words.start + number, is_missing, start, end, round(score, 1), round(other_score, 1))


class _Changes:
    """All the changes of one word in a part of a clip. Arrays are of (word edges, frame edges)."""

    def __init__(self, pairing: Pairing, frames: slice, texts: Sequence[Integers]) -> None:
        best, gains = pairing.best[frames], pairing.gains[frames].astype(float)
        unknown = np.maximum(best - _UNKNOWN_SHORTFALL * (best - gains.mean(axis=1)), 0)
        gains[:, pairing.wildcard] = unknown
        self._letters = np.array([len(text) for text in texts])
        self._before = _prefix_scores(gains, texts)
        self._after = _prefix_scores(gains[::-1], [text[::-1] for text in texts[::-1]])[::-1, ::-1]
        self._unknown = np.append(0, unknown.cumsum())
        # The best score of the words before an edge, followed by unknown speech.
        self._then_unknown = np.maximum.accumulate(self._before - self._unknown, axis=1) + self._unknown

    def best(self) -> tuple[int, bool, float]:
        """The best change's word, whether that is missing, and its score."""
        as_it_is = self._before[-1, -1]
        if as_it_is == -np.inf:
            return 0, False, 0.0
        missing = _MISSING_WEIGHT * ((self._then_unknown + self._after).max(axis=1) - as_it_is)
        replaced = (self._then_unknown[:-1] + self._after[1:]).max(axis=1) - as_it_is
        extra = (self._before[:-1] + self._after[1:]).max(axis=1) - as_it_is
        wrong = np.maximum(replaced, _EXTRA_WEIGHT * extra + _EXTRA_SCORE_OF_A_LETTER * self._letters)
        # The scores alternate between gaps and words.
        scores = np.insert(missing, np.arange(1, len(missing)), wrong)
        place = int(scores.argmax())
        return place // 2, place % 2 == 0, float(scores[place])

    def frames(self, number: int, is_missing: bool) -> tuple[int, int]:
        """The frames of the unknown speech, without the pauses around it."""
        totals = self._then_unknown[number] + self._after[number + (not is_missing)]
        stop = int(np.argmax(totals >= totals.max() - 1e-6))
        starts = (self._before[number] - self._unknown)[: stop + 1]
        return stop - int(np.argmax(starts[::-1] >= starts.max() - 1e-6)), stop


def _prefix_scores(gains: np.ndarray, texts: Sequence[Integers]) -> np.ndarray:
    """The best score of the first words in the first frames, for every number of each.

    It goes token by token. To hold a token over some frames earns the difference of two of its running totals.
    """
    totals = np.vstack([np.zeros(gains.shape[1]), gains.cumsum(axis=0)]).T.copy()
    scores = np.zeros((len(texts) + 1, len(gains) + 1))
    for word, text in enumerate(texts):
        now = scores[word + 1]
        now[:] = scores[word]
        for token in text:
            held = np.maximum.accumulate(now - totals[token])[:-1] + totals[token, 1:]
            now[0] = -np.inf
            np.maximum.accumulate(held, out=now[1:])
    return scores


def _position_in_label(index: int, spoken: Sequence[str], labelled: Sequence[str]) -> int:
    """A policy may drop, split or respell words, so the two lists are matched up.

    >>> _position_in_label(2, ["nĩ", "mwegamũno", "gĩkũyũ"], ["nĩ", "mwega", "mũno", "gĩkũyũ"])
    3
    """
    for block in Levenshtein.opcodes(spoken, [spoken_form(word) for word in labelled]):
        if block.src_start <= index < block.src_end:
            return min(block.dest_start + index - block.src_start, block.dest_end)
    return len(labelled)
