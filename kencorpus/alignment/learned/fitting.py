"""Trains one network to give the letter of each frame, from clips that have only their text.

The first targets come from a flat start: one Gaussian for each letter is fitted to an even spread of the text, the
text is aligned again, and so on. That takes seconds, and gives the network a target for every frame, so it never
stalls as one trained by CTC does at first. Each batch is augmented with other speeds, voices, noise and echo.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from kencorpus.alignment.learned.network import BANDS, STEPS_PER_FRAME, Network, contrasts
from kencorpus.alignment.learned.storage import SILENCE
from kencorpus.alignment.viterbi import Floats, Integers

# The flat start.
_CEPSTRA = 13
_ROUNDS = 14
_CELLS_AT_ONCE = 4_000_000

_EPOCHS = 45
_MOST_UPDATES = 1200
# After these shares of the updates, the network aligns its training clips again.
_STAGES = (0.25, 0.55, 1.0)
# A network that has learned before takes this share of the updates.
_SHARE_IN_SECOND_ROUND = 0.4
_STAGES_IN_SECOND_ROUND = (0.4, 1.0)
_RATE = 4e-3
_WARM_UPDATES = 30
_COOLING_SHARE = 0.6
_MOMENTUM = 0.9
_DECAY = 0.3
# A clip is left out of training above this point on a scale from the usual misfit (0) to chance (1).
_SUSPECT = 0.5
# A kind whose usual misfit is over this, and over that of all the clips, has mostly wrong texts.
_WORST_USUAL_OF_A_KIND = 0.6

# A batch has this many excerpts of this many frames.
_BATCH_SIZE = 16
_FRAMES = 160
_STEPS = _FRAMES * STEPS_PER_FRAME
_MOST_PACE_CHANGE = 0.22
_MOST_BANDS_SHIFTED = 1.8
_BABBLE_SHARE, _HISS_SHARE, _ECHO_SHARE = 0.6, 0.3, 0.25
_LOWEST_DB, _HIGHEST_DB = 0.0, 20.0
_VOICES = 6
_PAUSE_SHARE = 0.35
_MOST_BANDS_MASKED = 7


class Examples(NamedTuple):
    """Clips, as their band powers, the numbers of their letters, their kinds of speech and their weights."""

    powers: Sequence[Tensor]
    texts: Sequence[Integers]
    kinds: Sequence[str]
    repeats: Sequence[int]


def new_network(letters: int, rng: np.random.Generator) -> Network:
    """The weights are drawn from our own generator, since torch's is shared by all the threads of a Dask worker."""
    network = Network(letters)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            bound = layer.weight[0].numel() ** -0.5
            for weights in layer.parameters():
                weights.data.copy_(torch.from_numpy(rng.uniform(-bound, bound, weights.shape)))
    return network


