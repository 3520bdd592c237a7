"""Character classes, letter case and normal forms, fixed at Unicode 14.0 so that no upgrade can change a label.

Python, `regex` and Polars each follow a different Unicode version, so steps use none of their classes. The constants
here go between the brackets of a pattern, and mean the same in `re` and in Polars. A character in none of them counts
as a letter, so an unknown character is kept and flagged.
"""

import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache, partial
from importlib.resources import files
from typing import Literal

Form = Literal["NFC", "NFD", "NFKC", "NFKD"]

_RANGES = tomllib.loads((files(__package__) / "unicode_14.toml").read_text(encoding="utf-8"))


def _ranges(name: str) -> str:
    return re.sub(r"\s*(\w+)\s*", lambda code: f"\\U{code[1]:0>8}", _RANGES[name])


SPACE = _ranges("space")
# Above U+FFFF, whole blocks are listed: tags and variation selectors, and then emoji and private use.
INVISIBLE = _ranges("invisible") + r"\U000E0000-\U000E0FFF"
PUNCTUATION = _ranges("punctuation") + r"\U0001F000-\U0001FBEF\U000F0000-\U0010FFFF"
MARK = _ranges("mark")
DIGIT = _ranges("digit")
SEPARATOR = SPACE + INVISIBLE + PUNCTUATION

WORD_CHARACTER = f"[^{SEPARATOR}]"
LETTER_OR_MARK = f"[^{SEPARATOR}{DIGIT}]"
NOT_ASCII = r"[^\x00-\x7f]"
# Outside this class, every Unicode version lower-cases a character alike, and to one character.
UNUSUAL_CASE = r"[^\x00-\u012f\u0131-\u02ff\u2000-\u2064]"
APOSTROPHES = "’ʼ‘´ʻ′`"
PLAIN_LETTERS = " abcdefghijklmnopqrstuvwxyz"
_PLAIN_BYTES = PLAIN_LETTERS.encode()

# The limit of Unicode's stream-safe format. Sorting a longer run of marks takes quadratic time.
_MOST_MARKS = 30

# Large classes take milliseconds to compile, so that waits until a pattern is needed.
compiled: Callable[[str], re.Pattern[str]] = cache(re.compile)


def literal(text: str) -> str:
    r"""A pattern for exactly this text, in the syntax that `re` and Polars share.

    >>> print(literal("a<b"))
    a\U0000003Cb
    """
    return "".join(each if each.isascii() and each.isalnum() else f"\\U{ord(each):08X}" for each in text)


def any_of(texts: Iterable[str], on_raw_text: bool = False) -> str:
    """A pattern for any of these texts. The longest one that matches wins.

    With `on_raw_text`, a small letter also matches its capital, and `'` matches any apostrophe.
    """
    pattern = _as_typed if on_raw_text else literal
    return "(?:" + "|".join(map(pattern, sorted(texts, key=lambda text: (-len(text), text)))) + ")"


def whole_words(texts: Iterable[str]) -> str:
    """A pattern, for `re` only, for any of these words or phrases in text that still has capitals and punctuation."""
    joiner = f"[{APOSTROPHES}'-]"
    starts = f"(?<!{WORD_CHARACTER})(?<!{WORD_CHARACTER}{joiner})"
    ends = f"(?!(?<={WORD_CHARACTER}|{joiner}){joiner}?{WORD_CHARACTER})(?!(?<=[Nn][Gg])[{APOSTROPHES}'])"
    return starts + any_of(texts, on_raw_text=True) + ends


def plain_form(text: str) -> str:
    """The text in lower case, with `'` for every apostrophe. Texts that match one `on_raw_text` pattern share it."""
    return "".join("'" if each in APOSTROPHES else lower(each) for each in text)


def one_character_of(texts: Iterable[str]) -> str:
    """A class that is found in each of these texts: its character that is least like a plain letter.

    >>> print(one_character_of(["n'g", "ngá"]))
    [\\U00000027\\U000000E1]
    """
    rarest = {max(text, key=lambda each: (each not in PLAIN_LETTERS + "ĩũ", each)) for text in texts}
    return f"[{literal(''.join(sorted(rarest)))}]"


def _as_typed(text: str) -> str:
    def variants(character: str) -> str:
        capital = character.upper()
        is_pair = len(capital) == 1 and lower(capital) == character
        return character + (APOSTROPHES if character == "'" else capital * is_pair)

    return "".join(f"[{literal(variants(character))}]" for character in text)


def without_plain_letters(text: str) -> str:
    """The text without a-z and spaces. This is far quicker than a search, and leaves little to search."""
    return text.encode("utf-8", "surrogatepass").translate(None, _PLAIN_BYTES).decode("utf-8", "surrogatepass")


def collapse_spaces(text: str) -> str:
    """Leave single spaces, and none at either end."""
    text = text.replace("  ", " ").strip(" ")
    return " ".join(filter(None, text.split(" "))) if "  " in text else text


def lower(text: str) -> str:
    r"""Lower-case the text. Composed text stays composed, even where only the small letter has a composed form.

    >>> lower("N\u0399\u0342") == "n\u1fd6"
    True
    """
    if text.isascii() or not compiled(UNUSUAL_CASE).search(without_plain_letters(text)):
        return text.lower()
    return recomposed(text, _on_known_characters(str.lower, text))


def normalize(text: str, form: Form = "NFC") -> str:
    """A Unicode normal form. Unicode guarantees that it never changes for characters that are already assigned."""
    return text if text.isascii() else _on_known_characters(partial(unicodedata.normalize, form), text)


def recomposed(before: str, after: str) -> str:
    """The edited text `after`, in NFC if `before` was."""
    if not compiled(r"[\u0300-\u036f]").search(after):
        return after
    return normalize(after) if normalize(before) == before else after


def _on_known_characters(change: Callable[[str], str], text: str) -> str:
    """Apply `change` to each stretch of text between characters that are newer than Unicode 14."""
    if not compiled(r"[^\x00-\u02ff\u1e00-\u1eff\u2000-\u2064]").search(text):
        return change(text)
    stretches = compiled(_untouched_pattern()).split(text)
    stretches[::2] = [change(stretch) for stretch in stretches[::2]]
    return "".join(stretches)


@cache
def _untouched_pattern() -> str:
    may_reorder = rf"[{MARK}\uff9e\uff9f\U00010000-\U0001EFFF]"
    # With the look-ahead, ordinary letters are not compared with hundreds of ranges.
    return rf"(?=[^\x00-\u02ff])([{_ranges('unassigned')}]|{may_reorder}{{{_MOST_MARKS}}}{may_reorder}+)"
