"""Says which letter each frame of a short clip holds, starting from nothing but its text.

One Gaussian for each letter is fitted to an even spread of the text, the text is aligned again, and so on. That takes
seconds, and gives the network a target for every frame, so it never stalls as one trained by CTC does at first.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from kencorpus.alignment.learned.lessons import SILENCE
from kencorpus.alignment.viterbi import Floats, Integers

_CEPSTRA = 13
_ROUNDS = 14
_CELLS_AT_ONCE = 4_000_000


def first_targets(sounds: Sequence[Floats], texts: Sequence[Integers], letters: int) -> list[Integers]:
    """The letter in each frame of each clip, given its log spectrum as (frames, bands)."""
    features = np.concatenate([_cepstra(sound) for sound in sounds])
    features /= features.std(axis=0) + 1e-6
    moments = np.hstack([features, features**2])
    edges = np.cumsum([len(sound) for sound in sounds])[:-1]
    targets = [_spread_evenly(sound, text) for sound, text in zip(sounds, texts, strict=True)]
    for _ in range(_ROUNDS):
        targets = forced_letters(np.split(_likelihoods(moments, np.concatenate(targets), letters), edges), texts)
    return targets


def forced_letters(scores: Sequence[Floats], texts: Sequence[Integers]) -> list[Integers]:
    """The letter in each frame on the best path through each text, given each letter's score in each frame."""
    waiting = sorted(range(len(texts)), key=lambda clip: len(scores[clip]), reverse=True)
    found: dict[int, Integers] = {}
    while waiting:
        count = max(1, _CELLS_AT_ONCE // len(scores[waiting[0]]) ** 2)
        batch, waiting = waiting[:count], waiting[count:]
        found |= zip(batch, _best_paths([scores[clip] for clip in batch], [texts[clip] for clip in batch]), strict=True)
    return [found[clip] for clip in range(len(texts))]


def _best_paths(scores: Sequence[Floats], texts: Sequence[Integers]) -> list[Integers]:
    """The texts lie end to end in one row of states, so that one array operation moves them all on by a frame."""
    states = np.concatenate(texts)
    stops = np.cumsum([len(text) for text in texts])
    starts = np.append(0, stops[:-1])
    totals = np.full((max(map(len, scores)), 2 + len(states)), -np.inf, np.float32)
    for heard, text, start, stop in zip(scores, texts, starts, stops, strict=True):
        totals[: len(heard), 2 + start : 2 + stop] = heard[:, text]
        totals[0, 4 + start : 2 + stop] = -np.inf
    step = np.zeros(len(states), np.float32)
    skip = np.where(np.roll(states, 1) == SILENCE, 0, -np.inf).astype(np.float32)
    step[starts] = skip[starts] = skip[starts + 1] = -np.inf
    for before, now in pairwise(totals):
        now[2:] += np.maximum(np.maximum(before[2:], before[1:-1] + step), before[:-2] + skip)

    last_frames = np.array([len(heard) - 1 for heard in scores])
    state = stops - 1 - (totals[last_frames, stops] > totals[last_frames, stops + 1])
    path = np.empty((len(totals), len(texts)), np.intp)
    for frame in range(len(totals) - 1, -1, -1):
        path[frame] = state
        before = totals[frame - 1]
        moves = np.argmax([before[state + 2], before[state + 1] + step[state], before[state] + skip[state]], axis=0)
        state = state - moves * (frame <= last_frames)
    return [states[path[: len(heard), clip]] for clip, heard in enumerate(scores)]


def _spread_evenly(sound: Floats, text: Integers) -> Integers:
    """The letters in equal shares over the loud frames."""
    level = np.convolve(np.log(np.exp(sound).mean(axis=1)), np.ones(3) / 3)[1:-1]
    quiet, loud = np.percentile(level, [5, 90])
    is_loud = level >= quiet + 0.45 * (loud - quiet)
    letters = text[text != SILENCE]
    shares = (np.cumsum(is_loud) - 1).clip(0) * len(letters) // is_loud.sum()
    return np.where(is_loud, letters[shares], SILENCE)


def _cepstra(sound: Floats) -> Floats:
    bands = sound.shape[1]
    cosines = np.cos(np.outer(np.arange(bands) + 0.5, np.arange(_CEPSTRA)) * np.pi / bands).astype(np.float32)
    padded = np.pad(_product(sound, cosines), ((1, 1), (0, 0)), mode="edge")
    before, now, after = padded[:-2], padded[1:-1], padded[2:]
    return np.hstack([now, after - before, after + before - 2 * now])


def _likelihoods(moments: Floats, targets: Integers, letters: int) -> Floats:
    """Each frame's log-likelihood under each letter's Gaussian. A rare letter leans on the mean of all."""
    sums = np.stack([moments[targets == letter].sum(axis=0) for letter in range(letters)])
    counts = np.bincount(targets, minlength=letters)[:, None]
    means, squares = np.hsplit((sums + 20 * moments.mean(axis=0)) / (counts + 20), 2)
    variances = np.maximum(squares - means**2, 0.05)
    weights = np.hstack([means / variances, -0.5 / variances]).astype(np.float32)
    offsets = -0.5 * (means**2 / variances + np.log(variances)).sum(axis=1)
    return np.asarray(_product(moments, weights.T) + offsets.astype(np.float32))


def _product(left: Floats, right: Floats) -> Floats:
    """NumPy's would use as many threads as the worker has, and could round differently for each number."""
    return np.asarray((torch.from_numpy(left) @ torch.from_numpy(right)).numpy())
