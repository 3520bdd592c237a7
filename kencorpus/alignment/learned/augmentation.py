"""Draws stretches of speech to learn from, each as another voice in another place might have said it."""

import numpy as np
import torch
from torch import Tensor

from kencorpus.alignment.learned.network import BANDS, STEPS_PER_FRAME, contrasts
from kencorpus.alignment.learned.training_set import SILENCE

STRETCHES = 16
FRAMES = 160

_STEPS = FRAMES * STEPS_PER_FRAME
_MOST_PACE_CHANGE = 0.22
_MOST_BANDS_SHIFTED = 1.8
_BABBLE_SHARE, _HISS_SHARE, _ECHO_SHARE = 0.6, 0.3, 0.25
_LOWEST_DB, _HIGHEST_DB = 0.0, 20.0
_VOICES = 6
_PAUSE_SHARE = 0.35
_MOST_BANDS_MASKED = 7


class Disguises:
    """`powers` are clips end to end as (steps, bands), and `targets` has the letter of each of their frames."""

    def __init__(self, powers: Tensor, targets: Tensor, chance: np.random.Generator) -> None:
        self._powers = powers
        self._targets = targets
        self._chance = chance

    def batch(self) -> tuple[Tensor, Tensor]:
        """The network's input, and the letters that it should hear."""
        pace = self._uniform(-_MOST_PACE_CHANGE, _MOST_PACE_CHANGE).exp()[:, 0]
        steps = (self._starts() + (torch.arange(_STEPS) * pace).round().long()) % len(self._powers)
        is_pause = (torch.arange(_STEPS)[:, None] - self._uniform(0, _STEPS)).abs() < self._pause_reach()
        speech = self._echoing(self._rows(steps) * ~is_pause)
        noise = self._under(speech, self._babble(), _BABBLE_SHARE) + self._under(speech, self._hiss(), _HISS_SHARE)
        heard = self._masked(contrasts((speech + noise) @ self._other_throat()))
        middles = steps[:, ::STEPS_PER_FRAME] + self._integers(2, FRAMES)
        targets = self._targets[middles // STEPS_PER_FRAME % len(self._targets)]
        return heard, targets.masked_fill(is_pause[:, ::STEPS_PER_FRAME, 0], SILENCE)

    def _pause_reach(self) -> Tensor:
        """Read clips are closely trimmed, and would never show what noise alone is like."""
        return self._uniform(0, _STEPS / 4) * (self._uniform(0, 1) < _PAUSE_SHARE)

    def _echoing(self, speech: Tensor) -> Tensor:
        lags = torch.arange(_STEPS)[:, None] - torch.arange(_STEPS)
        decay = self._chance.uniform(0.5, 0.85)
        room = torch.where((lags > 0) & (lags < 40), (1 - decay) * decay ** lags.clamp(0, 40), 0)
        count = round(_ECHO_SHARE * STRETCHES)
        speech[:count] += self._uniform(0.05, 0.7)[:count] * (room @ speech[:count])
        return speech

    def _babble(self) -> Tensor:
        babble = torch.zeros(STRETCHES, _STEPS, BANDS)
        for _ in range(self._chance.integers(3, _VOICES + 1)):
            babble += self._rows((self._starts() + torch.arange(_STEPS)) % len(self._powers))
        return babble

    def _hiss(self) -> Tensor:
        colour = (self._uniform(-7, 3) * torch.linspace(0, 1, BANDS)).exp()
        return colour * self._uniform(0.1, 1.0, _STEPS, BANDS) ** 2

    def _under(self, speech: Tensor, noise: Tensor, share: float) -> Tensor:
        ratio = speech.mean(dim=(1, 2), keepdim=True) / (noise.mean(dim=(1, 2), keepdim=True) + 1e-12)
        is_used = self._uniform(0, 1) < share
        return noise * (is_used * ratio * 10 ** (-self._uniform(_LOWEST_DB, _HIGHEST_DB) / 10))

    def _other_throat(self) -> Tensor:
        """For each stretch, a matrix that moves the formants up or down."""
        bands = torch.arange(BANDS)
        shift = self._uniform(-_MOST_BANDS_SHIFTED, _MOST_BANDS_SHIFTED) * (1 - torch.exp(-(bands + 2) / 12))
        return (1 - ((bands + shift).clamp(0, BANDS - 1) - bands[:, None]).abs()).clamp(min=0)

    def _masked(self, heard: Tensor) -> Tensor:
        for _ in range(2):
            distances = (torch.arange(BANDS) - self._uniform(0, BANDS)).abs()
            heard = heard * (distances >= self._uniform(-1, _MOST_BANDS_MASKED / 2))
        return heard

    def _rows(self, steps: Tensor) -> Tensor:
        return self._powers.index_select(0, steps.flatten()).view(STRETCHES, _STEPS, BANDS)

    def _starts(self) -> Tensor:
        return self._integers(len(self._powers), 1)

    def _integers(self, stop: int, columns: int) -> Tensor:
        return torch.from_numpy(self._chance.integers(stop, size=(STRETCHES, columns)))

    def _uniform(self, low: float, high: float, steps: int = 1, bands: int = 1) -> Tensor:
        return low + (high - low) * torch.from_numpy(self._chance.random((STRETCHES, steps, bands), np.float32))
