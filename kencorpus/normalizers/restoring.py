"""Proposes the text that was meant, for a transcript typed without tildes or with `?` or U+FFFD in place of letters.

A proposal is often wrong in a word or two, so it is only ever offered to a reviewer. Learn once for each language,
from the labels of its kept training rows, and then pass raw transcripts:

>>> from kencorpus.languages import language_facts
>>> restorer = Restorer(["mũndũ ũyũ nĩ mwega", "nĩ mũndũ mũnene"] * 2, language_facts("kikuyu"))
>>> restorer.restore("Mundu uyu ni mwega [pause].")
Restoration(text='Mũndũ ũyũ nĩ mwega [pause].', unsure=())
>>> restorer.restore("N? m?nd? mwega?").text
'Nĩ mũndũ mwega?'

Offer it for the rows that have one of `RESTORABLE` as a flag or a drop reason in the ledger. For a build, the language
is `build.policies().facts(name)`, which includes the alphabet that a user's policy declares.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil, log, prod
from typing import NamedTuple

import regex

from kencorpus.languages import Language
from kencorpus.normalizers.characters import APOSTROPHES, normalize
from kencorpus.normalizers.markers import marker_pattern
from kencorpus.normalizers.mojibake import repair_mojibake
from kencorpus.normalizers.word_model import BOUNDARY, WordModel, context_of

RESTORABLE = ("missing_tildes", "lost_letter", "suspicious_character", "replacement_character")

_MOST_LEARNED_CHARACTERS = 3_000_000  # more would slow down learning, and gain little
_LONGEST_WORD = 40
_BEAM = 16
_READINGS_PER_WORD = 6
_NEGLIGIBLE = 1e-6  # as a share of the best reading's probability
_MOST_CACHED = 50_000
_SURE = 0.9
_MANY_MARKS = 3
# How likely a mark is to stand for each thing, where 1 is a letter outside ASCII, which is what encodings lose.
_PLAIN_LETTER_WEIGHT = 0.001
_QUESTION_WEIGHT = 0.1
_MIDDLE_QUESTION_WEIGHT = 0.005  # a small letter follows it
_STRAY_MARK_WEIGHT = 0.0005

_TILDES = {"i": "ĩ", "u": "ũ"}
_LOST = "?\ufffd"
_AS_IN_LABELS = str.maketrans(dict.fromkeys(APOSTROPHES, "'"))
_LETTER = r"[\p{L}\p{M}]"
_WORD = regex.compile(rf"{_LETTER}+(?:['-]{_LETTER}+)*(?:(?<=ng)')?")
_SWITCH = marker_pattern(["cs", "code switch"])
_SKIPPED = rf"{_SWITCH}[^\[\]<>]{{0,300}}?{_SWITCH}|\[[^\[\]]{{1,40}}\]|<[^<>]{{1,40}}>|\((?i:\?+|[a-z ]*pause|cs)\)"
_TYPED = rf"[\p{{L}}\p{{M}}{_LOST}]"
_TOKEN = regex.compile(rf"(?P<skipped>{_SKIPPED})|{_TYPED}+(?:['-]{_TYPED}+)*(?:(?<=[Nn][Gg])')?")
_LONE_MARK = regex.compile(rf"(?<![{_LOST}])[{_LOST}]\p{{L}}")
_END_OF_QUESTION = regex.compile(r"\?\P{L}{0,9}(?:$|\p{Lu}\p{Ll})|\?\P{L}{1,9}\p{Lu}")

_Choices = dict[str, float]  # what may have been meant at one position, and how likely each is to be typed so
_Beam = list[tuple[float, float, tuple[str, ...]]]  # probability, weight of the choices, and letters so far


@dataclass(frozen=True)
class Restoration:
    """`text` keeps the transcript's capitals, punctuation and markers. `unsure` has positions in it, in code points."""

    text: str
    unsure: tuple[int, ...]


class _Reading(NamedTuple):
    """One way to read a typed word."""

    letters: tuple[str, ...]  # one for each typed character, and empty where a mark stands for nothing
    words: list[str]
    chances: list[float]
    weight: float


