"""Finds the recordings that hold the same sound, in time that grows with their landmarks and not with their pairs.

Landmarks that share 32 bits are found by sorting. Each such pair gives an offset between two recordings, which match
if their landmarks agree all along the overlap. A shared jingle followed by other words therefore does not.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kencorpus.audio.sound import FRAMES_A_SECOND
from kencorpus.scanner.fingerprints import Fingerprints, Landmarks

# Raise this when the same fingerprints would match differently.
MATCHER_VERSION = 1

# `start` and `end` are the overlap, in seconds of `name`. Recordings are the `same` if neither has any other sound.
_PAIRS = {"name": pl.String, "other": pl.String, "start": pl.Float64, "end": pl.Float64, "same": pl.Boolean}

_MASKS = [(0xFFFF << 16 * one) | (0xFFFF << 16 * other) for one, other in combinations(range(4), 2)]
_MIXER = 0x9E3779B97F4A7C15
_NEIGHBOURS = 4  # with which a landmark is paired, of the many that a jingle may give it
_AT_ONCE = 1 << 19
_MOST_BITS_OF_A_SEED = 20  # by which two landmarks differ, and are still worth laying their recordings side by side
_MOST_KEY_BITS_OF_A_SEED = 7
_SLACK_FRAMES = 1  # with more, a newsreader who repeats a sentence can match
_SHORTEST_FRAMES = 0.8 * FRAMES_A_SECOND
_MOST_BITS = 32  # by which two landmarks differ and still agree. The margin under it is their evidence
_FEWEST_LANDMARKS = 6  # with fewer, only a nearly perfect copy gives evidence enough
_LEAST_EVIDENCE = 100  # one person saying one word twice reaches 70
_EVIDENCE_NEEDED = 4  # for each landmark of the overlap, agreeing or not
_EVIDENCE_NEEDED_IF_STAGGERED = 14  # where each has sound that the other lacks, a shared tune is as likely as a copy
_LOOSE_LANDMARKS = 7  # that may disagree in a row: those at either end also cover sound beyond the overlap
_LOOSE_SHARE = 0.1
_LEAST_SHARE = 0.65
_STRAY_LANDMARKS = 3  # that a recording may have beyond the overlap, and still be all in it

_BITS_SET = np.unpackbits(np.arange(2**16, dtype=np.uint16).view(np.uint8)).reshape(-1, 16).sum(axis=1, dtype=np.uint8)

Integers = NDArray[np.int64]


def is_matchable(prints: Fingerprints) -> NDArray[np.bool_]:
    """Whether each recording is long and varied enough to be known by its sound."""
    is_long = prints.frames >= _SHORTEST_FRAMES
    return is_long & (np.diff(prints.bounds) >= _FEWEST_LANDMARKS)


def matching_pairs(prints: Fingerprints) -> pl.DataFrame:
    """A table of _PAIRS, with each pair both ways round."""
    index = _Index(prints)
    candidates = _candidates(index)
    if candidates.is_empty():
        return pl.DataFrame(schema=_PAIRS)
    batch = pl.Series(np.diff(prints.bounds)[candidates["one"]].cumsum() // _AT_ONCE)
    found = pl.concat(_confirmed(index, some) for some in candidates.with_columns(batch=batch).partition_by("batch"))
    # Of two spans of one recording, only one can end with what the other starts with. Two that both do have a jingle.
    ways = pl.col("offset").filter(pl.col("is_staggered")).sign().n_unique().over("one", "other")
    found = found.filter(~pl.col("is_staggered") | (ways < 2))
    best = found.sort("evidence", "offset").unique(["one", "other"], keep="last")
    mirrored = best.with_columns(pl.col("start", "end") - pl.col("offset"), one="other", other="one")
    both = pl.concat([best, mirrored]).sort("one", "other")
    names = pl.Series(prints.names, dtype=pl.String)
    seconds = (pl.col("start", "end") / FRAMES_A_SECOND).round(2)
    return both.select(names[both["one"]].alias("name"), names[both["other"]].alias("other"), seconds, "same")


class _Index:
    """All the recordings end to end, so that one search finds the landmarks at any time of any of them."""

    def __init__(self, prints: Fingerprints) -> None:
        self.landmarks = prints.landmarks
        self.frames = prints.frames
        self.bounds = prints.bounds
        self.owners = np.arange(len(prints.names), dtype=np.int32).repeat(np.diff(prints.bounds))
        self.starts = np.cumsum(prints.frames + FRAMES_A_SECOND) - prints.frames

    @cached_property
    def times(self) -> Integers:
        times: Integers = self.starts.repeat(np.diff(self.bounds))
        times += self.landmarks["frame"]
        return times

    def before(self, recordings: Integers, frames: Integers) -> Integers:
        """How many landmarks lie before a frame of each recording."""
        return np.searchsorted(self.times, self.starts[recordings] + frames)


def _candidates(index: _Index) -> pl.DataFrame:
    """Recordings `one` and `other` with a landmark alike, and the frame of `one` at which `other` would start."""
    found = pl.DataFrame(schema=dict.fromkeys(("one", "other", "offset"), pl.Int32))
    keys = index.landmarks["key"]
    for mask in _MASKS:
        parts = [found]
        for ones, others in _landmarks_that_share(index, mask):
            # Chance pairs grow with the square of the hours, so most must fall to the cheapest test.
            is_near = _bits_set(keys[ones] ^ keys[others]) <= _MOST_KEY_BITS_OF_A_SEED
            parts.append(_seed_offsets(index, ones[is_near], others[is_near]))
        found = pl.concat(parts).unique()
    return found.sort(pl.all())


def _seed_offsets(index: _Index, ones: Integers, others: Integers) -> pl.DataFrame:
    offsets = index.landmarks["frame"][ones] - index.landmarks["frame"][others]
    pairs = pl.DataFrame({"one": index.owners[ones], "other": index.owners[others], "offset": offsets})
    is_alike = _differing_bits(index.landmarks, ones, others) <= _MOST_BITS_OF_A_SEED
    return pairs.filter(is_alike, pl.col("one") != pl.col("other"))


def _landmarks_that_share(index: _Index, mask: int) -> Iterator[tuple[Integers, Integers]]:
    """Pairs of landmarks, the earlier first, whose keys are equal under the mask, and a few more by chance."""
    # Equal keys are sorted in a new order each time, so that a crowd of them gives a landmark new neighbours.
    factor = (mask * _MIXER >> 40) % 2**32 | 1
    entries = index.landmarks["key"] & np.uint64(mask)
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


def _confirmed(index: _Index, candidates: pl.DataFrame) -> pl.DataFrame:
    """The candidates whose landmarks agree from one end of their overlap to the other."""
    overlaps = _overlaps(index, candidates).filter(pl.col("end") - pl.col("start") >= _SHORTEST_FRAMES)
    overlaps = overlaps.filter(pl.col("last") > pl.col("first")).with_row_index("row")
    rows = overlaps.join(_agreements(index, overlaps), on="row")

    def landmarks_between(first: str, last: str) -> list[pl.Expr]:
        return [pl.col(last) - pl.col(first), pl.col(f"other_{last}") - pl.col(f"other_{first}")]

    # Only what both have landmarks for can disagree: silence that was trimmed away does not.
    shared = pl.min_horizontal(landmarks_between("first", "last"))
    loose = pl.max_horizontal(
        pl.min_horizontal(landmarks_between("first", "first_agreeing")),
        pl.min_horizontal(landmarks_between("last_agreeing", "last")),
        "longest_gap",
    )
    spans = landmarks_between("first_agreeing", "last_agreeing")
    is_all_in = [pl.col("total") - spans[0] <= _STRAY_LANDMARKS, pl.col("other_total") - spans[1] <= _STRAY_LANDMARKS]
    is_inside = [
        pl.col(total) - inside <= _STRAY_LANDMARKS
        for total, inside in zip(("total", "other_total"), landmarks_between("first", "last"), strict=True)
    ]
    is_staggered = ~pl.any_horizontal(is_inside)
    needed = pl.when(is_staggered).then(_EVIDENCE_NEEDED_IF_STAGGERED).otherwise(_EVIDENCE_NEEDED)
    return rows.filter(
        pl.col("agreeing") >= _LEAST_SHARE * shared,
        pl.col("evidence") >= _LEAST_EVIDENCE + needed * shared,
        loose <= pl.max_horizontal(_LOOSE_LANDMARKS, _LOOSE_SHARE * shared),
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


def _overlaps(index: _Index, candidates: pl.DataFrame) -> pl.DataFrame:
    """The frames of `one` that lie beside `other`, and the range of each one's landmarks there."""
    one, other, offset = (candidates[name].to_numpy().astype(np.int64) for name in ("one", "other", "offset"))
    start = np.maximum(0, offset)
    end = np.minimum(index.frames[one], index.frames[other] + offset)
    return candidates.with_columns(
        start=start,
        end=end,
        first=index.before(one, start),
        last=index.before(one, end),
        other_first=index.before(other, start - offset),
        other_last=index.before(other, end - offset),
        total=index.bounds[one + 1] - index.bounds[one],
        other_total=index.bounds[other + 1] - index.bounds[other],
        shift=index.starts[other] - index.starts[one] - offset,
    )


