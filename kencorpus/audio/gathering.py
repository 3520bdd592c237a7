"""Gathers a decoder's output, block by block, into a mono Sound. Only the samples that are wanted are kept."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import xxhash

from kencorpus.audio.sound import BLOCK, AudioFault, Excerpts, Floats, Samples, Sound, quantize

_FULL_SCALE = 32768
_SCALED_PEAK = 0.99
_LOSSY_OVERSHOOT = 2  # what a codec can add to audio that was at full scale
# Beyond these, the samples are not sound. Floats are sometimes stored on the scale of 16- or 32-bit integers.
_HIGHEST_LOSSY = 64
_HIGHEST_FLOAT = 2**31
_HIGHEST_CREST = 1000  # the peak, over what the loudest hundredth of the samples reach


class Selection(NamedTuple):
    """What is wanted of a recording. By default that is all of it, with its channels mixed."""

    channel: int | None = None  # counted from 0
    spans: Sequence[tuple[float, float | None]] | None = None  # in seconds
    # These two are known only at the end of a recording, which is then decoded again.
    gain: float | None = None
    channels_cancel: bool = False


EVERYTHING = Selection()


class _DecodeAgain(Exception):
    def __init__(self, selection: Selection) -> None:
        self.selection = selection


def gathered(decode: Callable[[Selection], Sound], selection: Selection) -> Sound:
    """Run a function that decodes into a Gatherer. It is run again if the sound is too loud or its channels cancel."""
    while True:
        try:
            return decode(selection)
        except _DecodeAgain as again:
            selection = again.selection


class Gatherer:
    """Its blocks have a row for each instant, and a column for each channel."""

    def __init__(self, selection: Selection, rate: int, is_lossy: bool = False) -> None:
        self.count = 0
        self.rate = rate  # may be corrected until the first block is added
        self._selection = selection
        self._is_lossy = is_lossy
        self._channels = 1
        self._peak = 0.0
        self._audible = 0
        self._mixed_energy = 0.0
        self._first_energy = 0.0
        self._waiting: list[Samples] = []
        self._done = 0
        self._kept: dict[int, bytearray] = {}
        self._start()

    def add_floats(self, block: Floats) -> None:
        """A decoder's floats can lie beyond full scale."""
        peak = float(np.abs(block).max(initial=0))
        if not peak <= (_HIGHEST_LOSSY if self._is_lossy else _HIGHEST_FLOAT):
            raise _not_sound()
        self._peak = max(self._peak, peak)
        scaled = block * np.float32(_FULL_SCALE)
        if self._selection.gain is None:
            self.add(quantize(scaled))
            return
        # A quiet block is rounded before and after scaling. A clip's hash depends on that, and must not change.
        frames = quantize((scaled if peak > 1 else quantize(scaled)) * np.float32(self._selection.gain))
        self._audible += int(np.count_nonzero(np.abs(frames) > _FULL_SCALE / _HIGHEST_CREST))
        self.add(frames)

    def add(self, frames: Samples) -> None:
        if not self.count:
            self._start()
        self._channels = frames.shape[1]
        self.count += len(frames)
        self._waiting.append(frames)
        if self.count - self._done >= BLOCK:
            self._take_waiting(self.count // BLOCK * BLOCK - self._done)

    def sound(self) -> Sound:
        self._take_waiting(self.count - self._done)
        selection = self._selection
        if selection.gain is None and self._peak > (_LOSSY_OVERSHOOT if self._is_lossy else 1):
            raise _DecodeAgain(selection._replace(gain=_SCALED_PEAK / self._peak))
        # Scaling down for a few wild samples would leave nothing of the rest.
        if selection.gain is not None and self._audible < 0.01 * self.count * self._channels:
            raise _not_sound()
        # With every other channel silent, the mix keeps 1/channels² of the energy. Far less means cancellation.
        if self._mixed_energy * self._channels**2 < self._first_energy / 4:
            raise _DecodeAgain(selection._replace(channels_cancel=True))
        channels = self._channels if selection.channel is None else 1
        repairs = () if selection.gain is None else ("scaled_down",)
        parts = {first: np.frombuffer(part, np.int16) for first, part in self._kept.items()}
        nothing = np.empty(0, np.int16)
        if selection.spans is None:
            return Sound(parts.get(0, nothing), self.rate, channels, repairs)
        whole = self._hash.hexdigest()
        return Excerpts(nothing, self.rate, channels, repairs, length=self.count, hash=whole, parts=[*parts.items()])

    def _start(self) -> None:
        self._hash = xxhash.xxh3_128(seed=self.rate)
        self._wanted = _sample_ranges(self._selection.spans, self.rate)

    def _take_waiting(self, count: int) -> None:
        if not count:
            return
        frames = np.concatenate(self._waiting) if len(self._waiting) > 1 else self._waiting[0]
        self._waiting = [frames[count:]] if count < len(frames) else []
        for start in range(0, count, BLOCK):
            self._keep(np.ascontiguousarray(self._mono(frames[start : start + BLOCK])))

    def _mono(self, frames: Samples) -> Samples:
        channel = self._selection.channel
        if channel is not None and channel >= self._channels:
            note = (
                f"its transcript is for channel {channel + 1} (counted from 1), but the file has only {self._channels}"
            )
            raise AudioFault("missing_audio", note)
        if channel is not None or self._channels == 1 or self._selection.channels_cancel:
            return frames[:, channel or 0]
        floats = frames.astype(np.float32)
        mixed = floats @ np.full(self._channels, 1 / self._channels, np.float32)
        self._mixed_energy += float(mixed @ mixed)
        self._first_energy += float(floats[:, 0] @ floats[:, 0])
        return quantize(mixed)

    def _keep(self, samples: Samples) -> None:
        if self._selection.spans is not None:
            self._hash.update(samples.view(np.uint8).data)
        start = self._done
        self._done += len(samples)
        while self._wanted and self._wanted[0][0] < self._done:
            first, end = self._wanted[0]
            part = samples[max(first - start, 0) : int(min(end, self._done)) - start]
            self._kept.setdefault(first, bytearray()).extend(part.view(np.uint8).data)
            if end > self._done:
                break
            self._wanted.popleft()


def _sample_ranges(spans: Sequence[tuple[float, float | None]] | None, rate: int) -> deque[tuple[int, float]]:
    """The spans in samples and in order. Those that overlap are joined.

    >>> list(_sample_ranges([(5, None), (1, 3), (2, 2.5)], 10))
    [(10, 30), (50, inf)]
    """
    ranges: deque[tuple[int, float]] = deque()
    for start, end in sorted([(0, None)] if spans is None else spans, key=lambda span: span[0]):
        first = round(start * rate)
        last = math.inf if end is None or end == math.inf else max(first, round(end * rate))
        if ranges and first <= ranges[-1][1]:
            first, earlier_last = ranges.pop()
            last = max(last, earlier_last)
        ranges.append((first, last))
    return ranges


def _not_sound() -> AudioFault:
    return AudioFault("decode_error", "some samples are not numbers, or are far beyond full scale")
