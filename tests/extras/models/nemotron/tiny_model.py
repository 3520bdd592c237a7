"""A 150,000-parameter model of Nemotron 3.5's own class, trained in about a minute to know twelve words.

It has the real checkpoint's context list, fused joint, FastEmit, `skip_nan_grad`, SpecAugment, two-layer LSTM, Noam
scheduler, saved loader settings and gzipped archive, since those are what lay the traps.
"""

import gzip
import tempfile
from pathlib import Path

import numpy as np
import sentencepiece
import torch
from nemo.collections.asr.models import EncDecRNNTBPEModelWithPrompt
from omegaconf import OmegaConf
from torch.nn.utils.rnn import pad_sequence

from kencorpus.models.nemotron.learner import transducer_losses
from tests.extras.models.nemotron import speech

PROMPTS = {"en-US": 0, "sw-KE": 48, "so-SO": 56, "auto": 101}
STEPS = 500
CONFIG = """
sample_rate: 16000
compute_eval_loss: false
log_prediction: true
skip_nan_grad: true
model_defaults: {enc_hidden: 48, pred_hidden: 48, joint_hidden: 48, initialize_prompt_feature: true, num_prompts: 128}
tokenizer: {type: bpe}
train_ds: {manifest_filepath: null, use_lhotse: true, max_duration: 20, batch_duration: 200, quadratic_duration: 15,
  num_buckets: 30, use_bucketing: true, slice_length: 100, lang_field: target_lang, defer_setup: true}
validation_ds: {manifest_filepath: null, use_lhotse: true, batch_size: 2, defer_setup: true}
preprocessor: {_target_: nemo.collections.asr.modules.AudioToMelSpectrogramPreprocessor, sample_rate: 16000,
  normalize: NA, window_size: 0.025, window_stride: 0.01, n_fft: 512, features: 40, dither: 1.0e-5, pad_to: 0,
  mel_norm: null, mag_power: 1.0, log_zero_guard_value: 1.0}
spec_augment: {_target_: nemo.collections.asr.modules.SpectrogramAugmentation, freq_masks: 1, time_masks: 1,
  freq_width: 3, time_width: 0.02}
encoder: {_target_: nemo.collections.asr.modules.ConformerEncoder, feat_in: 40, n_layers: 2, d_model: 48, n_heads: 2,
  use_bias: false, subsampling: dw_striding, subsampling_factor: 8, subsampling_conv_channels: 16,
  causal_downsampling: true, ff_expansion_factor: 2, self_attention_model: rel_pos, xscaling: false,
  att_context_size: [[56, 3], [56, 0], [56, 6], [56, 13]], att_context_probs: [0.25, 0.25, 0.25, 0.25],
  att_context_style: chunked_limited, conv_kernel_size: 9, conv_norm_type: layer_norm, conv_context_size: causal,
  dropout: 0.0, dropout_pre_encoder: 0.0, dropout_emb: 0.0, dropout_att: 0.0}
decoder: {_target_: nemo.collections.asr.modules.RNNTDecoder, blank_as_pad: true,
  prednet: {pred_hidden: 48, pred_rnn_layers: 2, dropout: 0.0}}
joint: {_target_: nemo.collections.asr.modules.RNNTJoint, fuse_loss_wer: true, fused_batch_size: 2,
  jointnet: {joint_hidden: 48, activation: relu, dropout: 0.0}}
decoding: {strategy: greedy_batch, greedy: {max_symbols: 10}}
loss: {loss_name: default, warprnnt_numba_kwargs: {fastemit_lambda: 0.005, clamp: -1.0}}
optim: {name: adamw, lr: 0.5, betas: [0.9, 0.98], weight_decay: 1.0e-3,
  sched: {name: NoamAnnealing, d_model: 48, warmup_steps: 10000, min_lr: 1.0e-6}}
"""


def build(path):
    torch.manual_seed(0)
    short = speech.clips(600, speech.TRAIN_VOICES, (1, 4), seed=1)
    long = speech.clips(150, speech.TRAIN_VOICES, (5, 10), seed=2)
    with tempfile.TemporaryDirectory() as folder:
        _train_tokenizer([clip.text for clip in short], Path(folder))
        config = OmegaConf.create(CONFIG)
        config.tokenizer.dir = folder
        config.model_defaults.prompt_dictionary = PROMPTS
        model = EncDecRNNTBPEModelWithPrompt(config)
        _initialize(model)
        _train(model, short, long)
        model.save_to(f"{folder}/plain.nemo")
        path.write_bytes(gzip.compress(Path(folder, "plain.nemo").read_bytes()))
    return path


def _train_tokenizer(texts, folder):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts),
        model_prefix=str(folder / "tokenizer"),
        model_type="bpe",
        vocab_size=37,
        character_coverage=1.0,
        user_defined_symbols=["<en-US>"],
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    pieces = [line.split("\t")[0] for line in (folder / "tokenizer.vocab").read_text("utf-8").splitlines()]
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n", "utf-8")


@torch.no_grad()
def _initialize(model):
    """With NeMo's own starting weights, so small a model learns to say nothing."""
    for layer in model.encoder.pre_encode.conv.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight)
            layer.bias.zero_()
    for layer in (model.encoder.pre_encode.out, model.prompt_kernel[0], model.prompt_kernel[2], model.joint.enc):
        layer.weight *= 2.5
        layer.bias.zero_()


def _train(model, short, long):
    short, long = ([_example(model.eval(), clip) for clip in some] for some in (short, long))
    ctc_head = torch.nn.Linear(48, model.decoder.blank_idx + 1)  # thrown away; it only speeds up learning
    weights = [*model.train().parameters(), *ctc_head.parameters()]
    optimizer = torch.optim.AdamW(weights, 2e-3)
    rate = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / 30, 1, 3 * (1 - step / STEPS)))
    random = np.random.default_rng(0)
    for step in range(STEPS):
        pool, size = (long, 6) if step > STEPS / 2 and random.random() < 0.4 else (short, 16)
        model.encoder.att_context_size = [56, int(random.choice([0, 3, 13, 13]))]
        model.encoder.eval()  # in training mode it would draw a context of its own, unseeded
        optimizer.zero_grad()
        _loss(model, ctc_head, [pool[index] for index in random.choice(len(pool), size)]).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimizer.step()
        rate.step()


def _example(model, clip):
    samples = torch.from_numpy(clip.samples)[None]
    features, frames = model.preprocessor(input_signal=samples, length=torch.tensor([samples.shape[1]]))
    return features[0, :, : frames[0]].T, torch.tensor(model.tokenizer.text_to_ids(clip.text))


def _loss(model, ctc_head, examples):
    (features, frames), (tokens, counts) = (
        (pad_sequence(part, batch_first=True), torch.tensor([len(item) for item in part]))
        for part in zip(*examples, strict=True)
    )
    encoded, rows = model(
        processed_signal=features.transpose(1, 2),
        processed_signal_length=frames,
        prompt_indices=torch.full((len(examples),), PROMPTS["sw-KE"]),
    )
    encoded, blank = encoded.transpose(1, 2), model.decoder.blank_idx
    predicted = model.decoder(targets=tokens, target_length=counts)[0].transpose(1, 2)
    transducer = transducer_losses(model.joint, encoded, rows, predicted, tokens, counts, 0).sum()
    ctc_scores = ctc_head(encoded).log_softmax(-1).transpose(0, 1)
    ctc = torch.nn.functional.ctc_loss(ctc_scores, tokens, rows, counts, blank, "sum", zero_infinity=True)
    return (transducer + ctc) / len(examples)
