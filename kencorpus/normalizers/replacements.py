"""The steps that replace what a user names: characters, words, or the matches of a regular expression."""

from dataclasses import dataclass, field
from functools import cached_property
from re import Match, Pattern
from typing import Any, ClassVar

import regex

from kencorpus.errors import InputError
from kencorpus.normalizers import characters
from kencorpus.normalizers.characters import LETTER_OR_MARK, any_of, collapse_spaces, compiled, one_character_of
from kencorpus.normalizers.step import Edit, TextMap

_MOST_SECONDS_A_TEXT = 2


@dataclass(frozen=True)
class _Mapping(Edit):
    """With `on_raw_text`, a lower-case letter also matches its capital, and `'` matches any apostrophe."""

    map: TextMap
    on_raw_text: bool = field(default=False, kw_only=True)

    @cached_property
    def trigger(self) -> str:  # type: ignore[override]
        return "" if self.on_raw_text else one_character_of(self.map)

    def _replacement(self, match: Match[str]) -> str:
        return self.map[match[0]] if match[0] in self.map else self._replacement_of_variant(match[0])

    def _replacement_of_variant(self, typed: str) -> str:
        keys = self._keys_by_plain_form[characters.plain_form(typed)]
        return self.map[next(key for key in keys if compiled(any_of([key], on_raw_text=True)).fullmatch(typed))]

    @cached_property
    def _keys_by_plain_form(self) -> dict[str, list[str]]:
        keys: dict[str, list[str]] = {}
        for key in sorted(self.map):
            keys.setdefault(characters.plain_form(key), []).append(key)
        return keys


@dataclass(frozen=True)
class Characters(_Mapping):
    """Replace characters or short strings, longest first and in one pass.

    A word counts as foreign, and is not changed, if it holds a letter of `except_words_with`.
    """

    kind: ClassVar[str] = "characters"

    except_words_with: str = field(default="", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.map:
            raise InputError("'map' is empty. Give at least one replacement.")

    @property
    def gate(self) -> str:
        return any_of(self.map, self.on_raw_text)

    def edit(self, text: str) -> str:
        if self.except_words_with:
            edited = compiled(f"{LETTER_OR_MARK}+").sub(self._edit_native_word, text)
        else:
            edited = self._gate.sub(self._replacement, text)
        return text if edited == text else collapse_spaces(characters.recomposed(text, edited))

    def _edit_native_word(self, word: Match[str]) -> str:
        is_native = set(self.except_words_with).isdisjoint(word[0])
        return self._gate.sub(self._replacement, word[0]) if is_native else word[0]


@dataclass(frozen=True)
class Words(_Mapping):
    """Replace whole words or phrases, longest first and in one pass.

    Words are separated by spaces. With `on_raw_text`, punctuation ends a word too.
    """

    kind: ClassVar[str] = "words"

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.map or any(collapse_spaces(key) != key for key in self.map):
            raise InputError("'map' needs at least one word or phrase, with single spaces and none at either end.")

    @property
    def gate(self) -> str:
        # For a large map, a dictionary lookup of every word is faster than a pattern.
        return any_of(self.map, self.on_raw_text) if len(self.map) <= 200 else ""

    @cached_property
    def _lengths(self) -> list[int]:
        return sorted({key.count(" ") + 1 for key in self.map}, reverse=True)

    @cached_property
    def _in_raw_text(self) -> Pattern[str]:
        return compiled(characters.whole_words(self.map))

    def _separate_replacement(self, match: Match[str]) -> str:
        """In `dr.Bett`, the point that is replaced also separates two words."""
        return self._replacement(match) + " " * match.string[match.end() : match.end() + 1].isalnum()

    def edit(self, text: str) -> str:
        if self.on_raw_text:
            replaced = self._in_raw_text.sub(self._separate_replacement, text)
            return text if replaced == text else collapse_spaces(replaced)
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
class Replace(Edit):
    r"""Replace each match of a Python regular expression, as `re.sub` does. Classes such as `\p{Lu}` work too.

    >>> Replace(r"(\d+) ?%", r"asilimia \1")("ni 20%")
    'ni asilimia 20'
    """

    kind: ClassVar[str] = "replace"
    gate = ""

    pattern: str
    replacement: str
    ignore_case: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.pattern or "\b" in self.pattern:
            raise InputError(
                f"'pattern' is {self.pattern!r:.60}, which is empty or holds a backspace character. "
                r"""For a word boundary, write r"\bword" in Python, and '\bword' in a policy file."""
            )
        try:
            groups = self._pattern.groups, self._pattern.groupindex
        except (regex.error, RecursionError) as error:
            raise InputError(f"'pattern' is not a regular expression: {error}.") from error
        self._check_replacement(*groups)

    def _check_replacement(self, groups: int, names: dict[str, int]) -> None:
        if groups and regex.search(r"\$\{?[1-9]|[\x01-\x08]", self.replacement):
            raise InputError(
                rf"""'replacement' is {self.replacement!r:.60}. """
                r"""Write a group as r"\1" in Python, and as '\1' in a policy file."""
            )
        # The library reads a replacement only when something matches, so try it on a pattern with the same groups.
        named = {number: f"?P<{name}>" for name, number in names.items()}
        try:
            regex.sub("".join(f"({named.get(number, '')})" for number in range(1, groups + 1)), self.replacement, "")
        except (regex.error, IndexError) as error:
            raise InputError(f"'replacement' does not fit the pattern: {error}.") from error

    @property
    def parameters(self) -> dict[str, Any]:
        return {"replacement": self.replacement, **super().parameters}

    @cached_property
    def _pattern(self) -> "regex.Pattern[str]":
        return regex.compile(self.pattern, regex.VERSION0 | (regex.IGNORECASE if self.ignore_case else 0))

    def edit(self, text: str) -> str:
        try:
            edited = self._pattern.sub(self.replacement, text, timeout=_MOST_SECONDS_A_TEXT)
        except TimeoutError as error:
            raise InputError(
                f"Step '{self.name}' took over {_MOST_SECONDS_A_TEXT} s on {text!r:.60}. "
                "Simplify its pattern: a repeat inside a repeat, such as (a+)+, can be extremely slow."
            ) from error
        return text if edited == text else collapse_spaces(characters.recomposed(text, edited))
