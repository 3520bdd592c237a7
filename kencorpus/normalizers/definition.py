"""A policy is a named list of steps, with examples and a fingerprint. Its steps are checked against each other."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, overload

import polars as pl
import tomli_w
from rapidfuzz.distance import Levenshtein

from kencorpus.base.files import fingerprint
from kencorpus.errors import InputError
from kencorpus.languages import LANGUAGES, known_language, language_name
from kencorpus.normalizers import edits, labelling
from kencorpus.normalizers.characters import LETTER_OR_MARK, compiled, lower, normalize
from kencorpus.normalizers.conditions import Condition, Flag
from kencorpus.normalizers.containers import Column, Normalizer, as_column, as_text
from kencorpus.normalizers.labelling import MAX_STEPS, Label
from kencorpus.normalizers.placement import check_order, insert_steps, numbered, steps_without
from kencorpus.normalizers.step import Edit, Step, Texts, checked

# The shipped policies. A released name keeps its fingerprint for ever, so any change needs a new name.
FINGERPRINTS = {
    **{f"{each.name}/{name}": pin for each in LANGUAGES.values() for name, pin in each.policies.items()},
    "generic/standard-v1": "d9ac73355ce9ba74",
    "generic/standard-v2": "22d0b572a841f615",
    "generic/standard-v3": "eb60b08f4bf50a8b",
    "none": "4f53cda18c2baa0c",
}

_MAX_GATE_LENGTH = 200_000  # well within what Polars will compile

FORMAT = 2
# The other keys of a policy. None of them changes a label or the fingerprint.
NOTES = ("language", "same_sounds", "description", "source", "assumptions")

_StepLike = Normalizer | Callable[[str], str]


@dataclass(frozen=True)
class Example:
    """A test case for a policy: a text, with the expected label (`expect`), rejection reason (`rejected`) or both."""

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
            raise InputError(
                f"The example {self.text!r} needs 'expect' (the expected label) or 'rejected' (the expected reason)."
            )

    def failure(self, label: Label) -> str | None:
        """How the label differs from this example, if it does."""
        if label.rejected != self.rejected:
            return f"{self.text!r} is {_outcome(label.rejected)}, but should be {_outcome(self.rejected)}"
        if self.expect is not None and label.text != self.expect:
            return f"{self.text!r} gives {label.text!r}, but should give {self.expect!r}"
        if self.flags is not None and set(label.flags) != set(self.flags):
            return f"{self.text!r} has the flags {label.flags}, but should have {list(self.flags)}"
        return None


@dataclass(frozen=True, init=False, repr=False)
class Policy(Normalizer):
    """The rules that turn a raw transcript into a label. Call it on a text, or on a list or a column of texts.

    Each item of `steps` is a step, a function from text to text, or another policy. `alphabet` lists the letters of the
    language, and a label with any other letter gets the flag `outside_alphabet`. `same_sounds` lists groups of letters
    that writers use for the same sound. Lenient scores and spelling suggestions use those groups.

    >>> from kencorpus.normalizers import Lowercase, Punctuation
    >>> mine = Policy("mine/v1", [Lowercase(), Punctuation()])
    >>> mine(["Ber, ahinya!", "..."])
    ['ber ahinya', None]
    >>> mine.apply("Ber, ahinya!")
    Label(text='ber ahinya', rejected=None, flags=[], steps=['lowercase', 'punctuation'])
    """

    name: str
    steps: tuple[Step, ...]
    language: str | None
    description: str
    source: str
    assumptions: tuple[str, ...]
    examples: tuple[Example, ...]
    same_sounds: tuple[tuple[str, ...], ...]
    earlier_readings: ClassVar[tuple["Policy", ...]] = ()
    """@private What the same file meant in earlier releases, if it names neither its format nor its parent in full."""

    def __init__(
        self,
        name: str,
        steps: Iterable[_StepLike],
        *,
        language: str | None = None,
        description: str = "",
        source: str = "",
        assumptions: Texts = (),
        examples: Iterable[Example] = (),
        alphabet: str | Texts | None = None,
        same_sounds: Sequence[Texts] = (),
    ) -> None:
        vars(self).update(
            name=checked("name", name, str),
            steps=tuple(numbered(_with_alphabet(_as_steps(steps), alphabet))),
            language=None if language is None else language_name(checked("language", language, str)),
            description=checked("description", description, str),
            source=checked("source", source, str),
            assumptions=checked("assumptions", assumptions, Texts),
            examples=tuple(examples),
            same_sounds=_checked_sounds(same_sounds),
        )
        _check_steps(self.steps)
        self._check_name()

    def __repr__(self) -> str:
        return f"<Policy {self.name} {self.fingerprint}{'' if self.frozen else ', not frozen'}>"

    def __hash__(self) -> int:
        return hash((self.name, self.fingerprint))

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the steps, their versions and their parameters. Names, notes and examples do not affect it."""
        return fingerprint([[step.kind, step.version, step.parameters] for step in self.steps])

    @property
    def frozen(self) -> bool:
        """Whether the same fingerprint guarantees the same labels. It does not if a step is a Python function."""
        return not any(isinstance(step, edits.Function) for step in self.steps)

    @property
    def alphabet(self) -> str | None:
        """The letters that the policy expects in labels, or None if it does not check letters."""
        conditions = (step for step in reversed(self.steps) if isinstance(step, Condition))
        return next((step.letters_outside for step in conditions if step.letters_outside), None)

    def apply(self, text: str | None) -> Label:
        """Label one text. The result also has its rejection reason, its flags and the steps that changed it."""
        if not isinstance(text, str) and isinstance(text, Iterable | pl.Expr):
            raise InputError("This method takes one text. For many texts, use policy(texts) or policy.label(texts).")
        return self._labeller.label(as_text(text) or "")

    @overload
    def label(self, texts: pl.Expr) -> pl.Expr: ...
    @overload
    def label(self, texts: Column) -> pl.DataFrame: ...

    def label(self, texts: Column | pl.Expr) -> pl.DataFrame | pl.Expr:
        """Label many texts: one row each, with the columns `text`, `rejected`, `flags` and `steps`.

        A Polars expression gives a struct with those fields.
        """
        if isinstance(texts, pl.Expr):
            labels = pl.Struct(labelling.LABEL_COLUMNS)
            return texts.map_batches(lambda batch: self.label(batch).to_struct(), labels, is_elementwise=True)
        return labelling.label_column(self.steps, as_column(texts))

    @cached_property
    def _labeller(self) -> labelling.TextLabeller:
        return labelling.TextLabeller(self.steps)

    def _call_on_text(self, text: str) -> str | None:
        return self._labeller.accepted_text(text)

    def _call_on_column(self, texts: pl.Series) -> pl.Series:
        return self.label(texts).select(pl.when(pl.col("rejected").is_null()).then("text")).to_series()

    def explain(self, text: str) -> pl.DataFrame:
        """One row for each step: its `name`, its `kind`, whether it acted (`fired`), and the `text` after it."""
        rows = []
        if self.apply(text).rejected not in (labelling.EMPTY, labelling.OVER_LIMIT):
            text = as_text(text) or ""
            for step in self.steps:
                text, fired = step.on_text(text)
                rows.append((step.name, step.kind, fired, text))
        schema = {"name": pl.String, "kind": pl.String, "fired": pl.Boolean, "text": pl.String}
        return pl.DataFrame(rows, schema=schema, orient="row")

    def failed_examples(self) -> list[str]:
        """A message for each of the policy's examples that fails."""
        return [failure for each in self.examples if (failure := each.failure(self.apply(each.text)))]

    def extend(
        self,
        name: str,
        *steps: _StepLike,
        before: str | None = None,
        after: str | None = None,
        replaces: str | None = None,
        without: Texts = (),
        **notes: Any,
    ) -> "Policy":
        """A new policy with these steps added, and the steps named in `without` left out.

        `before`, `after` or `replaces` names the step where they go. Otherwise each new step goes in the last place
        where it can still have an effect. `notes` are the keyword arguments of `Policy`, such as `description`.
        """
        placed = steps_without(self.steps, without)
        placed = insert_steps(placed, _as_steps(steps), before=before, after=after, replaces=replaces)
        inherited = {"language": self.language, "same_sounds": self.same_sounds, "source": f"Extends {self.name}."}
        notes = inherited | notes
        return Policy(name, placed, **notes)

    def reading_nearest_to(self, built: "Policy") -> "Policy":
        """@private What its file meant when a build used it, even if the file has been edited a little since."""

        def differences(reading: Policy) -> int:
            return Levenshtein.distance(*([repr(step) for step in each.steps] for each in (reading, built)))

        return min((self, *self.earlier_readings), key=differences) if built.name == self.name else self

    def to_dict(self) -> dict[str, Any]:
        """The whole policy as plain data, including the steps of any policy that it extends."""
        examples = [{key: value for key, value in vars(each).items() if value is not None} for each in self.examples]
        notes = {key: getattr(self, key) for key in NOTES}
        return {
            "format": FORMAT,
            "name": self.name,
            "fingerprint": self.fingerprint,
            **{key: value for key, value in notes.items() if value},
            "steps": [step.record for step in self.steps],
            "examples": examples,
        }

    def to_toml(self) -> str:
        """The text of a policy file. Loading that file gives the same name and fingerprint."""
        record = self.to_dict()
        # Written as sections, not inline, so that people can add their own.
        sections = [(key, entry) for key in ("steps", "examples") for entry in record.pop(key)]
        return tomli_w.dumps(record) + "".join(_toml_section(key, entry) for key, entry in sections)

    def _check_name(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._/+-]{0,99}", self.name):
            raise InputError(
                f"'name' is {self.name!r:.60}. It must start with a letter or digit, and have at most 100 characters. "
                "Allowed: a-z, A-Z, 0-9 and . _ / + -"
            )
        shipped = released_name(self.name)
        if shipped and (self.name, self.fingerprint) != (shipped, FINGERPRINTS[shipped]):
            raise InputError(
                f"The name '{self.name}' belongs to the shipped policy {shipped} (fingerprint "
                f"{FINGERPRINTS[shipped]}), so your policy (fingerprint {self.fingerprint}) cannot use it. "
                "Choose another name, such as 'my-lab/v1'."
            )


