"""The settings of a build, with their types and valid values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, Literal, Self

import polars as pl
import pydantic

from kencorpus.audio.conversion import AudioFormat
from kencorpus.errors import InputError
from kencorpus.ledgers.decisions import OwnRule
from kencorpus.ledgers.schema import DEFAULT_MAX_DURATION, DEFAULT_PROMPT, TEST, TRAIN, VALIDATION, in_split_order
from kencorpus.ledgers.split_names import split_name

Format = Literal["nemo", "nemo-tarred", "lhotse", "audiofolder", "kaldi", "omnilingual"]
SpeakerOverlap = Literal["refuse", "drop", "allow"]

_DEFAULT_SHARES = {TRAIN: 0.8, VALIDATION: 0.1, TEST: 0.1}


def _no_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


_Positive = Annotated[float, pydantic.Field(gt=0), pydantic.BeforeValidator(_no_boolean)]
Hours = Annotated[_Positive, pydantic.Field(allow_inf_nan=False)]
Minutes = Hours
Whole = Annotated[int, pydantic.Field(ge=0), pydantic.BeforeValidator(_no_boolean)]


class Checked(pydantic.BaseModel):
    """Settings whose errors name the key and what it allows."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, arbitrary_types_allowed=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], file: str | None = None) -> Self:
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(str(part) for part in fault["loc"] if "[" not in str(part))
            message = fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "extra_forbidden":
                message = f"there is no key {key!r}. Use: {', '.join(cls.file_keys())}"
            elif key:
                given = "" if fault["type"] == "missing" else f", not {fault['input']!r}"
                message = f"{key}: {message}{given}"
            raise InputError(f"{file}: {message}." if file else f"{message}.") from error

    @classmethod
    def file_keys(cls) -> list[str]:
        """The keys that a file may set."""
        return [name for name, about in cls.model_fields.items() if not about.exclude]

    @property
    def stated(self) -> dict[str, Any]:
        """The values that were given, and not left to their defaults."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def updated(self, **changes: Any) -> Self:
        """A copy with these values changed. A value of None is ignored."""
        return self.parse(self.stated | {name: value for name, value in changes.items() if value is not None})


class Rules(Checked):
    """The rules that every export applies to its rows."""

    max_duration: _Positive = DEFAULT_MAX_DURATION
    cap_test: bool = False
    speaker_overlap: SpeakerOverlap = "refuse"
    repair: bool = True

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "Rules":
        """Take the rules from other options, or from the settings that a build recorded."""
        values = {name: settings[name] for name in Rules.model_fields if name in settings}
        return Rules.parse({name: math.inf if value is None else value for name, value in values.items()})

    @classmethod
    def strictest(cls, several: Sequence["Rules"]) -> "Rules":
        """The rules for joined corpora. A given value replaces a default. `allow` holds only if all have it."""

        def stated(name: str) -> list[Any]:
            return [rules.stated[name] for rules in several if name in rules.stated]

        overlaps = [rules.speaker_overlap for rules in several]
        return Rules().updated(
            max_duration=min(stated("max_duration"), default=None),
            cap_test=max(stated("cap_test"), default=None),
            speaker_overlap=min(overlaps, key=("drop", "refuse", "allow").index),
            repair=min(stated("repair"), default=None),
        )

    def to_dict(self) -> dict[str, Any]:
        """The rules as build.json records them, with None for no cap."""
        return {name: None if value == math.inf else value for name, value in self}

    def is_capped(self) -> pl.Expr:
        """Whether the duration cap applies to a row. By default it does not in test, which should be real speech."""
        return pl.col("split").is_in([TRAIN, VALIDATION]) | self.cap_test

    def is_too_long(self) -> pl.Expr:
        """@private Whether the cap drops a row."""
        return self.is_capped() & (pl.col("duration") > self.max_duration)


class Draw(Checked):
    """How new splits and a training sample are drawn."""

    shares: dict[str, float] | None = None
    disjoint_prompts: bool = False
    hours: Hours | None = None
    stratify: str | list[str] | None = None
    seed: Whole = 0

    @pydantic.field_validator("shares")
    @classmethod
    def _check_shares(cls, shares: dict[str, float] | None) -> dict[str, float] | None:
        named = {split_name(name): share for name, share in (shares or _DEFAULT_SHARES).items() if share != 0}
        is_whole = any(math.isclose(sum(named.values()), whole, rel_tol=0.011) for whole in (1, 100))
        if TRAIN not in named or min(named.values()) < 0 or not is_whole:
            raise ValueError(f"They must name train and add up to 1, as in {_DEFAULT_SHARES}")
        return shares and named

    @property
    def targets(self) -> dict[str, float]:
        """Each split's share of 1, from the least held out to the most."""
        shares = self.shares or _DEFAULT_SHARES
        return {split: shares[split] / sum(shares.values()) for split in in_split_order(pl.Series(list(shares)))}

    @property
    def is_train_only(self) -> bool:
        return list(self.targets) == [TRAIN]


