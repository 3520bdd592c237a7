"""The power of 16 kHz sound in eight bands, every 8 ms. They end at 3.3 kHz, which any codec and telephone keeps."""

import numpy as np
from numpy.typing import NDArray

BANDS = 8
FRAME = 128  # samples
FRAMES_A_SECOND = 125

_RATE = FRAME * FRAMES_A_SECOND
_HOP = FRAME // 2
_TONES = 2 * BANDS
# BLAS multiplies this many frames in the processor's cache, and starts no threads for them.
_FRAMES_A_PRODUCT = 32
_FRAMES_A_BLOCK = 16 * _FRAMES_A_PRODUCT


def _filters() -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """A cosine and a sine at each of some tones on the mel scale, and how much of its band each stands for."""
    hertz = np.geomspace(700 + 220, 700 + 3200, _TONES) - 700
    time = np.arange(FRAME)[:, None] + 0.5
    window = np.sin(np.pi * time / FRAME)
    angles = 2 * np.pi * time * hertz / _RATE
    waves = window * np.hstack([np.cos(angles), np.sin(angles)])
    waves -= window * waves.sum(axis=0) / window.sum()  # so that a constant offset has no power
    widths = np.gradient(hertz)[:, None] / (_RATE * _HOP)
    shares = widths * np.eye(BANDS).repeat(_TONES // BANDS, axis=0)
    return waves.astype(np.float32), np.vstack([shares, shares]).astype(np.float32)


_WAVES, _SHARES = _filters()


def band_power(samples: NDArray[np.int16]) -> NDArray[np.float32]:
    """One row for each frame, on the 16-bit scale. A product with 16 tones costs a third of what an FFT would."""
    frames = max(0, (len(samples) - _HOP) // FRAME)
    power = np.empty((frames, BANDS), np.float32)
    for first in range(0, frames, _FRAMES_A_BLOCK):
        count = min(_FRAMES_A_BLOCK, frames - first)
        products = -(-count // _FRAMES_A_PRODUCT)
        block = np.empty(products * _FRAMES_A_PRODUCT * FRAME + _HOP, np.float32)
        filled = count * FRAME + _HOP
        block[:filled] = samples[first * FRAME : first * FRAME + filled]
        block[filled:] = 0
        # Two windows a frame, half a frame apart, so that every sample has the same weight.
        early = block[:-_HOP].reshape(products, -1, FRAME) @ _WAVES
        late = block[_HOP:].reshape(products, -1, FRAME) @ _WAVES
        early *= early
        late *= late
        early += late
        np.matmul(early.reshape(-1, 2 * _TONES)[:count], _SHARES, out=power[first : first + count])
    return power
