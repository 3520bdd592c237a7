"""Copies of a recording, as they come about when corpora are merged."""

import numpy as np
import soxr

from kencorpus.testing import encoded, wav_bytes

RATE = 16_000


def resampled(samples, *rates):
    for source, target in zip((RATE, *rates), rates, strict=False):
        samples = soxr.resample(samples, source, target)
    return samples


def dithered(samples, seed=0):
    return samples + np.random.default_rng(seed).integers(-1, 2, len(samples), dtype=np.int16)


# Each makes a file's bytes from 16 kHz samples.
WHOLE_COPIES = {
    "mp3": lambda samples: encoded(samples, "mp3", RATE),
    "opus": lambda samples: encoded(samples, "webm", RATE),
    "resampled": lambda samples: wav_bytes(resampled(samples, 44_100), 44_100),
    "telephone": lambda samples: wav_bytes(resampled(samples, 8000), 8000),
    "louder": lambda samples: wav_bytes(samples * 2, RATE),
    "quieter": lambda samples: wav_bytes(samples // 10, RATE),
    "trimmed": lambda samples: wav_bytes(samples[RATE // 100 :], RATE),
    "longer": lambda samples: wav_bytes(np.append(samples, samples[-1]), RATE),
}