class Output(Checked):
    """How a build is written."""

    format: Format = "nemo"
    audio_format: AudioFormat = "wav"
    prompt: str = DEFAULT_PROMPT
    seed: Whole = 0  # shuffles tarred shards and parquet files
    keep: Annotated[list[str], pydantic.BeforeValidator(_listed)] = pydantic.Field(default_factory=list)
    discard: Annotated[list[str], pydantic.BeforeValidator(_listed)] = pydantic.Field(default_factory=list)

    @pydantic.field_validator("prompt")
    @classmethod
    def _check_prompt(cls, prompt: str) -> str:
        if prompt.split() != [prompt]:
            raise ValueError("It must be one of the model's prompt keys, such as sw-KE")
        return prompt


@dataclass(frozen=True)
class AppliedReview:
    name: str
    sha256: str
    decisions: int
    last_round: int


@dataclass(frozen=True)
class LabelCheckSettings:
    aligner: str | None = None
    fingerprint: str | None = None
    drop: bool = False
    threshold: str = ""  # a clause that says which misfit was flagged, and why that one


@dataclass(frozen=True)
class VoiceCheckSettings:
    model: str  # its SHA-256
    drop: bool = False


@dataclass(frozen=True)
class SegmentSettings:
    aligner: str | None = None
    ctm: str | None = None
    fingerprint: str | None = None
    version: int = 1


@dataclass(frozen=True)
class SampleSettings:
    hours: float
    stratify: str | list[str] | None = None
    seed: int = 0


@dataclass(frozen=True)
class BuildSettings:
    """How a corpus was read, curated and written. A build stores this as the `settings` of build.json."""

    sources: Sequence[str] = ()
    read_as: Sequence[str] = ()
    language: str | Sequence[str] | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    recipe: str | None = None
    reviews: Sequence[AppliedReview] = ()
    drop: Sequence[OwnRule] = ()
    own_columns: Sequence[str] = ()
    resplit: Draw | None = None
    disjoint_prompts: bool = False
    check_voices: VoiceCheckSettings | None = None
    check_labels: LabelCheckSettings | None = None
    segment: SegmentSettings | None = None
    speaker_cap: float | None = None  # in minutes
    sample: SampleSettings | None = None
    concatenated: Sequence[dict[str, Any]] = ()  # the settings of each corpus that was joined, as they are stored
    rules: Rules = field(default_factory=Rules)
    output: Output = field(default_factory=Output)

    @classmethod
    def from_record(cls, record: Mapping[str, Any], file: str | None = None) -> "BuildSettings":
        output = {name: record[name] for name in Output.model_fields if name in record}
        try:
            return _settings_adapter().validate_python({**record, "rules": Rules.of(record), "output": output})
        except pydantic.ValidationError as error:
            raise InputError(
                f"The settings in {file} are damaged. Delete that file and run the build again."
            ) from error

    def to_record(self) -> dict[str, Any]:
        """Steps that did not run are left out. The rules and output options are keys beside the others."""
        record = _settings_adapter().dump_python(self, mode="json", exclude={"rules", "output"}, warnings=False)
        if self.resplit:
            record["resplit"] = self.resplit.model_dump(exclude={"hours"}) | {"shares": self.resplit.targets}
        always = ("sources", "read_as", "language", "columns", "recipe")
        stated = {name: value for name, value in record.items() if value or name in always}
        return (
            stated
            | self.rules.to_dict()
            | self.output.model_dump(exclude={"discard"} if self.output.keep else {"discard", "keep"})
        )


@cache
def _settings_adapter() -> pydantic.TypeAdapter[BuildSettings]:
    return pydantic.TypeAdapter(BuildSettings)
