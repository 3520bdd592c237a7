"""What a scan measures in each clip: levels, speech against noise, and bandwidth. Add a new one to MEASURES.

Speech here is any sound that rises and falls. Music counts too, and steady noise or hum does not.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kencorpus.audio.sound import BANDS, BLOCK, FRAME, SAMPLE_RATE, AudioFault, Sound

_SHORTEST_SECONDS = 0.25

_FRAMES_A_STEP = 4  # 32 ms
_MEAN_OF_A_STEP = np.full(_FRAMES_A_STEP * BANDS, 1 / _FRAMES_A_STEP, np.float32)
_ROUNDING_NOISE = 0.03  # the power that 16-bit samples add in the bands
_NOISE_QUANTILE = 0.05
_ABOVE_NOISE = 4.0  # 6 dB
_BELOW_PEAK = 10**-3.5
_HANGOVER = np.ones(7, np.float32)  # stops and gaps of up to 0.2 s are part of speech
_LOWEST_RATIO = 0.1

_SPECTRA = np.arange(48).reshape(3, -1)  # in products small enough that BLAS starts no threads
_HERTZ = np.arange(375, SAMPLE_RATE // 2 + 1, 125)  # any lower would pick up a constant offset
_WINDOW = np.blackman(FRAME)
_ANGLES = 2 * np.pi * np.arange(FRAME)[:, None] * _HERTZ / SAMPLE_RATE
_TONES = (_WINDOW[:, None] * np.hstack([np.cos(_ANGLES), np.sin(_ANGLES)])).astype(np.float32)
_SPECTRUM_RANGE = 1e-6
_SPECTRUM_FLOOR = 0.5 * float(_WINDOW @ _WINDOW) * _SPECTRA.size  # above what rounding and dither add

Value = float | int | None

_FULL_SCALE = 32768
_CLIPPED_FROM = 32735  # 99.9% of full scale
_DITHER_RANGE = 2  # steps from the lowest sample to the highest
_EMPTY_BELOW_SECONDS = 0.01


class Measure(NamedTuple):
    """Columns of the clip table, and the function that gives one value for each. An older build has them as nulls."""

    columns: Mapping[str, type[float | int]]
    take: Callable[[Sound], Sequence[Value]]
    version: int = 1  # Raise it when `take` would give other values, so that caches are made again.


def take_measures(sound: Sound) -> dict[str, Value]:
    """Every measure's values by column, or the AudioFault that says that there is nothing to measure."""
    if sound.seconds < _EMPTY_BELOW_SECONDS:
        raise AudioFault("missing_audio", "the audio holds under 10 ms of samples")
    values: dict[str, Value] = {}
    for measure in MEASURES:
        values.update(zip(measure.columns, measure.take(sound), strict=True))
    return values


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
    return _dbfs(peak), _dbfs(math.sqrt(energy / count)), round(clipped / count, 6)


def _speech_and_noise(sound: Sound) -> tuple[float | None, float | None]:
    """The power of speech over that of the quietest twentieth of the clip, in dB, and the share that is speech."""
    if sound.seconds < _SHORTEST_SECONDS:
        return None, None
    steps = len(sound.bands) // _FRAMES_A_STEP
    levels = sound.bands[: steps * _FRAMES_A_STEP].reshape(steps, -1) @ _MEAN_OF_A_STEP
    # Digital silence is padding, and says nothing of the noise.
    ordered = np.sort(levels[levels > _ROUNDING_NOISE / 10])
    if not len(ordered):
        return _decibels(0), 0.0
    noise = max(float(ordered[int(_NOISE_QUANTILE * len(ordered))]), _ROUNDING_NOISE)
    is_loud = levels > max(_ABOVE_NOISE * noise, _BELOW_PEAK * float(ordered[-1]))
    speech = levels[np.convolve(is_loud, _HANGOVER, "same") > 0]
    loudest = speech if len(speech) else ordered
    return _decibels(float(loudest.sum()) / len(loudest) / noise - 1), round(len(speech) / steps, 3)


def _bandwidth(sound: Sound) -> tuple[int | None]:
    """The highest frequency, up to 8 kHz, that is within 60 dB of the strongest in spectra from all over the clip."""
    if sound.seconds < _SHORTEST_SECONDS:
        return (None,)
    frames = sound.at_16_khz[: len(sound.at_16_khz) // FRAME * FRAME].reshape(-1, FRAME)
    some = frames.take(_SPECTRA * len(frames) // _SPECTRA.size, axis=0).astype(np.float32)
    parts = (some @ _TONES).reshape(-1, len(_HERTZ))
    spectrum = np.einsum("ij,ij->j", parts, parts)
    present = _HERTZ[spectrum > max(_SPECTRUM_RANGE * spectrum.max(), _SPECTRUM_FLOOR)]
    return (int(present[-1]) if len(present) else 0,)


def _dbfs(amplitude: float) -> float:
    return round(20 * math.log10(amplitude / _FULL_SCALE), 2)


def _decibels(ratio: float) -> float:
    return round(10 * math.log10(max(ratio, _LOWEST_RATIO)), 1)


# The levels come first, so that no other measure is asked about digital silence.
MEASURES = [
    Measure({"peak_db": float, "rms_db": float, "clipped_share": float}, _levels),
    Measure({"snr_db": float, "speech_share": float}, _speech_and_noise),
    Measure({"bandwidth_hz": int}, _bandwidth),
]
