"""The streaming recognizer: one loaded model, and any number of streams that each own their caches."""

import copy
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import numpy as np
import soxr
from numpy.typing import ArrayLike

from kencorpus.audio import SAMPLE_RATE
from kencorpus.audio.sound import Floats
from kencorpus.base.files import PathLike
from kencorpus.errors import InputError
from kencorpus.models.devices import choose_device
from kencorpus.models.interfaces import Conditions, Transcript
from kencorpus.models.nemotron.archive import Archive, ContextLike
from kencorpus.models.nemotron.stepping import State, Stepper
from kencorpus.models.records import locate

Audio = bytes | bytearray | memoryview | ArrayLike

_LOUDEST_FLOAT = 8  # lossy codecs overshoot 1, but never by this much


class Recognizer:
    """Loads `model` once: a `.nemo` file, a run, a champion or a hub name. Threads may share it.

    The prompt is `prompt`, else the one that the model was fine-tuned with, else `default_prompt`, else `sw-KE`.
    """

    def __init__(
        self,
        model: PathLike,
        *,
        context: ContextLike | None = None,
        prompt: str | None = None,
        default_prompt: str | None = None,
        device: str = "auto",
    ) -> None:
        self._archive = archive = Archive(locate(model))
        self.context = archive.context(context)
        self.prompt = archive.prompt(prompt, default_prompt)
        self.device = choose_device(device)
        # The model stays private, because NeMo's `transcribe` would leave it in training mode.
        restored = archive.restore(self.context).to(self.device).eval().requires_grad_(False)
        self._stepper = Stepper(restored, threading.Lock(), self.context, archive.prompts[self.prompt])

    def at(self, context: ContextLike) -> Self:
        """A recognizer at another context, which shares this loaded model."""
        other, shared = copy.copy(self), self._stepper
        other.context = self._archive.context(context)
        other._stepper = Stepper(shared.model, shared.lock, other.context, shared.prompt_index)
        return other

    @property
    def conditions(self) -> Conditions:
        details = {
            "streaming_mode": "raw audio, carried caches, no padding of the first chunk",
            "trained_at_context": self.context in self._archive.contexts,
            "device": self.device,
        }
        return Conditions(self.prompt, self.context, "greedy", streamed=True, details=details)

    def stream(self, sample_rate: int = SAMPLE_RATE) -> "Stream":
        """Start a stream for one utterance of mono audio at `sample_rate`."""
        return Stream(self, sample_rate)

    def transcribe(self, clips: Iterable[Audio], batch_size: int = 8) -> Iterator[Transcript]:
        """Stream whole 16 kHz clips, `batch_size` at a time. When one clip ends, the next one starts."""
        waiting = (_Clip(index, self._whole(clip)) for index, clip in enumerate(clips))
        active: list[_Clip] = []
        finished: dict[int, Transcript] = {}
        next_index = 0
        while active := active + list(islice(waiting, _checked(batch_size) - len(active))):
            self._advance([clip for clip in active if self._stepper.is_ready(clip.state)])
            for clip in [clip for clip in active if not self._stepper.is_ready(clip.state)]:
                active.remove(clip)
                text = self._archive.text(clip.state.tokens)
                finished[clip.index] = Transcript(text, clip.first_token, clip.finalization)
            while next_index in finished:
                yield finished.pop(next_index)
                next_index += 1

    def transcribe_offline(self, clips: Iterable[Audio], batch_size: int = 8) -> Iterator[Transcript]:
        """Decode each clip whole, without streaming. Memory grows with the square of a clip's length."""
        waiting = map(_as_samples, clips)
        while batch := list(islice(waiting, _checked(batch_size))):
            yield from (Transcript(self._archive.text(tokens)) for tokens in self._stepper.offline(batch)[2])

    def _whole(self, audio: Audio) -> State:
        state = self._stepper.new_state()
        state.samples, state.ended = np.concatenate([state.samples, _as_samples(audio)]), True
        return state

    def _advance(self, clips: Sequence["_Clip"]) -> None:
        """One step, timed as a live speaker would feel it: the audio that it had to wait for, plus the work."""
        if not clips:
            return
        needed = [self._stepper.samples_needed(clip.state) for clip in clips]
        started = time.perf_counter()
        self._stepper.step([clip.state for clip in clips])
        work = time.perf_counter() - started
        for clip, samples in zip(clips, needed, strict=True):
            if samples > clip.state.received:
                clip.finalization += work
            if clip.first_token is None and clip.state.tokens and self._archive.text(clip.state.tokens):
                clip.first_token = min(samples, clip.state.received) / SAMPLE_RATE + (clip.finalization or work)


