"""Compares the samples of two recordings whose fingerprints match, since a fingerprint can miss one quiet word.

A codec changes every part of a recording a little. Another word changes one stretch a lot, and leaves the rest alone.
"""

import numpy as np

from kencorpus.audio.sound import FRAME, SAMPLE_RATE, Floats, Samples, band_power

_STRETCH_FRAMES = 12  # a tenth of a second: the shortest sound that counts as a word
_SEARCH_SAMPLES = 4 * FRAME  # on each side of the offset that the fingerprints give
_FAINTEST_POWER = 1.0  # on the 16-bit scale; rounding to whole samples changes anything fainter
_TYPICAL_ERRORS = 20  # a stretch must be about this many times stronger than the typical error to be judged
# The share of a stretch's power that must differ: little between exact samples, and more after a codec.
_CHANGE_NEEDED = (0.04, 0.15)
_TIMES_TYPICAL_CHANGE = 250
_QUIETEST_WORD = 10 ** (-35 / 10)  # of the loudest stretch. Less than this beyond the other's end is silence.


def differ(one: Samples, other: Samples, offset: float) -> bool:
    """Whether either has a sound that the other lacks. `other` starts about `offset` seconds into `one`.

    They must overlap for as long as matching fingerprints do.
    """
    lag = _exact_lag(one, other, round(offset * SAMPLE_RATE))
    start, other_start = max(lag, 0), max(-lag, 0)
    length = min(len(one) - start, len(other) - other_start)
    if _has_sound_outside(one, start, length) or _has_sound_outside(other, other_start, length):
        return True
    shared = band_power(one[start : start + length])
    other_shared = band_power(other[other_start : other_start + length])
    return _has_changed_stretch(shared, other_shared)


def _exact_lag(one: Samples, other: Samples, rough: int) -> int:
    """The lag at which the middle of the overlap correlates best."""
    start, end = max(rough, 0), min(len(one), len(other) + rough)
    spare = max(0, end - start - 8 * SAMPLE_RATE) // 2
    start, end = start + spare + _SEARCH_SAMPLES, end - spare - _SEARCH_SAMPLES
    wide = other[start - rough - _SEARCH_SAMPLES : end - rough + _SEARCH_SAMPLES]
    size = 1 << len(wide).bit_length()
    product = np.fft.rfft(wide, size) * np.fft.rfft(one[start:end], size).conj()
    correlation = np.fft.irfft(product, size)[: 2 * _SEARCH_SAMPLES + 1]
    return rough + _SEARCH_SAMPLES - int(np.abs(correlation).argmax())


def _has_sound_outside(samples: Samples, start: int, length: int) -> bool:
    ends = [end for end in (samples[:start], samples[start + length :]) if len(end) > (_STRETCH_FRAMES + 1) * FRAME]
    return any(_loudest(end) > _QUIETEST_WORD * _loudest(samples) for end in ends)


def _loudest(samples: Samples) -> float:
    return float(_by_stretch(band_power(samples)).max())


def _has_changed_stretch(one: Floats, other: Floats) -> bool:
    power = one.sum(axis=1)
    # Digital silence says nothing about the gain, and it may fill most of a clip.
    is_loud = power >= np.median(power[power >= min(_FAINTEST_POWER, power.max())])
    # The median is not moved by the word that differs. Each band has its own gain, to allow for a filter.
    gain = np.median((one[is_loud] + 1e-6) / (other[is_loud] + 1e-6), axis=0)
    other = other * gain
    error = _by_stretch(np.square(np.sqrt(one) - np.sqrt(other)))
    floor = _FAINTEST_POWER * max(1, np.median(gain)) + _TYPICAL_ERRORS * np.median(error)
    change = error / (_by_stretch(one + other) + floor)
    return bool(change.max() > np.clip(_TIMES_TYPICAL_CHANGE * np.median(change), *_CHANGE_NEEDED))


def _by_stretch(power: Floats) -> Floats:
    """The mean power, over all bands, of the stretch that starts at each frame."""
    return np.convolve(power.sum(axis=1), np.full(_STRETCH_FRAMES, 1 / _STRETCH_FRAMES, np.float32), "valid")
