"""What the learned aligner hears: the power in each mel band, and that power against its surroundings."""

from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from kencorpus.alignment.viterbi import Floats
from kencorpus.audio import SAMPLE_RATE

BANDS = 40
STEP_SAMPLES = 240
STEPS_PER_FRAME = 2
FRAME_SAMPLES = STEP_SAMPLES * STEPS_PER_FRAME

# A step is heard against the mean of this many on each side, which undoes a microphone's level and colour.
SURROUNDING_STEPS = 160
_WINDOW_SAMPLES = 400
_LOWEST_HZ, _HIGHEST_HZ = 60, 7600


def band_powers(samples: Floats) -> Tensor:
    """An array of (steps, bands) that covers a whole number of frames, and at least one."""
    length = max(len(samples) // FRAME_SAMPLES, 1) * FRAME_SAMPLES
    margin = (_WINDOW_SAMPLES - STEP_SAMPLES) // 2
    padded = np.pad(samples[:length], (margin, margin + max(length - len(samples), 0)))
    windows = torch.from_numpy(padded).unfold(0, _WINDOW_SAMPLES, STEP_SAMPLES)
    spectrum = torch.fft.rfft(windows * torch.hann_window(_WINDOW_SAMPLES))
    return (spectrum.real**2 + spectrum.imag**2) @ _mel_filters()


def contrasts(powers: Tensor) -> Tensor:
    """The network's input, for powers of (clips, steps, bands)."""
    loudness = powers.sqrt()
    usual = _running_mean(loudness)
    # A band that the recording lacks must stay empty, and not have its rounding noise raised to speech.
    usual = usual + 0.003 * usual.mean(dim=2, keepdim=True) + 1e-6
    return torch.log(loudness / usual + 0.03) + 0.7


def _running_mean(values: Tensor) -> Tensor:
    totals = functional.pad(values.double().cumsum(dim=1), (0, 0, 1, 0))
    steps = torch.arange(values.shape[1])
    first = (steps - SURROUNDING_STEPS).clamp(min=0)
    stop = (steps + SURROUNDING_STEPS + 1).clamp(max=len(steps))
    return (totals.index_select(1, stop) - totals.index_select(1, first)).float() / (stop - first)[:, None]


@cache
def _mel_filters() -> Tensor:
    mels = np.log1p(np.fft.rfftfreq(_WINDOW_SAMPLES, 1 / SAMPLE_RATE) / 700)
    centres, width = np.linspace(np.log1p(_LOWEST_HZ / 700), np.log1p(_HIGHEST_HZ / 700), BANDS + 2, retstep=True)
    return torch.from_numpy(np.maximum(1 - np.abs(mels[:, None] - centres[1:-1]) / width, 0)).float()
