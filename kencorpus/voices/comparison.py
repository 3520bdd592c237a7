"""Decides which speakers sound alike, on a scale that is learned from the corpus if it has enough speakers.

A "speaker" here is any set of clips with one label: an id, or a group that was found by voice.
"""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np

from kencorpus.voices.clustering import Indexes, cluster, group_means, nearest, products
from kencorpus.voices.embedding import Vectors, normalized

ENOUGH_SPEAKERS = 12
RELIABLE_SECONDS = 1.0  # shorter clips of different people sound alike to the model
FEWEST_CLIPS = 4  # a voice with fewer clips is too uncertain to learn from or to hold out

# With few speakers, similarities are plain cosines, and these thresholds are fixed.
_CAUTIOUS_TO_DROP = 0.72
_CAUTIOUS_TO_JOIN = 0.71
_SURELY_ONE_PERSON = 0.85
# With enough speakers, each threshold is set so that a speaker is expected to match this many other people by chance.
_FALSE_MATCHES_TO_DROP = 0.005
_FALSE_MATCHES_TO_JOIN = 0.5
_LOWEST_THRESHOLD = 0.3
_HIGHEST_THRESHOLD = 0.7
_SURELY_ALIKE = 0.6  # such pairs are left out when the similarity of different people is estimated
_MOST_DAMPED_DIRECTIONS = 3
_PEOPLE_FOR_A_DIRECTION = 10
_TAIL = (0.75, 0.95)
_MOST_SPEAKERS_TO_LEARN_FROM = 2000
# Clips under one id are two voices if they are less alike than this share of what is usual for one speaker.
_ONE_VOICE_IF_FEW = 0.72
_ONE_VOICE_IF_MANY = 0.4
_USUAL_CONSISTENCY = 0.7
_DOUBT = 0.2  # as a share of how much a speaker's own clips differ


class Pairs(NamedTuple):
    first: Indexes
    second: Indexes
    similarity: Vectors


@dataclass(frozen=True, eq=False)
class Scale:
    """How similarities are measured in one corpus."""

    consistency: float  # the usual cosine between two clips of one speaker
    centre: Vectors | None = None  # what all speakers have in common, such as language and codec
    damping: Vectors | None = None  # a matrix that weakens what divides them into a few kinds, such as gender
    impostors: NormalDist | None = None  # the similarity of two different speakers

    @classmethod
    def learn(cls, vectors: Vectors, labels: Indexes) -> Self:
        """Many ids may belong to a few people, so ids that sound alike count as one."""
        cautious = cls(_consistency(vectors, labels))
        sizes = np.bincount(labels)
        known = np.argsort(-sizes, kind="stable")[:_MOST_SPEAKERS_TO_LEARN_FROM]
        profiles = cautious.profiles(vectors, labels)[known]
        clips_of_people = np.bincount(cluster(profiles, _CAUTIOUS_TO_JOIN), sizes[known])
        if (clips_of_people >= FEWEST_CLIPS).sum() < ENOUGH_SPEAKERS:
            return cautious
        people = group_means(group_means(vectors, labels)[known], cluster(profiles, _SURELY_ONE_PERSON))
        centred = replace(cautious, centre=people.mean(axis=0), damping=_damping(people))
        centred = replace(centred, consistency=_consistency(centred.centred(vectors), labels))
        profiles = centred.profiles(vectors, labels)[known]
        similarities = (profiles @ profiles.T)[np.triu_indices(len(known), 1)]
        return replace(centred, impostors=_fitted_to_upper_tail(similarities[similarities < _SURELY_ALIKE]))

    @property
    def is_learned(self) -> bool:
        return self.impostors is not None

    def to_drop(self, held_out: int) -> float:
        """The similarity at which a speaker is dropped, if each is compared with so many `held_out` ones."""
        return self._threshold(_FALSE_MATCHES_TO_DROP / max(held_out, 1), _CAUTIOUS_TO_DROP)

    def to_join(self, speakers: int) -> float:
        """The similarity at which two go to one split. It is lower, since joining two people loses no clip."""
        return self._threshold(_FALSE_MATCHES_TO_JOIN / max(speakers, 1), _CAUTIOUS_TO_JOIN)

    def profiles(self, vectors: Vectors, labels: Indexes) -> Vectors:
        """A vector for each label. The dot product of two is their similarity."""
        means = group_means(self.centred(vectors), labels)
        squares = np.einsum("ij,ij->i", means, means)
        # The mean of few clips is noisy, which lowers its cosines. Correcting all of that would raise chance matches
        # too far, so half is corrected.
        noise = (1 - self.consistency) / np.maximum(np.bincount(labels), 1)
        lengths = np.maximum(squares * np.maximum(squares - noise, squares / 4), 1e-9) ** 0.25
        profiles: Vectors = (means / lengths[:, None]).astype(np.float32)
        return profiles

    def voices_within(self, vectors: Vectors) -> Indexes:
        """A number for each of one speaker's clips: 0 for their main voice, and more for any others."""
        share = _ONE_VOICE_IF_MANY if self.is_learned else _ONE_VOICE_IF_FEW
        labels = cluster(self.centred(vectors), share * self.consistency)
        return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]

    def doubtful(self, vectors: Vectors, own: Vectors, others: Vectors) -> Pairs:
        """The clips that are nearly as similar to one of the `others` as to their `own` profile, and to which."""
        clips = self.centred(vectors)
        other = nearest(clips, others)
        to_other, to_own = (np.einsum("ij,ij->i", clips, each) for each in (others[other], own))
        # A clip that fits its own group poorly says little about its speaker, so it needs a wider margin.
        shortfall = np.maximum(self.consistency**0.5 - to_own, 0)
        found = np.flatnonzero(to_other >= to_own - _DOUBT * (1 - self.consistency) - shortfall / 2)
        return Pairs(found, other[found], to_other[found])

    def centred(self, vectors: Vectors) -> Vectors:
        if self.centre is None or self.damping is None:
            return vectors
        return normalized((vectors - self.centre) @ self.damping)

    def _threshold(self, false_match_rate: float, cautious: float) -> float:
        if self.impostors is None:
            return cautious
        return min(max(self.impostors.inv_cdf(1 - false_match_rate), _LOWEST_THRESHOLD), _HIGHEST_THRESHOLD)


