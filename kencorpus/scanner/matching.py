"""Finds the recordings that hold the same sound, in time that grows with their marks and not with their pairs.

Marks that share 32 bits are found by sorting. Each such pair lays two recordings side by side at an offset, and they
match if their marks agree all along the overlap. A shared jingle followed by other words therefore does not.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kencorpus.audio.landmarks import Marks
from kencorpus.audio.sound import FRAMES_A_SECOND
from kencorpus.scanner.fingerprints import Fingerprints

# Raise this when the same fingerprints would match differently.
MATCHER_VERSION = 1

# `start` and `end` are the overlap, in seconds of `name`. Recordings are the `same` if neither has any other sound.
PAIRS = {"name": pl.String, "other": pl.String, "start": pl.Float64, "end": pl.Float64, "same": pl.Boolean}

_MASKS = [(0xFFFF << 16 * one) | (0xFFFF << 16 * other) for one, other in combinations(range(4), 2)]
_MIXER = 0x9E3779B97F4A7C15
_NEIGHBOURS = 4  # with which a mark is paired, of the many that a jingle may give it
_AT_ONCE = 1 << 19
_MOST_BITS_OF_A_SEED = 20  # by which two marks differ, and are still worth laying their recordings side by side
_MOST_KEY_BITS_OF_A_SEED = 7
_SLACK_FRAMES = 1  # with more, a newsreader who repeats a sentence can match
_SHORTEST_FRAMES = 0.8 * FRAMES_A_SECOND
_MOST_BITS = 32  # by which two marks differ and still agree. What they stay under it is their evidence
_FEWEST_MARKS = 6  # with fewer, only a nearly perfect copy gives evidence enough
_LEAST_EVIDENCE = 100  # one person saying one word twice reaches 70
_EVIDENCE_OWED = 4  # by each mark of the overlap, agreeing or not
_EVIDENCE_OWED_IF_STAGGERED = 14  # where each has sound that the other lacks, a shared tune is as likely as a copy
_LOOSE_MARKS = 7  # that may disagree in a row: those at either end also hear what lies beyond it
_LOOSE_SHARE = 0.1
_LEAST_SHARE = 0.65
_STRAY_MARKS = 3  # that a recording may have beyond the overlap, and still be all in it

_BITS_SET = np.unpackbits(np.arange(2**16, dtype=np.uint16).view(np.uint8)).reshape(-1, 16).sum(axis=1, dtype=np.uint8)

Integers = NDArray[np.int64]


def is_matchable(prints: Fingerprints) -> NDArray[np.bool_]:
    """Whether each recording is long and varied enough to be known by its sound."""
    is_long = prints.frames >= _SHORTEST_FRAMES
    return is_long & (np.diff(prints.bounds) >= _FEWEST_MARKS)


def matching_pairs(prints: Fingerprints) -> pl.DataFrame:
    """A table of PAIRS, with each pair both ways round."""
    tape = _Tape(prints)
    candidates = _candidates(tape)
    if candidates.is_empty():
        return pl.DataFrame(schema=PAIRS)
    batch = pl.Series(np.diff(prints.bounds)[candidates["one"]].cumsum() // _AT_ONCE)
    found = pl.concat(_confirmed(tape, some) for some in candidates.with_columns(batch=batch).partition_by("batch"))
    # Of two spans of one recording, only one can end with what the other starts with. Two that both do have a jingle.
    ways = pl.col("offset").filter(pl.col("is_staggered")).sign().n_unique().over("one", "other")
    found = found.filter(~pl.col("is_staggered") | (ways < 2))
    best = found.sort("evidence", "offset").unique(["one", "other"], keep="last")
    turned = best.with_columns(pl.col("start", "end") - pl.col("offset"), one="other", other="one")
    both = pl.concat([best, turned]).sort("one", "other")
    names = pl.Series(prints.names, dtype=pl.String)
    seconds = (pl.col("start", "end") / FRAMES_A_SECOND).round(2)
    return both.select(names[both["one"]].alias("name"), names[both["other"]].alias("other"), seconds, "same")


class _Tape:
    """All the recordings end to end, so that one search finds the marks at any time of any of them."""

    def __init__(self, prints: Fingerprints) -> None:
        self.marks = prints.marks
        self.frames = prints.frames
        self.bounds = prints.bounds
        self.owners = np.arange(len(prints.names), dtype=np.int32).repeat(np.diff(prints.bounds))
        self.starts = np.cumsum(prints.frames + FRAMES_A_SECOND) - prints.frames

    @cached_property
    def times(self) -> Integers:
        times: Integers = self.starts.repeat(np.diff(self.bounds))
        times += self.marks["frame"]
        return times

    def before(self, recordings: Integers, frames: Integers) -> Integers:
        """How many marks of the tape lie before a frame of each recording."""
        return np.searchsorted(self.times, self.starts[recordings] + frames)


def _candidates(tape: _Tape) -> pl.DataFrame:
    """Recordings `one` and `other` with a mark alike, and the frame of `one` at which `other` would start."""
    found = pl.DataFrame(schema=dict.fromkeys(("one", "other", "offset"), pl.Int32))
    keys = tape.marks["key"]
    for mask in _MASKS:
        parts = [found]
        for ones, others in _marks_that_share(tape, mask):
            # Chance pairs grow with the square of the hours, so most must fall to the cheapest test.
            is_near = _bits_set(keys[ones] ^ keys[others]) <= _MOST_KEY_BITS_OF_A_SEED
            parts.append(_laid_side_by_side(tape, ones[is_near], others[is_near]))
        found = pl.concat(parts).unique()
    return found.sort(pl.all())


def _laid_side_by_side(tape: _Tape, ones: Integers, others: Integers) -> pl.DataFrame:
    offsets = tape.marks["frame"][ones] - tape.marks["frame"][others]
    pairs = pl.DataFrame({"one": tape.owners[ones], "other": tape.owners[others], "offset": offsets})
    is_alike = _differing_bits(tape.marks, ones, others) <= _MOST_BITS_OF_A_SEED
    return pairs.filter(is_alike, pl.col("one") != pl.col("other"))


def _marks_that_share(tape: _Tape, mask: int) -> Iterator[tuple[Integers, Integers]]:
    """Pairs of marks, the earlier first, whose keys are equal under the mask, and a few more by chance."""
    # Equal keys are sorted in a new order each time, so that a crowd of them gives a mark new neighbours.
    factor = (mask * _MIXER >> 40) % 2**32 | 1
    entries = tape.marks["key"] & np.uint64(mask)
    entries *= np.uint64(_MIXER)
    for first in range(0, len(entries), _AT_ONCE):
        some = entries[first : first + _AT_ONCE]
        some &= np.uint64(0xFFFFFFFF << 32)
        some |= _shuffled(np.arange(first, first + len(some)), factor)
    entries.sort()
    inverse = pow(factor, -1, 2**32)
    for first in range(0, len(entries), _AT_ONCE):
        some = entries[first : first + _AT_ONCE + _NEIGHBOURS]
        keys = (some >> np.uint64(32)).astype(np.uint32)
        for step in range(1, _NEIGHBOURS + 1):
            at = np.flatnonzero(keys[step:] == keys[:-step])
            ones, others = (_shuffled(some[each], inverse).astype(np.int64) for each in (at, at + step))
            yield np.minimum(ones, others), np.maximum(ones, others)


def _shuffled(numbers: NDArray[Any], factor: int) -> NDArray[np.uint32]:
    """The low 32 bits of each number, mixed in a way that the factor's inverse undoes."""
    mixed: NDArray[np.uint32] = numbers.astype(np.uint32) * np.uint32(factor)
    mixed ^= mixed >> np.uint32(16)
    mixed *= np.uint32(factor)
    return mixed


