"""Nemotron as the training loop sees it, with an exact transducer loss and FastEmit in plain torch.

NeMo's loss holds the score of every piece at every frame and token: 6 GB for one 40 s clip. The loss needs only two
of them at each, those of blank and of the next token. So the joint is computed for a block of frames at a time, only
those two are kept, and the backward pass computes each block again.
"""

import io
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from kencorpus.audio.sound import Floats
from kencorpus.models.data import Clip, Split
from kencorpus.models.devices import number_type
from kencorpus.models.lineage import add_file
from kencorpus.models.nemotron.archive import WEIGHTS_FILE, Archive
from kencorpus.models.nemotron.settings import NemotronSettings
from kencorpus.models.nemotron.stepping import Stepper
from kencorpus.scoring import Score, score

BLOCK_SCORES = 2**25  # 128 MiB in 32 bits; a backward pass holds about four times that

_ENOUGH_GPU_BYTES = 30 * 1024**3  # the model, its optimizer and the activations of a default batch


class NemotronLearner:
    BETAS = (0.9, 0.98)
    SUFFIX = ".ckpt"
    SAVED_MOMENTS = torch.bfloat16  # in 32 bits, two checkpoints and the best weights would take 18 GB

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
            is_wanted = (
                device.type == "cpu" or torch.cuda.get_device_properties(device).total_memory < _ENOUGH_GPU_BYTES
            )
        lacks_bfloat16 = number_type("auto", str(device)) == torch.float16
        for layer in self.model.encoder.layers:
            if lacks_bfloat16:  # NeMo would move attention from 16 bits to an emulated bfloat16
                layer.self_attn.forward = torch.autocast(device.type, enabled=False)(layer.self_attn.forward)
            if is_wanted:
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
        """Under the manifest's policy, as in `evaluate`, so that the base model's capitals are not errors."""
        if split.is_scorable:
            return score(split.source, texts)
        return score(split.rows.select("text"), texts, policy="generic")

    def weights(self) -> dict[str, Any]:
        return dict(self.model.state_dict())

    def load(self, weights: dict[str, Any]) -> None:
        self.model.load_state_dict(weights)

    def export(self, destination: Path, base_name: str) -> None:
        """NeMo alone would first write a second copy of the weights to the temporary folder."""
        with io.BytesIO() as weights:
            self.model._save_restore_connector._save_state_dict_to_disk = lambda state, _: torch.save(state, weights)
            self.model.cpu().save_to(str(destination))
            add_file(destination, WEIGHTS_FILE, weights.getvalue())


def transducer_losses(
    joint: Any, encoded: Tensor, frames: Tensor, predicted: Tensor, tokens: Tensor, lengths: Tensor, fastemit: float
) -> Tensor:
    """Each clip's loss, as NeMo gives it.

    Args:
        joint: NeMo's `RNNTJoint`, whose last piece is blank.
        encoded, frames: The encoder's rows as (clip, frame, width), and how many of each clip's are real.
        predicted: The decoder's rows as (clip, token + 1, width).
        tokens, lengths: The padded labels, and how many of each clip's tokens are real.
        fastemit: Raises the gradient of every token's arc by this share, which rewards early tokens.
    """
    clips = zip(joint.project_encoder(encoded), joint.project_prednet(predicted), tokens, strict=True)
    arcs = []
    for (audio, text, label), rows, length in zip(clips, frames.tolist(), lengths.tolist(), strict=True):
        unpadded = label[:length], audio[:rows], text[: length + 1]
        own = _Arcs.apply(joint, *unpadded, *joint.joint_net.parameters())
        arcs.append(pad(own, (0, 0, 0, int(predicted.shape[1]) - length - 1)))
    blank, token = pad_sequence(arcs, batch_first=True).unbind(-1)
    losses = -_log_likelihoods(blank, token + fastemit * (token - token.detach()), frames, lengths)
    return losses + fastemit * losses.detach()  # NeMo scales the value too, but not the blanks' gradient


class _Arcs(torch.autograd.Function):
    """The log-probabilities of blank and of the next token, as (frame, token + 1, 2). Blocks are not stored."""

    @staticmethod
    def forward(ctx: Any, joint: Any, label: Tensor, encoded: Tensor, predicted: Tensor, *weights: Tensor) -> Tensor:
        pieces = joint.num_classes_with_blank
        wanted = pad(pad(label, (0, 1))[:, None], (1, 0), value=pieces - 1)
        kind = encoded.device.type
        autocast = torch.autocast(kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind), False)
        seed = int(torch.randint(2**31, ()))

        def block(start: int, frames: Tensor, predicted: Tensor) -> Tensor:
            with autocast, torch.random.fork_rng([encoded.device] if encoded.is_cuda else []):
                torch.manual_seed(seed + start)  # both passes drop the same units
                scores = joint.joint_net(frames[:, None] + predicted).log_softmax(-1, dtype=torch.float32)
            return scores.gather(-1, wanted.expand(len(frames), -1, -1))

        ctx.block = block
        ctx.size = max(1, BLOCK_SCORES // (len(predicted) * (pieces + encoded.shape[-1])))
        ctx.save_for_backward(encoded, predicted, *weights)
        arcs = encoded.new_empty(len(encoded), len(predicted), 2, dtype=torch.float32)
        for start in range(0, len(encoded), ctx.size):
            arcs[start : start + ctx.size] = block(start, encoded[start : start + ctx.size], predicted)
        return arcs

    @staticmethod
    @torch.enable_grad()
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        encoded, predicted, *weights = ctx.saved_tensors
        inputs = [encoded.detach().requires_grad_(), predicted.detach().requires_grad_(), *weights]
        totals = [torch.zeros_like(one, dtype=torch.float32) for one in inputs]
        for start in range(0, len(encoded), ctx.size):
            arcs = ctx.block(start, inputs[0][start : start + ctx.size], inputs[1])
            parts = torch.autograd.grad(arcs, inputs, gradient[start : start + ctx.size])
            totals = [total.add_(part) for total, part in zip(totals, parts, strict=True)]
        return None, None, *totals


def _log_likelihoods(blank: Tensor, token: Tensor, frames: Tensor, lengths: Tensor) -> Tensor:
    """The sum over all alignments, a token at a time.

    With the blanks' running sum taken out, waiting for any number of frames is one `logcumsumexp`. That sum reaches
    thousands, so it is kept in 64 bits.
    """
    waits = pad(blank.double().cumsum(1), (0, 0, 1, 0))  # at [t], the blanks of all frames before t
    steps = waits[:, :-1, :-1] + token[..., :-1] - waits[:, :-1, 1:]
    last = (frames - 1)[:, None]
    reached = torch.zeros_like(waits[:, :-1, 0])
    ends = [reached.gather(1, last)]
    for step in steps.unbind(-1):
        reached = (reached + step).logcumsumexp(1)
        ends.append(reached.gather(1, last))
    clips = torch.arange(len(frames), device=frames.device)
    return (torch.cat(ends, 1)[clips, lengths] + waits[clips, frames, lengths]).float()


def _example(tokenizer: Any, clip: Clip, is_second_pass: bool) -> tuple[Floats, list[int]]:
    return clip.samples(), tokenizer.encode(clip.text)
