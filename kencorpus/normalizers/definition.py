"""A policy is a named list of steps, with examples and a fingerprint. Its steps are checked against each other."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import polars as pl
import tomli_w

from kencorpus.base.files import fingerprint
from kencorpus.errors import InputError
from kencorpus.languages import LANGUAGES, known_language, language_name
from kencorpus.normalizers import edits, labelling
from kencorpus.normalizers.characters import LETTER_OR_MARK, compiled, lower, normalize
from kencorpus.normalizers.conditions import Condition, Flag
from kencorpus.normalizers.labelling import MAX_STEPS, Label
from kencorpus.normalizers.step import Edit, Step, Texts, checked

# The shipped policies. A released name keeps its fingerprint for ever, so any change needs a new name.
FINGERPRINTS = {
    **{f"{each.name}/{name}": pin for each in LANGUAGES.values() for name, pin in each.policies.items()},
    "generic/standard-v1": "d9ac73355ce9ba74",
    "generic/standard-v2": "22d0b572a841f615",
    "none": "4f53cda18c2baa0c",
}

_MAX_GATE_LENGTH = 200_000  # well within what Polars will compile

FORMAT = 1
# What a policy says besides its steps. None of it changes a label or the fingerprint.
NOTES = ("language", "same_sounds", "description", "source", "assumptions")

_StepLike = Step | Callable[[str], str]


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
            return f"{self.text!r} is {_outcome(label.rejected)}, but should be {_outcome(self.rejected)}"
        if self.expect is not None and label.text != self.expect:
            return f"{self.text!r} gives {label.text!r}, but should give {self.expect!r}"
        if self.flags is not None and set(label.flags) != set(self.flags):
            return f"{self.text!r} has the flags {label.flags}, but should have {list(self.flags)}"
        return None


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
    same_sounds: tuple[tuple[str, ...], ...]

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
        """
        Args:
            alphabet: The letters of its language. This adds the flag `outside_alphabet`, or replaces that step.
            same_sounds: Groups of letters that writers interchange, for lenient scores and spelling suggestions.
        """
        vars(self).update(
            name=checked("name", name, str),
            steps=tuple(_with_alphabet(list(map(_as_step, steps)), alphabet)),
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

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the steps, their versions and their parameters. Names, notes and examples do not count."""
        return fingerprint([[step.kind, step.version, step.parameters] for step in self.steps])

    @property
    def frozen(self) -> bool:
        """Whether the fingerprint fixes every label, which it cannot with a Python function among the steps."""
        return not any(isinstance(step, edits.Function) for step in self.steps)

    @property
    def alphabet(self) -> str | None:
        """The letters that labels are expected to hold, if the policy has a rule on them."""
        conditions = (step for step in reversed(self.steps) if isinstance(step, Condition))
        return next((step.letters_outside for step in conditions if step.letters_outside), None)

    def apply(self, text: str | None) -> Label:
        """Label one text."""
        return labelling.label_text(self.steps, text)

    def label(self, texts: pl.Series | Iterable[str | None]) -> pl.DataFrame:
        """Label many texts: one row each, with the columns `text`, `rejected`, `flags` and `steps`."""
        return labelling.label_column(self.steps, labelling.as_column(texts))

    def explain(self, text: str) -> pl.DataFrame:
        """One row a step: its `name` and `kind`, whether it `fired`, and the `text` after it."""
        rows = []
        if self.apply(text).rejected not in (labelling.EMPTY, labelling.OVER_LIMIT):
            text = labelling.as_text(text)
            for step in self.steps:
                text, fired = step.on_text(text)
                rows.append((step.name, step.kind, fired, text))
        schema = {"name": pl.String, "kind": pl.String, "fired": pl.Boolean, "text": pl.String}
        return pl.DataFrame(rows, schema=schema, orient="row")

    def failed_examples(self) -> list[str]:
        """A line for each of the policy's examples that does not hold."""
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

        `before`, `after` or `replaces` names the step where they go. `notes` are as for a new Policy.
        """
        placed = steps_without(self.steps, without)
        placed = insert_steps(placed, [_as_step(step) for step in steps], before=before, after=after, replaces=replaces)
        inherited = {"language": self.language, "same_sounds": self.same_sounds, "source": f"Extends {self.name}."}
        notes = inherited | notes
        return Policy(name, placed, **notes)

    def to_dict(self) -> dict[str, Any]:
        """The whole policy as plain data, needing no other file."""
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
        """A policy file that loads back to the same name and fingerprint."""
        record = self.to_dict()
        # Written as sections, not inline, so that people can add their own.
        sections = [(key, entry) for key in ("steps", "examples") for entry in record.pop(key)]
        return tomli_w.dumps(record) + "".join(_toml_section(key, entry) for key, entry in sections)

    def _check_name(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._/+-]{0,99}", self.name):
            raise InputError(f"'name' is {self.name!r:.60}. Allowed: up to 100 of a-z, A-Z, 0-9 and . _ / + -")
        shipped = released_name(self.name)
        if shipped and (self.name, self.fingerprint) != (shipped, FINGERPRINTS[shipped]):
            raise InputError(
                f"The name '{self.name}' belongs to the shipped policy {shipped} ({FINGERPRINTS[shipped]}), and this "
                f"one ({self.fingerprint}) is not it. Give it a name of its own, such as 'my-lab/v1'."
            )


def released_name(name: str, standard: int = -1) -> str | None:
    """The shipped policy that a name means, if any. For a language, `standard` indexes its standard policies.

    >>> [released_name(name) for name in ("Kikuyu", "luo", "KLN/Clean-v3", "none", "mine/v1")]
    ['kikuyu/standard-v2', 'dholuo/standard-v2', 'kalenjin/clean-v3', 'none', None]
    """
    language, slash, rest = name.strip().lower().partition("/")
    language = known_language(language) or language
    standards = [each for each in FINGERPRINTS if each.startswith(f"{language}/standard-")]
    full_name = standards[standard] if standards and not slash else f"{language}{slash}{rest}"
    return full_name if full_name in FINGERPRINTS else None


def insert_steps(
    steps: Sequence[Step],
    added: Sequence[Step],
    before: str | None = None,
    after: str | None = None,
    replaces: str | None = None,
) -> list[Step]:
    """Insert steps. By default, edits go after the last edit, so that the final checks see their result.

    A rule on markers goes before the first step that removes their brackets.
    """
    places = {"before": before, "after": after, "replaces": replaces}
    given = [(key, name) for key, name in places.items() if name is not None]
    if len(given) > 1:
        raise InputError("Give only one of 'before', 'after' and 'replaces'.")
    if given:
        start = _position(steps, *given[0]) + (after is not None)
        return [*steps[:start], *added, *steps[start + (replaces is not None) :]]
    for index, earlier in enumerate(steps):
        if early := [step for step in added if _hides_markers(earlier, step)]:
            return insert_steps([*steps[:index], *early, *steps[index:]], [step for step in added if step not in early])
    end = max((index + 1 for index, step in enumerate(steps) if isinstance(step, Edit)), default=0)
    last_edit = max((index + 1 for index, step in enumerate(added) if isinstance(step, Edit)), default=0)
    return [*steps[:end], *added[:last_edit], *steps[end:], *added[last_edit:]]


def steps_without(steps: Sequence[Step], names: Texts) -> list[Step]:
    dropped = {_position(steps, "without", name) for name in checked("without", names, Texts)}
    return [step for index, step in enumerate(steps) if index not in dropped]


def _outcome(reason: str | None) -> str:
    return f"rejected as {reason}" if reason else "kept"


def _as_step(step: _StepLike) -> Step:
    if isinstance(step, Edit | Condition):
        return step
    if isinstance(step, type) or not callable(step):
        raise InputError(f"{step!r:.80} is not a step. Give one such as Lowercase(), or a function from text to text.")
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
        raise InputError(f"'same_sounds' has {repeated[0]!r} twice. Put all the letters that it is like in one group.")
    return sounds


def _check_steps(steps: Sequence[Step]) -> None:
    if len(steps) > MAX_STEPS:
        raise InputError(f"A policy has at most {MAX_STEPS} steps, not {len(steps)}. Merge some maps.")
    if large := [step.name for step in steps if len(step.gate) > _MAX_GATE_LENGTH]:
        raise InputError(f"Step '{large[0]}' lists too many texts. Split it, or use a words step, which has no limit.")
    for name, count in Counter(step.name for step in steps).items():
        if count > 1:
            raise InputError(f"Two steps are called '{name}'. Give one a 'name' of its own, or say that it 'replaces'.")
    if any(isinstance(step, edits.Mojibake) != (step.name == edits.Mojibake.kind) for step in steps):
        raise InputError("The mojibake step, and no other, must be called 'mojibake': the ledger counts repairs by it.")
    for index, step in enumerate(steps):
        if hiding := [earlier.name for earlier in steps[:index] if _hides_markers(earlier, step)]:
            raise InputError(
                f"Step '{step.name}' looks for markers that cannot occur after step '{hiding[0]}'. "
                "Put it before that one."
            )
    _check_that_rules_can_match(steps)


def _hides_markers(earlier: Step, step: Step) -> bool:
    """Whether `earlier` removes the brackets of a marker that `step` looks for.

    A markers step may repeat the names of an earlier one, since the markers are removed in either case.
    """
    if isinstance(earlier, edits.Markers) and isinstance(step, edits.Markers):
        return False
    names = step.names if isinstance(step, edits.Markers) else step.markers if isinstance(step, Condition) else ()
    may_hide = edits.Punctuation | edits.Characters | edits.Markers
    return isinstance(earlier, may_hide) and any("[" not in earlier.edit(f"[{name}]") for name in names)


def _check_that_rules_can_match(steps: Sequence[Step]) -> None:
    """Refuse a rule that can never match, such as one on `Eng’` or `%` after capitals and symbols are removed."""
    in_force: list[Edit] = []
    for step in steps:
        for earlier, text in ((earlier, text) for earlier in in_force for text in _sought_texts(step)):
            if not _can_occur_after(text, earlier, step):
                rewrite = f"Write it as {written!r}, or put" if (written := earlier.edit(text)) else "Put"
                raise InputError(
                    f"Step '{step.name}' looks for {text!r}, which cannot occur after step '{earlier.name}'. "
                    f'{rewrite} the step before that one, with before = "{earlier.name}".'
                )
        in_force = [earlier for earlier in in_force if not _may_undo(step, earlier)]
        if isinstance(step, edits.Lowercase | edits.Apostrophes | edits.UnicodeForm | edits.Punctuation):
            in_force.append(step)


def _sought_texts(step: Step) -> Sequence[str]:
    if isinstance(step, edits.Characters | edits.Words):
        return list(step.map)
    return [*step.contains, *step.phrases] if isinstance(step, Condition) else []


def _can_occur_after(text: str, earlier: Edit, step: Step) -> bool:
    if earlier.edit(text) == text:
        return True
    # Inside a word, punctuation may be kept that would be removed on its own: the hyphen of `-inĩ`, the point of `.5`.
    is_part = isinstance(step, edits.Characters) or (isinstance(step, Condition) and bool(step.contains))
    in_words = (f"{before}{text}{after}" for before in "a1" for after in "a1")
    return isinstance(earlier, edits.Punctuation) and is_part and any(text in earlier.edit(word) for word in in_words)


def _may_undo(step: Step, earlier: Edit) -> bool:
    if isinstance(step, edits.Characters | edits.Words):
        return any(earlier.edit(value) != value for value in step.map.values())
    are_both_forms = isinstance(step, edits.UnicodeForm) and isinstance(earlier, edits.UnicodeForm)
    return are_both_forms or isinstance(step, edits.Function | edits.Mojibake)


def _position(steps: Sequence[Step], key: str, name: str) -> int:
    names = [step.name for step in steps]
    if name not in names:
        raise InputError(f"'{key}' names {name!r}, which is not a step. Allowed: {', '.join(names) or 'none yet'}.")
    return names.index(name)


def _toml_section(key: str, entry: dict[str, Any]) -> str:
    plain = {name: value for name, value in entry.items() if not isinstance(value, dict)}
    tables = [f"[{key}.{name}]\n{tomli_w.dumps(value)}" for name, value in entry.items() if name not in plain]
    return f"\n[[{key}]]\n{tomli_w.dumps(plain)}{''.join(tables)}"
