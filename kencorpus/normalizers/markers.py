"""Transcribers' markers, such as `[cs]` and `<UNK>`, as they are really typed and mistyped.

Every repeat in these patterns is bounded or cannot fail, so a search takes linear time.
"""

from collections.abc import Sequence

from kencorpus.errors import InputError
from kencorpus.normalizers.characters import WORD_CHARACTER, compiled, literal

BRACKET = r"[\[\](<{]"

_MOST_CHARACTERS = 10_000
_OPENING = r"[\[(<{]{1,3}[ /\\]{0,3}"
_CLOSING = r"[ /\\.]{0,3}[\])>}]{1,3}"


def marker_pattern(names: Sequence[str]) -> str:
    """A pattern, for `re` or Polars, that finds these markers between any brackets and in any letter case.

    >>> import re
    >>> re.findall(marker_pattern(["cs", "long pause"]), "[ CS ]bank[/cs] (long_pause) [csr] cs")
    ['[ CS ]', '[/cs]', '(long_pause)']
    """
    if any(compiled(BRACKET).search(name) for name in names):
        raise InputError("""Write each marker without its brackets, as in ["cough"].""")
    if sum(map(len, names)) > _MOST_CHARACTERS:
        raise InputError(f"The markers' names have over {_MOST_CHARACTERS:,} characters in all. List fewer.")
    return _OPENING + _spellings(names) + _CLOSING


def mistyped_marker_pattern(names: Sequence[str], well_formed: str) -> str:
    """A pattern, for `re` only, that finds these markers with a square bracket missing or on the wrong side.

    Round brackets do not count, as they hold speech: `(CS Matiang'i)`.
    """
    name, ends, starts = _spellings(names), f"(?!{WORD_CHARACTER}|['-])", f"(?<!{WORD_CHARACTER})"
    unclosed = rf"\[{{1,3}}[ /\\]{{0,3}}{name}{ends}"
    unopened = rf"{starts}{name} ?\]"
    after_the_words = rf"\]{name}{ends}"
    before_the_words = rf"{starts}(?<!\]){name}(?!{well_formed})\[(?!/?{name}{ends})"
    return "|".join((unclosed, unopened, after_the_words, before_the_words))


def _spellings(names: Sequence[str]) -> str:
    longest_first = sorted(names, key=lambda name: (-len(name), name))
    return "(?:" + "|".join("".join(map(_either_case, name)) for name in longest_first) + ")"


def _either_case(character: str) -> str:
    # Engines differ in how they fold case, so the two forms are spelled out.
    if character.isascii() and character.isalpha():
        return f"[{character.lower()}{character.upper()}]"
    return {" ": "[ _-]?", "?": r"\?{1,9}"}.get(character) or literal(character)