def _confirmed(tape: _Tape, candidates: pl.DataFrame) -> pl.DataFrame:
    """The candidates whose marks agree from one end of their overlap to the other."""
    overlaps = _overlaps(tape, candidates).filter(pl.col("end") - pl.col("start") >= _SHORTEST_FRAMES)
    overlaps = overlaps.filter(pl.col("last") > pl.col("first")).with_row_index("row")
    rows = overlaps.join(_agreements(tape, overlaps), on="row")

    def marks_between(first: str, last: str) -> list[pl.Expr]:
        return [pl.col(last) - pl.col(first), pl.col(f"other_{last}") - pl.col(f"other_{first}")]

    # Only what both have marks for can disagree: silence that was trimmed away does not.
    shared = pl.min_horizontal(marks_between("first", "last"))
    loose = pl.max_horizontal(
        pl.min_horizontal(marks_between("first", "first_agreeing")),
        pl.min_horizontal(marks_between("last_agreeing", "last")),
        "longest_gap",
    )
    spans = marks_between("first_agreeing", "last_agreeing")
    is_all_in = [pl.col("total") - spans[0] <= _STRAY_MARKS, pl.col("other_total") - spans[1] <= _STRAY_MARKS]
    is_inside = [
        pl.col(total) - inside <= _STRAY_MARKS
        for total, inside in zip(("total", "other_total"), marks_between("first", "last"), strict=True)
    ]
    is_staggered = ~pl.any_horizontal(is_inside)
    owed = pl.when(is_staggered).then(_EVIDENCE_OWED_IF_STAGGERED).otherwise(_EVIDENCE_OWED)
    return rows.filter(
        pl.col("agreeing") >= _LEAST_SHARE * shared,
        pl.col("evidence") >= _LEAST_EVIDENCE + owed * shared,
        loose <= pl.max_horizontal(_LOOSE_MARKS, _LOOSE_SHARE * shared),
    ).select(
        "one",
        "other",
        "offset",
        "start",
        "end",
        "evidence",
        is_staggered=is_staggered,
        same=pl.all_horizontal(is_all_in),
    )


