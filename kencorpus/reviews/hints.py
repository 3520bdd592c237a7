"""A policy's reasons to reject a text, as patterns that the page can try on a correction while it is typed.

They only hint, and the build decides. Loops, users' own patterns and the steps not named here are left out.
"""

import re
from typing import Any

from kencorpus.ledgers.reasons import REASONS
from kencorpus.normalizers import (
    Apostrophes,
    Characters,
    Lowercase,
    Markers,
    Policy,
    Punctuation,
    Reject,
    Step,
    marker_pattern,
)
from kencorpus.normalizers.characters import literal

_LETTER = r"[\p{L}\p{M}]"


def hint_steps(policy: Policy) -> list[dict[str, Any]]:
    """Each has a JavaScript `pattern`, and one of `rejects`, `becomes` and `map`, or else it lowers the case."""
    steps = (step for step in map(_hint_step, policy.steps) if step)
    return [step | {"pattern": re.sub(r"\\U([0-9A-Fa-f]{8})", r"\\u{\1}", step["pattern"])} for step in steps]


def _hint_step(step: Step) -> dict[str, Any] | None:
    match step:
        case Lowercase():
            return {"pattern": ".+"}
        case Apostrophes():
            return {"pattern": step.gate, "becomes": "'"}
        case Markers():
            return {"pattern": marker_pattern([*step.names, *step.mistyped]), "becomes": " "}
        case Punctuation():
            return {"pattern": r"[^\p{L}\p{M}\p{N} '\-]", "becomes": step.replace_with}
        case Characters():
            return {"pattern": _in_native_words(step.gate, step.except_words_with), "map": dict(step.map)}
        case Reject() if not step.pattern and step.has != "loop":
            _, meaning = REASONS.get(step.code, (None, step.code.replace("_", " ")))
            return {"pattern": _condition(step), "rejects": meaning}
    return None


def _condition(step: Reject) -> str:
    if step.phrases:
        return f"(?<![^ ]){step.gate}(?![^ ])"
    if step.letters_outside:
        return f"(?![{literal(step.letters_outside)}]){_LETTER}"
    return _in_native_words(step.gate, step.except_words_with)


def _in_native_words(pattern: str, foreign_letters: str) -> str:
    if not foreign_letters:
        return pattern
    foreign = f"[{literal(foreign_letters)}]"
    return f"{pattern}(?<!{foreign}{_LETTER}*)(?!{_LETTER}*{foreign})"
