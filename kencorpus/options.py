"""The options of a build and their valid values, which are the same in Python, on the command line and in recipes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

import pydantic

from kencorpus.ledgers.settings import Draw, Minutes, Output, Rules, Whole
from kencorpus.normalizers import Policy

# These say where and how a build runs. They do not change its result.
MACHINE_OPTIONS = ("cache", "workers", "scheduler", "voice_model")

# The options that can be given together with a recipe that is a list of steps.
BESIDE_STEPS = (
    *(*Output.model_fields, *Rules.model_fields, *MACHINE_OPTIONS),
    *("reviews", "splits_from", "redraw", "freeze_test", "drop", "set", "different_speakers"),
)

# Each of these options has an effect only together with one of the options that it maps to.
NEEDS = {
    "shares": ("resplit",),
    "stratify": ("resplit", "hours"),
    "aligner": ("segment", "check_labels"),
    "ctm": ("segment",),
}
_OnePolicy = str | Path | pydantic.InstanceOf[Policy]


def _speaker_groups(given: Any) -> list[list[str]]:
    """Each group is a list of ids, or one string with commas between the ids. A list of single ids is one group."""
    listed = list(given) if isinstance(given, list | tuple) else [given]
    if all(not isinstance(each, list | tuple) and "," not in str(each) for each in listed):
        listed = [listed] if listed else []
    groups = [each if isinstance(each, list | tuple) else str(each).split(",") for each in listed]
    named = [[str(name).strip() for name in group] for group in groups]
    if any(len(set(group)) < 2 for group in named):
        raise ValueError("Give two or more speaker ids with commas between them, as in 12,47")
    return named


SpeakerGroups = Annotated[list[list[str]], pydantic.BeforeValidator(_speaker_groups)]
DifferentSpeakers = str | Sequence[str | Sequence[str]] | None


class BuildOptions(Output, Draw, Rules):
    """All the options of `build`, which describes them."""

    language: str | list[str] | None = None
    columns: dict[str, str] = pydantic.Field(default_factory=dict)
    policy: _OnePolicy | dict[str, _OnePolicy] | None = None
    reviews: Path | list[Path] | None = None
    resplit: bool = False
    splits_from: Path | None = None
    redraw: bool = False
    freeze_test: bool = False
    drop: dict[str, str] = pydantic.Field(default_factory=dict)
    set: dict[str, str] = pydantic.Field(default_factory=dict)

    speaker_cap: Minutes | None = None

    check_voices: bool = False
    different_speakers: SpeakerGroups = pydantic.Field(default_factory=list)
    voice_model: Path | None = None

    check_labels: bool = False
    segment: bool = False
    aligner: str | Path | None = None
    ctm: Path | None = None

    cache: Path | None = None
    workers: Annotated[Whole, pydantic.Field(ge=1)] | None = None
    scheduler: Any = None

    @pydantic.model_validator(mode="after")
    def _refuse_options_without_effect(self) -> Self:
        for name, needs in NEEDS.items():
            if getattr(self, name) and not any(getattr(self, other) for other in needs):
                raise ValueError(f"The option {name} does nothing without {' or '.join(needs)}")
        return self

    @property
    def review_files(self) -> list[Path]:
        return [self.reviews] if isinstance(self.reviews, Path) else self.reviews or []

    @property
    def rules(self) -> Rules:
        return Rules.of(self.stated)

    @property
    def draw(self) -> Draw:
        return Draw.parse({name: value for name, value in self if name in Draw.model_fields})

    @property
    def output(self) -> Output:
        return Output.parse({name: value for name, value in self if name in Output.model_fields})