def _overlaps(tape: _Tape, candidates: pl.DataFrame) -> pl.DataFrame:
    """The frames of `one` that lie beside `other`, and the range of each one's marks there."""
    one, other, offset = (candidates[name].to_numpy().astype(np.int64) for name in ("one", "other", "offset"))
    start = np.maximum(0, offset)
    end = np.minimum(tape.frames[one], tape.frames[other] + offset)
    return candidates.with_columns(
        start=start,
        end=end,
        first=tape.before(one, start),
        last=tape.before(one, end),
        other_first=tape.before(other, start - offset),
        other_last=tape.before(other, end - offset),
        total=tape.bounds[one + 1] - tape.bounds[one],
        other_total=tape.bounds[other + 1] - tape.bounds[other],
        shift=tape.starts[other] - tape.starts[one] - offset,
    )


def _agreements(tape: _Tape, overlaps: pl.DataFrame) -> pl.DataFrame:
    """For each overlap, how many marks agree and how well, and the range of marks that they span in each recording."""
    rows = overlaps.select("row", "shift", mark=pl.int_ranges("first", "last")).explode("mark")
    marks = rows["mark"].to_numpy()
    expected = tape.times[marks] + rows["shift"].to_numpy()
    partners = np.searchsorted(tape.times, expected - _SLACK_FRAMES).clip(max=len(tape.marks) - 1)
    bits = _differing_bits(tape.marks, marks, partners)
    agrees = (np.abs(tape.times[partners] - expected) <= _SLACK_FRAMES) & (bits <= _MOST_BITS)
    agreeing = rows.with_columns(partner=partners, bits=bits).filter(agrees)
    return agreeing.group_by("row").agg(
        first_agreeing=pl.col("mark").min(),
        last_agreeing=pl.col("mark").max() + 1,
        other_first_agreeing=pl.col("partner").min(),
        other_last_agreeing=pl.col("partner").max() + 1,
        longest_gap=pl.min_horizontal(pl.col("mark").diff(), pl.col("partner").diff()).max() - 1,
        agreeing=pl.len(),
        evidence=(_MOST_BITS - pl.col("bits")).sum(),
    )


def _differing_bits(marks: Marks, ones: Integers, others: Integers) -> Integers:
    """Of 128. Unrelated marks differ in about 64."""
    keys, rests = (_bits_set(marks[half][ones] ^ marks[half][others]) for half in ("key", "rest"))
    return keys + rests


def _bits_set(numbers: NDArray[np.uint64]) -> Integers:
    """NumPy 1 cannot count bits."""
    quarters = _BITS_SET.take(numbers.view(np.uint16))
    bits: Integers = (quarters[::4] + quarters[1::4] + quarters[2::4] + quarters[3::4]).astype(np.int64)
    return bits
