"""How much of a clip is speech, how far it stands above the noise, and how high its spectrum reaches."""

import math

import numpy as np

from kencorpus.audio.bands import BANDS
from kencorpus.audio.sound import SAMPLE_RATE
from kencorpus.audio.sound import Floats, Samples

LOWEST_SNR_DB = -10.0

_FRAMES_A_STEP = 4  # 32 ms
_SHORTEST_STEPS = 8
_ROUNDING_NOISE = 0.03  # the power that 16-bit samples add in the bands
_NOISE_QUANTILE = 0.05
_ABOVE_NOISE = 4.0  # 6 dB
_BELOW_PEAK = 10**-3.5
_HANGOVER = np.ones(7, np.float32)  # stops and gaps of up to 0.2 s are part of speech
_MEAN_OF_A_STEP = np.full(_FRAMES_A_STEP * BANDS, 1 / _FRAMES_A_STEP, np.float32)

_SPECTRA = 48
_WINDOW = np.blackman(128).astype(np.float32)
_SPECTRUM_RANGE = 10**-5.5
_SPECTRUM_FLOOR = 0.5 * float(_WINDOW @ _WINDOW)  # above what rounding and dither add


def speech_measures(samples: Samples, power: Floats) -> dict[str, float]:
    """`snr_db`, `speech_share` and `bandwidth_hz` of 16 kHz samples and their `band_power`. None for under 0.25 s."""
    steps = len(power) // _FRAMES_A_STEP
    if steps < _SHORTEST_STEPS:
        return {}
    levels = power[: steps * _FRAMES_A_STEP].reshape(steps, -1) @ _MEAN_OF_A_STEP
    # Digital silence is padding, and says nothing of the noise.
    ordered = np.sort(levels[levels > _ROUNDING_NOISE / 10])
    if not len(ordered):
        return {"snr_db": LOWEST_SNR_DB, "speech_share": 0.0, "bandwidth_hz": _bandwidth(samples, levels)}
    noise = max(float(ordered[int(_NOISE_QUANTILE * len(ordered))]), _ROUNDING_NOISE)
    is_loud = levels > max(_ABOVE_NOISE * noise, _BELOW_PEAK * float(ordered[-1]))
    is_speech = np.convolve(is_loud, _HANGOVER, "same") > 0
    spoken = levels[is_speech] if is_loud.any() else ordered
    ratio = max(float(spoken.sum()) / len(spoken) / noise - 1, 10 ** (LOWEST_SNR_DB / 10))
    return {
        "snr_db": round(10 * math.log10(ratio), 1),
        "speech_share": round(np.count_nonzero(is_speech) / steps, 3),
        "bandwidth_hz": _bandwidth(samples, levels),
    }


def _bandwidth(samples: Samples, levels: Floats) -> int:
    """The highest frequency within 55 dB of the strongest, in some spectra from all over the clip."""
    frames = samples[: len(samples) // len(_WINDOW) * len(_WINDOW)].reshape(-1, len(_WINDOW))
    some = frames[:: -(-len(frames) // _SPECTRA)]
    spectra = np.fft.rfft(some * _WINDOW)
    spectrum = (spectra.real**2 + spectra.imag**2).sum(axis=0)[2:]
    floor = max(_SPECTRUM_RANGE * spectrum.max(), _SPECTRUM_FLOOR * len(some))
    heard = np.flatnonzero(spectrum > floor)
    return int(heard[-1] + 2) * SAMPLE_RATE // len(_WINDOW) if len(heard) else 0