def alike(profiles: Vectors, threshold: float, among: Indexes | None = None) -> Pairs:
    """The pairs of speakers that sound alike, in both orders. With `among`, the second is one of those.

    Two sessions of a person can differ more than the threshold allows. So two speakers are also alike if they are in
    one cluster, as when a third session is similar to both.
    """
    among = np.arange(len(profiles)) if among is None else among
    people = cluster(profiles, threshold)
    found = [Pairs(among[:0], among[:0], np.zeros(0, np.float32))]
    for rows, block in products(profiles, profiles[among]):
        first, second = np.nonzero((block >= threshold) | (people[rows, None] == people[among]))
        found.append(Pairs(first + rows.start, among[second], np.minimum(block[first, second], 1)))
    pairs = Pairs(*map(np.concatenate, zip(*found, strict=True)))
    return Pairs(*(column[pairs.first != pairs.second] for column in pairs))


def _damping(people: Vectors) -> Vectors:
    """Scales the few directions in which people differ most down to the size of the next one."""
    _, sizes, directions = np.linalg.svd(people - people.mean(axis=0), full_matrices=False)
    count = min(_MOST_DAMPED_DIRECTIONS, len(people) // _PEOPLE_FOR_A_DIRECTION)
    excess = 1 - sizes[count] / sizes[:count]
    matrix: Vectors = np.eye(people.shape[1], dtype=np.float32) - (directions[:count].T * excess) @ directions[:count]
    return matrix


def _fitted_to_upper_tail(values: Vectors) -> NormalDist:
    """Only the highest values matter, and they spread more widely than the others."""
    low, high = np.quantile(values, _TAIL).tolist()
    low_z, high_z = map(NormalDist().inv_cdf, _TAIL)
    spread = max(high - low, 1e-3) / (high_z - low_z)
    return NormalDist(high - high_z * spread, spread)


def _consistency(vectors: Vectors, labels: Indexes) -> float:
    sizes = np.bincount(labels)
    has_several = sizes > 1
    if not has_several.any():
        return _USUAL_CONSISTENCY
    squares = (group_means(vectors, labels)[has_several] ** 2).sum(axis=1)
    return float(np.median((sizes[has_several] * squares - 1) / (sizes[has_several] - 1)))
