"""New splits that share no speaker, and on request no sentence."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from kencorpus.curation import partition
from kencorpus.curation.partition import Floats, Problem
from kencorpus.curation.rules import survivors
from kencorpus.curation.strata import stratum_columns
from kencorpus.errors import InputError, counted
from kencorpus.ledgers import Decisions, decide, total_seconds
from kencorpus.options import Draw, Rules
from kencorpus.reports import Finding
from kencorpus.schema import TRAIN

_MAX_STRATA = 100
_DOMINANT_SHARE = 0.25  # of a held-out split, from one speaker
_COST_OF_ONE_VOICE = 2
_COST_OF_LOSING_EVERYTHING = 20


class Resplit(NamedTuple):
    clips: pl.DataFrame
    decisions: Decisions
    findings: list[Finding]


def resplit(clips: pl.DataFrame, decisions: Decisions, rules: Rules, draw: Draw) -> Resplit:
    decisions = decisions.without("spans", "speakers", "cap", "prompts")
    rows = survivors(clips, decisions)
    plan = _Plan(draw.targets, stratum_columns(rows, draw.stratify), rules, np.random.default_rng(draw.seed))
    has_speakers = rows["speaker"].is_not_null().any()
    # A row of unknown speaker could be anyone's, so it is never held out while others are known.
    group = pl.col("speaker") if has_speakers else pl.coalesce("parent_id", "id")
    homes = plan.place_speakers(rows.with_columns(_group=group).drop_nulls("_group"), rows.filter(group.is_null()))
    moved = clips.with_columns(_from="split", split=group.replace_strict(homes, default=TRAIN, return_dtype=pl.String))
    changed = moved.filter(pl.col("split") != pl.col("_from"))
    moves = decide(
        changed, "move", "resplit", before=pl.col("_from"), after=pl.col("split"), detail=f"seed {draw.seed}"
    )
    clips, decisions = moved.drop("_from"), decisions.add("resplit", moves)
    findings = [] if has_speakers else [_NO_SPEAKERS]
    if draw.disjoint_prompts:
        rows = survivors(clips, decisions).filter(~rules.is_too_long())
        lost = plan.separate_prompts(rows)
        note = pl.format("the sentence is kept in {}", "_home")
        decisions = decisions.add("prompts", decide(lost, "drop", "text_overlap", detail=note))
        findings.append(_cost_of_prompts(lost, rows))
    findings.append(plan.judge(survivors(clips, decisions).filter(~rules.is_too_long())))
    return Resplit(clips, decisions, findings)


_NO_SPEAKERS = Finding(
    "split_speakers",
    "warning",
    1,
    "There are no speaker ids, so clips were dealt to the splits one by one, and the splits may share speakers.",
    "Add a speaker column for scores that hold for new voices.",
)


@dataclass
class _Plan:
    shares: dict[str, float]
    columns: list[str]
    rules: Rules
    random: np.random.Generator

    def place_speakers(self, rows: pl.DataFrame, in_train: pl.DataFrame) -> dict[str, str]:
        everything = pl.concat([rows, in_train], how="diagonal")
        in_each = [everything.with_columns(split=pl.lit(split)) for split in self.shares]
        # The cap spares test, so a speaker of long clips weighs more there.
        weights = [each.select(pl.col("duration") * ~self.rules.is_too_long()).to_series() for each in in_each]
        names, seconds, fixed = self._tally(everything, weights)
        fixed[1:] = 0
        sizes, targets = seconds[:, :, 0], np.array(list(self.shares.values()))
        # A held-out split that is mostly one voice measures that voice.
        dominance = np.maximum(sizes / np.maximum(targets * sizes.sum(axis=0), 1) - _DOMINANT_SHARE, 0)
        problem = self._problem(seconds, fixed, _COST_OF_ONE_VOICE * dominance * (np.arange(len(targets)) > 0))
        choices = partition.solve(problem, self.random)
        return dict(zip(names, np.array(list(self.shares))[choices].tolist(), strict=True))

    def separate_prompts(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Give each sentence that is in several splits to one of them. Returns the rows that this costs."""
        rows = rows.with_columns(_group=pl.when(pl.col("split").n_unique().over("text") > 1).then("text"))
        names, seconds, fixed = self._tally(
            rows, [rows["duration"] * (rows["split"] == split) for split in self.shares]
        )
        sizes = seconds[:, :, 0]
        losses = (sizes.sum(axis=1, keepdims=True) - sizes) / max(sizes.sum() + fixed[:, 0].sum(), 1)
        problem = self._problem(seconds, fixed, losses * _COST_OF_LOSING_EVERYTHING + (sizes == 0))
        start = (sizes / problem.shares * self.random.uniform(0.5, 1, sizes.shape)).argmax(axis=1)
        homes = np.array(list(self.shares))[partition.improve(problem, start, self.random)].tolist()
        home = pl.col("_group").replace_strict(
            dict(zip(names, homes, strict=True)), default=None, return_dtype=pl.String
        )
        return rows.with_columns(_home=home).filter(pl.col("split") != pl.col("_home"))

    def _tally(self, rows: pl.DataFrame, weights: list[pl.Series]) -> tuple[list[str], Floats, Floats]:
        """The groups' names, their milliseconds by split and stratum, and the same for the rows in no group."""
        names = rows["_group"].drop_nulls().unique().sort()
        group = _codes(rows["_group"]) - (rows["_group"].null_count() > 0)
        features, width = [np.zeros(rows.height, np.int64)], 1
        for column in self.columns:
            features.append(_codes(rows[column]) + width)
            width += rows[column].n_unique()
        if width > _MAX_STRATA:
            raise InputError(
                f"Cannot stratify splits by {', '.join(self.columns)}: over {_MAX_STRATA} different values."
            )
        tally = np.zeros((len(names) + 1, len(weights), width))
        for split, seconds in enumerate(weights):
            for feature in features:
                np.add.at(tally[:, split], (group, feature), np.rint(seconds.to_numpy() * 1000))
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
            checks.append((split, "hours", target, _share(part, kept), partition.SHARE_TOLERANCE))
            for column in self.columns if part.height else ():
                for value in kept[column].unique().sort():
                    has_it = pl.col(column) == value
                    shares = _share(kept.filter(has_it), kept), _share(part.filter(has_it), part)
                    checks.append((split, f"{column} {value}", *shares, partition.STRATUM_TOLERANCE))
        table = pl.DataFrame(checks, schema=["split", "share of", "target", "reached", "tolerance"], orient="row")
        missed = table.filter((pl.col("reached") - pl.col("target")).abs() > pl.col("tolerance"))
        if missed.is_empty():
            return Finding("split_targets", "passed", 0, "The new splits meet their targets.", evidence=table)
        misses = [
            f"{split} has {got:.1%} of {what} against {aim:.1%}" for split, what, aim, got, _ in missed.head(4).rows()
        ]
        message = f"The split targets cannot all be met: {'; '.join(misses)}."
        remedy = "There are too few speakers, or too unequal ones. Change the shares, or stratify by less."
        return Finding("split_targets", "warning", missed.height, message, remedy, table)


def _codes(values: pl.Series) -> partition.Choices:
    """A number for each value in sorted order, from 0. Null, if present, is 0."""
    ranks = values.rank("dense").cast(pl.Int64).fill_null(0) - (values.null_count() == 0)
    return ranks.to_numpy()


def _share(part: pl.DataFrame, whole: pl.DataFrame) -> float:
    return float(part.select(total_seconds()).item() / (whole.select(total_seconds()).item() or 1))


def _cost_of_prompts(lost: pl.DataFrame, rows: pl.DataFrame) -> Finding:
    message = (
        f"Keeping each sentence in one split cost {counted(lost.height, 'row')}, {_share(lost, rows):.1%} of the hours."
    )
    evidence = lost.select("id", "split", "duration", "text")
    return Finding("prompt_cost", "warning" if lost.height else "passed", lost.height, message, evidence=evidence)
