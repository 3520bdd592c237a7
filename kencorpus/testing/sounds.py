"""Synthetic sounds, and the containers that real corpora keep them in."""

import io
from typing import Any

import numpy as np

from kencorpus.audio import wav
from kencorpus.audio.sound import Samples

ANV_RATE = 44_100

_TIMBRE_HERTZ = np.geomspace(200, 4000, 10)
_ENCODERS = {"webm": ("webm", "libopus", 48_000), "m4a": ("ipod", "aac", None), "mp3": ("mp3", "libmp3lame", None)}


def voice(seconds: float = 1.0, seed: int = 0, rate: int = ANV_RATE) -> Samples:
    """Make a synthetic recording: buzzing syllables of random length, pitch and timbre, with a little noise.

    Each seed, length and rate gives a different recording, so the duplicate check never matches two of them.
    """
    length = round(seconds * rate)
    random = np.random.default_rng([seed, length, rate])
    samples: Samples = random.integers(-40, 40, length, dtype=np.int16)
    start = 0
    while start < length:
        syllable = _syllable(random, rate)[: length - start]
        samples[start : start + len(syllable)] += syllable
        start += len(syllable)
    return samples


def wav_bytes(samples: Samples, rate: int = ANV_RATE) -> bytes:
    """A 16-bit WAV file. For several channels, give an array with one column for each."""
    return wav.header(samples.nbytes, rate, channels=1 if samples.ndim == 1 else samples.shape[1]) + samples.tobytes()


def encoded(samples: Samples, container: str, rate: int = ANV_RATE) -> bytes:
    """Mono samples as `flac`, `ogg`, `aiff`, `mp3`, `webm` (Opus) or `m4a`."""
    output = io.BytesIO()
    if container not in _ENCODERS:
        import soundfile

        soundfile.write(output, samples, rate, format=container.upper())
        return output.getvalue()
    import av

    name, codec, codec_rate = _ENCODERS[container]
    with av.open(output, "w", format=name, options={"fflags": "+bitexact"}) as file:
        stream: Any = file.add_stream(codec, rate=codec_rate or rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None, :], format="s16", layout="mono")
        frame.sample_rate, frame.pts = rate, 0
        for source in (frame, None):
            file.mux(stream.encode(source))
    return output.getvalue()


def _syllable(random: np.random.Generator, rate: int) -> Samples:
    period = round(rate / random.uniform(90, 240))
    hertz = np.arange(period // 2 + 1) * rate / period
    resonances = np.interp(hertz, _TIMBRE_HERTZ, random.uniform(0.2, 1, len(_TIMBRE_HERTZ)) ** 2)
    harmonics = resonances * hertz / (300 + hertz) ** 2.5 * np.exp(2j * np.pi * random.random(len(hertz)))
    wave = np.fft.irfft(harmonics, period).astype(np.float32)
    wave *= random.uniform(3000, 8000) / np.abs(wave).max()
    buzz = np.tile(wave, round(random.uniform(0.1, 0.3) * rate / period))
    swell = np.sin(np.arange(len(buzz), dtype=np.float32) * np.float32(np.pi / len(buzz))) ** 2
    samples: Samples = (buzz * swell).astype(np.int16)
    return samples
