"""A small language model of one corpus's words, for choosing among the possible readings of a damaged text.

It combines how often a word occurs, how words are spelled, and which words follow each other.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from math import prod, sqrt

BOUNDARY = " "

_ORDER = 5  # letters in a run
_DISCOUNT = 0.8  # taken from each count, and shared among what was not seen
_START_LETTERS = 2
_START_PRIOR = 3.0
_PAIR_PRIOR = 3.0
_MOST_CACHED = 200_000


class LetterModel:
    """Interpolated Kneser-Ney probabilities of a letter after the letters before it in a word."""

    def __init__(self, words: Iterable[str]) -> None:
        runs = Counter(chain.from_iterable(map(_runs, words)))
        self._counts: dict[str, int] = {}
        self._totals: Counter[str] = Counter()
        self._kinds: Counter[str] = Counter()
        for _ in range(_ORDER):
            self._counts.update(runs)
            shorter: Counter[str] = Counter()
            for run, count in runs.items():
                self._totals[run[:-1]] += count
                self._kinds[run[:-1]] += 1
                # Only padding can come before a word's start, so such a run keeps its full count.
                shorter[run[1:]] += count if run[1:2] == BOUNDARY and len(run) > 2 else 1
            runs = shorter
        self.chance = lru_cache(_MOST_CACHED)(self._chance)

    def word_chance(self, word: str) -> float:
        return prod(map(self.chance, _runs(word)))

    def _chance(self, run: str) -> float:
        """The probability of the last letter of the run, after the others."""
        shorter = self.chance(run[1:]) if len(run) > 1 else 1 / (self._kinds[""] + 1)
        if not (total := self._totals.get(run[:-1])):
            return shorter
        own = max(self._counts.get(run, 0) - _DISCOUNT, 0)
        return (own + _DISCOUNT * self._kinds[run[:-1]] * shorter) / total


class WordModel:
    """Learns from sentences, each a list of words. The empty word stands for the start or end of a sentence."""

    def __init__(self, sentences: Sequence[Sequence[str]]) -> None:
        self.counts = Counter(word for sentence in sentences for word in sentence)
        self.spelling = LetterModel(self.counts)
        self._reversed_spelling = LetterModel(word[::-1] for word in self.counts)
        self._pairs = Counter(pair for sentence in sentences for pair in pairwise(["", *sentence]))
        self._followers = Counter(first for first, _ in self._pairs)
        self._start_pairs = Counter((_start(first), _start(second)) for first, second in self._pairs)
        self._first_starts = Counter(_start(first) for first, _ in self._pairs)
        self._second_starts = Counter(_start(second) for _, second in self._pairs)
        self._total = self.counts.total()

    def chance(self, word: str) -> float:
        """How likely the word is, with no context."""
        spelled = sqrt(self.spelling.word_chance(word) * self._reversed_spelling.word_chance(word[::-1]))
        own = max(self.counts[word] - _DISCOUNT, 0)
        return (own + _DISCOUNT * len(self.counts) * spelled) / self._total

    def chance_after(self, previous: str, word: str, alone: float) -> float:
        """How likely the word is after the previous one, where `alone` is its chance with no context."""
        own = max(self._pairs[previous, word] - _DISCOUNT, 0)
        unseen = _DISCOUNT * self._followers[previous] + _PAIR_PRIOR
        return (own + unseen * alone * self._agreement(previous, word)) / (self.counts[previous] + _PAIR_PRIOR)

    def _agreement(self, previous: str, word: str) -> float:
        """In Bantu languages, a word's prefix agrees with that of its noun. This is over 1 where two starts agree."""
        first, second = _start(previous), _start(word)
        expected = self._first_starts[first] * self._second_starts[second] / len(self._pairs)
        return (self._start_pairs[first, second] + _START_PRIOR) / (expected + _START_PRIOR)


def context_of(letters: str) -> str:
    """What the next letter is predicted from: the last few letters of the last word."""
    return letters.rpartition(BOUNDARY)[2][1 - _ORDER :].rjust(_ORDER - 1, BOUNDARY)


def _runs(word: str) -> list[str]:
    padded = context_of("") + word + BOUNDARY
    return [padded[start : start + _ORDER] for start in range(len(word) + 1)]


def _start(word: str) -> str:
    return word[:_START_LETTERS]
