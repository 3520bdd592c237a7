"""The Policy: a named list of steps, with its examples, its source and a fingerprint."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import polars as pl
import tomli_w

from kencorpus.digests import fingerprint
from kencorpus.errors import InputError
from kencorpus.languages import language_name
from kencorpus.normalizers import labelling
from kencorpus.normalizers.characters import compiled
from kencorpus.normalizers.conditions import Condition
from kencorpus.normalizers.consistency import check_steps, hides_markers
from kencorpus.normalizers.edits import Function
from kencorpus.normalizers.labelling import Label
from kencorpus.normalizers.released import FINGERPRINTS, released_name
from kencorpus.normalizers.step import Edit, Step, Texts, checked

FORMAT = 1

StepLike = Step | Callable[[str], str]


@dataclass(frozen=True)
class Example:
    """A text and what the policy must make of it: the label `expect`, the reason `rejected`, or both."""

    text: str
    expect: str | None = None
    _: KW_ONLY
    rejected: str | None = None
    flags: Texts | None = None
    why: str | None = None

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            if value is not None:
                object.__setattr__(self, key, checked(key, value, Texts if key == "flags" else str))
        if self.expect is None and self.rejected is None:
            raise InputError(f"The example {self.text!r} needs 'expect' (its label) or 'rejected' (its reason).")

    def failure(self, label: Label) -> str | None:
        """How the label differs from this example, if it does."""
        if label.rejected != self.rejected:
            return f"{self.text!r} is {_verdict(label.rejected)}, but should be {_verdict(self.rejected)}"
        if self.expect is not None and label.text != self.expect:
            return f"{self.text!r} gives {label.text!r}, but should give {self.expect!r}"
        if self.flags is not None and set(label.flags) != set(self.flags):
            return f"{self.text!r} has the flags {label.flags}, but should have {list(self.flags)}"
        return None


def _verdict(reason: str | None) -> str:
    return f"rejected as {reason}" if reason else "kept"


@dataclass(frozen=True, init=False, repr=False)
class Policy:
    """The rules that turn a raw transcript into a label.

    >>> from kencorpus.normalizers import Lowercase, Punctuation
    >>> Policy("mine/v1", [Lowercase(), Punctuation()]).apply("Ber, ahinya!")
    Label(text='ber ahinya', rejected=None, flags=[], steps=['lowercase', 'punctuation'])
    """

    name: str
    steps: tuple[Step, ...]
    language: str | None
    description: str
    source: str
    assumptions: tuple[str, ...]
    examples: tuple[Example, ...]

    def __init__(
        self,
        name: str,
        steps: Iterable[StepLike],
        *,
        language: str | None = None,
        description: str = "",
        source: str = "",
        assumptions: Texts = (),
        examples: Iterable[Example] = (),
    ) -> None:
        vars(self).update(
            name=checked("name", name, str),
            steps=tuple(map(_as_step, steps)),
            language=None if language is None else language_name(checked("language", language, str)),
            description=checked("description", description, str),
            source=checked("source", source, str),
            assumptions=checked("assumptions", assumptions, Texts),
            examples=tuple(examples),
        )
        check_steps(self.steps)
        self._check_name()

    def __repr__(self) -> str:
        return f"<Policy {self.name} {self.fingerprint}{'' if self.frozen else ', not frozen'}>"

    def __hash__(self) -> int:
        return hash((self.name, self.fingerprint))

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the steps, their versions and their parameters. Names, notes and examples do not count."""
        return fingerprint([[step.kind, step.version, step.parameters] for step in self.steps])

    @property
    def frozen(self) -> bool:
        """Whether the fingerprint fixes every label, which it cannot with a Python function among the steps."""
        return not any(isinstance(step, Function) for step in self.steps)

    @property
    def alphabet(self) -> str | None:
        """The letters that labels are expected to hold, if the policy has a rule on them."""
        conditions = (step for step in self.steps if isinstance(step, Condition))
        return next((step.letters_outside for step in conditions if step.letters_outside), None)

    def apply(self, text: str | None) -> Label:
        """Label one text."""
        return labelling.label_text(self.steps, text)

    def label(self, texts: pl.Series | Iterable[str | None]) -> pl.DataFrame:
        """Label many texts: one row each, with the columns `text`, `rejected`, `flags` and `steps`."""
        return labelling.label_column(self.steps, labelling.as_column(texts))

    def explain(self, text: str) -> pl.DataFrame:
        """One row a step: its `name` and `kind`, whether it `fired`, and the `text` after it."""
        runs = self.apply(text).rejected not in (labelling.EMPTY, labelling.OVER_LIMIT)
        traced = labelling.trace(self.steps, labelling.as_text(text)) if runs else ()
        rows = [(step.name, step.kind, fired, after) for step, fired, after in traced]
        schema = {"name": pl.String, "kind": pl.String, "fired": pl.Boolean, "text": pl.String}
        return pl.DataFrame(rows, schema=schema, orient="row")

    def failed_examples(self) -> list[str]:
        """A line for each of the policy's examples that does not hold."""
        return [failure for each in self.examples if (failure := each.failure(self.apply(each.text)))]

    def extend(
        self,
        name: str,
        *steps: StepLike,
        before: str | None = None,
        after: str | None = None,
        replaces: str | None = None,
        without: Texts = (),
        **notes: Any,
    ) -> "Policy":
        """A new policy with these steps added, and the steps named in `without` left out.

        `before`, `after` or `replaces` names the step where they go. `notes` are as for a new Policy.
        """
        placed = steps_without(self.steps, without)
        placed = place(placed, [_as_step(step) for step in steps], before=before, after=after, replaces=replaces)
        return Policy(name, placed, **{"language": self.language, "source": f"Extends {self.name}.", **notes})

    def to_dict(self) -> dict[str, Any]:
        """The whole policy as plain data, needing no other file."""
        examples = [{key: value for key, value in vars(each).items() if value is not None} for each in self.examples]
        notes = {key: getattr(self, key) for key in ("language", "description", "source", "assumptions")}
        return {
            "format": FORMAT,
            "name": self.name,
            "fingerprint": self.fingerprint,
            **{key: value for key, value in notes.items() if value},
            "steps": [step.record for step in self.steps],
            "examples": examples,
        }

    def to_toml(self) -> str:
        """A policy file that loads back to the same name and fingerprint."""
        record = self.to_dict()
        # Written as sections, not inline, so that people can add their own.
        sections = [(key, entry) for key in ("steps", "examples") for entry in record.pop(key)]
        return tomli_w.dumps(record) + "".join(_section(key, entry) for key, entry in sections)

    def _check_name(self) -> None:
        if not compiled(r"[A-Za-z0-9][A-Za-z0-9._/+-]{0,99}").fullmatch(self.name):
            raise InputError(f"'name' is {self.name!r:.60}. Allowed: up to 100 of a-z, A-Z, 0-9 and . _ / + -")
        shipped = released_name(self.name)
        if shipped and (self.name, self.fingerprint) != (shipped, FINGERPRINTS[shipped]):
            raise InputError(
                f"The name '{self.name}' belongs to the shipped policy {shipped} ({FINGERPRINTS[shipped]}), and this "
                f"one ({self.fingerprint}) is not it. Give it a name of its own, such as 'my-lab/v1'."
            )


