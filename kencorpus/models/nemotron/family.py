"""Nemotron as a `kencorpus.models.interfaces.Family`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kencorpus.audio.sound import Floats
from kencorpus.errors import InputError
from kencorpus.models.interfaces import Conditions, Decoder, Decoding, Transcript
from kencorpus.models.nemotron import settings
from kencorpus.models.nemotron.archive import parse_context
from kencorpus.models.nemotron.recognizer import Recognizer
from kencorpus.models.nemotron.training import NemotronTraining
from kencorpus.models.settings import Settings

NAME = "nemotron"
MODEL_NAME = "model.nemo"
LIBRARIES: tuple[str, ...] = ("nemo_toolkit", "torch", "sentencepiece")
PRESETS: Mapping[str, Settings] = settings.PRESETS

training = NemotronTraining


def decoders(model: Path, asked: Decoding) -> list[Decoder]:
    if asked.decoder not in (None, "greedy"):
        raise InputError(f"Nemotron's only decoder is greedy, not '{asked.decoder}'. Leave out --decoder.")
    contexts = list(dict.fromkeys(map(parse_context, asked.contexts)))
    loaded = Recognizer(model, prompt=asked.prompt, default_prompt=asked.manifest_prompt, device=asked.device)
    found: list[Decoder] = []
    for recognizer in [loaded.at(context) for context in contexts] or [loaded]:
        found += [recognizer, _Offline(recognizer)] if asked.offline else [recognizer]
    return found


@dataclass(frozen=True)
class _Offline:
    recognizer: Recognizer

    @property
    def conditions(self) -> Conditions:
        streaming = self.recognizer.conditions
        return replace(streaming, streamed=False, details=streaming.details | {"streaming_mode": None})

    def transcribe(self, clips: Iterable[Floats], batch_size: int) -> Iterator[Transcript]:
        return self.recognizer.transcribe_offline(clips, batch_size)
