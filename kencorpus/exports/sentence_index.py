"""Finds the lines of a large text that hold any of many sentences, however they are spelled or spaced.

Both sides are reduced to their letters, one byte each. Stretches of letters are then compared by a rolling hash, so
the time grows with the length of the text, and hardly with the number of sentences. A stretch may run from one line
into the next, as it does in text that was wrapped to the width of a page.
"""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

# A sentence with fewer letters counts only as a whole line, because it may be a common phrase.
FEWEST_LETTERS_INSIDE = 16
# A longer sentence matches any line that has this many of its letters in a row.
LETTERS_IN_A_STRETCH = 40

_Integers = NDArray[np.int64]
_Hashes = NDArray[np.uint64]

# People write these where their keyboard lacks the letter. Writers differ on `h`, as in `ch`/`c` and `kh`/`k`.
_TYPED_AS = {"ŋ": "ng", "ɛ": "e", "ɨ": "i", "ɔ": "o", "ʉ": "u"}
_IGNORED_LETTER = "h"
_LINE_END = ord("\n")
_CHARACTERS_AT_ONCE = 1 << 18
_BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse modulo 2**64
_SLOTS_A_STRETCH = 16
_MOST_SLOT_BITS = 26


class SentenceIndex:
    """`same_sounds` maps letters to the ones that writers interchange them with.

    >>> index = SentenceIndex(pl.Series(["komangen ale tos rikci ci", "kongoi"]), {"g": "k"})
    >>> lines = pl.Series(["Konkoi!", "kongoi mising", "ak komang'en ale", "tos rikchi-chi kora", "ne kararan"])
    >>> pl.concat(index.without_them([lines])).to_list()
    ['kongoi mising', 'ne kararan']
    """

    def __init__(self, sentences: pl.Series, same_sounds: Mapping[str, str]) -> None:
        self._replacements = (_TYPED_AS, dict(same_sounds))
        hashes = [np.empty(0, np.uint64)]
        bits = (_SLOTS_A_STRETCH * int(sentences.str.len_chars().sum())).bit_length()
        bits = min(max(bits, 1), _MOST_SLOT_BITS)
        self._shift = np.uint64(64 - bits)
        # By the hash of a stretch's first letters: a bit for each length that such a stretch has.
        self._lengths_by_opening = np.zeros(1 << bits, np.uint32)
        for batch in _in_batches([sentences]):
            letters = self._letters(batch)
            starts, lengths = letters.stretches()
            hashes.append(letters.hashes(starts, lengths))
            starts, lengths = (each[lengths >= FEWEST_LETTERS_INSIDE] for each in (starts, lengths))
            slots = letters.opening_hashes()[starts] >> self._shift
            np.bitwise_or.at(self._lengths_by_opening, slots, (1 << lengths - FEWEST_LETTERS_INSIDE).astype(np.uint32))
        self._hashes = np.sort(np.concatenate(hashes))

    def without_them(self, text: Iterable[pl.Series]) -> Iterator[pl.Series]:
        """The lines that do not match any of the sentences, either alone or together with the lines around them."""
        # The last lines of a batch wait for the next, since a stretch may start in them.
        waiting, was_found = pl.Series(dtype=pl.String), np.empty(0, np.bool_)
        for batch in _in_batches(text):
            lines = pl.concat([waiting, batch])
            letters = self._letters(lines)
            found = self._search(letters)
            found[: len(waiting)] |= was_found
            last_lines = letters.line_at(letters.count - LETTERS_IN_A_STRETCH)
            done = max(int(last_lines), len(lines) - LETTERS_IN_A_STRETCH)
            yield lines[:done].filter(~found[:done])
            waiting, was_found = lines[done:], found[done:]
        yield waiting.filter(~was_found)

    def _search(self, letters: "_Letters") -> NDArray[np.bool_]:
        found = self._is_known(letters.hashes(letters.line_starts, letters.line_lengths))
        masks = self._lengths_by_opening.take((letters.opening_hashes() >> self._shift).view(np.int64))
        candidates = np.flatnonzero(masks)
        masks = masks[candidates]
        covered_until = np.zeros(len(found), np.int64)  # by the line in which a stretch starts
        for length in range(FEWEST_LETTERS_INSIDE, LETTERS_IN_A_STRETCH + 1):
            starts = candidates[(masks & (1 << length - FEWEST_LETTERS_INSIDE)) > 0]
            starts = starts[starts + length <= letters.count]
            starts = starts[self._is_known(letters.hashes(starts, length))]
            # The first letter does not count, because the line before may end with it by chance.
            np.maximum.at(covered_until, letters.line_at(starts + 1), letters.line_at(starts + length - 1) + 1)
        return np.asarray(found | (np.maximum.accumulate(covered_until) > np.arange(len(found))))

    def _is_known(self, hashes: _Hashes) -> NDArray[np.bool_]:
        if not len(self._hashes):
            return np.zeros(len(hashes), np.bool_)
        return np.asarray(self._hashes.take(np.searchsorted(self._hashes, hashes), mode="clip") == hashes)

    def _letters(self, lines: pl.Series) -> "_Letters":
        text = lines.str.replace_all("\n", " ", literal=True).str.to_lowercase().str.join("\n").item() + "\n"
        for replacements in self._replacements:
            for old, new in replacements.items():
                text = text.replace(old, new)
        return _Letters(text)