class Restorer:
    """Learns a language's words from `labels`, which must not come from a held-out split."""

    def __init__(self, labels: Iterable[str | None], language: Language) -> None:
        texts = sorted({normalize(label).lower().translate(_AS_IN_LABELS) for label in labels if label})
        self._has_tildes = language.tilde_vowels and any(map(_has_tilde, texts))
        if self._has_tildes:
            texts = list(filter(_has_tilde, texts))  # the others may be the very rows that lack them
        every = ceil(sum(map(len, texts)) / _MOST_LEARNED_CHARACTERS) or 1
        sentences = [[word for word in _WORD.findall(text) if len(word) <= _LONGEST_WORD] for text in texts[::every]]
        self._model = WordModel(sentences)
        letters = sorted({letter for word in self._model.counts for letter in word} - {"-"})
        self._letters = {letter: _PLAIN_LETTER_WEIGHT if "a" <= letter <= "z" else 1.0 for letter in letters}
        self._readings = lru_cache(_MOST_CACHED)(self._find_readings)

    def restore(self, text: str) -> Restoration | None:
        """The likeliest text, or None if that is the text as it stands, or if there were no labels to learn from."""
        if not self._letters:
            return None
        typed = normalize(repair_mojibake(text))
        # A text with no tilde was typed without them, or else they are the letters that it lost.
        may_lack_tildes = self._has_tildes and not _has_tilde(typed) and len(_LONE_MARK.findall(typed)) < _MANY_MARKS
        cases = [True, False] if may_lack_tildes else [False]
        restored, _ = max((self._restored(typed, add_tildes) for add_tildes in cases), key=lambda result: result[1])
        return None if restored.text == typed else restored

    def _restored(self, text: str, add_tildes: bool) -> tuple[Restoration, float]:
        """The likeliest text, and the log-likelihood of what was typed."""
        tokens = [
            token
            for token in _TOKEN.finditer(text.translate(_AS_IN_LABELS))
            if not token["skipped"] and len(token[0]) <= _LONGEST_WORD
        ]
        # Some programs write one mark for each byte of a lost letter, and then no mark stands alone.
        marks_bytes = not _LONE_MARK.search(text)
        readings = [self._readings_of(token, add_tildes, marks_bytes) for token in tokens]
        in_context, likelihood = self._in_context(readings)
        pieces = list(text)
        doubted = set()
        for token, options, chances in zip(tokens, readings, in_context, strict=True):
            best = options[chances.index(max(chances))]
            for offset, letter in enumerate(best.letters):
                position = token.start() + offset
                pieces[position] = _as_typed(letter, text, position, token)
                if _dot(chances, [option.letters[offset] == letter for option in options]) < _SURE:
                    doubted.add(position)
        are_unsure = [position in doubted for position, piece in enumerate(pieces) for _ in piece]
        unsure = tuple(position for position, is_unsure in enumerate(are_unsure) if is_unsure)
        return Restoration("".join(pieces), unsure), likelihood

    def _readings_of(self, token: "regex.Match[str]", add_tildes: bool, marks_bytes: bool) -> list[_Reading]:
        marks = (position for position in range(*token.span()) if token.string[position] in _LOST)
        weights = tuple(_punctuation_weight(token.string, position) for position in marks)
        return self._readings(token[0], weights, add_tildes, marks_bytes)

    def _find_readings(
        self, word: str, as_punctuation: Sequence[float], add_tildes: bool, marks_bytes: bool
    ) -> list[_Reading]:
        """The likeliest readings of a word, found by a beam search over its letters."""
        beam: _Beam = [(1.0, 1.0, ())]
        for choices in self._choices(word, iter(as_punctuation), add_tildes, marks_bytes):
            beam = self._extended(beam, choices)
        readings = []
        for _, weight, letters in beam:
            words = "".join(letters).split()
            chances = list(map(self._model.chance, words))
            readings.append((weight * prod(chances), _Reading(letters, words, chances, weight)))
        best, *others = sorted(readings, reverse=True)[:_READINGS_PER_WORD]
        return [best[1], *(reading for chance, reading in others if chance > _NEGLIGIBLE * best[0])]

    def _choices(
        self, word: str, as_punctuation: Iterator[float], add_tildes: bool, marks_bytes: bool
    ) -> Iterator[_Choices]:
        for position, typed in enumerate(word):
            if typed not in _LOST:
                letter = typed.lower()
                yield {letter: 1.0, _TILDES[letter]: 1.0} if add_tildes and letter in _TILDES else {letter: 1.0}
                continue
            choices = self._letters | {BOUNDARY: next(as_punctuation)}
            if add_tildes:
                choices = {letter: weight for letter, weight in choices.items() if not _has_tilde(letter)}
            is_a_further_byte = marks_bytes and word[:position].endswith(typed)
            yield choices | {"": 1.0} if is_a_further_byte else choices

    def _extended(self, beam: _Beam, choices: _Choices) -> _Beam:
        """The best ways to add a letter. The beam is in order, so hopeless ones can be skipped early."""
        grown = []
        best = 0.0
        for chance, weight, letters in beam:
            context = context_of("".join(letters))
            for letter, typing in choices.items():
                if chance * typing > _NEGLIGIBLE * best:
                    is_silent = not letter or (letter == BOUNDARY and context.endswith(BOUNDARY))
                    new_chance = chance * typing * (1.0 if is_silent else self._model.spelling.chance(context + letter))
                    grown.append((new_chance, weight * typing, (*letters, letter)))
                    best = max(best, new_chance)
        return [entry for entry in sorted(grown, reverse=True)[:_BEAM] if entry[0] > _NEGLIGIBLE * best]

    def _in_context(self, readings: Sequence[list[_Reading]]) -> tuple[list[list[float]], float]:
        """The probability of each reading of each word, and the text's log-likelihood, by forward-backward."""
        likelihood = 0.0
        steps = []
        forward = [[1.0]]
        previous = [""]
        for options in readings:
            step = [[self._chance_after(word, option) for option in options] for word in previous]
            steps.append(step)
            reached = [_dot(forward[-1], column) for column in zip(*step, strict=True)]
            likelihood += log(sum(reached))
            forward.append(_shares(reached))
            previous = [option.words[-1] if option.words else "" for option in options]
        backward = [1.0] * len(previous)
        chances = []
        for step, reached in zip(reversed(steps), reversed(forward), strict=False):
            chances.append(_shares([one * other for one, other in zip(reached, backward, strict=True)]))
            backward = _shares([_dot(row, backward) for row in step])
        return chances[::-1], likelihood

    def _chance_after(self, previous: str, reading: _Reading) -> float:
        chances = map(self._model.chance_after, [previous, *reading.words], reading.words, reading.chances)
        return reading.weight * prod(chances)


