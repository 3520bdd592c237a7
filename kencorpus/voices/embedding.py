"""A speaker embedding for each clip. Embeddings are biometric data, so only a cache may store them."""

import base64
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from kencorpus.audio.clip_job import Clip, ClipJob
from kencorpus.audio.sound import SAMPLE_RATE, Floats
from kencorpus.voices.model import VoiceModel

Vectors = NDArray[np.float32]

MOST_SECONDS = 3
_BLOCK = SAMPLE_RATE // 4
_MOST_BLOCKS = MOST_SECONDS * SAMPLE_RATE // _BLOCK


@dataclass
class Embed(ClipJob):
    """The value is the embedding in base64, or None for a clip that is too short."""

    name = "voices"
    description = "Embedding voices"

    model: VoiceModel

    @property
    def variant(self) -> str:
        return self.model.sha256[:16]

    def compute(self, clips: Sequence[Clip]) -> Iterator[str | None]:
        for clip in clips:
            yield self._embedding(_loudest_parts(clip.samples)) if len(clip.samples) >= _BLOCK else None

    def _embedding(self, samples: Floats) -> str | None:
        extractor = self.model.extractor()
        stream = extractor.create_stream()
        stream.accept_waveform(SAMPLE_RATE, samples)
        stream.input_finished()
        vector = np.array(extractor.compute(stream), "<f2")
        return base64.b64encode(vector.tobytes()).decode() if np.isfinite(vector).all() else None


def as_vectors(values: Iterable[str | None]) -> tuple[Vectors, NDArray[np.bool_]]:
    """The job's values as the rows of a matrix, each of length 1, and which of the values have a row."""
    listed = [value and base64.b64decode(value) for value in values]
    found = [value for value in listed if value]
    matrix = np.frombuffer(b"".join(found), "<f2").reshape(len(found), -1 if found else 1)
    return normalized(matrix.astype(np.float32)), np.array([bool(value) for value in listed], bool)


def normalized(vectors: Vectors) -> Vectors:
    scaled: Vectors = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32(1e-9))
    return scaled


def _loudest_parts(samples: Floats) -> Floats:
    """At most `MOST_SECONDS`, in order. This leaves out pauses, and a long clip costs no more than a short one."""
    count = len(samples) // _BLOCK
    if count <= _MOST_BLOCKS:
        return samples
    blocks = samples[: count * _BLOCK].reshape(count, _BLOCK)
    loudest = np.argsort(-np.einsum("ij,ij->i", blocks, blocks), kind="stable")[:_MOST_BLOCKS]
    return blocks[np.sort(loudest)].ravel()
