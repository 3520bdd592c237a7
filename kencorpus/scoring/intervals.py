"""95% intervals for pooled rates and their differences, by resampling speakers.

A speaker's clips have similar error rates, so resampling clips gives intervals that are far too narrow. Plain
percentiles of resampled speakers are still too narrow when speakers are few or unequal in size, so each resample's
distance from the estimate is stretched by the random factor that turns a normal variable into Student's t.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from statistics import NormalDist
from typing import Literal

import numpy as np
import numpy.typing as npt
import polars as pl

_Floats = npt.NDArray[np.float64]
Interval = tuple[float, float]
Ratio = tuple[pl.Expr, pl.Expr]
Unit = Literal["speakers", "clips"]

_RESAMPLES = 4000
_TAIL = 0.025
# More units than this are put at random into this many blocks, whose totals vary as the units' totals do.
_MOST_BLOCKS = 1000
_MOST_ENUMERATED = 12
_NO_SPREAD = 1e-9
_SEED = 0


@dataclass(frozen=True)
class Estimate:
    """A rate or a difference. It has no interval when there was only one clip to resample."""

    value: float
    interval: Interval | None = None
    p_value: float | None = None

    @property
    def low(self) -> float | None:
        return self.interval[0] if self.interval else None

    @property
    def high(self) -> float | None:
        return self.interval[1] if self.interval else None


def resampling_unit(clips: pl.DataFrame) -> Unit:
    return "speakers" if speaker_count(clips) > 1 else "clips"


def speaker_count(clips: pl.DataFrame) -> int:
    return clips["speaker"].drop_nulls().n_unique()


def effective_count(sizes: _Floats) -> float:
    """How many units of equal size would be as informative as these (Kish's formula).

    >>> effective_count(np.array([5.0, 5.0])), round(effective_count(np.array([98.0, 1.0, 1.0])), 2)
    (2.0, 1.04)
    """
    return float(sizes.sum() ** 2 / (sizes**2).sum()) if sizes.any() else 0.0


def estimate_rates(clips: pl.DataFrame, ratios: Sequence[Ratio], unit: Unit) -> list[Estimate]:
    """Each ratio of totals, with its interval."""
    estimates = []
    for value, shifts, sizes in _resample(clips, ratios, unit):
        draws = _draws(value, shifts, [sizes])
        estimates.append(Estimate(value, _middle(draws.clip(0)) if draws.size else None))
    return estimates


def estimate_share(count: int, total: int) -> Estimate:
    """A share of independent draws, with Wilson's interval. Resampling gives none if the count is 0.

    >>> [round(bound, 3) for bound in estimate_share(0, 50).interval + estimate_share(10, 100).interval]
    [0.0, 0.071, 0.055, 0.174]
    """
    z = NormalDist().inv_cdf(1 - _TAIL)
    centre = count + z**2 / 2
    reach = z * math.sqrt(count * (total - count) / total + z**2 / 4)
    return Estimate(count / total, (max(centre - reach, 0) / (total + z**2), (centre + reach) / (total + z**2)))


def estimate_difference(clips: pl.DataFrame, first: Ratio, second: Ratio, unit: Unit) -> Estimate:
    """The second ratio minus the first on the same clips, both taken from the same resamples."""
    (before, first_shifts, first_sizes), (after, second_shifts, second_sizes) = _resample(clips, [first, second], unit)
    draws = _draws(after - before, second_shifts - first_shifts, [first_sizes, second_sizes])
    if not draws.size:
        return Estimate(after - before)
    beyond_zero = min(int((draws <= 0).sum()), int((draws >= 0).sum()))
    changes = clips.select(second[0] - first[0] - before * (second[1] - first[1])).to_series().to_numpy()
    p_value = max(2 * (beyond_zero + 1) / (draws.size + 1), _swap_test(changes))
    if np.ptp(draws) < _NO_SPREAD:
        # If all units change alike, resampling shows no spread, so use the sign test.
        p_value = max(p_value, 2.0 ** (1 - int(np.count_nonzero(first_sizes))))
    return Estimate(after - before, _middle(draws), min(1.0, p_value))


def estimate_sum(clips: pl.DataFrame, terms: Sequence[tuple[float, Ratio]], choices: int = 1) -> Estimate:
    """A weighted sum of ratios, such as a gap or a mean. Its interval allows for its being the largest of `choices`."""
    weights, ratios = zip(*terms, strict=True)
    values, shifts, sizes = zip(*_resample(clips, ratios, "speakers"), strict=True)
    value = float(sum(weight * value for weight, value in zip(weights, values, strict=True)))
    widening = NormalDist().inv_cdf(_TAIL / choices) / NormalDist().inv_cdf(_TAIL)
    draws = _draws(value, np.einsum("t,tr->r", weights, shifts) * widening, sizes)
    if min(weights) > 0:
        draws = draws.clip(0)
    return Estimate(value, _middle(draws) if draws.size else None)


def _swap_test(changes: _Floats) -> float:
    """How often swapping the two systems on a random half of the clips gives as large a total change.

    Resampling alone would call it significant if four clips each improve, but that happens by chance once in eight.

    >>> _swap_test(np.array([0.0, -1, -1, 0, -1, -1]))
    0.125
    """
    changes = np.sort(changes[changes != 0])
    blocks = np.bincount(np.arange(len(changes)) % _MOST_BLOCKS, changes)
    if (count := len(blocks)) <= _MOST_ENUMERATED:
        signs = (np.arange(2**count)[:, None] >> np.arange(count) & 1) * 2 - 1
    else:
        signs = _random_signs()[:, :count]
    return float((abs(np.einsum("ru,u->r", signs, blocks)) >= abs(blocks.sum()) - _NO_SPREAD).mean())


@cache
def _random_signs() -> npt.NDArray[np.int8]:
    return np.random.default_rng(_SEED).choice(np.array([-1, 1], np.int8), (_RESAMPLES, _MOST_BLOCKS))


def _resample(clips: pl.DataFrame, ratios: Sequence[Ratio], unit: Unit) -> list[tuple[float, _Floats, _Floats]]:
    """For each ratio: its value, how far each resample moves it, and each unit's share of its denominator."""
    totals = _unit_totals(clips, [term for ratio in ratios for term in ratio], unit)
    # Not a matrix product: BLAS would spend longer spinning its threads than on a sum this small.
    sums = np.vstack([totals.sum(axis=1), np.einsum("ru,tu->rt", _times_drawn(totals.shape[1]), totals)])
    counts, sizes = sums[:, 0::2], sums[:, 1::2]
    rates = np.divide(counts, sizes, out=np.full(counts.shape, math.nan), where=sizes > 0)
    return [(float(rate[0]), rate[1:] - rate[0], totals[2 * index + 1]) for index, rate in enumerate(rates.T)]


def _unit_totals(clips: pl.DataFrame, terms: Sequence[pl.Expr], unit: Unit) -> _Floats:
    # Units are numbered by name, so that the order of the rows never moves an interval.
    name = pl.col("id")
    if unit == "speakers":
        name = pl.coalesce("speaker " + pl.col("speaker"), "clip " + name)
    columns = [term.cast(pl.Float64).alias(str(index)) for index, term in enumerate(terms)]
    table = clips.select(name.rank("dense").alias("unit") - 1, *columns)
    units = table["unit"].to_numpy()
    if (count := int(units.max()) + 1) > _MOST_BLOCKS:
        units = np.random.default_rng(_SEED).permutation(count)[units] % _MOST_BLOCKS
    return np.array([np.bincount(units, column.to_numpy()) for column in table.drop("unit")])


@lru_cache(maxsize=4)
def _times_drawn(units: int) -> _Floats:
    """How often each resample draws each unit."""
    drawn = np.random.default_rng(_SEED).integers(units, size=(_RESAMPLES, units), dtype=np.int16)
    cells = drawn + np.arange(_RESAMPLES)[:, None] * units
    return np.bincount(cells.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(np.float64)


def _draws(value: float, shifts: _Floats, sizes: Sequence[_Floats]) -> _Floats:
    """Plausible true values, or none when a ratio has only one unit."""
    if min(map(np.count_nonzero, sizes)) < 2:
        return np.empty(0)
    units = max(2.0, min(map(effective_count, sizes)))
    stretch = np.sqrt(units / np.random.default_rng(_SEED + 1).chisquare(units - 1, _RESAMPLES))
    draws: _Floats = value + shifts * stretch
    return draws[np.isfinite(draws)]


def _middle(draws: _Floats) -> Interval:
    low, high = np.quantile(draws, [_TAIL, 1 - _TAIL])
    return float(low), float(high)
