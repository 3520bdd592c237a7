"""Deals speakers, or sentences, to splits, so that each split has its share of the hours and a fair mix."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from kencorpus.curation import partition
from kencorpus.curation.partition import Floats, Problem
from kencorpus.errors import InputError
from kencorpus.ledgers import total_seconds
from kencorpus.options import Rules
from kencorpus.reports import Finding
from kencorpus.schema import TRAIN

_MAX_STRATA = 100
_DOMINANT_SHARE = 0.25  # of a held-out split, from one speaker
_COST_OF_ONE_VOICE = 2
_COST_OF_LOSING_EVERYTHING = 20


@dataclass(frozen=True)
class Dealer:
    """Rows that share a `_group` go together. Those that have a `_home` stay there, and count toward its share."""

    shares: dict[str, float]
    columns: list[str]
    seed: int

    def place_speakers(self, rows: pl.DataFrame, rules: Rules) -> dict[str, str]:
        """A split for each group that has no home."""
        in_each = [rows.with_columns(split=pl.lit(split)) for split in self.shares]
        # The cap spares test, so a speaker of long clips weighs more there.
        weights = [each.select(pl.col("duration") * ~rules.is_too_long()).to_series() for each in in_each]
        names, seconds, fixed = self._tally(rows, weights)
        if not names:
            return {}
        sizes = seconds[:, :, 0]
        targets = np.array(list(self.shares.values())) * (sizes.sum(axis=0) + fixed[:, 0].sum())
        # A held-out split that is mostly one voice measures that voice.
        dominance = np.maximum(sizes / np.maximum(targets, 1) - _DOMINANT_SHARE, 0)
        is_held_out = np.array(list(self.shares)) != TRAIN
        problem = self._problem(seconds, fixed, _COST_OF_ONE_VOICE * dominance * is_held_out)
        return self._named(names, partition.solve(problem, np.random.default_rng(self.seed)))

    def place_sentences(self, rows: pl.DataFrame) -> dict[str, str]:
        """The one split that keeps its readings of each group that has no home."""
        weights = [rows["duration"] * (rows["split"] == split) for split in self.shares]
        names, seconds, fixed = self._tally(rows, weights)
        sizes = seconds[:, :, 0]
        losses = (sizes.sum(axis=1, keepdims=True) - sizes) / max(sizes.sum() + fixed[:, 0].sum(), 1)
        problem = self._problem(seconds, fixed, losses * _COST_OF_LOSING_EVERYTHING + (sizes == 0))
        random = np.random.default_rng(self.seed)
        start = (sizes / problem.shares * random.uniform(0.5, 1, sizes.shape)).argmax(axis=1)
        return self._named(names, partition.improve(problem, start, random))

    def _named(self, groups: list[str], choices: partition.Choices) -> dict[str, str]:
        return dict(zip(groups, np.array(list(self.shares))[choices].tolist(), strict=True))

    def _tally(self, rows: pl.DataFrame, weights: list[pl.Series]) -> tuple[list[str], Floats, Floats]:
        """The groups' names, their milliseconds by split and stratum, and the same for the rows with a home."""
        free = rows.select(pl.when(pl.col("_home").is_null()).then("_group")).to_series()
        names = free.drop_nulls().unique().sort()
        group = _codes(free) - free.has_nulls()
        features, width = [np.zeros(rows.height, np.int64)], 1
        for column in self.columns:
            features.append(_codes(rows[column]) + width)
            width += rows[column].n_unique()
        if width > _MAX_STRATA:
            raise InputError(
                f"Cannot stratify splits by {', '.join(self.columns)}: over {_MAX_STRATA} different values."
            )
        tally = np.zeros((len(names) + 1, len(weights), width))
        for place, (split, seconds) in enumerate(zip(self.shares, weights, strict=True)):
            milliseconds = np.rint((seconds * (rows["_home"].fill_null(split) == split)).to_numpy() * 1000)
            for feature in features:
                np.add.at(tally[:, place], (group, feature), milliseconds)
        return names.to_list(), tally[:-1], tally[-1]

    def _problem(self, seconds: Floats, fixed: Floats, reluctance: Floats) -> Problem:
        shares = np.array(list(self.shares.values()))
        corpus = shares @ seconds.sum(axis=0) + fixed.sum(axis=0)
        return Problem(seconds, shares, corpus[1:] / max(corpus[0], 1), fixed, reluctance)

    def judge(self, kept: pl.DataFrame) -> Finding:
        """Whether each split is within tolerance of its share of hours and of the corpus's mix."""
        kept = kept.with_columns(pl.col(self.columns).cast(pl.String).fill_null("unknown")) if self.columns else kept
        checks = []
        for split, target in self.shares.items():
            part = kept.filter(pl.col("split") == split)
            checks.append((split, "hours", target, share_of(part, kept), partition.SHARE_TOLERANCE))
            for column in self.columns if part.height else ():
                for value in kept[column].unique().sort():
                    has_it = pl.col(column) == value
                    shares = share_of(kept.filter(has_it), kept), share_of(part.filter(has_it), part)
                    checks.append((split, f"{column} {value}", *shares, partition.STRATUM_TOLERANCE))
        table = pl.DataFrame(checks, schema=["split", "share of", "target", "reached", "tolerance"], orient="row")
        missed = table.filter((pl.col("reached") - pl.col("target")).abs() > pl.col("tolerance"))
        if missed.is_empty():
            return Finding("split_targets", "passed", 0, "The new splits meet their targets.", evidence=table)
        misses = [
            f"{split} has {got:.1%} of {what} against {aim:.1%}" for split, what, aim, got, _ in missed.head(4).rows()
        ]
        message = f"The split targets cannot all be met: {'; '.join(misses)}."
        remedy = (
            "Speakers are few or unequal, or lost rows unevenly. Other shares or fewer strata may fit, in a new draw."
        )
        return Finding("split_targets", "warning", missed.height, message, remedy, table)


def _codes(values: pl.Series) -> partition.Choices:
    """A number for each value in sorted order, from 0. Null, if present, is 0."""
    ranks = values.rank("dense").cast(pl.Int64).fill_null(0) - (values.null_count() == 0)
    return ranks.to_numpy()


def share_of(part: pl.DataFrame, whole: pl.DataFrame) -> float:
    return float(part.select(total_seconds()).item() / (whole.select(total_seconds()).item() or 1))