def fit_network(network: Network, clips: Examples, rng: np.random.Generator) -> Iterator[float]:
    """Train a new network, or one that has learned before. After each update, yield the share that is done."""
    letters = len(network.log_shares)
    has_learned = bool(network.log_shares.any())
    examples = _trusted_examples(network, clips) if has_learned else _flat_start(clips, letters)
    frames = sum(map(len, clips.powers)) // STEPS_PER_FRAME
    updates = min(_MOST_UPDATES, _EPOCHS * frames // (_BATCH_SIZE * _FRAMES))
    stages: Sequence[float] = _STAGES
    if has_learned:
        updates, stages = round(_SHARE_IN_SECOND_ROUND * updates), _STAGES_IN_SECOND_ROUND
    optimizer = _Optimizer(network, updates)
    for share in stages:
        targets = torch.from_numpy(np.concatenate([clip_targets for _, clip_targets in examples]))
        network.log_shares.copy_(((targets.bincount(minlength=letters) + 1) / len(targets)).log())
        augmentation = _Augmentation(torch.cat([clip for clip, _ in examples]), targets, rng)
        network.train()
        while optimizer.done < share * updates:
            inputs, wanted = (part.to(network.log_shares.device) for part in augmentation.batch())
            optimizer.update(nn.functional.cross_entropy(network(inputs).flatten(0, 1), wanted.flatten()))
            yield optimizer.done / updates
        if share < 1:
            examples = _trusted_examples(network, clips)


def evaluate(network: Network, powers: Sequence[Tensor], texts: Sequence[Integers]) -> tuple[Floats, list[Integers]]:
    """Each clip's misfit, with its text backwards as the decoy, and the letter in each of its frames."""
    scores = [network.scores(contrasts(clip[None])) for clip in powers]
    paths = _forced_letters(scores, texts)
    decoys = _forced_letters(scores, [text[::-1] for text in texts])
    return (_regrets(scores, paths) + 1) / (_regrets(scores, decoys) + 1), paths


def _flat_start(clips: Examples, letters: int) -> list[tuple[Tensor, Integers]]:
    """Each clip with the letter in each of its frames."""
    texts = clips.texts
    spectra = [contrasts(clip[None]).view(-1, STEPS_PER_FRAME, BANDS).mean(dim=1).numpy() for clip in clips.powers]
    features = np.concatenate([_cepstra(spectrum) for spectrum in spectra])
    features /= features.std(axis=0) + 1e-6
    moments = np.hstack([features, features**2])
    edges = np.cumsum([len(spectrum) for spectrum in spectra])[:-1]
    targets = [_spread_evenly(spectrum, text) for spectrum, text in zip(spectra, texts, strict=True)]
    for _ in range(_ROUNDS):
        targets = _forced_letters(np.split(_likelihoods(moments, np.concatenate(targets), letters), edges), texts)
    return list(zip(clips.powers, targets, strict=True))


def _forced_letters(scores: Sequence[Floats], texts: Sequence[Integers]) -> list[Integers]:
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
    for clip_scores, text, start, stop in zip(scores, texts, starts, stops, strict=True):
        totals[: len(clip_scores), 2 + start : 2 + stop] = clip_scores[:, text]
        totals[0, 4 + start : 2 + stop] = -np.inf
    step = np.zeros(len(states), np.float32)
    skip = np.where(np.roll(states, 1) == SILENCE, 0, -np.inf).astype(np.float32)
    step[starts] = skip[starts] = skip[starts + 1] = -np.inf
    for before, now in pairwise(totals):
        now[2:] += np.maximum(np.maximum(before[2:], before[1:-1] + step), before[:-2] + skip)

    last_frames = np.array([len(clip_scores) - 1 for clip_scores in scores])
    state = stops - 1 - (totals[last_frames, stops] > totals[last_frames, stops + 1])
    path = np.empty((len(totals), len(texts)), np.intp)
    for frame in range(len(totals) - 1, -1, -1):
        path[frame] = state
        before = totals[frame - 1]
        moves = np.argmax([before[state + 2], before[state + 1] + step[state], before[state] + skip[state]], axis=0)
        state = state - moves * (frame <= last_frames)
    return [states[path[: len(clip_scores), clip]] for clip, clip_scores in enumerate(scores)]


def _spread_evenly(spectrum: Floats, text: Integers) -> Integers:
    """The letters in equal shares over the loud frames."""
    level = np.convolve(np.log(np.exp(spectrum).mean(axis=1)), np.ones(3) / 3)[1:-1]
    quiet, loud = np.percentile(level, [5, 90])
    is_loud = level >= quiet + 0.45 * (loud - quiet)
    letters = text[text != SILENCE]
    shares = (np.cumsum(is_loud) - 1).clip(0) * len(letters) // is_loud.sum()
    return np.where(is_loud, letters[shares], SILENCE)


def _cepstra(spectrum: Floats) -> Floats:
    bands = spectrum.shape[1]
    cosines = np.cos(np.outer(np.arange(bands) + 0.5, np.arange(_CEPSTRA)) * np.pi / bands).astype(np.float32)
    padded = np.pad(_product(spectrum, cosines), ((1, 1), (0, 0)), mode="edge")
    before, now, after = padded[:-2], padded[1:-1], padded[2:]
    return np.hstack([now, after - before, after + before - 2 * now])


def _likelihoods(moments: Floats, targets: Integers, letters: int) -> Floats:
    """Each frame's log-likelihood under each letter's Gaussian. A rare letter's is smoothed toward the mean."""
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


def _trusted_examples(network: Network, clips: Examples) -> list[tuple[Tensor, Integers]]:
    """The clips whose text fits about as well as is usual for their kind, with the letter in each of their frames."""
    misfits, paths = evaluate(network, clips.powers, clips.texts)
    kinds = np.array(clips.kinds)
    usual = np.empty(len(misfits))
    for kind in set(clips.kinds):
        usual[kinds == kind] = np.median(misfits[kinds == kind])
    usual = np.minimum(usual, max(_WORST_USUAL_OF_A_KIND, float(np.median(misfits))))
    is_trusted = misfits <= np.maximum(usual, usual + _SUSPECT * (1 - usual))
    chosen = np.repeat(np.arange(len(paths)), is_trusted * np.array(clips.repeats))
    return [(clips.powers[clip], paths[clip]) for clip in chosen.tolist()]


def _regrets(scores: Sequence[Floats], paths: Sequence[Integers]) -> Floats:
    pairs = zip(scores, paths, strict=True)
    return np.array(
        [(clip_scores.max(axis=1) - clip_scores[np.arange(len(path)), path]).sum() for clip_scores, path in pairs]
    )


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


class _Augmentation:
    """`powers` are clips end to end as (steps, bands), and `targets` has the letter of each of their frames."""

    def __init__(self, powers: Tensor, targets: Tensor, rng: np.random.Generator) -> None:
        self._powers = powers
        self._targets = targets
        self._rng = rng

    def batch(self) -> tuple[Tensor, Tensor]:
        """The network's input, and its target letters."""
        pace = self._uniform(-_MOST_PACE_CHANGE, _MOST_PACE_CHANGE).exp()[:, 0]
        steps = (self._starts() + (torch.arange(_STEPS) * pace).round().long()) % len(self._powers)
        is_pause = (torch.arange(_STEPS)[:, None] - self._uniform(0, _STEPS)).abs() < self._pause_reach()
        speech = self._echoing(self._rows(steps) * ~is_pause)
        noise = self._scaled_noise(speech, self._babble(), _BABBLE_SHARE) + self._scaled_noise(
            speech, self._hiss(), _HISS_SHARE
        )
        inputs = self._masked(contrasts((speech + noise) @ self._formant_shift()))
        middles = steps[:, ::STEPS_PER_FRAME] + self._integers(2, _FRAMES)
        targets = self._targets[middles // STEPS_PER_FRAME % len(self._targets)]
        return inputs, targets.masked_fill(is_pause[:, ::STEPS_PER_FRAME, 0], SILENCE)

    def _pause_reach(self) -> Tensor:
        """Read clips are closely trimmed, and would never show what noise alone is like."""
        return self._uniform(0, _STEPS / 4) * (self._uniform(0, 1) < _PAUSE_SHARE)

    def _echoing(self, speech: Tensor) -> Tensor:
        lags = torch.arange(_STEPS)[:, None] - torch.arange(_STEPS)
        decay = self._rng.uniform(0.5, 0.85)
        room = torch.where((lags > 0) & (lags < 40), (1 - decay) * decay ** lags.clamp(0, 40), 0)
        count = round(_ECHO_SHARE * _BATCH_SIZE)
        speech[:count] += self._uniform(0.05, 0.7)[:count] * (room @ speech[:count])
        return speech

    def _babble(self) -> Tensor:
        babble = torch.zeros(_BATCH_SIZE, _STEPS, BANDS)
        for _ in range(self._rng.integers(3, _VOICES + 1)):
            babble += self._rows((self._starts() + torch.arange(_STEPS)) % len(self._powers))
        return babble

    def _hiss(self) -> Tensor:
        colour = (self._uniform(-7, 3) * torch.linspace(0, 1, BANDS)).exp()
        return colour * self._uniform(0.1, 1.0, _STEPS, BANDS) ** 2

    def _scaled_noise(self, speech: Tensor, noise: Tensor, share: float) -> Tensor:
        ratio = speech.mean(dim=(1, 2), keepdim=True) / (noise.mean(dim=(1, 2), keepdim=True) + 1e-12)
        is_used = self._uniform(0, 1) < share
        return noise * (is_used * ratio * 10 ** (-self._uniform(_LOWEST_DB, _HIGHEST_DB) / 10))

    def _formant_shift(self) -> Tensor:
        """For each excerpt, a matrix that moves the formants up or down."""
        bands = torch.arange(BANDS)
        shift = self._uniform(-_MOST_BANDS_SHIFTED, _MOST_BANDS_SHIFTED) * (1 - torch.exp(-(bands + 2) / 12))
        return (1 - ((bands + shift).clamp(0, BANDS - 1) - bands[:, None]).abs()).clamp(min=0)

    def _masked(self, inputs: Tensor) -> Tensor:
        for _ in range(2):
            distances = (torch.arange(BANDS) - self._uniform(0, BANDS)).abs()
            inputs = inputs * (distances >= self._uniform(-1, _MOST_BANDS_MASKED / 2))
        return inputs

    def _rows(self, steps: Tensor) -> Tensor:
        return self._powers.index_select(0, steps.flatten()).view(_BATCH_SIZE, _STEPS, BANDS)

    def _starts(self) -> Tensor:
        return self._integers(len(self._powers), 1)

    def _integers(self, stop: int, columns: int) -> Tensor:
        return torch.from_numpy(self._rng.integers(stop, size=(_BATCH_SIZE, columns)))

    def _uniform(self, low: float, high: float, steps: int = 1, bands: int = 1) -> Tensor:
        return low + (high - low) * torch.from_numpy(self._rng.random((_BATCH_SIZE, steps, bands), np.float32))
