"""Whisper's training settings. The default preset is Kipkemboi's recipe for Kalenjin."""

import math
from dataclasses import dataclass
from typing import ClassVar

from kencorpus.errors import InputError
from kencorpus.models.settings import Settings

WINDOW_SECONDS = 30.0


@dataclass(frozen=True, kw_only=True)
class WhisperSettings(Settings):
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

    @property
    def batch(self) -> float:
        return self.batch_size

    def steps_for(self, rows: int) -> int:
        return math.ceil(self.epochs * rows / self.step_size)


PRESETS = {"default": WhisperSettings()}
