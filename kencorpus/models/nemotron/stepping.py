"""One step of true streaming, for a batch of streams that may each be at a different point in their audio.

The encoder yields one row for every eight feature frames, and a step computes one chunk of rows. Each step starts
from raw samples and reaches back two rows, which is all that the subsampling layers see, so its rows equal those of
the offline pass. NeMo's own buffer needs all the audio at the start and keeps its batch in lockstep.
"""

import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from kencorpus.audio.sound import Floats
from kencorpus.models.nemotron.archive import Context


@dataclass
class State:
    """All that one stream remembers. The model itself remembers nothing between steps."""

    samples: Floats  # from `start` on; earlier ones are no longer needed
    start: int
    ended: bool = False
    row: int = 0  # the next encoder row to compute
    caches: tuple[Any, ...] | None = None
    decoder: Any = None
    tokens: list[int] = field(default_factory=list)

    @property
    def received(self) -> int:
        return self.start + len(self.samples)


class Stepper:
    """A model at one context and prompt. Steppers that share a model must share its lock."""

    def __init__(self, model: Any, lock: threading.Lock, context: Context, prompt_index: int) -> None:
        self.model, self.lock, self.context, self.prompt_index = model, lock, context, prompt_index
        self._chunk = context[1] + 1
        self._factor: int = model.encoder.subsampling_factor
        self._history: int = model.encoder.streaming_cfg.drop_extra_pre_encoded
        self._hop: int = model.preprocessor.featurizer.hop_length
        self._reach: int = model.preprocessor.featurizer.win_length // 2 + 1  # one more for pre-emphasis
        self._margin: int = math.ceil(self._reach / self._hop)

    def new_state(self) -> State:
        silence = self._margin * self._hop
        return State(np.zeros(silence, np.float32), start=-silence)

    def is_ready(self, state: State) -> bool:
        """Whether a step can run: a whole chunk has arrived, or the audio has ended with rows left."""
        if not state.ended:
            return state.received >= self.samples_needed(state)
        frames = state.received // self._hop
        return frames > 0 and state.row < math.ceil((frames - 1) / self._factor) + 1

    def samples_needed(self, state: State) -> int:
        last_frame = (state.row + self._chunk - 1) * self._factor
        return last_frame * self._hop + self._reach

    def step(self, states: Sequence[State]) -> tuple[Any, Any]:
        """Advance ready streams by one chunk. Returns the prompted encoder rows, and how many of each are real."""
        with self.lock, torch.inference_mode():
            self._use_context()
            encoded, rows = self._encode(states)
            for state, tokens in zip(states, self._decode(encoded, rows, states), strict=True):
                state.tokens += tokens
                state.row += self._chunk
                start = (max(state.row - self._history, 0) * self._factor - self._margin) * self._hop
                if start <= state.received:
                    state.samples, state.start = state.samples[start - state.start :], start
        return encoded, rows

    def offline(self, clips: Sequence[Floats]) -> tuple[Any, Any, list[list[int]]]:
        """NeMo's own pass over whole clips: the prompted encoder rows, how many of each are real, and the tokens."""
        with self.lock, torch.no_grad():  # a long clip extends the encoder's position table, which training also uses
            self._use_context()
            encoded, rows = self.encode_whole(clips)
            rows = rows * rows.new_tensor([len(clip) >= self._hop for clip in clips])
            return encoded, rows, self._decode(encoded, rows, [self.new_state() for _ in clips])

    def encode_whole(self, clips: Sequence[Floats]) -> tuple[Any, Any]:
        signal, lengths = self._batch(clips)
        prompts = torch.full_like(lengths, self.prompt_index)
        encoded, rows = self.model(input_signal=signal, input_signal_length=lengths, prompt_indices=prompts)
        return encoded.mT, rows

    def _use_context(self) -> None:
        if tuple(self.model.encoder.att_context_size) != self.context:
            self.model.encoder.set_default_att_context_size(list(self.context))

    def _batch(self, clips: Sequence[Floats]) -> tuple[Any, Any]:
        signal = np.zeros((len(clips), max(self._hop, *map(len, clips))), np.float32)
        for row, clip in zip(signal, clips, strict=True):
            row[: len(clip)] = clip
        lengths = torch.tensor([len(clip) for clip in clips], device=self.model.device)
        return torch.from_numpy(signal).to(self.model.device), lengths

    def _subsample(self, states: Sequence[State]) -> tuple[Any, Any]:
        signal, lengths = self._batch([state.samples[: self.samples_needed(state) - state.start] for state in states])
        features, frames = self.model.preprocessor.featurizer(signal, lengths)
        rows, counts = self.model.encoder.pre_encode(features[:, :, self._margin :].mT, frames - self._margin)
        repeated = [min(state.row, self._history) for state in states]
        fresh = [rows[index, old : old + self._chunk] for index, old in enumerate(repeated)]
        return pad_sequence(fresh, batch_first=True), (counts - counts.new_tensor(repeated)).clamp(max=self._chunk)

    def _encode(self, states: Sequence[State]) -> tuple[Any, Any]:
        encoder = self.model.encoder
        subsampled, rows = self._subsample(states)
        empty = encoder.get_initial_cache_state(1) if any(state.caches is None for state in states) else None
        attention, convolution, filled = zip(*(state.caches or empty for state in states), strict=True)
        # Skip `forward`, which only checks types and makes room for sequences far longer than a chunk.
        encoded, rows, attention, convolution, filled = encoder.forward_internal(
            audio_signal=subsampled,
            length=rows,
            cache_last_channel=torch.cat(attention, dim=1),
            cache_last_time=torch.cat(convolution, dim=1),
            cache_last_channel_len=torch.cat(filled),
            bypass_pre_encode=True,
        )
        split = zip(attention.split(1, dim=1), convolution.split(1, dim=1), filled.split(1), strict=True)
        for state, caches in zip(states, split, strict=True):
            state.caches = caches
        return self._prompted(encoded.mT), rows

    def _prompted(self, encoded: Any) -> Any:
        prompt = encoded.new_zeros(*encoded.shape[:2], self.model.num_prompts)
        prompt[..., self.prompt_index] = 1
        return self.model.prompt_kernel(torch.cat([encoded, prompt], dim=-1))

    @torch.inference_mode()
    def _decode(self, encoded: Any, rows: Any, states: Sequence[State]) -> list[list[int]]:
        greedy = self.model.decoding.decoding.decoding_computer
        carried = [state.decoder for state in states]
        before = greedy.merge_to_batched_state(carried) if any(item is not None for item in carried) else None
        found, after = greedy(x=encoded, out_len=rows, prev_batched_state=before)
        # On a GPU, NeMo replays a CUDA graph, whose results are padded to the largest batch that it has met.
        real = slice(len(states))
        for state, decoder in zip(states, greedy.split_batched_state(after)[real], strict=True):
            state.decoder = decoder
        counts = found.current_lengths[real].tolist()
        return [tokens[:count] for tokens, count in zip(found.transcript[real].tolist(), counts, strict=True)]
