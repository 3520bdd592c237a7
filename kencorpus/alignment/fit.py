"""How badly text fits sound, on a scale that means the same for any model and language.

A text's regret is how far its forced alignment falls short of the model's own best reading. Its misfit is that
regret over the regret of decoys: equally long jumbles of the same transcript. A perfect fit is 0; chance is about 1.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from kencorpus.alignment.letters import WILDCARD, WORST_GAIN, Alphabet, LearnedAlphabet
from kencorpus.alignment.viterbi import Floats, Integers, forced_scores

_DECOYS = 8
_FRAMES_AT_ONCE = 10_000
_WORDS_ENOUGH_TO_SHUFFLE = 20


@dataclass(frozen=True)
class Pairing:
    """A transcript and a clip's sound. `tokens` are columns of `gains`, the last of which is the wildcard's."""

    gains: Floats
    best: Floats
    tokens: Integers
    edges: Integers
    is_learned: bool

    @classmethod
    def of(cls, log_probabilities: Floats, words: Sequence[str], alphabet: Alphabet) -> "Pairing":
        spelled = [alphabet.spell(word) or [WILDCARD] for word in words]
        flat = np.array([token for word in spelled for token in word], np.intp)
        columns = np.unique(flat[flat != WILDCARD])
        gains, best = alphabet.gains(log_probabilities, columns)
        tokens = np.where(flat == WILDCARD, len(columns), np.searchsorted(columns, flat))
        edges = np.cumsum([0, *map(len, spelled)])
        return cls(gains, best, tokens, edges, isinstance(alphabet, LearnedAlphabet))

    @property
    def wildcard(self) -> int:
        return int(self.gains.shape[1] - 1)

    def regrets(self, cases: Sequence[tuple[slice, slice]]) -> Floats:
        """For each case of (frames, tokens), the regret of its text and the mean regret of its decoys."""
        jumble, generator = self._jumble(), np.random.default_rng(0)
        results = np.zeros((len(cases), 2), np.float32)
        for batch in _batches([frames.stop - frames.start for frames, _ in cases]):
            frames, texts = zip(*(cases[case] for case in batch), strict=True)
            rows = [self._with_decoys(text, jumble, generator) for text in texts]
            scores = forced_scores([self.gains[span] for span in frames], rows)
            scores = np.maximum(scores, [[WORST_GAIN * len(text[0])] for text in rows])
            regrets = [[self.best[span].sum()] for span in frames] - scores
            results[batch] = np.column_stack([regrets[:, 0], regrets[:, 1:].mean(axis=1)])
        return results

    def _with_decoys(self, text: slice, jumble: Integers, generator: np.random.Generator) -> Integers:
        own = self.tokens[text]
        decoys = jumble.take(generator.integers(len(jumble), size=(_DECOYS, 1)) + np.arange(len(own)), mode="wrap")
        return np.vstack([own, np.where(own == self.wildcard, own, decoys)])

    def _jumble(self) -> Integers:
        """The words in many random orders. A short text would often land on itself, so it is cut finer."""
        edges = self.edges.tolist()
        if len(edges) <= _WORDS_ENOUGH_TO_SHUFFLE:
            edges = [0, *(edge for start, stop in pairwise(edges) for edge in range(stop, start, -2)[::-1])]
        letters = self.tokens != self.wildcard
        parts = [self.tokens[start:stop][letters[start:stop]] for start, stop in pairwise(edges)]
        generator = np.random.default_rng(0)
        orders = [generator.permutation(len(parts)) for _ in range(1 + 1000 // len(self.tokens))]
        jumble = np.concatenate([parts[index] for order in orders for index in order])
        return jumble if len(jumble) else self.tokens


def _batches(lengths: Sequence[int]) -> Iterator[Integers]:
    """Cases of like length go together, since a batch is padded to its longest."""
    waiting = np.argsort(lengths, kind="stable")[::-1]
    while len(waiting):
        batch, waiting = np.split(waiting, [max(1, _FRAMES_AT_ONCE // lengths[waiting[0]])])
        yield batch


def misfit(regrets: Floats) -> float:
    """The misfit of several cases taken together. Where decoys have no regret, nothing was heard to judge by."""
    own, decoys = np.atleast_2d(regrets).sum(axis=0)
    return float(own / decoys) if decoys > 0 else 1.0