def _agreements(index: _Index, overlaps: pl.DataFrame) -> pl.DataFrame:
    """For each overlap, how many landmarks agree and how well, and the range that they span in each recording."""
    rows = overlaps.select("row", "shift", landmark=pl.int_ranges("first", "last")).explode("landmark")
    landmarks = rows["landmark"].to_numpy()
    expected = index.times[landmarks] + rows["shift"].to_numpy()
    partners = np.searchsorted(index.times, expected - _SLACK_FRAMES).clip(max=len(index.landmarks) - 1)
    bits = _differing_bits(index.landmarks, landmarks, partners)
    agrees = (np.abs(index.times[partners] - expected) <= _SLACK_FRAMES) & (bits <= _MOST_BITS)
    agreeing = rows.with_columns(partner=partners, bits=bits).filter(agrees)
    return agreeing.group_by("row").agg(
        first_agreeing=pl.col("landmark").min(),
        last_agreeing=pl.col("landmark").max() + 1,
        other_first_agreeing=pl.col("partner").min(),
        other_last_agreeing=pl.col("partner").max() + 1,
        longest_gap=pl.min_horizontal(pl.col("landmark").diff(), pl.col("partner").diff()).max() - 1,
        agreeing=pl.len(),
        evidence=(_MOST_BITS - pl.col("bits")).sum(),
    )


def _differing_bits(landmarks: Landmarks, ones: Integers, others: Integers) -> Integers:
    """Of 128. Unrelated landmarks differ in about 64."""
    keys, rests = (_bits_set(landmarks[half][ones] ^ landmarks[half][others]) for half in ("key", "rest"))
    return keys + rests


def _bits_set(numbers: NDArray[np.uint64]) -> Integers:
    """NumPy 1 cannot count bits."""
    quarters = _BITS_SET.take(numbers.view(np.uint16))
    bits: Integers = (quarters[::4] + quarters[1::4] + quarters[2::4] + quarters[3::4]).astype(np.int64)
    return bits
