"""Decoded audio, the ways in which a payload can fail to become it, and the checks that all decoders share."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import soxr
import xxhash
from numpy.typing import NDArray

Samples = NDArray[np.int16]
Floats = NDArray[np.float32]

WAV_TAIL = "wav_tail"
WAV_HEADER = "wav_header"
_SHORT_ENDING = "short_ending"
OPEN_ENDING = "open_ending"

SAMPLE_RATE = 16_000
MAX_CLIP_SECONDS = 2 * 3600
MAX_RECORDING_SECONDS = 6 * 3600  # for a recording from which spans are taken
SAMPLE_RATES = range(1_000, 768_001)
BLOCK = 1 << 16  # samples; as float32 they stay in the processor's cache
LARGEST_BLOCK = 8 * BLOCK  # for a short clip, the calls saved matter more than the cache

_LOWEST, _HIGHEST = np.float32(-32768), np.float32(32767)

# Lists round their times, so the last span of a recording often ends a little after it.
SPAN_OVERSHOOT_SECONDS = 0.1

# For audio that may not end where its file says. It is kept, unless its label shows that part is missing.
# These are listed with a sound's repairs. The ledger has them as flags, since nothing was changed.
FLAGS = {
    WAV_TAIL: "the file is longer than its header says, and the extra part was not used",
    _SHORT_ENDING: "the file ends up to 0.13 s before its header says, probably because the end was not saved",
    OPEN_ENDING: "the file's last frame is cut, or is not marked as the last",
}

_RECORDER_BUFFER_SECONDS = 0.13  # 2,048 samples at 16 kHz

# Band power has eight bands every 8 ms. They end at 3.3 kHz, which any codec and telephone keeps.
BANDS = 8
FRAME = 128  # samples
FRAMES_A_SECOND = 125

_HOP = FRAME // 2
_TONES = 2 * BANDS
# BLAS multiplies this many frames in the processor's cache, and starts no threads for them.
_FRAMES_A_PRODUCT = 32
_FRAMES_A_BLOCK = 16 * _FRAMES_A_PRODUCT


class AudioFault(Exception):
    """One row's audio is unusable. `reason` is its ledger reason, and `seconds` what could be measured of it."""

    def __init__(self, reason: str, note: str, seconds: float = 0.0) -> None:
        super().__init__(reason, note, seconds)
        self.reason, self.note, self.seconds = reason, note, seconds
        self.partial_sound: Sound | None = None

    def having(self, partial_sound: "Sound") -> "AudioFault":
        """Keeps what was decoded before the file ended, so that a user can listen to it."""
        self.partial_sound = partial_sound
        return self


