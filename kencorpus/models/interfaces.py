"""What evaluation and transcription ask of a family of models, and what they get back."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from kencorpus.audio.sound import Floats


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
    """A loaded model under fixed conditions. One that cannot write every text also has `check(rows, command)`."""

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
