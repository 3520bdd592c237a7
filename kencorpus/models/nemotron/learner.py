"""A restored Nemotron model as the training loop sees it."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from kencorpus.audio.sound import Floats
from kencorpus.models.data import Clip, Split
from kencorpus.models.nemotron.archive import Archive
from kencorpus.models.nemotron.loss import transducer_losses
from kencorpus.models.nemotron.settings import NemotronSettings
from kencorpus.models.nemotron.stepping import Stepper
from kencorpus.scoring import Score, score

_ROOMY_BYTES = 30 * 1024**3  # the model, its optimizer and the activations of a default batch


class NemotronLearner:
    BETAS = (0.9, 0.98)
    SUFFIX = ".ckpt"

    def __init__(self, archive: Archive, settings: NemotronSettings) -> None:
        # The first two are for whoever trains the exported model with NeMo itself.
        saved = {
            "loss": {"loss_name": "default", "warprnnt_numba_kwargs": {"fastemit_lambda": settings.fastemit}},
            "optim": {"name": "adamw", "lr": settings.learning_rate, "betas": list(self.BETAS)},
            "fine_tuned_prompt": settings.prompt,
        }
        self.model = archive.restore(settings.context, saved)
        self.example = partial(_example, archive.tokenizer)
        self._archive = archive
        self._settings = settings
        self._stepper = Stepper(self.model, threading.Lock(), settings.context, archive.prompts[str(settings.prompt)])

    def move_to(self, device: Any) -> None:
        self.model.to(device).disable_cuda_graphs()  # validation's graphs would keep their memory during training
        is_wanted = self._settings.gradient_checkpointing
        if is_wanted is None:
            is_wanted = device.type == "cpu" or torch.cuda.get_device_properties(device).total_memory < _ROOMY_BYTES
        for layer in self.model.encoder.layers if is_wanted else ():
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)

    def weight(self, examples: Sequence[Any]) -> float:
        if self.model.cfg.get("rnnt_reduction") == "mean_volume":
            return max(1, sum(len(tokens) for _, tokens in examples))
        return len(examples)

    def loss(self, examples: Sequence[Any]) -> Any:
        model = self.model
        clips, labels = zip(*examples, strict=True)
        encoded, frames = self._stepper.encode_whole(clips)
        tokens = pad_sequence([frames.new_tensor(label, dtype=torch.long) for label in labels], batch_first=True)
        lengths = tokens.new_tensor([len(label) for label in labels])
        predicted = model.decoder(targets=tokens, target_length=lengths)[0].mT
        losses = transducer_losses(model.joint, encoded, frames, predicted, tokens, lengths, self._settings.fastemit)
        return losses.sum()

    def transcribe(self, clips: Sequence[Floats]) -> list[str]:
        return [self._archive.text(tokens) for tokens in self._stepper.offline(clips)[2]]

    def score(self, split: Split, texts: list[str]) -> Score:
        return score(split.rows.select("text"), texts, policy="none")

    def weights(self) -> dict[str, Any]:
        return dict(self.model.state_dict())

    def load(self, weights: dict[str, Any]) -> None:
        self.model.load_state_dict(weights)


def _example(tokenizer: Any, clip: Clip, is_second_pass: bool) -> tuple[Floats, list[int]]:
    return clip.samples(), tokenizer.encode(clip.text)