def place(
    steps: Sequence[Step],
    added: Sequence[Step],
    before: str | None = None,
    after: str | None = None,
    replaces: str | None = None,
) -> list[Step]:
    """Insert steps. With no place named, edits follow the last edit, so that the final checks see their result.

    A rule on markers goes where their brackets are still there.
    """
    places = {"before": before, "after": after, "replaces": replaces}
    given = [(key, name) for key, name in places.items() if name is not None]
    if len(given) > 1:
        raise InputError("Give only one of 'before', 'after' and 'replaces'.")
    if given:
        start = _position(steps, *given[0]) + (after is not None)
        return [*steps[:start], *added, *steps[start + (replaces is not None) :]]
    for index, earlier in enumerate(steps):
        if early := [step for step in added if hides_markers(earlier, step)]:
            return place([*steps[:index], *early, *steps[index:]], [step for step in added if step not in early])
    end = max((index + 1 for index, step in enumerate(steps) if isinstance(step, Edit)), default=0)
    last_edit = max((index + 1 for index, step in enumerate(added) if isinstance(step, Edit)), default=0)
    return [*steps[:end], *added[:last_edit], *steps[end:], *added[last_edit:]]


def steps_without(steps: Sequence[Step], names: Texts) -> list[Step]:
    dropped = {_position(steps, "without", name) for name in checked("without", names, Texts)}
    return [step for index, step in enumerate(steps) if index not in dropped]


def _position(steps: Sequence[Step], key: str, name: str) -> int:
    names = [step.name for step in steps]
    if name not in names:
        raise InputError(f"'{key}' names {name!r}, which is not a step. Allowed: {', '.join(names) or 'none yet'}.")
    return names.index(name)


def _as_step(step: StepLike) -> Step:
    if isinstance(step, Edit | Condition):
        return step
    if isinstance(step, type) or not callable(step):
        raise InputError(f"{step!r:.80} is not a step. Give one such as Lowercase(), or a function from text to text.")
    return Function(step)


def _section(key: str, entry: dict[str, Any]) -> str:
    plain = {name: value for name, value in entry.items() if not isinstance(value, dict)}
    tables = [f"[{key}.{name}]\n{tomli_w.dumps(value)}" for name, value in entry.items() if name not in plain]
    return f"\n[[{key}]]\n{tomli_w.dumps(plain)}{''.join(tables)}"
