"""How surprising each word's spelling is, under a model of the letter runs in other words."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

_ORDER = 4
# How many sightings of a context it takes for it to count as much as the next shorter one.
_PRIOR = 4.0


def surprises(words: pl.Series, counts: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The bits that each word takes, under a model that has seen it `counts` times, and once less than that."""
    lengths = words.str.len_chars().to_numpy().astype(np.int64) + 1
    spelled = (words + " ").str.join("").item().encode("utf-32-le")
    alphabet, letters = np.unique(np.frombuffer(spelled, np.uint32), return_inverse=True)
    starts = np.cumsum(lengths) - lengths
    place = np.arange(len(letters)) - np.repeat(starts, lengths)
    weights = np.repeat(counts, lengths)
    own = np.minimum(weights, 1)
    chances = np.full((2, len(letters)), 1 / len(alphabet))
    contexts = np.zeros(len(letters), np.int64)
    for _ in range(_ORDER):
        runs = np.unique(contexts * len(alphabet) + letters, return_inverse=True)[1]
        seen = np.bincount(runs, weights)[runs]
        possible = np.bincount(contexts, weights)[contexts]
        for chance, left_out in zip(chances, (np.zeros_like(own), own), strict=True):
            chance[:] = (seen - left_out + _PRIOR * chance) / (possible - left_out + _PRIOR)
        # The run that ends at one letter is the next letter's context, and a word starts afresh.
        contexts = np.where(place > 0, np.roll(runs, 1) + 1, 0)
    with_all, without_own = np.add.reduceat(-np.log2(chances), starts, axis=1)
    return with_all, without_own
