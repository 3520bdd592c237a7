"""Whisper with a LoRA adapter, as the training loop sees it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from torch.nn.utils.rnn import pad_sequence
from transformers import set_seed

from kencorpus.audio import SAMPLE_RATE
from kencorpus.audio.sound import Floats
from kencorpus.models.data import Clip, Split
from kencorpus.models.whisper.decoding import WhisperDecoder
from kencorpus.models.whisper.pretrained import Pretrained, quietly
from kencorpus.models.whisper.settings import WhisperSettings
from kencorpus.scoring import Score, score

_ADAPTED = ("q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2")
_IGNORED = -100  # the label that the loss skips


class WhisperLearner:
    BETAS = (0.9, 0.999)
    SUFFIX = ".pt"

    def __init__(self, pretrained: Pretrained, settings: WhisperSettings) -> None:
        """The adapter starts at zero, so the model still writes what its base wrote."""
        network = pretrained.load()
        set_seed(settings.seed % 2**32)
        rank = settings.lora_rank
        adapter = LoraConfig(r=rank, lora_alpha=2 * rank, lora_dropout=0.05, target_modules=_ADAPTED)
        self.model = get_peft_model(network, adapter)
        self.example = partial(_example, pretrained, str(settings.prompt))
        self._pretrained = pretrained
        self._settings = settings

    def move_to(self, device: Any) -> None:
        self.model.to(device)
        if self._settings.gradient_checkpointing and device.type == "cuda":
            self.model.activation_checkpointing_enable()

    def weight(self, examples: Sequence[Any]) -> float:
        """Every token weighs the same."""
        return sum(len(example["labels"]) for example in examples)

    def loss(self, examples: Sequence[Any]) -> Any:
        batch = {
            name: pad_sequence([one[name] for one in examples], True, _IGNORED).to(self.model.device)
            for name in examples[0]
        }
        with quietly():
            return self.model(**batch, use_cache=False).loss * self.weight(examples)

    def transcribe(self, clips: Sequence[Floats]) -> list[str]:
        decoder = WhisperDecoder(self._pretrained, self.model.get_base_model(), str(self._settings.prompt), "greedy")
        return [transcript.text for transcript in decoder.transcribe(clips, len(clips))]

    def score(self, split: Split, texts: list[str]) -> Score:
        return score(split.source, texts)

    def weights(self) -> dict[str, Any]:
        return dict(get_peft_model_state_dict(self.model, save_embedding_layers=False))

    def load(self, weights: dict[str, Any]) -> None:
        set_peft_model_state_dict(self.model, weights)


def _example(pretrained: Pretrained, language: str, clip: Clip, is_timed: bool) -> dict[str, Any]:
    """Decoding asks for timestamps and other tools often do not, so a label has them in every second pass."""
    features = pretrained.processor.feature_extractor(
        clip.samples(), sampling_rate=SAMPLE_RATE, return_tensors="pt", return_attention_mask=True
    )
    label = pretrained.label(clip.text, language, clip.seconds if is_timed else None)
    return {name: values[0] for name, values in features.items()} | {"labels": torch.tensor(label)}
