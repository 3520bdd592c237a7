"""Which family a model belongs to. A family's package is imported only when it is needed."""

from pathlib import Path

from kencorpus.errors import InputError
from kencorpus.models.interfaces import Family
from kencorpus.models.records import is_whisper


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
