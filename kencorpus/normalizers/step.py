"""The base classes of a policy's steps, and the checks of their parameters.

A step is a few parameters, stored as data, and one rule that works on a string or on a column. Its `gate` is a pattern
that finds the texts that it may apply to. Polars runs the gate on a column, so Python sees only those rows. Its
`trigger` does the same for one string, faster than a search could.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from re import Pattern
from types import MappingProxyType
from typing import Any, ClassVar, Literal, get_args, get_origin

import polars as pl

from kencorpus.errors import InputError
from kencorpus.normalizers.characters import compiled
from kencorpus.normalizers.containers import Normalizer

Texts = Sequence[str]
TextMap = Mapping[str, str]

_EXPECTED: dict[Any, str] = {
    str: "text in quotes",
    bool: "true or false",
    int: "a whole number",
    Texts: 'a list of non-empty texts, such as ["a", "b"]',
    TextMap: 'a table of texts with no empty key, such as { "a" = "b" }',
}


@dataclass(frozen=True, kw_only=True)
class Step(Normalizer):
    """One rule of a policy. `name` identifies the step in a label's `steps`.

    You can call a step in the same way as a policy. An edit gives the edited text, and a `Reject` step gives None for a
    text that it rejects. `version` increases if a release gives different labels for the same parameters.
    """

    kind: ClassVar[str]
    version: ClassVar[int] = 1
    trigger: ClassVar[str] = ""
    """@private A class of characters, if the step acts only on texts that have one of them."""
    only_removes: ClassVar[bool] = False
    """@private Whether the step adds no character but the space."""

    name: str = ""

    def __post_init__(self) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not field.default:
                object.__setattr__(self, field.name, checked(field.name, value, field.type))
        object.__setattr__(self, "name", self.name or self._default_name())

    def __getstate__(self) -> dict[str, Any]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {key: dict(value) if isinstance(value, Mapping) else value for key, value in values.items()}

    def _default_name(self) -> str:
        return self.kind

    @property
    def parameters(self) -> dict[str, Any]:
        """The parameters as plain data. Defaults are included, so that changing one would change fingerprints."""
        given = [field.name for field in fields(self) if getattr(self, field.name) or field.default]
        return {key: _as_data(getattr(self, key)) for key in given if key != "name"}

    @property
    def record(self) -> dict[str, Any]:
        """The step as a policy file holds it."""
        named = {} if self.name == self._default_name() else {"name": self.name}
        return {"step": self.kind, "version": self.version, **named, **self.parameters}

    @property
    @abstractmethod
    def gate(self) -> str:
        """A pattern, valid in `re` and in Polars, that is found in every text to which this step applies."""

    @abstractmethod
    def on_text(self, text: str) -> tuple[str, bool]:
        """The text after this step, and whether the step fired (changed, rejected or flagged it)."""

    @property
    @abstractmethod
    def when_triggered(self) -> Callable[[str], Any]:
        """@private For a text that may have the trigger: an edit's result, or whether a condition holds."""

    @abstractmethod
    def on_column(self, texts: pl.Series) -> tuple[pl.Series, pl.Series]:
        """The texts after this step, and the numbers of the rows on which it fired."""

    def _call_on_text(self, text: str) -> str | None:
        return self.on_text(text)[0]

    def _call_on_column(self, texts: pl.Series) -> pl.Series:
        return self.on_column(texts)[0]

    @cached_property
    def _gate(self) -> Pattern[str]:
        return compiled(self.gate)

    def _gated_rows(self, texts: pl.Series) -> pl.Series:
        return texts.str.contains(self.gate).arg_true()


@dataclass(frozen=True, kw_only=True)
class Edit(Step):
    """A step that rewrites text."""

    @abstractmethod
    def edit(self, text: str) -> str:
        """The text after this step."""

    def on_text(self, text: str) -> tuple[str, bool]:
        edited = self.edit(text) if self._gate.search(text) else text
        return edited, edited != text

    @property
    def when_triggered(self) -> Callable[[str], Any]:
        return self.edit if self.gate == self.trigger else lambda text: self.on_text(text)[0]

    def on_column(self, texts: pl.Series) -> tuple[pl.Series, pl.Series]:
        rows = self._gated_rows(texts)
        if rows.is_empty():
            return texts, rows
        before = texts.gather(rows)
        after = self._edit_many(before)
        return texts.clone().scatter(rows, after), rows.filter(after != before)

    def _edit_many(self, texts: pl.Series) -> pl.Series:
        """Call `edit` on each text. Steps that change most rows override this, and do the simple cases in Polars."""
        return pl.Series(list(map(self.edit, texts.to_list())), dtype=pl.String)

    def _redo_in_python(self, texts: pl.Series, edited: pl.Series, needs_python: pl.Series) -> pl.Series:
        rows = needs_python.arg_true()
        return edited.scatter(rows, Edit._edit_many(self, texts.gather(rows))) if len(rows) else edited


def collapse_spaces_if_edited(before: pl.Series, after: pl.Series) -> pl.Series:
    return after.str.replace_all("  +", " ").str.strip_chars(" ").zip_with(after != before, before)


def checked(key: str, value: Any, expected: Any) -> Any:
    """The value, made immutable, or an error that names the key and what it allows."""
    if get_origin(expected) is Literal:
        if value not in get_args(expected):
            raise InputError(f"'{key}' is {value!r}. Allowed: {', '.join(map(repr, get_args(expected)))}.")
        return value
    if expected in _EXPECTED and not _has_type(value, expected):
        raise InputError(f"'{key}' is {value!r:.80}, and must be {_EXPECTED[expected]}.")
    if expected == TextMap:
        return MappingProxyType(dict(value))
    return tuple(value) if expected == Texts else value


def _has_type(value: Any, expected: Any) -> bool:
    if expected == Texts:
        return isinstance(value, list | tuple) and all(isinstance(each, str) and each for each in value)
    if expected == TextMap:
        return (
            isinstance(value, Mapping) and _has_type(list(value), Texts) and all(type(v) is str for v in value.values())
        )
    return type(value) is expected and (expected is not int or value >= 0)


def _as_data(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, tuple) else value
