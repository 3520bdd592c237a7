"""The steps that rewrite text: its encoding, characters, words, markers and punctuation."""

import hashlib
import inspect
import marshal
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from re import Match, Pattern
from typing import Any, ClassVar, Literal

import polars as pl

from kencorpus.errors import InputError
from kencorpus.normalizers import characters, mojibake
from kencorpus.normalizers.characters import LETTER_OR_MARK, WORD_CHARACTER, any_of, collapse_spaces, compiled, literal
from kencorpus.normalizers.step import Edit, TextMap, Texts

_HYPHENS = r"\-\u2010\u2011"
_WORD_START = f"[^{characters.SEPARATOR}{characters.MARK}]"
_STRAY_MARKS = f"[{characters.MARK}](?<!{LETTER_OR_MARK}.)[{characters.MARK}]*"

BRACKET = r"[\[\](<{]"
_MAX_MARKER_CHARACTERS = 10_000
# Every repeat in the marker patterns is bounded or cannot fail, so a search takes linear time.
_MARKER_OPENING = r"[\[(<{]{1,3}[ /\\]{0,3}"
_MARKER_CLOSING = r"[ /\\.]{0,3}[\])>}]{1,3}"


@dataclass(frozen=True)
class Mojibake(Edit):
    """Repair UTF-8 that was read as Windows-1252 or Latin-1. Put it first: most other steps prevent the repair."""

    kind: ClassVar[str] = "mojibake"
    gate = mojibake.SIGNS

    def edit(self, text: str) -> str:
        return mojibake.repair_mojibake(text)


@dataclass(frozen=True)
class Invisible(Edit):
    """Remove soft hyphens, zero-width characters, direction marks and control codes."""

    kind: ClassVar[str] = "invisible"
    gate = f"[{characters.INVISIBLE}]"

    def edit(self, text: str) -> str:
        return collapse_spaces(self._gate.sub("", text))


@dataclass(frozen=True)
class Whitespace(Edit):
    """Make each run of white space one plain space, and trim the ends."""

    kind: ClassVar[str] = "whitespace"
    gate = r"[\t-\r\x1c-\x1f\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]|  |^ | $"

    def edit(self, text: str) -> str:
        return collapse_spaces(compiled(f"[{characters.SPACE}]").sub(" ", text))


@dataclass(frozen=True)
class UnicodeForm(Edit):
    """Put the text in one Unicode normal form."""

    kind: ClassVar[str] = "unicode"

    form: characters.Form = "NFC"

    @property
    def gate(self) -> str:
        return r"[^\x00-\u02ff\u2010-\u2027]" if self.form == "NFC" else characters.NOT_ASCII

    def edit(self, text: str) -> str:
        return characters.normalize(text, self.form)


@dataclass(frozen=True)
class Lowercase(Edit):
    """Make every letter small."""

    kind: ClassVar[str] = "lowercase"
    gate = r"[^\x00-@\[-\x7f]"

    def edit(self, text: str) -> str:
        return characters.lower(text)

    def _edit_many(self, texts: pl.Series) -> pl.Series:
        return self._redo_in_python(texts, texts.str.to_lowercase(), texts.str.contains(characters.UNUSUAL_CASE))


@dataclass(frozen=True)
class Apostrophes(Edit):
    """Write each look-alike of the apostrophe as `'`."""

    kind: ClassVar[str] = "apostrophes"
    gate = f"[{characters.APOSTROPHES}]"

    def edit(self, text: str) -> str:
        return self._gate.sub("'", text)

    def _edit_many(self, texts: pl.Series) -> pl.Series:
        return texts.str.replace_all(self.gate, "'")