def released_name(name: str, standard: int = -1) -> str | None:
    """The shipped policy that a name means, if any. For a language, `standard` indexes its standard policies.

    >>> [released_name(name) for name in ("Kikuyu", "luo", "KLN/Clean-v3", "none", "mine/v1")]
    ['kikuyu/standard-v3', 'dholuo/standard-v3', 'kalenjin/clean-v3', 'none', None]
    """
    language, slash, rest = name.strip().lower().partition("/")
    language = known_language(language) or language
    standards = [each for each in FINGERPRINTS if each.startswith(f"{language}/standard-")]
    full_name = standards[standard] if standards and not slash else f"{language}{slash}{rest}"
    return full_name if full_name in FINGERPRINTS else None


def _outcome(reason: str | None) -> str:
    return f"rejected as {reason}" if reason else "kept"


def _as_steps(steps: Iterable[_StepLike]) -> list[Step]:
    return [step for each in steps for step in (each.steps if isinstance(each, Policy) else [_as_step(each)])]


def _as_step(step: _StepLike) -> Step:
    if isinstance(step, Edit | Condition):
        return step
    if isinstance(step, type) or not callable(step):
        raise InputError(
            f"{step!r:.80} is not a step. Use a step such as Lowercase(), or a function from text to text."
        )
    return edits.Function(step)


