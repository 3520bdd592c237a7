"""Teaches one network from one half of the lessons, and tries it on the other."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from kencorpus.alignment.learned.disguises import FRAMES, STRETCHES, Disguises
from kencorpus.alignment.learned.network import Network
from kencorpus.alignment.learned.spectra import BANDS, STEPS_PER_FRAME, contrasts
from kencorpus.alignment.learned.targets import first_targets, forced_letters
from kencorpus.alignment.viterbi import Floats, Integers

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
