"""A clip's fingerprint: about seven marks a second, which outlast codecs, resampling, a change of level and trimming.

A mark sits where the loudness rises or falls fastest. Its 128 bits are the signs of a cosine transform of the second
of band power around it. They cannot be turned back into speech.
"""

import numpy as np
from numpy.typing import NDArray

from kencorpus.audio.sound import BANDS, Floats

# `key` has the 64 bits that a codec changes least, by which marks are looked up.
MARK = np.dtype([("frame", "<i4"), ("key", "<u8"), ("rest", "<u8")])
Marks = NDArray[np.void]

_STEPS = 64  # of two frames each, in the second around a mark
_RIPPLES = 24  # cosines across that second
_MARGIN = _STEPS + 8  # frames that stand in for the sound before a clip and after it
_SMOOTHING = 6
_LEAST_RISE = 0.17  # of the loudness, in 32 ms: about 3 dB, which steady noise never reaches
_FAINTEST = 0.02  # of the power around it: codecs change anything fainter
_MARKS_AT_ONCE = 64
_LEAST_NOVELTY = 0.1
_SLOPE = np.convolve([1, 4, 6, 4, 1], [1, 0, 0, 0, -1]).astype(np.float32) / 16
_ONES = np.ones(BANDS, np.float32)
_AROUND = 2 * np.arange(_STEPS)[:, None] - _STEPS


def _cosines(length: int, orders: range) -> NDArray[np.float64]:
    return np.cos(np.outer(orders, np.arange(length) + 0.5) * np.pi / length, dtype=np.float64)


def _transforms() -> tuple[Floats, Floats, NDArray[np.intp]]:
    """The cosines over time and over bands, and which of their products are kept, the smoothest first."""
    taper = np.sqrt(np.sin(np.pi * (np.arange(_STEPS) + 0.5) / _STEPS))
    over_time = _cosines(_STEPS, range(1, _RIPPLES + 1)) * taper
    over_time -= taper * over_time.sum(axis=1, keepdims=True) / taper.sum()  # so that no band's gain matters
    roughness = np.arange(_RIPPLES)[:, None] + 2 * np.arange(BANDS)
    kept = np.argsort(roughness.ravel(), kind="stable")[:128]
    return over_time.astype(np.float32), _cosines(BANDS, range(BANDS)).T.astype(np.float32, order="C"), kept


_OVER_TIME, _OVER_BANDS, _KEPT = _transforms()
# Each band is heard down to a tenth of its own mean, and no further than 25 dB below the mean of all.
_FLOORS = (0.1 * np.eye(BANDS) + 0.003 / BANDS).astype(np.float32)
_MEAN = np.full(_STEPS, 1 / _STEPS, np.float32)


def find_marks(power: Floats) -> Marks:
    """The marks of a clip's `band_power`, in order. A sound that is steady, or that only repeats itself, has none."""
    if not len(power):
        return np.empty(0, MARK)
    smooth = np.empty((len(power) + 2 * _MARGIN, BANDS), np.float32)
    smooth[:_MARGIN] = power[0]
    smooth[_MARGIN:-_MARGIN] = power
    smooth[-_MARGIN:] = power[-1]
    for _ in range(_SMOOTHING):
        smooth = smooth[1:] + smooth[:-1]
    smooth += np.float32(1)
    loudness = np.sqrt(np.sqrt(smooth))
    frames = _edges(loudness @ _ONES)
    if _only_repeats(loudness[_MARGIN:-_MARGIN], frames):
        return np.empty(0, MARK)
    marks = np.empty(len(frames), MARK)
    marks["frame"] = frames - (_MARGIN - _SMOOTHING // 2)
    is_clear = np.empty(len(frames), bool)
    for first in range(0, len(frames), _MARKS_AT_ONCE):
        some = slice(first, first + _MARKS_AT_ONCE)
        bits, is_clear[some] = _describe(smooth, frames[some])
        marks["key"][some] = bits[:, 0]
        marks["rest"][some] = bits[:, 1]
    return marks[is_clear]


def _describe(smooth: Floats, frames: NDArray[np.intp]) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
    """The bits of a mark at each frame, and whether it is loud enough to last."""
    # One row for each step, with the bands of all the marks side by side, so that each transform is one product.
    patches = smooth.take(_AROUND + frames, axis=0).reshape(_STEPS, -1)
    means = (_MEAN @ patches).reshape(-1, BANDS)
    is_clear = (patches[_STEPS // 2].reshape(-1, BANDS) - _FAINTEST * means) @ _ONES > 0
    patches += (means @ _FLOORS).ravel()
    ripples = (_OVER_TIME @ np.log(patches, out=patches)).reshape(-1, BANDS) @ _OVER_BANDS
    signs = (ripples > 0).reshape(_RIPPLES, -1, BANDS)[_KEPT // BANDS, :, _KEPT % BANDS]
    return np.packbits(signs.T.ravel()).view("<u8").reshape(-1, 2), is_clear


def _edges(loudness: Floats) -> NDArray[np.intp]:
    """The frames, outside the margins, at which the loudness changes faster than at any other within 32 ms."""
    change = np.abs(np.convolve(loudness, _SLOPE, "same"))
    fastest = change
    for reach in (1, 2, 4, 1):
        fastest = np.maximum(fastest[reach:], fastest[:-reach])
    inside = slice(_MARGIN, -_MARGIN)
    is_edge = (change[inside] == fastest[_MARGIN - 4 : 4 - _MARGIN]) & (change[inside] > _LEAST_RISE * loudness[inside])
    return np.flatnonzero(is_edge) + _MARGIN


def _only_repeats(loudness: Floats, edges: NDArray[np.intp]) -> bool:
    """Beeps and throbbing tones rise and fall the same way each time, and so would match their unrelated kin."""
    if len(edges) < 4:
        return False
    periods = np.sort(edges[2:] - edges[:-2])
    period = periods[len(periods) // 2]
    after_a_period = (loudness[period:] - loudness[:-period]).ravel()
    after_half = (loudness[period // 2 :] - loudness[: -(period // 2)]).ravel()
    return _mean_square(after_a_period) < _LEAST_NOVELTY * _mean_square(after_half)


def _mean_square(values: Floats) -> float:
    return float(np.einsum("i,i", values, values)) / len(values)
