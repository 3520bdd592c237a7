"""Nemotron's training settings and presets."""

from dataclasses import dataclass
from typing import ClassVar

from kencorpus.ledgers.schema import DEFAULT_PROMPT
from kencorpus.models.nemotron.archive import DEFAULT_CONTEXT, Context, parse_context
from kencorpus.models.settings import Settings


@dataclass(frozen=True, kw_only=True)
class NemotronSettings(Settings):
    context: Context = DEFAULT_CONTEXT
    batch_seconds: float = 200  # of padded audio, on each device
    validation_batch_seconds: float = 120
    keep_checkpoints: int = 1  # each takes 2.55 GB
    fastemit: float = 0.005
    missing_characters: str = "refuse"

    BATCH_UNIT: ClassVar[str] = "s"
    MAY_BE_ZERO: ClassVar[tuple[str, ...]] = (*Settings.MAY_BE_ZERO, "fastemit")
    CHOICES: ClassVar[dict[str, tuple[str, ...]]] = Settings.CHOICES | {
        "missing_characters": ("refuse", "drop", "extend")
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "context", parse_context(self.context))

    @property
    def validation_batch(self) -> float:
        return self.validation_batch_seconds


PRESETS = {
    # For NVIDIA's base, which has never been trained with the Swahili prompt. Public recipes use 3e-5 to 6e-4.
    "default": NemotronSettings(learning_rate=1e-4, steps=10_000, warmup_steps=500),
    # arXiv 2607.18912, which starts from a checkpoint that is already adapted to Swahili.
    "paper": NemotronSettings(
        learning_rate=5e-7,
        schedule="constant",
        steps=20_000,
        warmup_steps=500,
        keep_checkpoints=5,
        prompt=DEFAULT_PROMPT,
    ),
}
