"""Teaches one network from one half of the lessons, and tries it on the other.

Says which letter each frame of a short clip holds, starting from nothing but its text.

One Gaussian for each letter is fitted to an even spread of the text, the text is aligned again, and so on. That takes
seconds, and gives the network a target for every frame, so it never stalls as one trained by CTC does at first.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from kencorpus.alignment.learned.augmentation import FRAMES, STRETCHES, Disguises
from kencorpus.alignment.learned.network import BANDS, STEPS_PER_FRAME, Network, contrasts
from kencorpus.alignment.learned.training_set import SILENCE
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


_PASSES, _MOST_UPDATES = 45, 1200
# After these shares of the updates, the network aligns its own lessons afresh.
_STAGES = (0.25, 0.55, 1.0)
_RATE, _WARM_UPDATES, _COOLING_SHARE = 4e-3, 30, 0.6
_MOMENTUM, _DECAY = 0.9, 0.3
# A lesson is set aside when it is this far on the way from the usual misfit to chance.
_SUSPECT = 0.5


def taught(powers: Sequence[Tensor], texts: Sequence[Integers], letters: int, seed: int, device: str) -> Network:
    """A network that has learned these clips, given as their band powers and their letters' numbers."""
    chance = np.random.default_rng(seed)
    network = _untaught(letters, chance)
    network.to(device)
    sounds = [contrasts(clip[None]).view(-1, STEPS_PER_FRAME, BANDS).mean(dim=1).numpy() for clip in powers]
    lessons = list(zip(powers, first_targets(sounds, texts, letters), strict=True))
    updates = min(_MOST_UPDATES, _PASSES * sum(map(len, sounds)) // (STRETCHES * FRAMES))
    optimizer = _Optimizer(network, updates)
    for share in _STAGES:
        targets = torch.from_numpy(np.concatenate([clip_targets for _, clip_targets in lessons]))
        network.log_shares.copy_(((targets.bincount(minlength=letters) + 1) / len(targets)).log())
        disguises = Disguises(torch.cat([clip for clip, _ in lessons]), targets, chance)
        network.train()
        while optimizer.done < share * updates:
            heard, wanted = (part.to(device) for part in disguises.batch())
            optimizer.update(nn.functional.cross_entropy(network(heard).flatten(0, 1), wanted.flatten()))
        if share < 1:
            lessons = _trusted_lessons(network, powers, texts)
    network.cpu()
    return network


def tried(network: Network, powers: Sequence[Tensor], texts: Sequence[Integers]) -> tuple[Floats, list[Integers]]:
    """Each clip's misfit, with its text backwards as the decoy, and the letter in each of its frames."""
    scores = [network.scores(contrasts(clip[None])) for clip in powers]
    paths = forced_letters(scores, texts)
    decoys = forced_letters(scores, [text[::-1] for text in texts])
    return (_regrets(scores, paths) + 1) / (_regrets(scores, decoys) + 1), paths


def _trusted_lessons(
    network: Network, powers: Sequence[Tensor], texts: Sequence[Integers]
) -> list[tuple[Tensor, Integers]]:
    misfits, paths = tried(network, powers, texts)
    usual = np.median(misfits)
    limit = max(usual, usual + _SUSPECT * (1 - usual))
    return [(clip, path) for clip, path, misfit in zip(powers, paths, misfits, strict=True) if misfit <= limit]


def _regrets(scores: Sequence[Floats], paths: Sequence[Integers]) -> Floats:
    pairs = zip(scores, paths, strict=True)
    return np.array([(heard.max(axis=1) - heard[np.arange(len(path)), path]).sum() for heard, path in pairs])


def _untaught(letters: int, chance: np.random.Generator) -> Network:
    """Drawn from our own generator, since torch's is shared by all the threads of a Dask worker."""
    network = Network(letters)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            bound = layer.weight[0].numel() ** -0.5
            for weights in layer.parameters():
                weights.data.copy_(torch.from_numpy(chance.uniform(-bound, bound, weights.shape)))
    return network


class _Optimizer:
    """Muon for the convolutions, which learns more in so few updates, and AdamW for the rest.

    torch's own Muon takes no convolutions, and works in bfloat16, which most CPUs are slow at.
    """

    def __init__(self, network: Network, updates: int) -> None:
        self.done = 0
        self._updates = updates
        self._network = network
        kernels = [each for each in network.parameters() if each.ndim > 1 and each is not network.head.weight]
        self._momenta = {kernel: torch.zeros_like(kernel).flatten(1) for kernel in kernels}
        others = [each for each in network.parameters() if each not in self._momenta]
        self._adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.05)

    def update(self, loss: Tensor) -> None:
        rate = _RATE * min((self.done + 1) / _WARM_UPDATES, 1, (1 - self.done / self._updates) / _COOLING_SHARE)
        self._network.zero_grad()
        loss.backward()
        self._adam.param_groups[0]["lr"] = rate
        self._adam.step()
        for kernel, momentum in self._momenta.items():
            assert kernel.grad is not None
            gradient = kernel.grad.flatten(1)
            direction = _orthogonalized(gradient + _MOMENTUM * momentum.mul_(_MOMENTUM).add_(gradient))
            size = 0.2 * direction.shape[1] ** 0.5
            kernel.data.mul_(1 - rate * _DECAY).sub_(direction.view(kernel.shape), alpha=rate * size)
        self.done += 1


def _orthogonalized(matrix: Tensor) -> Tensor:
    """Newton-Schulz steps that bring every singular value near to 1."""
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(4):
        square = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * square @ square - 4.775 * square) @ matrix
    return matrix
