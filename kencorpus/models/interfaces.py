"""The interface between a family of models and the runs, checks, reports and champions that all families share.

A family is a module that satisfies `Family`. `families.family_of` picks it, and `records.locate` finds its files.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from kencorpus.audio.sound import Floats
from kencorpus.models.data import Split, TrainingData
from kencorpus.models.runs import Run
from kencorpus.models.settings import Settings
from kencorpus.reports import Finding
from kencorpus.scoring import Score


@dataclass(frozen=True)
class Transcript:
    """A model's text for one clip. The delays are in seconds, and only a streaming pass has them."""

    text: str
    first_token_delay: float | None = None
    finalization_delay: float | None = None


@dataclass(frozen=True)
class Conditions:
    """How a model is run. Two results are comparable only at the same context, decoder and streaming."""

    prompt: str
    context: tuple[int, int] | None
    decoder: str
    streamed: bool
    details: dict[str, Any] = field(default_factory=dict)  # further keys for the report


class Decoder(Protocol):
    """A loaded model under fixed conditions. One that cannot write every text also has `check(rows)`, which warns."""

    @property
    def conditions(self) -> Conditions: ...

    def transcribe(self, clips: Iterable[Floats], batch_size: int) -> Iterator[Transcript]:
        """One transcript for each 16 kHz clip, in order."""


@dataclass(frozen=True)
class Decoding:
    """What the user asked of a decoder. A family refuses what it cannot do."""

    contexts: Sequence[str | Sequence[int]] = ()
    prompt: str | None = None
    manifest_prompt: str | None = None  # the prompt that the rows name, for a model with none of its own
    offline: bool = False  # whether to add, after each streaming decoder, one that is not
    device: str = "auto"
    decoder: str | None = None  # the name of a search strategy; None for the family's own


@dataclass(frozen=True)
class Outcome:
    """How training ended. `base_wer` is the validation WER before the first step."""

    steps: int
    best_step: int
    validation_wer: float
    base_wer: float | None


class Training(Protocol):
    """One family's part of one run. Nothing before `try_step` takes a GPU."""

    @property
    def settings(self) -> Settings:
        """After `check`, with every choice made, such as the prompt."""

    @property
    def data(self) -> TrainingData:
        """After `check`, without any rows that it left out."""

    def check(self, are_rows_valid: bool) -> list[Finding]:
        """The preflight's checks of the model, and of the data against it. Invalid rows may lack audio or text."""

    def try_step(self) -> dict[str, float] | None:
        """A training step that changes nothing. Returns the largest batches that fit in memory."""

    def train(self, run: Run, destination: Path) -> Outcome:
        """Train, going on from `run.checkpoints` if there are any, and write the best model to `destination`."""


class Learner(Protocol):
    """A family's model, as the training loop sees it."""

    BETAS: tuple[float, float]
    SUFFIX: str  # of its checkpoints
    model: Any
    example: Any  # makes what `loss` takes from a clip and its visit's flag; a loader's processes get a copy

    def move_to(self, device: Any) -> None: ...

    def loss(self, examples: Sequence[Any]) -> Any:
        """The sum over a batch."""

    def weight(self, examples: Sequence[Any]) -> float:
        """What the sum over a step is divided by."""

    def transcribe(self, clips: Sequence[Floats]) -> list[str]: ...

    def score(self, split: Split, texts: list[str]) -> Score: ...

    def weights(self) -> dict[str, Any]: ...

    def load(self, weights: dict[str, Any]) -> None: ...


class Family(Protocol):
    NAME: str
    MODEL_NAME: str  # of the file or folder that a run exports
    LIBRARIES: tuple[str, ...]  # distributions whose versions go on record
    PRESETS: Mapping[str, Settings]  # one is named `default`

    def training(self, base: Path, data: TrainingData, settings: Any) -> Training: ...

    def decoders(self, model: Path, asked: Decoding) -> list[Decoder]:
        """A decoder for each set of conditions asked for. The first is the main one."""
