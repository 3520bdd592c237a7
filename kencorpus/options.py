"""The options of `build`, the same in Python, on the command line and in a recipe."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import pydantic

from kencorpus.audio.conversion import AudioFormat
from kencorpus.curation.rules import Rules, SpeakerOverlap
from kencorpus.errors import InputError
from kencorpus.exports.formats import Format
from kencorpus.exports.writing import Output
from kencorpus.normalizers import Policy
from kencorpus.schema import DEFAULT_MAX_DURATION, DEFAULT_PROMPT

_NEEDS = {
    "shares": ("resplit",),
    "disjoint_prompts": ("resplit",),
    "stratify": ("resplit", "hours"),
    "aligner": ("segment",),
    "ctm": ("segment",),
}


class Checked(pydantic.BaseModel):
    """Settings whose errors name the key and what it allows."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str) -> Self:
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(str(part) for part in fault["loc"] if "[" not in str(part))
            if fault["type"] == "extra_forbidden":
                raise InputError(f"{where}: there is no key {key!r}. Use: {', '.join(cls.model_fields)}.") from error
            message = fault["msg"].removeprefix("Value error, ")
            if not key:
                raise InputError(f"{where}: {message}.") from error
            given = "" if fault["type"] == "missing" else f", not {fault['input']!r}"
            raise InputError(f"{where}: {key}: {message}{given}.") from error


class BuildOptions(Checked):
    language: str | None = None
    columns: dict[str, str] = pydantic.Field(default_factory=dict)
    policy: str | Path | pydantic.InstanceOf[Policy] | None = None
    reviews: Path | list[Path] | None = None

    repair: bool = True
    max_duration: float = pydantic.Field(DEFAULT_MAX_DURATION, gt=0)
    cap_test: bool = False
    speaker_overlap: SpeakerOverlap = "refuse"

    resplit: bool = False
    shares: dict[str, float] | None = None
    disjoint_prompts: bool = False
    hours: float | None = pydantic.Field(None, gt=0, allow_inf_nan=False)
    stratify: str | list[str] | None = None
    seed: int = pydantic.Field(0, ge=0)

    segment: bool = False
    aligner: str | Path | None = None
    ctm: Path | None = None

    format: Format = "nemo"
    audio_format: AudioFormat = "wav"
    prompt: str = DEFAULT_PROMPT

    cache: Path | None = None
    workers: int | None = pydantic.Field(None, ge=1)
    scheduler: Any = None

    @pydantic.field_validator("max_duration", "hours", "seed", "workers", mode="before")
    @classmethod
    def _refuse_booleans(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise ValueError("Input should be a number")
        return value

    @pydantic.model_validator(mode="after")
    def _refuse_idle_options(self) -> Self:
        for name, needs in _NEEDS.items():
            if getattr(self, name) and not any(getattr(self, other) for other in needs):
                raise ValueError(f"{name} does nothing without {' or '.join(needs)}")
        return self

    @property
    def review_files(self) -> list[Path]:
        return [self.reviews] if isinstance(self.reviews, Path) else self.reviews or []

    @property
    def rules(self) -> Rules:
        return Rules(self.max_duration, self.cap_test, self.speaker_overlap, self.repair)

    @property
    def output(self) -> Output:
        return Output(self.format, self.audio_format, self.prompt, self.seed)
