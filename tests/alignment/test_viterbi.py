import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kencorpus.alignment import viterbi
from kencorpus.alignment.viterbi import LOST, TOKEN, PathWeights, best_route, forced_scores


def every_forced_score(gains, tokens):
    """Try every way to give each token a run of frames."""
    for marks in itertools.product(range(-1, len(tokens)), repeat=len(gains)):
        if [mark for mark, _ in itertools.groupby(marks) if mark >= 0] == list(range(len(tokens))):
            yield sum(gains[frame, tokens[mark]] for frame, mark in enumerate(marks) if mark >= 0)


def clear_speech(tokens, columns=20):
    """Each token for one frame, and then a blank."""
    gains = np.full((2 * len(tokens), columns), -8, np.float32)
    gains[2 * np.arange(len(tokens)), tokens] = 5
    return gains


def route_of(gains, tokens, penalty=12):
    weights = PathWeights(0.5 * np.maximum(gains.max(axis=1), 0), 3, penalty)
    return best_route(gains, np.array(tokens), np.arange(0, len(tokens) + 1, 4), weights)


@given(st.integers(0, 10_000), st.integers(1, 3), st.integers(3, 5))
def test_both_searches_find_the_best_of_all_paths(seed, length, frames):
    chance = np.random.default_rng(seed)
    gains, tokens = chance.normal(size=(frames, 3)).astype(np.float32), chance.integers(3, size=length)
    best = max(every_forced_score(gains, tokens))

    route = best_route(gains, tokens, np.array([0, length]), PathWeights(np.zeros(frames, np.float32), 1, 1e6))

    held = np.flatnonzero(route.kinds == TOKEN)
    assert gains[held, tokens[route.positions[held]]].sum() == pytest.approx(best, abs=1e-4)
    longer_neighbour = np.ones((9, 3), np.float32), np.zeros((1, 5), int)
    scores = forced_scores([gains, longer_neighbour[0]], [tokens[None], longer_neighbour[1]])
    assert scores[:, 0] == pytest.approx([best, 9], abs=1e-4)


def test_the_route_is_lost_exactly_where_the_text_lacks_speech():
    spoken = np.arange(60) % 20
    route = route_of(clear_speech(spoken), [*spoken[:20], *spoken[36:]])
    lost = np.flatnonzero(route.kinds == LOST)
    assert np.flatnonzero(route.kinds == TOKEN).tolist() == [*range(0, 40, 2), *range(72, 120, 2)]
    assert 39 <= lost.min() <= lost.max() <= 71


def test_words_that_nobody_spoke_are_skipped():
    spoken = np.arange(16)
    route = route_of(clear_speech(spoken), [*spoken[:8], *[19, 18] * 6, *spoken[8:]])
    assert route.positions[route.kinds == TOKEN].tolist() == [*range(8), *range(20, 28)]


def test_more_text_than_frames_ends_lost():
    route = route_of(clear_speech(np.arange(4)), np.arange(400) % 20)
    assert route.kinds[-1] == LOST
    assert route.positions[-1] == 400


@pytest.mark.parametrize("missing", [slice(0, 0), slice(112, 124), slice(300, 600)])
def test_searching_in_blocks_gives_the_same_route(monkeypatch, missing):
    spoken = np.random.default_rng(1).integers(20, size=600)
    gains, tokens = clear_speech(spoken), np.delete(spoken, missing)
    whole = route_of(gains, tokens, penalty=25)

    monkeypatch.setattr(viterbi, "BLOCK_FRAMES", 150)
    monkeypatch.setattr(viterbi, "BLOCK_TOKENS", 90)
    blocks = route_of(gains, tokens, penalty=25)

    assert np.array_equal(blocks.kinds == TOKEN, whole.kinds == TOKEN)
    assert np.array_equal(blocks.positions[whole.kinds == TOKEN], whole.positions[whole.kinds == TOKEN])


def test_the_text_is_found_again_after_a_gap_longer_than_a_block(monkeypatch):
    monkeypatch.setattr(viterbi, "BLOCK_FRAMES", 150)
    monkeypatch.setattr(viterbi, "BLOCK_TOKENS", 90)
    spoken = np.random.default_rng(1).integers(20, size=600)
    route = route_of(clear_speech(spoken), np.delete(spoken, slice(120, 200)), penalty=25)
    assert route.positions[600::2].tolist() == list(range(220, 520))
