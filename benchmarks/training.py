"""The memory of the transducer loss, and of a whole training step on a model of Nemotron 3.5's shape.

The weights are random. It runs on a GPU if there is one, and else needs 14 GiB of memory and a few CPU minutes.
Needs the nemo extra, and Linux or macOS. See docs/reference/training.md.
"""

import gc
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import sentencepiece
import torch
from omegaconf import OmegaConf

from kencorpus.audio import SAMPLE_RATE
from kencorpus.models.data import Clip
from kencorpus.models.devices import choose_device
from kencorpus.models.nemotron.archive import Archive, asr_models
from kencorpus.models.nemotron.learner import NemotronLearner, transducer_losses
from kencorpus.models.nemotron.settings import PRESETS
from kencorpus.models.training_loop import Trainer

PIECES, PARAMETERS = 13_087, 637_997_088
FRAMES_A_SECOND, TOKENS_A_SECOND = 12.5, 5.8  # Kikuyu's rate of tokens
DEVICE = choose_device()
REAL_SHAPE = """
model_defaults: {enc_hidden: 1024, pred_hidden: 640, joint_hidden: 640, prompt_dictionary: {sw-KE: 48}}
preprocessor: {features: 128, mel_norm: slaney, mag_power: 2.0, log_zero_guard_value: 5.96e-8}
spec_augment: {freq_masks: 2, time_masks: 10, freq_width: 27, time_width: 0.05}
encoder: {feat_in: 128, n_layers: 24, d_model: 1024, n_heads: 8, subsampling_conv_channels: 256,
  ff_expansion_factor: 4, dropout: 0.1, dropout_pre_encoder: 0.1, dropout_att: 0.1}
decoder: {prednet: {pred_hidden: 640, dropout: 0.2}}
joint: {jointnet: {joint_hidden: 640, dropout: 0.2}}
"""


def peak_gib() -> float:
    """Of the GPU, or of the whole process with its libraries. It never falls."""
    if DEVICE != "cpu":
        return torch.cuda.max_memory_reserved() / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)


def measure_loss(seconds: float, pieces: int, width: int, before: float) -> None:
    from nemo.collections.asr.modules import RNNTJoint

    sizes = {"encoder_hidden": 1024, "pred_hidden": 640, "joint_hidden": width}
    joint = RNNTJoint({**sizes, "activation": "relu", "dropout": 0.2}, pieces).to(DEVICE)
    frames, length = round(seconds * FRAMES_A_SECOND), round(seconds * TOKENS_A_SECOND)
    with torch.device(DEVICE):
        heard = (torch.randn(1, frames, 1024, requires_grad=True), torch.tensor([frames]))
        written = (torch.randn(1, length + 1, 640), torch.randint(pieces, (1, length)), torch.tensor([length]))
    transducer_losses(joint, *heard, *written, 0.005).backward()
    whole = frames * (length + 1) * (pieces + 1) * 4 / 2**30
    print(f"Loss, {seconds:g} s, {pieces:,} pieces: {peak_gib() - before:.2f} GiB more. All scores: {whole:.2f} GiB")


def write_real_shape(folder: Path) -> Path:
    from tests.extras.models.nemotron.tiny_model import CONFIG

    pieces = [chr(0x4E00 + number) for number in range(PIECES - 3)]
    options = {"model_type": "char", "user_defined_symbols": pieces, "bos_id": -1, "eos_id": -1, "minloglevel": 2}
    prefix = str(folder / "tokenizer")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter("a"), model_prefix=prefix, vocab_size=PIECES, **options
    )
    (folder / "vocab.txt").touch()
    config = OmegaConf.merge(
        OmegaConf.create(CONFIG), OmegaConf.create(REAL_SHAPE), {"tokenizer": {"dir": str(folder)}}
    )
    model = asr_models().EncDecRNNTBPEModelWithPrompt(config)
    assert sum(weights.numel() for weights in model.parameters()) == PARAMETERS
    model.save_to(str(folder / "real.nemo"))
    return folder / "real.nemo"


def measure_step(model: Path, seconds: float) -> None:
    """As late in a run as can be: the optimizer's moments and an earlier batch's gradients are already there."""
    settings = replace(PRESETS["default"], prompt="sw-KE")
    trainer = Trainer(NemotronLearner(Archive(model), settings), None, settings)
    trainer.allocate_optimizer_state()
    random = np.random.default_rng(0)
    samples = random.uniform(-0.1, 0.1, round(seconds * SAMPLE_RATE)).astype(np.float32)
    tokens = random.integers(PIECES, size=round(seconds * TOKENS_A_SECOND)).tolist()
    started = time.process_time()
    loss = trainer.step([Clip("", "", None, seconds, "", "")], [(samples, tokens)], 1e-4)
    print(f"A step of {PARAMETERS:,} parameters on {seconds:g} s: {peak_gib():.2f} GiB at its peak, on {DEVICE}.")
    print(f"It took {time.process_time() - started:.0f} CPU seconds, and its loss was {loss}.")


def main() -> None:
    asr_models()
    before = peak_gib()
    for seconds in (10, 39.99):
        measure_loss(seconds, PIECES, 640, before)
    measure_loss(180, 255, 32, before)  # the blocks are as large, but the lattice is 20 times larger
    with tempfile.TemporaryDirectory() as folder:
        model = write_real_shape(Path(folder))
        gc.collect()
        measure_step(model, 39.99)


if __name__ == "__main__":
    main()
