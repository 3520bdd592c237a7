"""The steps that remove markers and tags. Transcribers write these as notes about the audio, and nobody says them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from re import Pattern
from typing import ClassVar

import polars as pl

from kencorpus.errors import InputError
from kencorpus.normalizers.characters import WORD_CHARACTER, collapse_spaces, compiled, literal
from kencorpus.normalizers.step import Edit, Texts, collapse_spaces_if_edited

BRACKET = r"[\[\](<{]"
_MAX_MARKER_CHARACTERS = 10_000
# Every repeat in these patterns is bounded or cannot fail, so a search takes linear time.
_MARKER_OPENING = r"[\[(<{][\[(<{]{0,2}[ /\\]{0,3}"  # `re` skips ahead quickly only if no repeat comes first
_MARKER_CLOSING = r"[ /\\.]{0,3}[\])>}]{1,3}"
_NOT_BRACKET = r"[^\[\]()<>{}]"
_NOTE_SEPARATOR = r"[ :;,=@_\-]"
_TIME = r"[0-9][0-9:.,\- ]{0,30}(?:[Mm]?[Ss]|[Ss][Ee][Cc](?:[Oo][Nn][Dd])?[Ss]?)?"

_CLOCK = r"[0-9]{1,2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]{1,3})?"
_TAG_NAME = "[A-Za-z][A-Za-z0-9_:.-]{0,30}"
_ANGLE_TAG = rf"<(?<!<<)/?{_TAG_NAME}(?:(?: [^<>=]{{1,30}})?=[^<>]{{0,100}})? ?/?>"
_TIME_STAMP = (
    rf"[\[<{{](?:{_NOT_BRACKET}{{0,40}}{_CLOCK}|[0-9]{{2}}:[0-9]{{2}}(?:[.,][0-9]{{1,3}})?) ?[\]>}}]|\({_CLOCK}\)"
)
_SQUARE_TAG = rf"\[(/?)({_TAG_NAME})(/?)\]"


@dataclass(frozen=True)
class Markers(Edit):
    """Remove the named markers, between any brackets and in any letter case. Other bracketed text is speech, and stays.

    The markers in `mistyped` are removed even when a square bracket is missing or misplaced. With `timed`, a marker may
    hold a time or a length, as in `[laughter 00:01:02]` and `(pause 2 s)`.
    """

    kind: ClassVar[str] = "markers"
    gate = trigger = BRACKET
    only_removes = True

    names: Texts
    mistyped: Texts = field(default=(), kw_only=True)
    timed: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.names:
            raise InputError("'names' is empty. Give at least one marker.")
        marker_pattern([*self.names, *self.mistyped])  # refuses bad names before any text is labelled

    @cached_property
    def well_formed(self) -> str:
        """@private A pattern, for `re` or Polars, of the markers that have both their brackets."""
        names = [*self.names, *self.mistyped]
        if not self.timed:
            return marker_pattern(names)
        return f"{_MARKER_OPENING}{_marker_names(names)}(?:{_NOTE_SEPARATOR}{{1,3}}{_TIME})?{_MARKER_CLOSING}"

    @cached_property
    def pattern(self) -> Pattern[str]:
        """Finds every marker that this step removes."""
        mistyped = [_mistyped_marker_pattern(self.mistyped, self.well_formed)] if self.mistyped else []
        return compiled("|".join([self.well_formed, *mistyped]))

    def edit(self, text: str) -> str:
        edited, count = compiled(self.well_formed).subn(" ", text)
        if self.mistyped and ("[" in edited or "]" in edited):
            edited, count = self.pattern.subn(" ", text)
        return collapse_spaces(edited) if count else text

    def _edit_many(self, texts: pl.Series) -> pl.Series:
        edited = texts.str.replace_all(self.well_formed, " ")
        # A mistyped marker leaves a square bracket behind.
        return self._redo_in_python(texts, collapse_spaces_if_edited(texts, edited), edited.str.contains(r"[\[\]]"))


@dataclass(frozen=True)
class Tags(Edit):
    """Remove tags, whatever their names. The words between two tags stay.

    A tag is one word in angle brackets (with any attributes), a pair such as `[en]` and `[/en]`, or a time stamp.

    >>> Tags()('<UNSURE>ber</UNSURE> <lang id="sw">[en]bank[/en] [speaker 2, 00:01:02] [luongo] (Mathayo 5:3)')
    'ber bank [luongo] (Mathayo 5:3)'
    """

    kind: ClassVar[str] = "tags"
    gate = trigger = r"[\[(<{]"
    unpaired: ClassVar[str] = f"{_ANGLE_TAG}|{_TIME_STAMP}"
    """@private A pattern for the tags that are removed even without a closing tag."""

    def edit(self, text: str) -> str:
        edited = compiled(self.unpaired).sub(" ", text)
        if "/" in edited:
            square = compiled(_SQUARE_TAG)
            closed = {name.lower() for closing, name, empty in square.findall(edited) if closing or empty}
            edited = square.sub(lambda tag: " " if tag[2].lower() in closed else tag[0], edited)
        return text if edited == text else collapse_spaces(edited)


def marker_pattern(names: Sequence[str]) -> str:
    """A pattern, for `re` or Polars, that finds these markers between any brackets and in any letter case.

    >>> import re
    >>> re.findall(marker_pattern(["cs", "long pause"]), "[ CS ]bank[/cs] (long_pause) [csr] cs")
    ['[ CS ]', '[/cs]', '(long_pause)']
    """
    return _MARKER_OPENING + _marker_names(names) + _MARKER_CLOSING


def marker_with_notes_pattern(names: Sequence[str]) -> str:
    """As `marker_pattern`, and the brackets may hold a few more words: `[inaudible 00:01]`, `(two words unclear)`."""
    # A question mark after other words is only a question, so it must come first.
    words = [name for name in names if name[0].isalpha()]
    after_a_note = [f"{_NOT_BRACKET}{{0,30}}{_NOTE_SEPARATOR}{_marker_names(words)}"] if words else []
    marker = "|".join([_marker_names(names), *after_a_note])
    return f"{_MARKER_OPENING}(?:{marker})(?:{_NOTE_SEPARATOR}{_NOT_BRACKET}{{0,40}})?{_MARKER_CLOSING}"


def _marker_names(names: Sequence[str]) -> str:
    if any(compiled(BRACKET).search(name) for name in names):
        raise InputError("""Write each marker without its brackets, as in ["cough"].""")
    if sum(map(len, names)) > _MAX_MARKER_CHARACTERS:
        raise InputError(
            f"The marker names have over {_MAX_MARKER_CHARACTERS:,} characters in total. List fewer names."
        )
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
