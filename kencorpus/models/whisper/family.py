"""Whisper as a `kencorpus.models.interfaces.Family`."""

from collections.abc import Mapping
from pathlib import Path

from kencorpus.errors import InputError
from kencorpus.models.devices import choose_device, number_type
from kencorpus.models.interfaces import Decoder, Decoding
from kencorpus.models.settings import Settings
from kencorpus.models.whisper import settings
from kencorpus.models.whisper.decoding import DECODERS, WhisperDecoder
from kencorpus.models.whisper.pretrained import Pretrained
from kencorpus.models.whisper.training import WhisperTraining

NAME = "whisper"
MODEL_NAME = "model"
LIBRARIES: tuple[str, ...] = ("transformers", "peft", "torch", "tokenizers")
PRESETS: Mapping[str, Settings] = settings.PRESETS

training = WhisperTraining


def decoders(model: Path, asked: Decoding) -> list[Decoder]:
    if asked.contexts or asked.offline:
        raise InputError("Whisper does not stream, so it always hears whole clips. Leave out --context and --offline.")
    if (name := asked.decoder or "standard") not in DECODERS:
        raise InputError(f"Whisper has no decoder '{name}'. Choose from {', '.join(DECODERS)}.")
    pretrained, device = Pretrained(model), choose_device(asked.device)
    language = pretrained.language(asked.prompt, asked.manifest_prompt)
    return [WhisperDecoder(pretrained, pretrained.load(number_type("auto", device)).to(device), language, name)]