def _with_alphabet(steps: list[Step], alphabet: str | Texts | None) -> list[Step]:
    if alphabet is None:
        return steps
    typed = alphabet if isinstance(alphabet, str) else "".join(checked("alphabet", alphabet, Texts))
    letters = compiled(LETTER_OR_MARK).findall(lower(normalize(edits.Apostrophes().edit(typed))))
    if not letters:
        raise InputError(f"'alphabet' is {alphabet!r:.60}, and must list the letters, as in \"abcdeĩ\".")
    rule = Flag("outside_alphabet", letters_outside="".join(sorted(set(letters))))
    return [*(step for step in steps if step.name != rule.name), rule]


def _checked_sounds(groups: Sequence[Texts]) -> tuple[tuple[str, ...], ...]:
    if not isinstance(groups, list | tuple) or any(not isinstance(g, list | tuple) or len(g) < 2 for g in groups):
        raise InputError(f"'same_sounds' is {groups!r:.60}, and must be a list of groups, such as [['l', 'r']].")
    sounds = tuple(tuple(lower(normalize(each)) for each in checked("same_sounds", group, Texts)) for group in groups)
    if repeated := [sound for sound, count in Counter(chain(*sounds)).items() if count > 1]:
        raise InputError(f"'same_sounds' has {repeated[0]!r} twice. Put all letters with the same sound in one group.")
    return sounds


def _check_steps(steps: Sequence[Step]) -> None:
    if len(steps) > MAX_STEPS:
        raise InputError(
            f"A policy can have at most {MAX_STEPS} steps, but this one has {len(steps)}. "
            "Combine several words or characters steps into one step with a larger map."
        )
    if large := [step.name for step in steps if len(step.gate) > _MAX_GATE_LENGTH]:
        raise InputError(f"Step '{large[0]}' lists too many texts. Divide it into several steps, or use a words step.")
    for name, count in Counter(step.name for step in steps).items():
        if count > 1:
            raise InputError(
                f"Two steps are called '{name}'. To keep both, give one of them a different 'name'. "
                f"To replace the first, add replaces = '{name}' to the second."
            )
    if any(isinstance(step, edits.Mojibake) != (step.name == edits.Mojibake.kind) for step in steps):
        raise InputError(
            "The mojibake step must have the name 'mojibake', and no other step may have that name. "
            "The ledger uses the name to count repairs."
        )
    check_order(steps)


def _toml_section(key: str, entry: dict[str, Any]) -> str:
    plain = {name: value for name, value in entry.items() if not isinstance(value, dict)}
    tables = [f"[{key}.{name}]\n{tomli_w.dumps(value)}" for name, value in entry.items() if name not in plain]
    return f"\n[[{key}]]\n{tomli_w.dumps(plain)}{''.join(tables)}"
