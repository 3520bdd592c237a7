"""Whisper with a LoRA adapter as a `families.Family`: its settings, checks, training, export and decoders."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import polars as pl
import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors import SafetensorError
from torch.nn.utils.rnn import pad_sequence

from kencorpus.alignment.pretrained import quietly
from kencorpus.audio import SAMPLE_RATE
from kencorpus.audio.sound import Floats
from kencorpus.errors import InputError
from kencorpus.models.data import Clip, Split, TrainingData
from kencorpus.models.data_checks import about_rows
from kencorpus.models.devices import choose_device, number_type
from kencorpus.models.interfaces import Decoder, Decoding
from kencorpus.models.rerun import Command
from kencorpus.models.settings import Settings
from kencorpus.models.training_loop import Training
from kencorpus.models.whisper.recognizer import DECODERS, WINDOW_SECONDS, Pretrained, WhisperDecoder
from kencorpus.reports import Finding
from kencorpus.scoring import Score, score

_ADAPTED = ("q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2")
_IGNORED = -100  # the label that the loss skips

_ADAPTER_FOLDER = "adapter"

NAME = "whisper"
MODEL_NAME = "model"
LIBRARIES: tuple[str, ...] = ("transformers", "peft", "torch", "tokenizers")


@dataclass(frozen=True, kw_only=True)
class WhisperSettings(Settings):
    """The defaults are Kipkemboi's recipe for Kalenjin."""

    learning_rate: float = 1e-4
    epochs: float = 2
    steps: int = 1  # unless it is given, `steps_for` sets it
    warmup_steps: int = 500
    batch_size: int = 12
    lora_rank: int = 16
    gradient_checkpointing: bool | None = True  # on a GPU; a CPU has the memory and lacks the time
    weight_decay: float = 0.0
    clip_gradients: float = 1.0
    max_duration: float = WINDOW_SECONDS
    tarred: bool | None = False

    LONGEST_CLIP: ClassVar[float] = WINDOW_SECONDS

    def __post_init__(self) -> None:
        super().__post_init__()
        lacking = {"--devices": self.devices > 1, "--tarred": self.tarred, "--wandb": self.wandb}
        if given := [option for option, is_given in lacking.items() if is_given]:
            raise InputError(
                f"Whisper trains on one device, from plain manifests, and logs to the run's folder. "
                f"Leave out {', '.join(given)}."
            )

    def steps_for(self, rows: int) -> int:
        return math.ceil(self.epochs * rows / self.step_size)


PRESETS: Mapping[str, Settings] = {"default": WhisperSettings()}


def decoders(model: Path, asked: Decoding) -> list[Decoder]:
    if asked.contexts or asked.offline:
        raise InputError("Whisper does not stream. It decodes whole clips. Leave out --context and --offline.")
    if (name := asked.decoder or "standard") not in DECODERS:
        raise InputError(f"Whisper has no decoder '{name}'. Choose from {', '.join(DECODERS)}.")
    pretrained = Pretrained(model)
    device = choose_device(asked.device)
    language = pretrained.language(asked.prompt, asked.manifest_prompt)
    return [WhisperDecoder(pretrained, pretrained.load(number_type("auto", device)).to(device), language, name)]


class WhisperTraining(Training):
    def __init__(self, base: Path, data: TrainingData, settings: WhisperSettings) -> None:
        if tarred := [split.source for split in data.used if split.is_tarred]:
            raise InputError(f"{tarred[0]} holds tarred shards, which Whisper does not read. Name plain manifests.")
        self._pretrained = Pretrained(base)
        small_files = 2 * sum(path.stat().st_size for path in base.glob("*.json"))  # they are saved in a longer form
        super().__init__(data, settings, self._pretrained.language, small_files)

    def load(self) -> "WhisperLearner":
        learner = WhisperLearner(self._pretrained, self.settings)
        learner.score(self.data.validation, [""] * self.data.validation.rows.height)  # a bad policy shows now
        return learner

    def check_data(self, command: Command) -> list[Finding]:
        limit = self._pretrained.max_text_tokens
        slices = self.data.train.rows.select(pl.col("text").fill_null("")).iter_slices()
        counts = [len(ids) for part in slices for ids in self._pretrained.text_tokens(part["text"].to_list())]
        rows = self.data.train.rows.select("id", tokens=pl.Series(counts)).filter(pl.col("tokens") > limit)
        rows = rows.with_columns(detail=pl.format("{} tokens", "tokens"))
        fault, passed = f"The label has more than Whisper's {limit} tokens", f"No label has more than {limit} tokens."
        remedy = f"Correct those labels if they are wrong, or else cut or remove the clips. Then run {command.text()}."
        return [about_rows("label_length", rows, fault, remedy, passed)]


training = WhisperTraining


class WhisperLearner:
    BETAS = (0.9, 0.999)
    SUFFIX = ".pt"
    SAVED_MOMENTS = torch.float32

    def __init__(self, pretrained: Pretrained, settings: WhisperSettings) -> None:
        """The adapter starts at zero, so the model still writes what its base wrote."""
        network = pretrained.load()
        torch.manual_seed(settings.seed % 2**32)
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

    def export(self, destination: Path, base_name: str) -> None:
        """The adapter lies in a folder of its own. Beside the merged weights, transformers would apply it again."""
        model = self.model.cpu()
        adapter = destination / _ADAPTER_FOLDER
        model.peft_config["default"].base_model_name_or_path = base_name
        with quietly():
            model.save_pretrained(adapter, save_embedding_layers=False)
            (adapter / "README.md").unlink(missing_ok=True)  # an empty form that names a path on this machine
            merged = model.merge_and_unload()
            generation = merged.generation_config
            generation.language, generation.task = self._settings.prompt, "transcribe"
            generation.forced_decoder_ids = merged.config.forced_decoder_ids = None
            try:
                merged.save_pretrained(destination)
            except SafetensorError as error:  # such as a full disk
                raise OSError(str(error)) from error
            self._pretrained.processor.save_pretrained(destination)


def _example(pretrained: Pretrained, language: str, clip: Clip, is_timed: bool) -> dict[str, Any]:
    """Decoding asks for timestamps and other tools often do not, so a label has them in every second pass."""
    features = pretrained.processor.feature_extractor(
        clip.samples(), sampling_rate=SAMPLE_RATE, return_tensors="pt", return_attention_mask=True
    )
    label = pretrained.label(clip.text, language, clip.seconds if is_timed else None)
    return {name: values[0] for name, values in features.items()} | {"labels": torch.tensor(label)}
