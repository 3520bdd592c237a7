"""On made-up embeddings, so no model is needed. `tests/curation/test_voices.py` uses real speech."""

from itertools import combinations

import numpy as np
import pytest

from kencorpus.voices import clustering
from kencorpus.voices.comparison import Scale, alike
from kencorpus.voices.embedding import normalized
from kencorpus.voices.grouping import group_by_voice


def embeddings(people, sessions=1, clips=8, common=0.4, session=0.05, seed=0):
    """Each clip's vector, person and session. The arguments are shares of a vector's squared length."""
    random = np.random.default_rng(seed)
    person, label = (np.arange(people * sessions * clips) // each for each in (sessions * clips, clips))
    parts = [(common, 0 * person), (0.75 - common - session, person), (session, label), (0.25, np.arange(len(label)))]
    vectors = sum(share**0.5 * normalized(random.normal(size=(of.max() + 1, 192)))[of] for share, of in parts)
    return normalized(vectors.astype(np.float32)), person, label


def partition(labels):
    return {frozenset(np.flatnonzero(labels == label).tolist()) for label in labels}


def by_the_definition(vectors, threshold):
    similarities = vectors @ vectors.T
    groups = [[number] for number in range(len(vectors))]
    while len(groups) > 1:
        mean, first, second = max((similarities[np.ix_(a, b)].mean(), a, b) for a, b in combinations(groups, 2))
        if mean < threshold:
            break
        groups = [group for group in groups if group not in (first, second)] + [first + second]
    return set(map(frozenset, groups))


@pytest.mark.parametrize("threshold", [-1, 0, 0.3, 0.7, 1.1])
def test_clustering_is_average_linkage(threshold):
    vectors = normalized(np.random.default_rng(1).normal(size=(24, 4)).astype(np.float32))
    assert partition(clustering.cluster(vectors, threshold)) == by_the_definition(vectors, threshold)


def test_equal_vectors_and_no_vectors_can_be_clustered():
    vectors = normalized(np.ones((9, 4), np.float32))
    assert clustering.cluster(vectors, 0.9).tolist() == [0] * 9
    assert clustering.cluster(vectors[:0], 0.9).tolist() == []


def test_a_set_that_is_clustered_in_parts_keeps_each_person_whole(monkeypatch):
    monkeypatch.setattr(clustering, "_LARGEST_PART", 50)
    vectors, person, _ = embeddings(20, clips=15)
    assert partition(group_by_voice(vectors)) == partition(person)


@pytest.mark.parametrize(
    ("people", "sessions", "common", "is_learned"), [(1, 30, 0.4, False), (3, 10, 0.4, False), (40, 2, 0.5, True)]
)
def test_sessions_of_one_person_sound_alike_and_strangers_do_not(people, sessions, common, is_learned):
    vectors, _, labels = embeddings(people, sessions, common=common)
    scale = Scale.learn(vectors, labels)
    pairs = alike(scale.profiles(vectors, labels), scale.to_drop(8))
    assert scale.is_learned == is_learned
    assert (pairs.first // sessions == pairs.second // sessions).all()
    assert len(pairs.first) == people * sessions * (sessions - 1)


@pytest.mark.parametrize("people", [3, 30])
def test_another_persons_clip_is_a_second_voice_within_an_id(people):
    vectors, _, labels = embeddings(people)
    scale = Scale.learn(vectors, labels)
    assert scale.voices_within(vectors[7:16]).tolist() == [1] + [0] * 8


def test_a_clip_between_two_groups_is_doubtful_and_the_others_are_not():
    vectors, _, labels = embeddings(30)
    scale = Scale.learn(vectors, labels)
    profiles = scale.profiles(vectors, labels)
    clips = np.concatenate([vectors[:8], normalized(vectors[:1] + vectors[8:9])])
    doubtful = scale.doubtful(clips, profiles[[0] * 9], profiles[1:5])
    assert (doubtful.first.tolist(), doubtful.second.tolist()) == ([8], [0])
