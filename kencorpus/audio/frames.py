"""Gathers a decoder's floats into 16-bit samples. Floats can lie beyond full scale, where 16 bits would clip them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from kencorpus.audio.sound import AudioFault, Floats, Sound, downmix, quantize

_FULL_SCALE = 32768
_SCALED_PEAK = 0.99
_LOSSY_OVERSHOOT = 2  # what a codec can add to audio that was at full scale
# Beyond these, the samples are not sound. Floats are sometimes stored on the scale of 16- or 32-bit integers.
_HIGHEST_LOSSY = 64
_HIGHEST_FLOAT = 2**31
_HIGHEST_CREST = 1000  # the peak, over what the loudest hundredth of the samples reach


class Frames:
    def __init__(self, is_lossy: bool) -> None:
        self.count = 0
        self._peak = 0.0
        self._clipped_up_to = _LOSSY_OVERSHOOT if is_lossy else 1
        self._highest = _HIGHEST_LOSSY if is_lossy else _HIGHEST_FLOAT
        self._blocks: list[NDArray[Any]] = []

    def add(self, block: Floats) -> None:
        """One row for each instant, and a column for each channel."""
        peak = float(np.abs(block).max(initial=0))
        if not peak <= self._highest:
            raise _not_sound()
        self._peak = max(self._peak, peak)
        self.count += len(block)
        scaled = block * np.float32(_FULL_SCALE)
        # Only a block that may need scaling is worth twice the memory.
        self._blocks.append(scaled if peak > 1 else quantize(scaled))

    def sound(self, rate: int) -> Sound:
        if not self._blocks:
            return Sound(np.empty(0, np.int16), rate)
        is_too_loud = self._peak > self._clipped_up_to
        if is_too_loud:
            gain = np.float32(_SCALED_PEAK / self._peak)
            blocks = [quantize(block * gain) for block in self._blocks]
        else:
            blocks = [block if block.dtype == np.int16 else quantize(block) for block in self._blocks]
        frames = np.concatenate(blocks)
        # Scaling down for a few wild samples would leave nothing of the rest.
        if is_too_loud and np.mean(np.abs(frames) > _FULL_SCALE / _HIGHEST_CREST) < 0.01:
            raise _not_sound()
        return Sound(downmix(frames), rate, frames.shape[1], ("scaled_down",) if is_too_loud else ())


def _not_sound() -> AudioFault:
    return AudioFault("decode_error", "some samples are not numbers, or are far beyond full scale")