def _has_tilde(text: str) -> bool:
    return any(letter in text for letter in "ĩũĨŨ")


def _punctuation_weight(text: str, position: int) -> float:
    if _END_OF_QUESTION.match(text, position):
        return _QUESTION_WEIGHT
    is_inside_a_word = text[position] == "?" and text[position + 1].isalpha()
    return _STRAY_MARK_WEIGHT if is_inside_a_word else _MIDDLE_QUESTION_WEIGHT


def _as_typed(letter: str, text: str, position: int, token: "regex.Match[str]") -> str:
    """A chosen letter in the case of its place. A mark that is no letter becomes what the policies accept."""
    typed = text[position]
    if typed not in _LOST:
        return (letter.upper() if typed.isupper() else letter) if letter in _TILDES.values() else typed
    if letter == BOUNDARY:
        is_before_a_letter = text[position + 1 : position + 2].isalpha()
        if typed == "?":
            return "? " if is_before_a_letter else "?"
        return " " if is_before_a_letter and position > token.start() else ""
    starts_the_text = not text[:position].strip() and any(map(str.isupper, text))
    starts_a_sentence = position == token.start() and text[:position].rstrip().endswith((".", "!"))
    is_in_capitals = token[0].isupper() and sum(map(str.isalpha, token[0])) > 1
    return letter.upper() if starts_the_text or starts_a_sentence or is_in_capitals else letter


def _dot(first: Sequence[float], second: Sequence[float]) -> float:
    return sum(one * other for one, other in zip(first, second, strict=True))


def _shares(values: list[float]) -> list[float]:
    total = sum(values)
    return [value / total for value in values]