@dataclass(frozen=True)
class Sound:
    """Mono 16-bit samples at the source's rate. `channels` is how many the source had."""

    samples: Samples
    rate: int
    channels: int = 1
    repairs: tuple[str, ...] = ()
    with_tail: "Sound | None" = None  # to the very end of a WAV file that goes on after its stated end

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def digest(self) -> str:
        """Names the recording, whatever lossless container or encoding it came in."""
        return xxhash.xxh3_128_hexdigest(self.samples.view(np.uint8).data, seed=self.rate)

    def float_blocks(self) -> Iterator[Floats]:
        """The samples as floats on the 16-bit scale: a short clip whole, and a long one in parts, to bound memory."""
        if len(self.samples) <= LARGEST_BLOCK:
            yield self._floats
            return
        for start in range(0, len(self.samples), 2 * BLOCK):
            yield self.samples[start : start + 2 * BLOCK].astype(np.float32)

    @cached_property
    def _floats(self) -> Floats:
        return self.samples.astype(np.float32)

    @cached_property
    def at_16_khz(self) -> Samples:
        """The samples as a build writes them. They are resampled once, however many measures ask for them."""
        if self.rate == SAMPLE_RATE or not len(self.samples):
            return self.samples
        # Floats, because soxr's 16-bit path is slower and adds dither.
        if len(self.samples) <= LARGEST_BLOCK:
            return quantize(soxr.resample(self._floats, self.rate, SAMPLE_RATE, "HQ"))
        stream = soxr.ResampleStream(self.rate, SAMPLE_RATE, 1, dtype="float32", quality="HQ")
        blocks = [quantize(stream.resample_chunk(block)) for block in self.float_blocks()]
        last = quantize(stream.resample_chunk(np.empty(0, np.float32), last=True))
        return np.concatenate([*blocks, last])

    @cached_property
    def bands(self) -> Floats:
        """The power in each band of each frame, which the fingerprint and the measures of speech share."""
        return band_power(self.at_16_khz)

    def span(self, start: float, end: float | None) -> "Sound":
        """A span that ends after the sound reaches into its tail, if it has one. An infinite one takes all of that."""
        if self.with_tail is not None and end is not None and end > self.seconds:
            repairs = tuple(WAV_HEADER if repair == WAV_TAIL else repair for repair in self.repairs)
            return replace(self.with_tail, repairs=repairs).span(start, end)
        end = self.seconds if end is None or end == math.inf else end
        if start >= self.seconds or end > self.seconds + SPAN_OVERSHOOT_SECONDS:
            note = f"the span {start:g} to {end:g} s goes past the recording's end at {self.seconds:.2f} s"
            raise AudioFault("truncated_audio", note, max(0.0, self.seconds - start))
        check_length(end - start, MAX_CLIP_SECONDS)
        samples = self._between(round(start * self.rate), round(end * self.rate))
        return Sound(samples, self.rate, self.channels, self.repairs)

    def _between(self, first: int, end: int) -> Samples:
        return self.samples[first:end]

    def noting(self, reason: str) -> "Sound":
        return self if reason in self.repairs else replace(self, repairs=(*self.repairs, reason))

    def check_ending(self, declared_seconds: float) -> "Sound":
        """The sound, flagged if it lacks a recorder's last buffer. If it lacks more, it is truncated."""
        missing = declared_seconds - self.seconds
        if missing <= 0:
            return self
        if missing > min(_RECORDER_BUFFER_SECONDS, self.seconds):
            raise cut_short(self.seconds, declared_seconds).having(self)
        return self.noting(_SHORT_ENDING)


@dataclass(frozen=True, kw_only=True)
class Excerpts(Sound):
    """A recording of which only some spans were kept. It has no `samples` of its own: take them with `span`."""

    length: int  # of the whole recording, in samples
    hash: str
    parts: Sequence[tuple[int, Samples]]  # in order, each with the position of its first sample

    @property
    def seconds(self) -> float:
        return self.length / self.rate

    def digest(self) -> str:
        return self.hash

    def _between(self, first: int, end: int) -> Samples:
        if first >= min(end, self.length):
            return self.samples
        position, samples = self.parts[bisect_right(self.parts, first, key=lambda part: part[0]) - 1]
        return samples[first - position : end - position]


def check_length(seconds: float, limit: float) -> None:
    if seconds > limit:
        raise AudioFault("over_limit", f"the audio is over the limit of {limit / 3600:g} hours", seconds)


def check_rate(rate: int) -> None:
    if rate not in SAMPLE_RATES:
        raise AudioFault("decode_error", f"the header gives an impossible sample rate of {rate} Hz")


def cut_short(seconds: float, declared: float) -> AudioFault:
    return AudioFault(
        "truncated_audio", f"the header says {declared:.2f} s, but the file has only {seconds:.2f} s", seconds
    )


def quantize(scaled: Floats) -> Samples:
    """Round floats on the 16-bit scale, in place and with no dither, so that equal input gives equal bytes."""
    return np.rint(scaled, out=scaled).clip(_LOWEST, _HIGHEST, out=scaled).astype(np.int16)


def _filters() -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """A cosine and a sine at each of some tones on the mel scale, and how much of its band each stands for."""
    hertz = np.geomspace(700 + 220, 700 + 3200, _TONES) - 700
    time = np.arange(FRAME)[:, None] + 0.5
    window = np.sin(np.pi * time / FRAME)
    angles = 2 * np.pi * time * hertz / SAMPLE_RATE
    waves = window * np.hstack([np.cos(angles), np.sin(angles)])
    waves -= window * waves.sum(axis=0) / window.sum()  # so that a constant offset has no power
    widths = np.gradient(hertz)[:, None] / (SAMPLE_RATE * _HOP)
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
