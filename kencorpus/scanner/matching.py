"""Finds the recordings that hold the same sound, in time that grows with their landmarks and not with their pairs.

Landmarks that share 32 bits are found by sorting. Each such pair gives an offset between two recordings, which match
if their landmarks agree all along the overlap. A shared jingle followed by other words therefore does not.

A match tolerates a few landmarks that disagree, and one word has only a few. So two recordings that match are the same
only if no stretch of them differs much more than the rest: a codec changes all landmarks a little, and another word
changes the landmarks around it a lot.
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
MATCHER_VERSION = 3

# `start` and `end` are the overlap, in seconds of `name`. Recordings are the `same` if neither has any other sound.
_PAIRS = {"name": pl.String, "other": pl.String, "start": pl.Float64, "end": pl.Float64, "same": pl.Boolean}

_MASKS = [(0xFFFF << 16 * one) | (0xFFFF << 16 * other) for one, other in combinations(range(4), 2)]
_MIXER = 0x9E3779B97F4A7C15
_NEIGHBOURS = 4  # with which a landmark is paired, of the many that a jingle may give it
_AT_ONCE = 1 << 19
_SLOT_BITS = 24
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

# The difference between two recordings is a sum over landmarks, in bits beyond those that a copy would change.
_MOST_USUAL_BITS = 10  # the worst codec changes about this many in a typical landmark
_SPARE_BITS = 14  # by which a landmark of a copy may differ more than a typical one
_SPARE_BITS_AT_A_CUT = 8  # more, where the landmark also covers sound that was trimmed or padded
_REACH_FRAMES = 0.5 * FRAMES_A_SECOND  # that a landmark covers on each side
_CODEC_DELAY_FRAMES = 5  # two ends that are further apart count as a cut
_MOST_EXCESS = 20  # from one landmark
_UNPAIRED_EXCESS = 12  # from a landmark that the other recording lacks
_UNPAIRED_EXCESS_AT_AN_END = 24  # more, since a first or last word has neighbouring landmarks on one side only
_MOST_DIFFERENCE = 88
_MOST_DIFFERENCE_AMONG_VARIANTS = 46  # so that a landmark unpaired at the same end of each is too much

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
    found = pl.concat(_confirmed(index, some) for some in _batches(index, candidates))
    # Of two spans of one recording, only one can end with what the other starts with. Two that both do have a jingle.
    ways = pl.col("offset").filter(pl.col("is_staggered")).sign().n_unique().over("one", "other")
    found = found.filter(~pl.col("is_staggered") | (ways < 2))
    best = found.sort("evidence", "offset").unique(["one", "other"], keep="last")
    best = best.with_columns(same=_are_same(index, best))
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


def _batches(index: _Index, pairs: pl.DataFrame) -> list[pl.DataFrame]:
    batch = pl.Series(np.diff(index.bounds)[pairs["one"]].cumsum() // _AT_ONCE)
    return pairs.with_columns(batch=batch).partition_by("batch")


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
        both_all_in=pl.all_horizontal(is_all_in),
        neither_all_in=~pl.any_horizontal(is_all_in),
    )


def _are_same(index: _Index, pairs: pl.DataFrame) -> pl.Series:
    """Whether neither recording of each matching pair has any sound that the other lacks."""
    pairs = pairs.with_row_index("row")
    is_same = _differ_by_at_most(index, pairs.filter("both_all_in"), _MOST_DIFFERENCE, _SPARE_BITS_AT_A_CUT)
    # Variants are recordings that share a part and differ elsewhere, as the answers to one prompt do. Between two
    # recordings that have variants, a small difference is more likely another word than the work of a codec or a cut.
    variants = pairs.filter(pl.col("neither_all_in") | (pl.col("both_all_in") & ~is_same))
    have_variants = pl.all_horizontal(
        pl.col("one", "other").is_in(pl.concat([variants["one"], variants["other"]]).implode())
    )
    is_close = _differ_by_at_most(index, pairs.filter(is_same, have_variants), _MOST_DIFFERENCE_AMONG_VARIANTS, 0)
    return pairs.select(is_same & (is_close | ~have_variants)).to_series()


def _differ_by_at_most(index: _Index, pairs: pl.DataFrame, limit: int, spare_bits_at_a_cut: int) -> pl.Expr:
    """Whether a `row` is one of these pairs, and its recordings differ by no more than the limit in any stretch."""
    rows = [pairs["row"].clear()]
    for some in _batches(index, pairs):
        rows.append(_differences(index, some, spare_bits_at_a_cut).filter(pl.col("difference") <= limit)["row"])
    return pl.col("row").is_in(pl.concat(rows).implode())


def _differences(index: _Index, pairs: pl.DataFrame, spare_bits_at_a_cut: int) -> pl.DataFrame:
    """For each pair, the `difference` of the stretch in which its recordings differ most."""
    one, other, offset = (pairs[name].to_numpy().astype(np.int64) for name in ("one", "other", "offset"))
    sides = [
        _side_by_side(index, pairs["row"], one, other, offset).with_columns(side=0),
        _side_by_side(index, pairs["row"], other, one, -offset).with_columns(side=1),
    ]
    usual = pl.col("bits").fill_null(_MOST_USUAL_BITS).median().over("row").clip(upper_bound=_MOST_USUAL_BITS)
    allowed = usual + _SPARE_BITS + spare_bits_at_a_cut * pl.col("is_at_a_cut")
    landmarks = pl.concat(sides).with_columns(excess=(pl.col("bits") - allowed).clip(upper_bound=_MOST_EXCESS))
    at_an_end = pl.col("excess").fill_null(_UNPAIRED_EXCESS_AT_AN_END)
    running = pl.col("excess").fill_null(_UNPAIRED_EXCESS).cum_sum()
    worst = landmarks.group_by("row", "side").agg(
        at_start=at_an_end.cum_sum().max().clip(0),
        at_end=at_an_end.cum_sum(reverse=True).max().clip(0),
        anywhere=(running - running.cum_min().clip(upper_bound=0)).max(),
    )
    both_sides = worst.group_by("row").agg(pl.col("at_start", "at_end", "anywhere").sum())
    return both_sides.select("row", difference=pl.max_horizontal("at_start", "at_end", "anywhere"))


def _side_by_side(index: _Index, rows: pl.Series, one: Integers, other: Integers, offset: Integers) -> pl.DataFrame:
    """Each landmark of `one` in order, with the `bits` by which that of `other` at the same time differs, if any."""
    pairs = rows.to_frame().with_columns(
        other=other,
        shift=index.starts[other] - index.starts[one] - offset,
        other_start=offset,
        other_end=index.frames[other] + offset,
        end=index.frames[one],
        landmark=pl.int_ranges(pl.Series(index.bounds[one]), pl.Series(index.bounds[one + 1])),
    )
    landmarks = pairs.explode("landmark")
    partners, bits, is_beside = _partners(index, landmarks)
    is_paired = is_beside & (index.owners[partners] == landmarks["other"].to_numpy())
    frame = pl.lit(pl.Series(index.landmarks["frame"][landmarks["landmark"].to_numpy()]))
    is_start_cut = pl.col("other_start").abs() > _CODEC_DELAY_FRAMES
    is_end_cut = (pl.col("other_end") - pl.col("end")).abs() > _CODEC_DELAY_FRAMES
    is_near_start = frame < pl.col("other_start").clip(0) + _REACH_FRAMES
    is_near_end = frame > pl.min_horizontal("end", "other_end") - _REACH_FRAMES
    return landmarks.select(
        "row",
        bits=pl.when(pl.Series(is_paired)).then(pl.Series(bits)),
        is_at_a_cut=(is_start_cut & is_near_start) | (is_end_cut & is_near_end),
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
    partners, bits, is_beside = _partners(index, rows)
    agreeing = rows.with_columns(partner=partners, bits=bits).filter(is_beside & (bits <= _MOST_BITS))
    return agreeing.group_by("row").agg(
        first_agreeing=pl.col("landmark").min(),
        last_agreeing=pl.col("landmark").max() + 1,
        other_first_agreeing=pl.col("partner").min(),
        other_last_agreeing=pl.col("partner").max() + 1,
        longest_gap=pl.min_horizontal(pl.col("landmark").diff(), pl.col("partner").diff()).max() - 1,
        agreeing=pl.len(),
        evidence=(_MOST_BITS - pl.col("bits")).sum(),
    )


def _partners(index: _Index, rows: pl.DataFrame) -> tuple[Integers, Integers, NDArray[np.bool_]]:
    """For each `landmark`: the next one from `shift` frames later, the bits that differ, and whether it is on time."""
    landmarks = rows["landmark"].to_numpy()
    expected = index.times[landmarks] + rows["shift"].to_numpy()
    partners = np.searchsorted(index.times, expected - _SLACK_FRAMES).clip(max=len(index.landmarks) - 1)
    is_beside = np.abs(index.times[partners] - expected) <= _SLACK_FRAMES
    return partners, _differing_bits(index.landmarks, landmarks, partners), is_beside


def _differing_bits(landmarks: Landmarks, ones: Integers, others: Integers) -> Integers:
    """Of 128. Unrelated landmarks differ in about 64."""
    keys, rests = (_bits_set(landmarks[half][ones] ^ landmarks[half][others]) for half in ("key", "rest"))
    return keys + rests


def _bits_set(numbers: NDArray[np.uint64]) -> Integers:
    """NumPy 1 cannot count bits."""
    quarters = _BITS_SET.take(numbers.view(np.uint16))
    bits: Integers = (quarters[::4] + quarters[1::4] + quarters[2::4] + quarters[3::4]).astype(np.int64)
    return bits


class Prefilter:
    """Tells quickly which recordings have a landmark that could pair them with one of the `known`."""

    def __init__(self, known: Fingerprints) -> None:
        self._keys = [np.sort(known.landmarks["key"] & np.uint64(mask)) for mask in _MASKS]
        self._is_used = np.zeros((len(_MASKS), 2**_SLOT_BITS), bool)
        for is_used, keys in zip(self._is_used, self._keys, strict=True):
            is_used[_slots(keys)] = True

    def may_match(self, prints: Fingerprints) -> NDArray[np.bool_]:
        is_shared = np.zeros(len(prints.landmarks), bool)
        for mask, known, is_used in zip(_MASKS, self._keys, self._is_used, strict=True):
            keys = prints.landmarks["key"] & np.uint64(mask)
            likely = np.flatnonzero(is_used[_slots(keys)])
            nearest = known[np.searchsorted(known, keys[likely]).clip(max=len(known) - 1)]
            is_shared[likely[nearest == keys[likely]]] = True
        before = np.concatenate([[0], np.cumsum(is_shared)])
        has_one: NDArray[np.bool_] = np.diff(before[prints.bounds]) > 0
        return has_one


def _slots(keys: NDArray[np.uint64]) -> NDArray[np.int64]:
    return ((keys * np.uint64(_MIXER)) >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
