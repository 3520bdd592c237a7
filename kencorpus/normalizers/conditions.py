"""The steps that test a text without changing it. `Reject` drops the row, and `Flag` marks it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from operator import eq
from typing import Any, ClassVar, Literal, NamedTuple

import polars as pl

from kencorpus.errors import InputError
from kencorpus.normalizers.characters import (
    DIGIT,
    LETTER_OR_MARK,
    SEPARATOR,
    any_of,
    compiled,
    literal,
    one_character_of,
    whole_words,
)
from kencorpus.normalizers.markers import BRACKET, marker_pattern, marker_with_notes_pattern
from kencorpus.normalizers.step import Step, Texts

LOST_LETTER = r"\?[a-z\xe0-\xf6\xf8-\xff\u0129\u012b\u016b\u016d\u0169\u020b\u1fd6\u1fe6]"

_LOOP_REPEATS = 4
_LOOP_WORDS = 8
_LONGEST_PHRASE = 12
_FEWEST_REPEATED_WORDS = _LOOP_WORDS - _LOOP_WORDS // _LOOP_REPEATS
_CONDITIONS = ("contains", "phrases", "markers", "letters_outside", "fewer_words_than", "pattern", "has")
_OPTIONS = {
    "except_words_with": ["contains"],
    "with_notes": ["markers"],
    "on_raw_text": ["contains", "phrases"],
}


class _Test(NamedTuple):
    """A gate and, if the gate also finds texts that do not count, a function that confirms each one."""

    gate: str
    confirm: Callable[[str], bool] | None = None
    trigger: str = ""


@dataclass(frozen=True)
class Condition(Step):
    """Tests one condition on the text, after the earlier steps have edited it."""

    code: str
    contains: Texts = field(default=(), kw_only=True)
    phrases: Texts = field(default=(), kw_only=True)
    markers: Texts = field(default=(), kw_only=True)
    letters_outside: str = field(default="", kw_only=True)
    fewer_words_than: int = field(default=0, kw_only=True)
    pattern: str = field(default="", kw_only=True)
    has: Literal["digit", "loop", "lost_letter"] = field(default=None, kw_only=True)  # type: ignore[arg-type]
    except_words_with: str = field(default="", kw_only=True)
    with_notes: bool = field(default=False, kw_only=True)
    on_raw_text: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not compiled("[a-z][a-z0-9_]*").fullmatch(self.code):
            raise InputError(f"'code' is {self.code!r}. Use only lower-case letters, digits and _, as in 'too_short'.")
        if sum(bool(getattr(self, key)) for key in _CONDITIONS) != 1:
            raise InputError(f"A {self.kind} step needs exactly one of: {', '.join(_CONDITIONS)}.")
        for option, conditions in _OPTIONS.items():
            if getattr(self, option) and not any(getattr(self, key) for key in conditions):
                raise InputError(f"'{option}' can be used only with {' or '.join(map(repr, conditions))}.")
        if self.fewer_words_than == 1 or self.fewer_words_than > 100:
            raise InputError(f"'fewer_words_than' is {self.fewer_words_than}, and must be from 2 to 100.")
        if self.pattern:
            self._check_pattern()

    def _check_pattern(self) -> None:
        try:
            self.on_text("")
        except pl.exceptions.ComputeError as error:
            cause = str(error).split("\n\nThis error occurred")[0]
            raise InputError(f"'pattern' must be a Polars regular expression, with no look-around. {cause}") from error

    def _default_name(self) -> str:
        return self.code

    @property
    def gate(self) -> str:
        return self._test.gate

    @property
    def trigger(self) -> str:  # type: ignore[override]
        return "" if self.on_raw_text else self._test.trigger

    @cached_property
    def when_triggered(self) -> Callable[[str], Any]:
        if self.pattern:
            # A user's pattern is run only by Polars, whose engine never backtracks and so cannot hang.
            return lambda text: not self._gated_rows(pl.Series([text])).is_empty()
        if self.has == "loop":
            return is_loop
        search, confirm = self._gate.match if self.fewer_words_than else self._gate.search, self._test.confirm
        return search if confirm is None else lambda text: search(text) and confirm(text)

    def on_text(self, text: str) -> tuple[str, bool]:
        return text, bool(self.when_triggered(text))

    def on_column(self, texts: pl.Series) -> tuple[pl.Series, pl.Series]:
        if self.has == "loop":
            return texts, find_loops(texts).arg_true()
        rows = self._gated_rows(texts)
        confirm = self._test.confirm
        if confirm is None:
            return texts, rows
        return texts, rows.filter(pl.Series(list(map(confirm, texts.gather(rows).to_list())), dtype=pl.Boolean))

    @cached_property
    def _test(self) -> _Test:
        if self.contains:
            confirm = self._in_a_native_word if self.except_words_with else None
            return _Test(any_of(self.contains, self.on_raw_text), confirm, one_character_of(self.contains))
        if self.phrases and self.on_raw_text:
            words = compiled(whole_words(self.phrases))
            return _Test(any_of(self.phrases, on_raw_text=True), lambda text: bool(words.search(text)))
        if self.phrases:
            return _Test(any_of(self.phrases), lambda text: any(f" {each} " in f" {text} " for each in self.phrases))
        if self.markers:
            pattern = marker_with_notes_pattern if self.with_notes else marker_pattern
            return _Test(pattern(self.markers), trigger=BRACKET)
        if self.letters_outside:
            other_letter = compiled(f"[^{SEPARATOR}{DIGIT}{literal(self.letters_outside)}]")
            gate = f"[^ 0-9'{literal(self.letters_outside)}]"
            return _Test(gate, lambda text: bool(other_letter.search(text)), other_letter.pattern)
        if self.fewer_words_than:
            return _Test(rf"^[ \n]*[^ \n]+(?:[ \n]+[^ \n]+){{0,{self.fewer_words_than - 2}}}[ \n]*$")
        return _Test(self.pattern) if self.pattern else _NAMED_TESTS[self.has]

    def _in_a_native_word(self, text: str) -> bool:
        foreign = set(self.except_words_with)
        words = compiled(f"{LETTER_OR_MARK}+").findall(text)
        return any(foreign.isdisjoint(word) and self._gate.search(word) for word in words)


@dataclass(frozen=True)
class Reject(Condition):
    """Reject the text. A build drops the row, and records `code` as the reason in the ledger."""

    kind: ClassVar[str] = "reject"

    def _call_on_text(self, text: str) -> str | None:
        return None if self.on_text(text)[1] else text

    def _call_on_column(self, texts: pl.Series) -> pl.Series:
        return texts.clone().scatter(self.on_column(texts)[1], None)


@dataclass(frozen=True)
class Flag(Condition):
    """Keep the row, and give it the flag `code`, so that someone can check it."""

    kind: ClassVar[str] = "flag"


def is_loop(text: str) -> bool:
    """Whether a phrase of up to 12 words is repeated at least 4 times in a row, with at least 8 words in total.

    >>> is_loop("ber ahinya " * 4), is_loop("ee ee ee ee ber ahinya to ber")
    (True, False)
    """
    words = text.split(" ")
    if len(words) < _LOOP_WORDS or len(words) - len(set(words)) < _FEWEST_REPEATED_WORDS:
        return False
    words = list(filter(None, words))
    # Long sentences repeat many words, but only a loop repeats as many pairs of words.
    if len(words) - len(set(pairwise(words))) < _FEWEST_REPEATED_WORDS:
        return False
    longest = min(_LONGEST_PHRASE, len(words) // _LOOP_REPEATS)
    return any(_has_repeated_phrase(words, size) for size in range(1, longest + 1))


def find_loops(texts: pl.Series) -> pl.Series:
    """`is_loop` for each text of a column. A null gives False."""
    words = texts.cast(pl.String).fill_null("").str.split(" ")
    suspects = words.list.len() - words.list.n_unique() >= _FEWEST_REPEATED_WORDS
    confirmed = pl.Series(list(map(is_loop, texts.filter(suspects))), dtype=pl.Boolean)
    return suspects.scatter(suspects.arg_true(), confirmed) if len(confirmed) else suspects


def _has_repeated_phrase(words: list[str], size: int) -> bool:
    needed = max(size * _LOOP_REPEATS, _LOOP_WORDS) - size
    return b"\x01" * needed in bytes(map(eq, words, words[size:]))


_NAMED_TESTS = {
    "digit": _Test(f"[{DIGIT}]", trigger=f"[{DIGIT}]"),
    "loop": _Test(" ", is_loop),
    "lost_letter": _Test(LOST_LETTER, trigger=r"\?"),
}
