"""Assigns speakers, or sentences, to splits, so that each split has its share of the hours and of each stratum.

A stratum is one value of a `stratify` column, such as one dialect.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from kencorpus.errors import InputError
from kencorpus.ledgers import total_seconds
from kencorpus.ledgers.schema import TRAIN
from kencorpus.ledgers.settings import Rules
from kencorpus.reports import Finding

Floats = NDArray[np.float64]
Choices = NDArray[np.int64]

SHARE_TOLERANCE = 0.01
STRATUM_TOLERANCE = 0.02

_CANDIDATES_A_ROUND = 256
_MAX_ROUNDS = 20_000
_ROUNDS_WITHOUT_GAIN = 60
_MAX_STARTS = 8
_GOOD_ENOUGH = 0.1
_SMALLEST_GAIN = 1e-4
_COST_OF_AN_EMPTY_SPLIT = 1e6


@dataclass(frozen=True)
class Problem:
    """`seconds[group, split]` is what a group would add to a split: its total, then its part in each stratum."""

    seconds: Floats
    shares: Floats  # of all seconds, by split
    mix: Floats  # each stratum's share in the corpus
    fixed: Floats  # what each split holds already
    penalties: Floats  # an extra cost of each choice, by group and split

    def totals(self, choices: Choices) -> Floats:
        totals = self.fixed.copy()
        np.add.at(totals, choices, self.seconds[np.arange(len(choices)), choices])
        return totals

    def cost(self, totals: Floats) -> Floats:
        """For totals shaped (..., split, 1 + strata). An error as large as its tolerance costs 1."""
        sizes = totals[..., 0]
        shares = sizes / np.maximum(sizes.sum(-1, keepdims=True), 1)
        is_empty = sizes <= 0
        mixes = np.where(is_empty[..., None], self.mix, totals[..., 1:] / np.maximum(sizes, 1)[..., None])
        by_split = ((shares - self.shares) / SHARE_TOLERANCE) ** 2 + is_empty * _COST_OF_AN_EMPTY_SPLIT
        # If both targets cannot be met, the right size matters more than the right mix.
        mix_error = np.abs(mixes - self.mix) / STRATUM_TOLERANCE
        total: Floats = (by_split + np.minimum(mix_error**2, 2 * mix_error).sum(-1)).sum(-1)
        return total


def solve(problem: Problem, random: np.random.Generator) -> Choices:
    """The best of a few searches. One is usually enough, but it can get stuck around a very large group."""
    tried = []
    for _ in range(_MAX_STARTS):
        choices = improve(problem, _random_start(problem, random), random)
        penalties = problem.penalties[np.arange(len(choices)), choices].sum()
        tried.append((float(problem.cost(problem.totals(choices)) + penalties), choices))
        if tried[-1][0] < _GOOD_ENOUGH:
            break
    return min(tried, key=lambda attempt: attempt[0])[1]


def _random_start(problem: Problem, random: np.random.Generator) -> Choices:
    """Assign the groups in a random order, so that the seed, and not their size, decides who is held out."""
    order = random.permutation(len(problem.seconds))
    sizes = problem.seconds[order, :, 0].mean(axis=1)
    position = (np.cumsum(sizes) - sizes / 2) / max(sizes.sum(), 1)
    choices = np.empty(len(order), np.int64)
    choices[order] = np.searchsorted(np.cumsum(problem.shares)[:-1], position)
    has_penalty = problem.penalties[np.arange(len(order)), choices] > 0
    return np.where(has_penalty, problem.penalties.argmin(axis=1), choices)


def improve(problem: Problem, start: Choices, random: np.random.Generator) -> Choices:
    """Local search: each round, make the best of some random moves of one group and swaps of two."""
    choices, (groups, splits, _) = start.copy(), problem.seconds.shape
    totals = problem.totals(choices)
    idle_rounds, candidates = 0, np.arange(_CANDIDATES_A_ROUND)
    for _ in range(_MAX_ROUNDS if groups else 0):
        first, second = random.integers(groups, size=(2, _CANDIDATES_A_ROUND))
        is_swap = (candidates % 2 == 0) & (first != second)
        first_to = np.where(is_swap, choices[second], random.integers(splits, size=_CANDIDATES_A_ROUND))
        second_to = np.where(is_swap, choices[first], choices[second])
        trials = np.repeat(totals[None], _CANDIDATES_A_ROUND, axis=0)
        change = -problem.cost(totals) + np.zeros(_CANDIDATES_A_ROUND)
        for group, to in ((first, first_to), (second, second_to)):
            trials[candidates, choices[group]] -= problem.seconds[group, choices[group]]
            trials[candidates, to] += problem.seconds[group, to]
            change += problem.penalties[group, to] - problem.penalties[group, choices[group]]
        change += problem.cost(trials)
        best = int(change.argmin())
        idle_rounds = idle_rounds + 1 if change[best] > -_SMALLEST_GAIN else 0
        if idle_rounds == _ROUNDS_WITHOUT_GAIN:
            break
        if not idle_rounds:
            totals = trials[best]
            choices[second[best]] = second_to[best]
            choices[first[best]] = first_to[best]
    return choices


_MAX_STRATA = 100
_DOMINANT_SHARE = 0.25  # of a held-out split, from one speaker
_COST_OF_ONE_VOICE = 2
_COST_OF_LOSING_EVERYTHING = 20


@dataclass(frozen=True)
class Assigner:
    """Rows of one `_group` go to one split. A row with a `_known_split` stays there, and counts toward its share."""

    shares: dict[str, float]
    columns: list[str]
    seed: int

    def place_speakers(self, rows: pl.DataFrame, rules: Rules) -> dict[str, str]:
        """A split for each group whose split is not known yet."""
        in_each = [rows.with_columns(split=pl.lit(split)) for split in self.shares]
        # Test has no duration cap, so a speaker with long clips adds more hours there.
        weights = [each.select(pl.col("duration") * ~rules.is_too_long()).to_series() for each in in_each]
        names, seconds, fixed = self._tally(rows, weights)
        if not names:
            return {}
        sizes = seconds[:, :, 0]
        targets = np.array(list(self.shares.values())) * (sizes.sum(axis=0) + fixed[:, 0].sum())
        # If one speaker fills most of a held-out split, its scores say little about other speakers.
        dominance = np.maximum(sizes / np.maximum(targets, 1) - _DOMINANT_SHARE, 0)
        is_held_out = np.array(list(self.shares)) != TRAIN
        problem = self._problem(seconds, fixed, _COST_OF_ONE_VOICE * dominance * is_held_out)
        return self._named(names, solve(problem, np.random.default_rng(self.seed)))

    def place_sentences(self, rows: pl.DataFrame) -> dict[str, str]:
        """For each sentence whose split is not known yet, the one split that keeps its clips."""
        weights = [rows["duration"] * (rows["split"] == split) for split in self.shares]
        names, seconds, fixed = self._tally(rows, weights)
        sizes = seconds[:, :, 0]
        losses = (sizes.sum(axis=1, keepdims=True) - sizes) / max(sizes.sum() + fixed[:, 0].sum(), 1)
        problem = self._problem(seconds, fixed, losses * _COST_OF_LOSING_EVERYTHING + (sizes == 0))
        random = np.random.default_rng(self.seed)
        start = (sizes / problem.shares * random.uniform(0.5, 1, sizes.shape)).argmax(axis=1)
        return self._named(names, improve(problem, start, random))

    def _named(self, groups: list[str], choices: Choices) -> dict[str, str]:
        return dict(zip(groups, np.array(list(self.shares))[choices].tolist(), strict=True))

    def _tally(self, rows: pl.DataFrame, weights: list[pl.Series]) -> tuple[list[str], Floats, Floats]:
        """The groups' names, their milliseconds by split and stratum, and the same for rows with a known split."""
        free = rows.select(pl.when(pl.col("_known_split").is_null()).then("_group")).to_series()
        names = free.drop_nulls().unique().sort()
        group = _codes(free) - free.has_nulls()
        features, width = [np.zeros(rows.height, np.int64)], 1
        for column in self.columns:
            features.append(_codes(rows[column]) + width)
            width += rows[column].n_unique()
        if width > _MAX_STRATA:
            raise InputError(
                f"The splits cannot be stratified by {', '.join(self.columns)}, because there are more than "
                f"{_MAX_STRATA} different values. Choose columns with fewer values, such as dialect or gender."
            )
        tally = np.zeros((len(names) + 1, len(weights), width))
        for place, (split, seconds) in enumerate(zip(self.shares, weights, strict=True)):
            milliseconds = np.rint((seconds * (rows["_known_split"].fill_null(split) == split)).to_numpy() * 1000)
            for feature in features:
                np.add.at(tally[:, place], (group, feature), milliseconds)
        return names.to_list(), tally[:-1], tally[-1]

    def _problem(self, seconds: Floats, fixed: Floats, penalties: Floats) -> Problem:
        shares = np.array(list(self.shares.values()))
        corpus = shares @ seconds.sum(axis=0) + fixed.sum(axis=0)
        return Problem(seconds, shares, corpus[1:] / max(corpus[0], 1), fixed, penalties)

    def check_targets(self, kept: pl.DataFrame, how_to_retry: str) -> Finding:
        """Whether each split is within tolerance of its share of hours and of the corpus's mix."""
        kept = kept.with_columns(pl.col(self.columns).cast(pl.String).fill_null("unknown")) if self.columns else kept
        checks = []
        for split, target in self.shares.items():
            part = kept.filter(pl.col("split") == split)
            checks.append((split, "hours", target, share_of(part, kept), SHARE_TOLERANCE))
            for column in self.columns if part.height else ():
                for value in kept[column].unique().sort():
                    has_it = pl.col(column) == value
                    shares = share_of(kept.filter(has_it), kept), share_of(part.filter(has_it), part)
                    checks.append((split, f"{column} {value}", *shares, STRATUM_TOLERANCE))
        table = pl.DataFrame(checks, schema=["split", "share of", "target", "reached", "tolerance"], orient="row")
        missed = table.filter((pl.col("reached") - pl.col("target")).abs() > pl.col("tolerance"))
        if missed.is_empty():
            return Finding("split_targets", "passed", 0, "The new splits meet their targets.", evidence=table)
        misses = [
            f"{split} has {got:.1%} of the hours (target {aim:.1%})"
            if what == "hours"
            else f"{got:.1%} of {split} has {what} (target {aim:.1%})"
            for split, what, aim, got, _ in missed.head(4).rows()
        ]
        message = f"The splits miss some of their targets: {'; '.join(misses)}."
        remedy = (
            "You can still use these splits. Each speaker goes into only one split, so the targets are hard to meet "
            f"when there are few speakers, or when many rows were dropped. {how_to_retry}"
        )
        return Finding("split_targets", "warning", missed.height, message, remedy, table)


def _codes(values: pl.Series) -> Choices:
    """A number for each value in sorted order, from 0. Null, if present, is 0."""
    ranks = values.rank("dense").cast(pl.Int64).fill_null(0) - (values.null_count() == 0)
    return ranks.to_numpy()


def share_of(part: pl.DataFrame, whole: pl.DataFrame) -> float:
    return float(part.select(total_seconds()).item() / (whole.select(total_seconds()).item() or 1))
