"""The learned aligner's features and its small convolutional network, which gives the letter of each frame.

A clip is never judged by a network that learned from it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from kencorpus.alignment.learned.storage import SILENCE, Weights, read_archive, samples_digest
from kencorpus.alignment.pretrained import Aligner
from kencorpus.alignment.transcript import LearnedAlphabet
from kencorpus.alignment.viterbi import Floats
from kencorpus.audio import SAMPLE_RATE

BANDS = 40
_STEP_SAMPLES = 240
STEPS_PER_FRAME = 2
_FRAME_SAMPLES = _STEP_SAMPLES * STEPS_PER_FRAME

# A step is divided by the mean of this many on each side, which undoes a microphone's level and colour.
_SURROUNDING_STEPS = 160
_WINDOW_SAMPLES = 400
_LOWEST_HZ, _HIGHEST_HZ = 60, 7600

_WIDTH = 128
_DILATIONS = (1, 2, 3, 1, 2)
# A rare letter is raised by this power of its rarity, or the commonest would spread over their neighbours.
_RARITY_WEIGHT = 0.5

_WINDOW_FRAMES = 4000
# More than a frame's result depends on, so that cutting into windows changes nothing.
_CONTEXT_FRAMES = 100


class Network(nn.Module):
    log_shares: Tensor

    def __init__(self, letters: int) -> None:
        super().__init__()
        self.stem = _layer(BANDS * STEPS_PER_FRAME, dilation=1)
        self.blocks = nn.ModuleList(_layer(_WIDTH, dilation) for dilation in _DILATIONS)
        self.head = nn.Conv2d(_WIDTH, letters, 1)
        self.register_buffer("log_shares", torch.zeros(letters))
        # Images one pixel wide, with their channels last, are what a CPU convolves fastest.
        self.to(memory_format=torch.channels_last)

    def forward(self, contrasts: Tensor) -> Tensor:
        """From (clips, steps, bands) to logits of (clips, frames, letters)."""
        hidden = self.stem(contrasts.reshape(len(contrasts), -1, 1, BANDS * STEPS_PER_FRAME).permute(0, 3, 1, 2))
        for block in self.blocks:
            hidden = hidden + block(hidden)
        logits: Tensor = self.head(hidden)
        return logits[..., 0].transpose(1, 2)

    def scores(self, contrasts: Tensor) -> Floats:
        """How well each letter suits each frame of one clip, in nats."""
        if self.training:
            self.eval()
        with torch.no_grad():
            output = self(contrasts.to(self.log_shares.device))[0].log_softmax(-1)
        return np.asarray((output - _RARITY_WEIGHT * self.log_shares).cpu().numpy())


class LearnedModel:
    frame_seconds = _FRAME_SAMPLES / SAMPLE_RATE

    def __init__(self, path: Path) -> None:
        record, weights = read_archive(path)
        tokens = {letter: number for number, letter in enumerate(record.letters, SILENCE + 1)}
        self.alphabet = LearnedAlphabet(tokens, [SILENCE])
        self._networks = [stored_network(each) for each in weights]
        self._learned = [set(hashes) for hashes in record.learned]

    def log_probabilities(self, samples: Floats, hashes: set[str]) -> Floats | None:
        """Log-probabilities of (frames, letters), or None if every network learned from a clip of these `hashes`."""
        hashes = {*hashes, samples_digest(samples)}
        unbiased = [each for each, learned in zip(self._networks, self._learned, strict=True) if not hashes & learned]
        if not unbiased:
            return None
        with repeatably():
            windows = range(0, max(len(samples) // _FRAME_SAMPLES, 1), _WINDOW_FRAMES)
            return np.concatenate([_window(samples, first, unbiased) for first in windows])


@lru_cache(maxsize=1)
def load_learned(aligner: Aligner) -> LearnedModel:
    assert aligner.file
    return LearnedModel(aligner.file)


def band_powers(samples: Floats) -> Tensor:
    """An array of (steps, bands) that covers a whole number of frames, and at least one."""
    length = max(len(samples) // _FRAME_SAMPLES, 1) * _FRAME_SAMPLES
    margin = (_WINDOW_SAMPLES - _STEP_SAMPLES) // 2
    padded = np.pad(samples[:length], (margin, margin + max(length - len(samples), 0)))
    windows = torch.from_numpy(padded).unfold(0, _WINDOW_SAMPLES, _STEP_SAMPLES)
    spectrum = torch.fft.rfft(windows * torch.hann_window(_WINDOW_SAMPLES))
    return (spectrum.real**2 + spectrum.imag**2) @ _mel_filters()


def contrasts(powers: Tensor) -> Tensor:
    """The network's input: each band against its running mean, for powers of (clips, steps, bands)."""
    loudness = powers.sqrt()
    usual = _running_mean(loudness)
    # A band that the recording lacks must stay empty, and not have its rounding noise raised to speech.
    usual = usual + 0.003 * usual.mean(dim=2, keepdim=True) + 1e-6
    return torch.log(loudness / usual + 0.03) + 0.7


@contextmanager
def repeatably() -> Iterator[None]:
    """On one thread, and with a GPU's fixed algorithms, so that no bit depends on the number of workers."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            yield
    finally:
        torch.set_num_threads(threads)


def _running_mean(values: Tensor) -> Tensor:
    totals = functional.pad(values.double().cumsum(dim=1), (0, 0, 1, 0))
    steps = torch.arange(values.shape[1])
    first = (steps - _SURROUNDING_STEPS).clamp(min=0)
    stop = (steps + _SURROUNDING_STEPS + 1).clamp(max=len(steps))
    return (totals.index_select(1, stop) - totals.index_select(1, first)).float() / (stop - first)[:, None]


@cache
def _mel_filters() -> Tensor:
    mels = np.log1p(np.fft.rfftfreq(_WINDOW_SAMPLES, 1 / SAMPLE_RATE) / 700)
    centres, width = np.linspace(np.log1p(_LOWEST_HZ / 700), np.log1p(_HIGHEST_HZ / 700), BANDS + 2, retstep=True)
    return torch.from_numpy(np.maximum(1 - np.abs(mels[:, None] - centres[1:-1]) / width, 0)).float()


def _layer(channels: int, dilation: int) -> nn.Module:
    convolution = nn.Conv2d(channels, _WIDTH, (3, 1), padding=(dilation, 0), dilation=(dilation, 1), bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(_WIDTH), nn.ReLU(inplace=True))


def _window(samples: Floats, first: int, networks: list[Network]) -> Floats:
    start = max(first - _CONTEXT_FRAMES, 0)
    stop = first + _WINDOW_FRAMES + _CONTEXT_FRAMES
    features = contrasts(band_powers(samples[start * _FRAME_SAMPLES : stop * _FRAME_SAMPLES])[None])
    scores = torch.from_numpy(np.mean([network.scores(features) for network in networks], axis=0))
    return np.asarray(scores[first - start :][:_WINDOW_FRAMES].log_softmax(dim=1).numpy())


def stored_network(weights: Weights) -> Network:
    network = Network(len(weights["log_shares"]))
    network.load_state_dict({name: torch.from_numpy(values) for name, values in weights.items()})
    return network
