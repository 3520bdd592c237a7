"""How loud a sound is, and whether there is any sound in it at all."""

import math
from collections.abc import Iterator

import numpy as np

from kencorpus.audio.sound import BLOCK, AudioFault, Floats, Sound

_FULL_SCALE = 32768
_CLIPPED_FROM = 32735  # 99.9% of full scale
_DITHER_RANGE = 2  # steps from the lowest sample to the highest
_SHORTEST_SECONDS = 0.01


class LevelMeter:
    """Raises if there is no sound. A converter can read `blocks` meanwhile, so that samples become floats only once."""

    def __init__(self, sound: Sound) -> None:
        if sound.seconds < _SHORTEST_SECONDS:
            raise AudioFault("missing_audio", "the audio holds under 10 ms of samples")
        lowest, highest = int(sound.samples.min()), int(sound.samples.max())
        if highest - lowest <= _DITHER_RANGE:
            raise AudioFault("silent_audio", "the samples are digital silence", sound.seconds)
        self._count, self._peak = len(sound.samples), max(highest, -lowest)
        self._energy, self._clipped = 0.0, 0
        self._unread = sound.float_blocks()

    def blocks(self) -> Iterator[Floats]:
        for block in self._unread:
            # A float32 sum loses precision as it grows, so each is kept short.
            for start in range(0, len(block), BLOCK):
                part = block[start : start + BLOCK]
                self._energy += float(part @ part)
            if self._peak >= _CLIPPED_FROM:
                self._clipped += int(np.count_nonzero(np.abs(block) >= _CLIPPED_FROM))
            yield block

    def levels(self) -> dict[str, float]:
        """Peak and RMS in dB relative to full scale, and the share of clipped samples."""
        for _ in self.blocks():
            pass
        return {
            "peak_db": _decibels(self._peak),
            "rms_db": _decibels(math.sqrt(self._energy / self._count)),
            "clipped_share": round(self._clipped / self._count, 6),
        }


def _decibels(amplitude: float) -> float:
    return round(20 * math.log10(amplitude / _FULL_SCALE), 2)
