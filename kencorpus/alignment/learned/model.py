"""A learned aligner, run over audio. A network never hears a clip that it learned from."""

from functools import lru_cache
from pathlib import Path

import numpy as np
import torch

from kencorpus.alignment.learned.archive import Weights, read_archive, sound_mark
from kencorpus.alignment.learned.lessons import SILENCE
from kencorpus.alignment.learned.network import Network, repeatably
from kencorpus.alignment.learned.spectra import FRAME_SAMPLES, band_powers, contrasts
from kencorpus.alignment.letters import LearnedAlphabet
from kencorpus.alignment.model import Aligner
from kencorpus.alignment.viterbi import Floats
from kencorpus.audio import SAMPLE_RATE

_WINDOW_FRAMES = 4000
# More than a frame's result depends on, so that the windows leave no seam.
_CONTEXT_FRAMES = 100


class LearnedModel:
    frame_seconds = FRAME_SAMPLES / SAMPLE_RATE

    def __init__(self, path: Path) -> None:
        schooling, weights = read_archive(path)
        tokens = {letter: number for number, letter in enumerate(schooling.letters, SILENCE + 1)}
        self.alphabet = LearnedAlphabet(tokens, [SILENCE])
        self._networks = [_network(each) for each in weights]
        self._learned = [set(marks) for marks in schooling.learned]

    def hear(self, samples: Floats, hashes: set[str]) -> Floats | None:
        """Log-probabilities of (frames, letters), or None if every network learned from a clip of these `hashes`."""
        marks = {*hashes, sound_mark(samples)}
        strangers = [each for each, learned in zip(self._networks, self._learned, strict=True) if not marks & learned]
        if not strangers:
            return None
        with repeatably():
            windows = range(0, max(len(samples) // FRAME_SAMPLES, 1), _WINDOW_FRAMES)
            return np.concatenate([_window(samples, first, strangers) for first in windows])


@lru_cache(maxsize=1)
def load_learned(aligner: Aligner) -> LearnedModel:
    assert aligner.file
    return LearnedModel(aligner.file)


def _window(samples: Floats, first: int, networks: list[Network]) -> Floats:
    start = max(first - _CONTEXT_FRAMES, 0)
    stop = first + _WINDOW_FRAMES + _CONTEXT_FRAMES
    heard = contrasts(band_powers(samples[start * FRAME_SAMPLES : stop * FRAME_SAMPLES])[None])
    scores = torch.from_numpy(np.mean([network.scores(heard) for network in networks], axis=0))
    return np.asarray(scores[first - start :][:_WINDOW_FRAMES].log_softmax(dim=1).numpy())


def _network(weights: Weights) -> Network:
    network = Network(len(weights["log_shares"]))
    network.load_state_dict({name: torch.from_numpy(values) for name, values in weights.items()})
    return network
