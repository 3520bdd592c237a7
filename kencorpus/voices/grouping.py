"""Groups clips that have no speaker ids by their voice."""

import numpy as np

from kencorpus.voices.clustering import Indexes, cluster, nearest
from kencorpus.voices.comparison import FEWEST_CLIPS, Scale
from kencorpus.voices.embedding import Vectors

_SURELY_ONE_VOICE = 0.6  # the mean cosine between the clips of two groups


def group_by_voice(vectors: Vectors) -> Indexes:
    """A group number for each clip. One person may still be several groups, which then sound alike.

    A clip that fits no group is more often a poor recording than a new person, so it joins the nearest group.
    """
    labels = cluster(vectors, _SURELY_ONE_VOICE)
    is_large = np.bincount(labels) >= FEWEST_CLIPS
    if not is_large.any():
        return np.zeros(len(vectors), np.int64)
    scale = Scale.learn(vectors, labels)
    profiles = scale.profiles(vectors, labels)
    # A clip may have been merged early with the wrong neighbour, so each one chooses again among the whole groups.
    groups = nearest(scale.centred(vectors), profiles[is_large])
    groups = np.where(is_large[labels], groups, nearest(profiles, profiles[is_large])[labels])
    return np.unique(groups, return_inverse=True)[1]