def _in_batches(text: Iterable[pl.Series]) -> Iterator[pl.Series]:
    for lines in text:
        numbers = (lines.str.len_bytes().cast(pl.Int64) + 1).cum_sum() // _CHARACTERS_AT_ONCE
        start = 0
        for count in numbers.rle().struct.field("len"):
            yield lines.slice(start, count)
            start += count


class _Letters:
    """The letters and digits of some lines, in one run. Marks are removed, and a doubled letter counts once."""

    def __init__(self, text: str) -> None:
        points = np.frombuffer(text.encode("utf-32-le"), "<u4")
        counts = np.bincount(points)
        table = np.zeros(len(counts), np.uint8)
        table[counts > 0] = [_byte_of(chr(point)) for point in np.flatnonzero(counts)]
        letters = table.take(points)
        letters = letters.compress(letters > 0)
        is_line_end = letters == _LINE_END
        ends = np.flatnonzero(is_line_end)
        ends -= np.arange(len(ends))
        starts = np.append(0, ends[:-1])
        letters = letters.compress(~is_line_end)
        is_repeat = np.diff(letters, prepend=np.uint8(0)) == 0
        letters = letters.compress(~is_repeat)
        repeats = np.flatnonzero(is_repeat)
        self.count = len(letters)
        # A letter that ends one line and starts the next belongs to both.
        self._line_ends = ends - np.searchsorted(repeats, ends)
        self.line_starts = starts - np.searchsorted(repeats, starts, "right")
        self.line_lengths = np.where(ends > starts, self._line_ends - self.line_starts, 0)
        powers, self._inverses = _powers(self.count.bit_length())
        self._sums = np.zeros(self.count + 1, np.uint64)
        np.cumsum(letters * powers[: self.count], out=self._sums[1:])

    def line_at(self, positions: _Integers | int) -> _Integers:
        """The first line that has the letter at each position."""
        return np.asarray(np.searchsorted(self._line_ends, positions, "right"))

    def hashes(self, starts: _Integers, lengths: _Integers | int) -> _Hashes:
        return np.asarray((self._sums[starts + lengths] - self._sums[starts]) * self._inverses[starts])

    def opening_hashes(self) -> _Hashes:
        """At each position, the hash of the fewest letters that count inside a line."""
        sums = self._sums[FEWEST_LETTERS_INSIDE:] - self._sums[:-FEWEST_LETTERS_INSIDE]
        sums *= self._inverses[: len(sums)]
        return np.asarray(sums)

    def stretches(self) -> tuple[_Integers, _Integers]:
        """The start and length of each line that has letters, or for a long line, of each of its stretches."""
        lengths = np.minimum(self.line_lengths, LETTERS_IN_A_STRETCH)
        counts = np.where(lengths > 0, self.line_lengths - lengths + 1, 0)
        starts = np.arange(counts.sum()) + np.repeat(self.line_starts - (np.cumsum(counts) - counts), counts)
        return starts, np.repeat(lengths, counts)


@cache
def _byte_of(character: str) -> int:
    """0 for what is ignored. Letters outside ASCII may share a byte, which can only make more lines match."""
    base = unicodedata.normalize("NFKD", character)[0].lower()[0]
    if base == "\n":
        return _LINE_END
    # Apostrophes such as `ʼ` are modifier letters.
    if not base.isalnum() or base == _IGNORED_LETTER or unicodedata.category(base) == "Lm":
        return 0
    return ord(base) if base.isascii() else 128 + ord(base) % 128


@cache
def _powers(bits: int) -> tuple[_Hashes, _Hashes]:
    """`2**bits` powers of the base and of its inverse. They differ by one, so that a first letter is mixed too."""
    base, inverse = (np.full(1 << bits, each, np.uint64).cumprod() for each in (_BASE, pow(_BASE, -1, 2**64)))
    return base * np.uint64(_BASE), inverse
