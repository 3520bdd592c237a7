"""The steps that rewrite text: its encoding, letter case and punctuation, or by a user's own function."""

import hashlib
import inspect
import marshal
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from re import Match, Pattern
from typing import Any, ClassVar, Literal

import polars as pl

from kencorpus.errors import InputError
from kencorpus.normalizers import characters, mojibake
from kencorpus.normalizers.characters import LETTER_OR_MARK, WORD_CHARACTER, collapse_spaces, compiled
from kencorpus.normalizers.step import Edit, collapse_spaces_if_edited

_HYPHENS = r"\-\u2010\u2011"
_WORD_START = f"[^{characters.SEPARATOR}{characters.MARK}]"
_OPENING_QUOTE = f"'(?<!{WORD_CHARACTER}'){WORD_CHARACTER}"
_SPACE = f"[{characters.SPACE}]"
_MARK = f"[{characters.MARK}]"
_STRAY_MARKS = f"[{characters.MARK}](?<!{LETTER_OR_MARK}.)[{characters.MARK}]*"


@dataclass(frozen=True)
class Mojibake(Edit):
    """Repair UTF-8 that was read as Windows-1252 or Latin-1. Put it first: most other steps prevent the repair."""

    kind: ClassVar[str] = "mojibake"
    gate = mojibake.SIGNS
    trigger = mojibake.IN_EVERY_SIGN

    def edit(self, text: str) -> str:
        return mojibake.repair_mojibake(text)


@dataclass(frozen=True)
class Invisible(Edit):
    """Remove soft hyphens, zero-width characters, direction marks and control codes."""

    kind: ClassVar[str] = "invisible"
    gate = trigger = f"[{characters.INVISIBLE}]"

    def edit(self, text: str) -> str:
        edited, count = self._gate.subn("", text)
        return collapse_spaces(edited) if count else text


@dataclass(frozen=True)
class Whitespace(Edit):
    """Make each run of white space one plain space, and trim the ends."""

    kind: ClassVar[str] = "whitespace"
    gate = r"[\t-\r\x1c-\x1f\x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]|  |^ | $"

    def edit(self, text: str) -> str:
        # The plain space is the only one that counts as printable.
        return collapse_spaces(text if text.isprintable() else compiled(_SPACE).sub(" ", text))

    @property
    def when_triggered(self) -> Callable[[str], str]:
        return self.edit


@dataclass(frozen=True)
class UnicodeForm(Edit):
    """Put the text in one Unicode normal form."""

    kind: ClassVar[str] = "unicode"

    form: characters.Form = "NFC"

    @property
    def gate(self) -> str:
        return r"[^\x00-\u02ff\u2010-\u2027]" if self.form == "NFC" else characters.NOT_ASCII

    trigger = gate

    def edit(self, text: str) -> str:
        return characters.normalize(text, self.form)


@dataclass(frozen=True)
class Lowercase(Edit):
    """Convert the text to lower case."""

    kind: ClassVar[str] = "lowercase"
    gate = trigger = r"[^\x00-@\[-\x7f]"

    def edit(self, text: str) -> str:
        return characters.lower(text)

    def _edit_many(self, texts: pl.Series) -> pl.Series:
        return self._redo_in_python(texts, texts.str.to_lowercase(), texts.str.contains(characters.UNUSUAL_CASE))


@dataclass(frozen=True)
class Apostrophes(Edit):
    """Write each look-alike of the apostrophe as `'`."""

    kind: ClassVar[str] = "apostrophes"
    gate = trigger = f"[{characters.APOSTROPHES}]"

    def edit(self, text: str) -> str:
        return self._gate.sub("'", text)

    def _edit_many(self, texts: pl.Series) -> pl.Series:
        return texts.str.replace_all(self.gate, "'")


@dataclass(frozen=True, kw_only=True)
class Punctuation(Edit):
    """Replace punctuation and symbols, and accents that follow no letter. The `quotes` step handles `'`.

    A hyphen inside a word and the separators inside a number stay, unless `keep_hyphens` or `keep_numbers` is false.
    """

    kind: ClassVar[str] = "punctuation"
    only_removes = True
    gate = trigger = r"[^ 'a-zA-Z0-9\u0129\u0169]"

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
        has_marks = not text.isascii() and compiled(_MARK).search(characters.without_plain_letters(text))
        attached = compiled(_STRAY_MARKS).sub("", text) if has_marks else text
        edited = self._pattern.sub(self.replace_with, attached)
        return text if edited == text else collapse_spaces(edited)

    def _edit_many(self, texts: pl.Series) -> pl.Series:
        edited = collapse_spaces_if_edited(
            texts, texts.str.replace_all(f"[{characters.PUNCTUATION}--']", self.replace_with)
        )
        return self._redo_in_python(
            texts, edited, texts.str.contains(f"[{_HYPHENS}{characters.MARK}]|[0-9][.,:/][0-9]")
        )


@dataclass(frozen=True)
class Quotes(Edit):
    """Remove each `'` that is a quotation mark. An apostrophe inside a word always stays.

    `keep_final` decides what happens at the end of a word. `ng` keeps the apostrophe after the letters ng. `unpaired`
    keeps it unless it closes a quotation, which suits the Somali glottal stop. `none` always removes it.
    `rejoin_ng` changes `maduong ' ahinya` to `maduong' ahinya`, unless the text has an opening quotation mark.
    """

    kind: ClassVar[str] = "quotes"
    trigger = "'"
    only_removes = True

    keep_final: Literal["ng", "unpaired", "none"] = "ng"
    rejoin_ng: bool = field(default=False, kw_only=True)

    @property
    def gate(self) -> str:
        # Most apostrophes are between small letters or follow a final ng, and are always kept.
        return "(?:^|[^a-z])'|(?:[^g]|[^n]g|^g)'(?:[^a-z]|$)" if self.keep_final == "ng" else "'"

    @property
    def when_triggered(self) -> Callable[[str], str]:
        # Like the gate, but it starts at the apostrophe, which Polars' patterns cannot do and `re` finds far sooner.
        may_be_a_quote = compiled("'(?!(?<=[a-z]')[a-z]|(?<=ng'))" if self.keep_final == "ng" else "'").search
        return lambda text: self.edit(text) if may_be_a_quote(text) else text

    def edit(self, text: str) -> str:
        if self.rejoin_ng and not compiled(_OPENING_QUOTE).search(text):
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

    trigger = gate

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