@dataclass(frozen=True)
class Characters(Edit):
    """Replace characters or short strings, longest first and in one pass.

    A word that holds a letter of `except_words_with` counts as foreign, and is not changed.
    """

    kind: ClassVar[str] = "characters"

    map: TextMap
    except_words_with: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.map:
            raise InputError("'map' is empty. Give at least one replacement.")

    @property
    def gate(self) -> str:
        return any_of(self.map)

    def edit(self, text: str) -> str:
        if self.except_words_with:
            edited = compiled(f"{LETTER_OR_MARK}+").sub(self._edit_native_word, text)
        else:
            edited = self._replace(text)
        return text if edited == text else collapse_spaces(characters.recomposed(text, edited))

    def _edit_native_word(self, word: Match[str]) -> str:
        return self._replace(word[0]) if set(self.except_words_with).isdisjoint(word[0]) else word[0]

    def _replace(self, text: str) -> str:
        return self._gate.sub(lambda match: self.map[match[0]], text)


@dataclass(frozen=True)
class Words(Edit):
    """Replace whole words or phrases, longest first and in one pass. Words are what spaces separate."""

    kind: ClassVar[str] = "words"

    map: TextMap

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.map or any(collapse_spaces(key) != key for key in self.map):
            raise InputError("'map' needs at least one word or phrase, with single spaces and none at either end.")

    @property
    def gate(self) -> str:
        # For a large map, a dictionary lookup of every word is faster than a pattern.
        return any_of(self.map) if len(self.map) <= 200 else ""

    @cached_property
    def _lengths(self) -> list[int]:
        return sorted({key.count(" ") + 1 for key in self.map}, reverse=True)

    def edit(self, text: str) -> str:
        words = text.split(" ")
        edited = []
        start = 0
        while start < len(words):
            phrases = (" ".join(words[start : start + length]) for length in self._lengths)
            phrase = next((phrase for phrase in phrases if phrase in self.map), words[start])
            edited.append(self.map.get(phrase, phrase))
            start += phrase.count(" ") + 1
        return text if edited == words else collapse_spaces(" ".join(edited))


