"""The training settings that every family has. A family adds its own, and names presets."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, ClassVar, TypeVar

from kencorpus.errors import InputError
from kencorpus.languages import language_name
from kencorpus.ledgers.schema import DEFAULT_MAX_DURATION

_Chosen = TypeVar("_Chosen", bound="Settings")

_BATCH = {"s": "batch_seconds", "clips": "batch_size"}  # the setting for each unit
# These say where a run happens and how it fits the machine, so they may change when it resumes.
MAY_CHANGE_ON_RESUME = (
    *("device", "workers", "tarred", "wandb", "keep_checkpoints"),
    *(*_BATCH.values(), "accumulate", "validation_batch_seconds", "gradient_checkpointing"),
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    learning_rate: float
    steps: int
    warmup_steps: int
    schedule: str = "cosine"
    min_learning_rate: float = 0.0
    weight_decay: float = 0.001
    clip_gradients: float = 0.5  # the largest norm; 0 for no clipping
    accumulate: int = 1  # batches in a step
    validate_every: int = 1000
    patience: int = 0  # validations without a new best before training stops; 0 for never
    keep_checkpoints: int = 3
    max_duration: float = DEFAULT_MAX_DURATION
    prompt: str | None = None  # None takes the manifests' own
    language_temperature: float | None = None  # each language gets its hours to the power of 1 / this
    language_shares: Mapping[str, float] | None = None
    gradient_checkpointing: bool | None = None  # None leaves it to the family
    tarred: bool | None = None  # None trains from a build's tarred shards if it has them
    precision: str = "auto"
    seed: int = 0
    devices: int = 1
    device: str = "auto"
    workers: int | None = None
    wandb: str | None = None  # a project's name

    BATCH_UNIT: ClassVar[str] = "clips"  # or "s", of padded audio
    LONGEST_CLIP: ClassVar[float] = math.inf  # the seconds that the model can take at once
    MAY_BE_ZERO: ClassVar[tuple[str, ...]] = (
        *("warmup_steps", "min_learning_rate", "weight_decay", "clip_gradients", "patience", "seed", "workers"),
    )
    CHOICES: ClassVar[dict[str, tuple[str, ...]]] = {
        "schedule": ("cosine", "constant"),
        "precision": ("auto", "bf16-mixed", "16-mixed", "32-true"),
    }

    def __post_init__(self) -> None:
        if self.precision in ("bf16-true", "16-true"):
            raise InputError(
                f"With {self.precision}, small updates round to zero, so the weights barely change. Use bf16-mixed."
            )
        for field in fields(self):
            value = getattr(self, field.name)
            if field.name in self.CHOICES and value not in self.CHOICES[field.name]:
                raise InputError(f"{field.name} must be one of {', '.join(self.CHOICES[field.name])}, not {value}.")
            if field.type in (int, float) or (field.type in (int | None, float | None) and value is not None):
                self._check_number(field.name, value, whole=field.type in (int, int | None))
        if self.language_shares:
            if self.language_temperature:
                raise InputError("Give either --language-temperature or --language-share, not both.")
            for name, share in self.language_shares.items():
                self._check_number(f"The share of {name}", share, whole=False)
            shares = {language_name(name): share for name, share in sorted(self.language_shares.items())}
            object.__setattr__(self, "language_shares", shares)
        if (self.language_temperature or 1) < 0.1:
            raise InputError("language_temperature must be 0.1 or more. Use 1 to sample languages by their hours.")
        if self.max_duration > self.LONGEST_CLIP:
            raise InputError(
                f"This model takes at most {self.LONGEST_CLIP:g} s of audio, so a longer clip would not match its "
                "label. Leave out --max-duration here, and build the corpus with "
                f"--max-duration {self.LONGEST_CLIP:g} --segment."
            )

    @property
    def batch(self) -> float:
        """The most that a device takes at once, in `BATCH_UNIT`."""
        return getattr(self, _BATCH[self.BATCH_UNIT], 1)

    @property
    def validation_batch(self) -> float:
        return self.batch

    @property
    def step_size(self) -> float:
        return self.batch * self.accumulate

    def rate_at(self, step: int) -> float:
        """The learning rate of a step, counted from 1."""
        if step <= self.warmup_steps:
            return self.learning_rate * step / self.warmup_steps
        if self.schedule == "constant":
            return self.learning_rate
        progress = (step - 1 - self.warmup_steps) / (self.steps - self.warmup_steps)
        span = self.learning_rate - self.min_learning_rate
        return self.min_learning_rate + span * (1 + math.cos(math.pi * progress)) / 2

    def steps_for(self, rows: int) -> int:
        """The steps of a run on this many rows, unless they are given."""
        return self.steps

    def _check_number(self, name: str, value: object, *, whole: bool) -> None:
        may_be_zero = name in self.MAY_BE_ZERO
        is_number = isinstance(value, int) or (isinstance(value, float) and not whole)
        if not (is_number and isinstance(value, int | float) and 0 <= value < math.inf and (value or may_be_zero)):
            kind, least = "a whole number" if whole else "a number", "that is 0 or more" if may_be_zero else "above 0"
            raise InputError(f"{name} must be {kind} {least}, not {value!r}.")

    def to_dict(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}


def fixed_for_a_run(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What a resumed run must repeat. A step may be split into other batches, if it keeps its size.

    >>> fixed_for_a_run({"steps": 9, "batch_size": 6, "accumulate": 2, "workers": 4})
    {'steps': 9, 'batch_size times accumulate': 12}
    """
    fixed = {name: value for name, value in settings.items() if name not in MAY_CHANGE_ON_RESUME}
    batch = next((name for name in _BATCH.values() if name in settings), "a batch")
    return fixed | {f"{batch} times accumulate": round(settings.get(batch, 1) * settings["accumulate"], 6)}


def choose_settings(
    presets: Mapping[str, _Chosen], preset: str, overrides: Mapping[str, Any], rows: int = 1
) -> _Chosen:
    """A preset with `overrides`, for `rows`. A short run keeps its warm-up to a tenth of its steps."""
    if preset not in presets:
        raise InputError(f"There is no preset '{preset}' for this model. Choose from {', '.join(presets)}.")
    known = [field.name for field in fields(presets[preset])]
    if unknown := sorted(overrides.keys() - set(known)):
        raise InputError(f"This model has no setting {', '.join(unknown)}. Its settings are {', '.join(known)}.")
    settings = replace(presets[preset], **overrides)
    if "steps" not in overrides:
        settings = replace(settings, steps=settings.steps_for(rows))
    if "warmup_steps" in overrides:
        return settings
    return replace(settings, warmup_steps=min(settings.warmup_steps, settings.steps // 10))
