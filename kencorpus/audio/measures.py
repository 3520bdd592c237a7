"""What a scan measures in each clip. A new measurement is one more entry in MEASURES."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kencorpus.audio.sound import BLOCK, AudioFault, Sound
from kencorpus.audio.speech import bandwidth, speech_and_noise

Value = float | int | None

_FULL_SCALE = 32768
_CLIPPED_FROM = 32735  # 99.9% of full scale
_DITHER_RANGE = 2  # steps from the lowest sample to the highest
_SHORTEST_SECONDS = 0.01


class Measure(NamedTuple):
    """Columns of the clip table, and the function that gives one value for each. An older build has them as nulls."""

    columns: Mapping[str, type[float | int]]
    take: Callable[[Sound], Sequence[Value]]
    version: int = 1  # Raise it when `take` would give other values, so that caches are made again.


def _levels(sound: Sound) -> tuple[float, float, float]:
    """Peak and RMS in dB relative to full scale, and the share of clipped samples."""
    lowest = int(sound.samples.min())
    highest = int(sound.samples.max())
    if highest - lowest <= _DITHER_RANGE:
        raise AudioFault("silent_audio", "the samples are digital silence", sound.seconds)
    peak = max(highest, -lowest)
    energy = 0.0
    clipped = 0
    for block in sound.float_blocks():
        # A float32 sum loses precision as it grows, so each is kept short.
        for start in range(0, len(block), BLOCK):
            part = block[start : start + BLOCK]
            energy += float(part @ part)
        if peak >= _CLIPPED_FROM:
            clipped += int(np.count_nonzero(np.abs(block) >= _CLIPPED_FROM))
    count = len(sound.samples)
    return _decibels(peak), _decibels(math.sqrt(energy / count)), round(clipped / count, 6)


def _decibels(amplitude: float) -> float:
    return round(20 * math.log10(amplitude / _FULL_SCALE), 2)


# The levels come first, so that no other measure is asked about digital silence.
MEASURES = [
    Measure({"peak_db": float, "rms_db": float, "clipped_share": float}, _levels),
    Measure({"snr_db": float, "speech_share": float}, speech_and_noise),
    Measure({"bandwidth_hz": int}, bandwidth),
]


def take_measures(sound: Sound) -> dict[str, Value]:
    """Every measure's values by column, or the AudioFault that says that there is nothing to measure."""
    if sound.seconds < _SHORTEST_SECONDS:
        raise AudioFault("missing_audio", "the audio holds under 10 ms of samples")
    values: dict[str, Value] = {}
    for measure in MEASURES:
        values.update(zip(measure.columns, measure.take(sound), strict=True))
    return values
