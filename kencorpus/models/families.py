"""What a family of models provides, and which one a model belongs to. Its package is imported only when needed."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from kencorpus.errors import InputError
from kencorpus.models.data import TrainingData
from kencorpus.models.interfaces import Decoder, Decoding
from kencorpus.models.records import is_whisper
from kencorpus.models.settings import Settings

if TYPE_CHECKING:
    from kencorpus.models.training_loop import Training


class Family(Protocol):
    NAME: str
    MODEL_NAME: str  # of the file or folder that a run exports
    LIBRARIES: tuple[str, ...]  # distributions whose versions are recorded
    PRESETS: Mapping[str, Settings]  # one is named `default`

    def training(self, base: Path, data: TrainingData, settings: Any) -> "Training": ...

    def decoders(self, model: Path, asked: Decoding) -> list[Decoder]:
        """A decoder for each set of conditions asked for. The first is the main one."""


def family_of(model: Path) -> Family:
    """The family of a located model. Raises `MissingExtra` if its libraries are not installed."""
    if model.is_file():
        from kencorpus.models.nemotron import family

        return family
    if is_whisper(model):
        from kencorpus.models.whisper import family as whisper

        return whisper
    raise InputError(
        f"{model} holds no model that kencorpus knows. "
        "Name a .nemo file, a whole Whisper model (not its adapter alone), a run or a champion."
    )
