"""A small convolutional network that says which letter each frame holds."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from kencorpus.alignment.learned.spectra import BANDS, STEPS_PER_FRAME
from kencorpus.alignment.viterbi import Floats

_WIDTH = 128
_DILATIONS = (1, 2, 3, 1, 2)
# A rare letter is raised by this power of its rarity, or the commonest would spread over their neighbours.
_RARITY_WEIGHT = 0.5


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
            heard = self(contrasts.to(self.log_shares.device))[0].log_softmax(-1)
        return np.asarray((heard - _RARITY_WEIGHT * self.log_shares).cpu().numpy())


def _layer(channels: int, dilation: int) -> nn.Module:
    convolution = nn.Conv2d(channels, _WIDTH, (3, 1), padding=(dilation, 0), dilation=(dilation, 1), bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(_WIDTH), nn.ReLU(inplace=True))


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
