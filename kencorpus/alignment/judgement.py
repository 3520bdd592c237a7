"""Judges where words were placed, and marks every stretch that cannot be trusted."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from kencorpus.alignment.fit import Pairing, misfit
from kencorpus.alignment.letters import DIGIT
from kencorpus.alignment.placement import Place, place_words
from kencorpus.alignment.timeline import (
    LEAST_SHARE_MATCHED,
    MARKED,
    POOR_FIT,
    UNMATCHED,
    WRONG_TEXT,
    Span,
    count_letters,
    is_marked,
    with_margins,
)

_PHRASE_LETTERS = 40
# Wrong words pick their own best place, so their misfit is under 1, and spreads widely when they are few.
_CHANCE, _CHANCE_SPREAD = 0.86, 0.25
# A learned model gives them more room to pick.
_LEARNED_CHANCE = 0.72
# In clear sound it knows a wrong phrase long before chance: at this misfit, or this many times the clip's usual one.
_LEAST_WRONG, _TIMES_USUAL = 0.55, 3.7
# How far a phrase is on the way from the clip's usual misfit to chance.
_WEAK, _BAD = 0.6, 1.0

_LONGEST_WORD = 200
_SECONDS_PER_WORD, _SECONDS_PER_LETTER, _SECONDS_PER_DIGIT = 1.5, 0.25, 0.75
_SECONDS_JUDGED_AT_ONCE = 30


def align(pairing: Pairing, words: Sequence[str], frame_seconds: float) -> list[Span]:
    """A span for each word that is surely in its place, and doubted spans for all else."""
    hearing = _Hearing(pairing, words, frame_seconds)
    hearing.doubt(hearing.poor_phrases())
    hearing.doubt(hearing.unproven_runs())
    if max(hearing.shares_matched()) < LEAST_SHARE_MATCHED:
        return [Span(0.0, len(pairing.best) * frame_seconds, len(words), WRONG_TEXT)]
    spans = [
        Span(place.frames.start * frame_seconds, place.frames.stop * frame_seconds, len(place.words), doubt)
        for place, doubt in zip(hearing.places, hearing.doubts, strict=True)
    ]
    return with_margins(spans, words)


def label_misfit(pairing: Pairing, words: Sequence[str], frame_seconds: float) -> float:
    """One misfit for a whole clip. A long one is judged phrase by phrase, and its unmatched share counts as chance."""
    frames, tokens = len(pairing.best), len(pairing.tokens)
    if tokens > frames:
        return 1.0
    if frames * frame_seconds <= _SECONDS_JUDGED_AT_ONCE:
        return misfit(pairing.regrets([(slice(0, frames), slice(0, tokens))]))
    hearing = _Hearing(pairing, words, frame_seconds)
    matched = min(hearing.shares_matched())
    return matched * misfit(hearing.regrets) + 1 - matched


class _Hearing:
    """A clip's places, the doubt about each so far, and the regrets of its phrases, which are slices of its places."""

    def __init__(self, pairing: Pairing, words: Sequence[str], frame_seconds: float) -> None:
        self.pairing = pairing
        self.places = place_words(pairing)
        self.doubts = [_plain_doubt(place, words, frame_seconds) for place in self.places]
        self.letters_before = np.cumsum([0, *(count_letters(words, place.words) for place in self.places)])
        self.phrases = [phrase for run in self._runs() for phrase in self._phrases_in(run)]
        self.regrets = pairing.regrets([self._case(phrase) for phrase in self.phrases])

    def doubt(self, stretches: Sequence[slice]) -> None:
        for stretch in stretches:
            self.doubts[stretch] = [POOR_FIT] * (stretch.stop - stretch.start)

    def poor_phrases(self) -> list[slice]:
        """Phrases that fit badly, and those that fit weakly and lead up to a bad one or to an unmatched place."""
        misfits = np.array([misfit(pair) for pair in self.regrets])
        usual = min(float(np.median(misfits)) if self.phrases else 0.0, _CHANCE - 0.1)
        if self.pairing.is_learned:
            nearness = (misfits - usual) / (np.clip(_TIMES_USUAL * usual, _LEAST_WRONG, _CHANCE) - usual)
        else:
            nearness = (misfits - usual) / (_CHANCE - usual) + self._crowding()
        poor = []
        for chain in _groups(nearness > _WEAK):
            start, stop = self.phrases[chain.start].start, self.phrases[chain.stop - 1].stop
            if nearness[chain].max() > _BAD or UNMATCHED in self.doubts[max(start - 1, 0) : stop + 1]:
                poor += self.phrases[chain]
        return poor

    def unproven_runs(self) -> list[slice]:
        """The undoubted runs whose fit chance could explain."""
        starts, stops = np.array([(phrase.start, phrase.stop) for phrase in self.phrases]).reshape(-1, 2).T
        chance = _LEARNED_CHANCE if self.pairing.is_learned else _CHANCE
        unproven = []
        for run in self._runs():
            size = max(self.letters_before[run.stop] - self.letters_before[run.start], 1) / _PHRASE_LETTERS
            if misfit(self.regrets[(starts < run.stop) & (stops > run.start)]) > chance - _CHANCE_SPREAD / size**0.5:
                unproven.append(run)
        return unproven

    def shares_matched(self) -> tuple[float, float]:
        """The share of the words, and of the speech that the model heard."""
        missed = [place for place, doubt in zip(self.places, self.doubts, strict=True) if doubt not in (None, MARKED)]
        best = self.pairing.best
        speech = sum(float(best[place.frames.start : place.frames.stop].sum()) for place in missed)
        words = sum(len(place.words) for place in missed)
        return 1 - words / (len(self.pairing.edges) - 1), 1 - (speech / float(best.sum()) if best.any() else 1)

    def _crowding(self) -> np.ndarray:
        """How much more sound per token each phrase has than is usual here: text is spread thin over what it lacks."""
        cases = [(frames, self.pairing.tokens[tokens]) for frames, tokens in map(self._case, self.phrases)]
        rates = np.array([np.count_nonzero(self.pairing.best[frames]) / len(tokens) for frames, tokens in cases])
        is_spelled = np.array([self.pairing.wildcard not in tokens for _, tokens in cases], bool)
        usual = np.median(rates[is_spelled]) if is_spelled.any() else 0
        return np.maximum(rates / usual - 1, 0) * is_spelled if usual else np.zeros(len(rates))

    def _runs(self) -> list[slice]:
        return _groups([doubt is None for doubt in self.doubts])

    def _phrases_in(self, run: slice) -> list[slice]:
        """Overlapping phrases, each just long enough to judge."""
        before, phrases = self.letters_before, []
        start = run.start
        while (stop := int(np.searchsorted(before, before[start] + _PHRASE_LETTERS))) < run.stop:
            phrases.append(slice(start, stop))
            start += max(1, (stop - start) // 3)
        last_start = int(np.searchsorted(before, before[run.stop] - _PHRASE_LETTERS, side="right")) - 1
        return [*phrases, slice(max(last_start, run.start), run.stop)]

    def _case(self, phrase: slice) -> tuple[slice, slice]:
        first, last = self.places[phrase.start], self.places[phrase.stop - 1]
        tokens = self.pairing.edges[[first.words.start, last.words.stop]]
        return slice(first.frames.start, last.frames.stop), slice(*tokens)


def _plain_doubt(place: Place, words: Sequence[str], frame_seconds: float) -> str | None:
    if place.lost:
        return UNMATCHED
    if is_marked(words, place.words):
        return MARKED
    word = words[place.words.start]
    # A number's wildcard could otherwise swallow a minute that nobody transcribed.
    longest = _SECONDS_PER_WORD + _SECONDS_PER_LETTER * len(word) + _SECONDS_PER_DIGIT * word.count(DIGIT)
    return UNMATCHED if len(place.frames) * frame_seconds > longest or len(word) > _LONGEST_WORD else None


def _groups(marks: Sequence[bool] | np.ndarray) -> list[slice]:
    """The runs of true values."""
    runs = [list(run) for is_true, run in groupby(range(len(marks)), key=lambda index: marks[index]) if is_true]
    return [slice(run[0], run[-1] + 1) for run in runs]
