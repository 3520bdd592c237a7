"""Shares of hours, and whether two of them differ by more than the luck of a few clips."""

import math
from dataclasses import dataclass

import polars as pl

FEWEST_CLIPS = 10

# A clip table gives 0 s to audio that could not be read. Only digital silence is known to be so short.
KNOWN_DURATION = pl.when((pl.col("duration") > 0) | (pl.col("audio_fault") == "silent_audio").fill_null(True)).then(
    "duration"
)


@dataclass(frozen=True)
class Mix:
    """How the rows that have a value divide among the values."""

    shares: dict[str, float]
    clips: int
    effective_clips: float  # a few long clips among short ones count for fewer

    @classmethod
    def of(cls, rows: pl.DataFrame, column: str) -> "Mix":
        known = rows.select("weight", value=column).drop_nulls("value").filter(pl.col("weight") > 0)
        weights = dict(known.group_by("value").agg(pl.col("weight").sum()).sort("value").iter_rows())
        total, squares = sum(weights.values()), int((known["weight"].cast(pl.Int128) * known["weight"]).sum())
        shares = {value: weight / total for value, weight in weights.items()}
        return cls(shares, known.height, total**2 / (squares or 1))

    def __getitem__(self, value: str) -> float:
        return self.shares.get(value, 0.0)

    def standard_errors_from(self, other: "Mix", value: str) -> float:
        """How far apart two mixes of different rows are on one value."""
        ours, theirs = self.effective_clips, other.effective_clips
        pooled = (self[value] * ours + other[value] * theirs) / (ours + theirs or 1)
        if not (ours and theirs and 0 < pooled < 1):
            return 0.0
        return abs(self[value] - other[value]) / math.sqrt(pooled * (1 - pooled) * (1 / ours + 1 / theirs))


def seconds() -> pl.Expr:
    """The sum of `seconds`, in whole microseconds so that it does not depend on the order of adding."""
    return (pl.col("seconds") * 1e6).round().cast(pl.Int64).sum() / 1e6


def known_seconds() -> pl.Expr:
    """As `seconds`, but null if no length is known."""
    return pl.when(pl.col("seconds").count() > 0).then(seconds())


def percent(share: pl.Expr) -> pl.Expr:
    return (100 * share).round(1)
