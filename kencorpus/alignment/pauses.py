"""Stretches word times to the real pauses. A CTC model marks a letter for an instant, while its sound lasts longer."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kencorpus.alignment.timeline import Span
from kencorpus.alignment.viterbi import Floats
from kencorpus.audio import SAMPLE_RATE

_STEP = 0.01
_SMOOTHED_STEPS = 5
_LONGEST_STRETCH_STEPS = 30
_QUIET_SHARE_OF_POWER = 0.02


def fit_to_pauses(spans: Sequence[Span], samples: Floats) -> list[Span]:
    """Move each span's edges out over loud sound, so that neighbours meet at the quietest point between them."""
    power = _power(samples)
    quiet = _QUIET_SHARE_OF_POWER * float(np.percentile(power, 75))
    fitted = list(spans)
    for index in range(1, len(fitted)):
        first, stop = round(fitted[index - 1].end / _STEP), round(fitted[index].start / _STEP)
        if len(gap := power[first:stop]):
            quietest = int(gap.argmin())
            end = first + _loud_steps(gap[:quietest], quiet)
            start = stop - _loud_steps(gap[:quietest:-1], quiet)
            fitted[index - 1] = replace(fitted[index - 1], end=end * _STEP)
            fitted[index] = replace(fitted[index], start=start * _STEP)
    return fitted


def _power(samples: Floats) -> Floats:
    size = round(_STEP * SAMPLE_RATE)
    steps = samples[: len(samples) // size * size].reshape(-1, size)
    # The appended step keeps a clip of a few samples from being empty.
    power = np.concatenate([np.einsum("ij,ij->i", steps, steps), np.zeros(1)])
    return np.convolve(power, np.ones(_SMOOTHED_STEPS), mode="same").astype(np.float32)


def _loud_steps(power: Floats, quiet: float) -> int:
    return int(np.append(power[:_LONGEST_STRETCH_STEPS] <= quiet, True).argmax())
