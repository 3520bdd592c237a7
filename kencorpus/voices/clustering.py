"""Average-linkage clustering of embeddings, in little memory.

SciPy and scikit-learn hold every pair's distance, which for 200,000 clips is 160 GB. But the mean cosine between two
clusters is the dot product of their mean vectors, so those means are all that is kept here.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from kencorpus.voices.embedding import Vectors

Indexes = NDArray[np.int64]

_LARGEST_PART = 4096
_PAIRS_AT_ONCE = 2**24
_POWER_ITERATIONS = 4


def cluster(vectors: Vectors, threshold: float) -> Indexes:
    """A cluster number for each vector. Two clusters are merged while their mean cosine is at least `threshold`.

    A large set is first divided into parts of similar vectors, and the clusters of all parts are then merged.
    """
    labels = np.zeros(len(vectors), np.int64)
    count = 0
    for part in _parts(vectors, np.arange(len(vectors))):
        labels[part] = count + _merge(vectors[part], np.ones(len(part)), threshold)
        count = labels.max(initial=0) + 1
    if len(vectors) <= _LARGEST_PART:
        return labels
    return _merge(group_means(vectors, labels), np.bincount(labels), threshold)[labels]


def group_means(vectors: Vectors, labels: Indexes) -> Vectors:
    """The mean vector of each label from 0 to the highest."""
    sums = np.stack([np.bincount(labels, column) for column in vectors.T], axis=1)
    means: Vectors = (sums / np.maximum(np.bincount(labels), 1)[:, None]).astype(np.float32)
    return means


def connected(count: int, first: Indexes, second: Indexes) -> Indexes:
    """For each of `count` items, the lowest item that it is linked to through any chain of these pairs.

    >>> connected(5, np.array([4, 2]), np.array([2, 1])).tolist()
    [0, 1, 1, 3, 1]
    """
    roots = np.arange(count)
    while (roots[first] != roots[second]).any():
        lowest = np.minimum(roots[first], roots[second])
        np.minimum.at(roots, first, lowest)
        np.minimum.at(roots, second, lowest)
        roots = roots[roots]
    return roots


def nearest(vectors: Vectors, others: Vectors) -> Indexes:
    """For each vector, the position of the most similar of the others."""
    return np.concatenate([block.argmax(axis=1) for _, block in products(vectors, others)])


def products(first: Vectors, second: Vectors) -> Iterator[tuple[slice, Vectors]]:
    """The dot product of every pair, for some rows of `first` at a time."""
    step = max(_PAIRS_AT_ONCE // max(len(second), 1), 1)
    for start in range(0, len(first), step):
        rows = slice(start, start + step)
        yield rows, first[rows] @ second.T


def _parts(vectors: Vectors, members: Indexes) -> Iterator[Indexes]:
    """Halves the members along the direction in which they differ most, until each part is small."""
    if len(members) <= _LARGEST_PART:
        yield members
        return
    centred = vectors[members] - vectors[members].mean(axis=0)
    direction = centred[0]
    for _ in range(_POWER_ITERATIONS):
        direction = centred @ direction @ centred / len(members)
    order = members[np.argsort(centred @ direction, kind="stable")]
    del centred
    for half in np.array_split(order, 2):
        yield from _parts(vectors, half)


def _merge(means: Vectors, sizes: NDArray[np.floating] | Indexes, threshold: float) -> Indexes:
    """Each round merges all the pairs of clusters that are each other's nearest."""
    means = means.copy()
    sizes = sizes.astype(np.float32)
    labels = np.arange(len(means))
    nearest = labels.copy()
    similarity = np.zeros(len(means), np.float32)
    active = stale = labels.copy()
    while len(active) > 1:
        for rows, block in products(means[stale], means[active]):
            block[np.arange(len(block)), np.searchsorted(active, stale[rows])] = -np.inf
            nearest[stale[rows]] = active[block.argmax(axis=1)]
            similarity[stale[rows]] = block.max(axis=1)
        # A merged cluster is never nearer than the nearer of its halves, so a cluster with none near it is finished.
        active = active[similarity[active] >= threshold]
        if not len(active):
            break
        kept = active[(nearest[nearest[active]] == active) & (active < nearest[active])]
        if not len(kept):  # rounding can leave near-ties in a circle
            kept = active[:1]
        gone = nearest[kept]
        share = (sizes[gone] / (sizes[kept] + sizes[gone]))[:, None]
        means[kept] += share * (means[gone] - means[kept])
        sizes[kept] += sizes[gone]
        renamed = np.arange(len(means))
        renamed[gone] = kept
        labels = renamed[labels]
        active = np.setdiff1d(active, gone)
        stale = active[np.isin(nearest[active], np.concatenate([kept, gone])) | np.isin(active, kept)]
    return np.unique(labels, return_inverse=True)[1]