@dataclass(eq=False)
class _Clip:
    index: int
    state: State
    first_token: float | None = None
    finalization: float = 0.0


class Stream:
    """One utterance. It holds about a chunk of audio however long it runs. Feed it from one thread at a time."""

    def __init__(self, recognizer: Recognizer, sample_rate: int) -> None:
        if not 4_000 <= sample_rate <= 384_000:
            raise InputError(f"The sample rate must be from 4,000 to 384,000 Hz, not {sample_rate}.")
        self.text = ""
        self._archive = recognizer._archive
        self._stepper = recognizer._stepper
        self._state = self._stepper.new_state()
        self._resampler: Any = None if sample_rate == SAMPLE_RATE else soxr.ResampleStream(sample_rate, SAMPLE_RATE, 1)
        self._odd_byte = b""

    @property
    def seconds(self) -> float:
        """How much audio has been fed."""
        return self._state.received / SAMPLE_RATE

    def feed(self, audio: Audio) -> str:
        """Add floats in -1..1, an int16 array or 16-bit little-endian bytes, of any length. Returns the text so far."""
        if self._state.ended:
            raise InputError("This stream is finished. Start another with `recognizer.stream()`.")
        if isinstance(audio, bytes | bytearray | memoryview):
            data = self._odd_byte + bytes(audio)
            whole = len(data) - len(data) % 2
            audio, self._odd_byte = data[:whole], data[whole:]
        return self._take(_as_samples(audio), last=False)

    def finish(self) -> str:
        """Decode what is left, and return the final text."""
        return self.text if self._state.ended else self._take(np.zeros(0, np.float32), last=True)

    def _take(self, samples: Floats, *, last: bool) -> str:
        state = self._state
        tokens_before = len(state.tokens)
        if self._resampler is not None:
            samples = self._resampler.resample_chunk(samples, last=last)
        state.samples, state.ended = np.concatenate([state.samples, samples]), last
        while self._stepper.is_ready(state):
            self._stepper.step([state])
        if len(state.tokens) > tokens_before:
            self.text = self._archive.text(state.tokens)
        return self.text


def _as_samples(audio: Audio) -> Floats:
    if isinstance(audio, str) or hasattr(audio, "__fspath__"):
        raise InputError("The recognizer takes samples, not a path. Read the file with `kencorpus.audio.load`.")
    array = np.frombuffer(audio, "<i2") if isinstance(audio, bytes | bytearray | memoryview) else np.asarray(audio)
    if array.ndim != 1:
        raise InputError(f"Audio must be mono and one-dimensional, not of shape {array.shape}. Average the channels.")
    if array.dtype == np.int16:
        return array.astype(np.float32) / np.float32(32768)
    if array.dtype.kind != "f" or not np.abs(array).max(initial=0) <= _LOUDEST_FLOAT:
        raise InputError("Audio must be int16, or finite floats between -1 and 1. Divide 16-bit values by 32768.")
    return array.astype(np.float32, copy=False)


def _checked(batch_size: int) -> int:
    if batch_size < 1:
        raise InputError(f"The batch size must be 1 or more, not {batch_size}.")
    return batch_size