@dataclass(frozen=True)
class Markers(Edit):
    """Remove the named markers, between any brackets and in any letter case. Other bracketed text is speech, and stays.

    The markers in `mistyped` are removed even when a square bracket is missing or misplaced.
    """

    kind: ClassVar[str] = "markers"
    gate = BRACKET

    names: Texts
    mistyped: Texts = field(default=(), kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.names:
            raise InputError("'names' is empty. Give at least one marker.")
        marker_pattern([*self.names, *self.mistyped])  # refuses bad names before any text is labelled

    @cached_property
    def _well_formed(self) -> str:
        return marker_pattern([*self.names, *self.mistyped])

    @cached_property
    def pattern(self) -> Pattern[str]:
        """Finds every marker that this step removes."""
        mistyped = [_mistyped_marker_pattern(self.mistyped, self._well_formed)] if self.mistyped else []
        return compiled("|".join([self._well_formed, *mistyped]))

    def edit(self, text: str) -> str:
        edited, count = self.pattern.subn(" ", text)
        return collapse_spaces(edited) if count else text

    def _edit_many(self, texts: pl.Series) -> pl.Series:
        edited = texts.str.replace_all(self._well_formed, " ")
        # A mistyped marker leaves a square bracket behind.
        return self._redo_in_python(texts, _collapse_spaces_if_edited(texts, edited), edited.str.contains(r"[\[\]]"))


@dataclass(frozen=True, kw_only=True)
class Punctuation(Edit):
    """Replace punctuation and symbols, and accents that sit on no letter. `'` is left to the `quotes` step.

    A hyphen inside a word and the separators inside a number stay, unless `keep_hyphens` or `keep_numbers` is false.
    """

    kind: ClassVar[str] = "punctuation"
    gate = r"[^ 'a-zA-Z0-9\u0129\u0169]"

    replace_with: Literal[" ", ""] = " "
    keep_hyphens: bool = True
    keep_numbers: bool = True

    @cached_property
    def _pattern(self) -> Pattern[str]:
        # The pattern starts with the class and looks back for exceptions, so that the engine can skip over letters.
        kept = ["(?<=')"]
        if self.keep_hyphens:
            after_a_word = f"(?:(?<={WORD_CHARACTER}.)|(?<={WORD_CHARACTER}'.))"
            kept.append(f"(?<=[{_HYPHENS}]){after_a_word}{_WORD_START}")
        if self.keep_numbers:
            kept.append("(?<=[0-9][.,:/])[0-9]")
        return compiled(f"[{characters.PUNCTUATION}](?!{'|'.join(kept)})")

    def edit(self, text: str) -> str:
        attached = text if text.isascii() else compiled(_STRAY_MARKS).sub("", text)
        edited = self._pattern.sub(self.replace_with, attached)
        return text if edited == text else collapse_spaces(edited)

    def _edit_many(self, texts: pl.Series) -> pl.Series:
        edited = _collapse_spaces_if_edited(
            texts, texts.str.replace_all(f"[{characters.PUNCTUATION}--']", self.replace_with)
        )
        return self._redo_in_python(
            texts, edited, texts.str.contains(f"[{_HYPHENS}{characters.MARK}]|[0-9][.,:/][0-9]")
        )


@dataclass(frozen=True)
class Quotes(Edit):
    """Remove each `'` that is a quotation mark. It stays inside a word, and at a word's end as `keep_final` says.

    `ng` keeps it after those letters. `unpaired` keeps it unless it closes a quotation, for the Somali glottal stop.
    `rejoin_ng` closes the gap in `maduong ' ahinya`, unless the text opens a quotation.
    """

    kind: ClassVar[str] = "quotes"

    keep_final: Literal["ng", "unpaired", "none"] = "ng"
    rejoin_ng: bool = field(default=False, kw_only=True)

    @property
    def gate(self) -> str:
        # Most apostrophes are between small letters or follow a final ng, and are always kept.
        return "(?:^|[^a-z])'|(?:[^g]|[^n]g|^g)'(?:[^a-z]|$)" if self.keep_final == "ng" else "'"

    def edit(self, text: str) -> str:
        if self.rejoin_ng and not compiled(f"(?<!{WORD_CHARACTER})'{WORD_CHARACTER}").search(text):
            text = compiled("(?<=[Nn][Gg]) '(?![^ ])").sub("'", text)
        quoting = False

        def replace(run: Match[str]) -> str:
            nonlocal quoting
            if not run.start() or not compiled(WORD_CHARACTER).match(text, run.start() - 1):
                quoting = bool(compiled(WORD_CHARACTER).match(text, run.end())) or quoting
                return ""
            after_ng = text.endswith(("ng", "Ng", "NG", "nG"), 0, run.start())
            if compiled(WORD_CHARACTER).match(text, run.end()):
                return "'" if len(run[0]) == 1 or after_ng or self.keep_final == "unpaired" else " "
            closes = quoting and len(run[0]) == 1
            quoting = False
            after_a_letter = compiled(LETTER_OR_MARK).match(text, run.start() - 1)
            kept = {"ng": after_ng, "unpaired": after_a_letter and not closes, "none": False}
            return "'" if kept[self.keep_final] else ""

        edited = compiled("'+").sub(replace, text)
        return text if edited == text else collapse_spaces(edited)


@dataclass(frozen=True)
class Hyphens(Edit):
    """Keep a hyphen in a word, split the word there, or join its parts. `mũciĩ-inĩ` then counts as one word or two.

    Every mode writes the typographic hyphens as `-`, and leaves a hyphen between two digits alone.
    """

    kind: ClassVar[str] = "hyphens"

    mode: Literal["keep", "split", "join"] = "keep"

    @property
    def gate(self) -> str:
        return r"[\u2010\u2011]" if self.mode == "keep" else f"[{_HYPHENS}]"

    def edit(self, text: str) -> str:
        text = text.replace("\u2010", "-").replace("\u2011", "-")
        if self.mode == "keep":
            return text
        in_a_word = f"-(?:(?<={WORD_CHARACTER}-)|(?<={WORD_CHARACTER}'-))(?={WORD_CHARACTER})(?!(?<=[0-9]-)[0-9])"
        return compiled(in_a_word).sub(" " if self.mode == "split" else "", text)


@dataclass(frozen=True)
class Function(Edit):
    """A user's own function from text to text. Its code cannot be stored as data, so the policy is not frozen."""

    kind: ClassVar[str] = "python"
    gate = ""

    function: Callable[[str], str]

    def _default_name(self) -> str:
        return str(getattr(self.function, "__name__", type(self.function).__name__)).strip("<>")

    @property
    def parameters(self) -> dict[str, Any]:
        return {"function": self._default_name(), "code": self._code_digest}

    @cached_property
    def _code_digest(self) -> str:
        try:
            code = inspect.getsource(self.function).encode()
        except (OSError, TypeError):
            compiled_code = getattr(self.function, "__code__", None)
            code = marshal.dumps((compiled_code.co_code, compiled_code.co_consts), 2) if compiled_code else b""
        return hashlib.sha256(code).hexdigest()[:16]

    def edit(self, text: str) -> str:
        edited: object = self.function(text)
        if not isinstance(edited, str):
            raise InputError(f"Step '{self.name}' returned {edited!r:.60} for {text!r:.60}. It must return text.")
        return edited


# The edits that a policy file can name.
STORABLE_EDITS: tuple[type[Edit], ...] = (
    *(Mojibake, Invisible, Whitespace, UnicodeForm, Apostrophes, Lowercase, Characters, Words, Markers),
    *(Punctuation, Quotes, Hyphens),
)


def marker_pattern(names: Sequence[str]) -> str:
    """A pattern, for `re` or Polars, that finds these markers between any brackets and in any letter case.

    >>> import re
    >>> re.findall(marker_pattern(["cs", "long pause"]), "[ CS ]bank[/cs] (long_pause) [csr] cs")
    ['[ CS ]', '[/cs]', '(long_pause)']
    """
    if any(compiled(BRACKET).search(name) for name in names):
        raise InputError("""Write each marker without its brackets, as in ["cough"].""")
    if sum(map(len, names)) > _MAX_MARKER_CHARACTERS:
        raise InputError(f"The markers' names have over {_MAX_MARKER_CHARACTERS:,} characters in all. List fewer.")
    return _MARKER_OPENING + _marker_names(names) + _MARKER_CLOSING


def _marker_names(names: Sequence[str]) -> str:
    longest_first = sorted(names, key=lambda name: (-len(name), name))
    return "(?:" + "|".join("".join(map(_either_case, name)) for name in longest_first) + ")"


def _either_case(character: str) -> str:
    # Engines differ in how they fold case, so the two forms are spelled out.
    if character.isascii() and character.isalpha():
        return f"[{character.lower()}{character.upper()}]"
    return {" ": "[ _-]?", "?": r"\?{1,9}"}.get(character) or literal(character)


def _mistyped_marker_pattern(names: Sequence[str], well_formed: str) -> str:
    """A pattern, for `re` only, that finds these markers with a square bracket missing or on the wrong side.

    Round brackets do not count, because they may hold speech: `(CS Matiang'i)`.
    """
    name = _marker_names(names)
    starts, ends = f"(?<!{WORD_CHARACTER})", f"(?!{WORD_CHARACTER}|['-])"
    unclosed = rf"\[{{1,3}}[ /\\]{{0,3}}{name}{ends}"
    unopened = rf"{starts}{name} ?\]"
    after_the_words = rf"\]{name}{ends}"
    before_the_words = rf"{starts}(?<!\]){name}(?!{well_formed})\[(?!/?{name}{ends})"
    return "|".join((unclosed, unopened, after_the_words, before_the_words))


def _collapse_spaces_if_edited(before: pl.Series, after: pl.Series) -> pl.Series:
    return after.str.replace_all("  +", " ").str.strip_chars(" ").zip_with(after != before, before)
