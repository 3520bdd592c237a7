"""Two systems on the same clips: the paired difference, its interval and its p-value."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from kencorpus.errors import InputError, counted, name_some
from kencorpus.reports import Finding
from kencorpus.scoring import sections
from kencorpus.scoring.comparability import obstacles
from kencorpus.scoring.counts import RATES
from kencorpus.scoring.display import FORMAT_VERSION, Shown, View, json_ready
from kencorpus.scoring.intervals import Estimate, Interval, estimate_difference, resampling_unit
from kencorpus.scoring.scores import Score
from kencorpus.scoring.slices import SECOND_WER, WER, difference_table, macro_estimate, verdict

_PAIRED = ("reference", "hypothesis", *dict.fromkeys(column for columns in RATES.values() for column in columns))
_VERDICTS = {"better": "The second is better", "worse": "The second is worse", "unclear": "No clear difference"}


@dataclass(frozen=True)
class Difference:
    """Second minus first, so a negative WER is an improvement."""

    wer: float
    wer_interval: Interval | None
    p_value: float | None
    cer: float
    cer_interval: Interval | None
    ns_cer: float
    ns_cer_interval: Interval | None
    macro_wer: float
    macro_wer_interval: Interval | None

    @property
    def verdict(self) -> str:
        """`better` or `worse` when the p-value is under 0.05, else `unclear`."""
        return verdict(self.wer, self.p_value)

    def to_dict(self) -> dict[str, Any]:
        """The fields and the verdict, ready for JSON."""
        return json_ready(vars(self) | {"verdict": self.verdict})


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Shown):
    """Two systems' scores on the same rows, and their paired difference."""

    first: Score
    second: Score

    @cached_property
    def clips(self) -> pl.DataFrame:
        """The first score's clips, with the second's texts and counts in columns that start `second_`."""
        second = self.second.counts.select("id", pl.col(_PAIRED).name.prefix("second_"))
        first = self.first.counts.drop(second.columns[1:], strict=False)
        return first.join(second, on="id", maintain_order="left")

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        unit = resampling_unit(self.clips)
        estimates = {
            name: estimate_difference(
                self.clips, (pl.col(count), pl.col(size)), (pl.col(f"second_{count}"), pl.col(f"second_{size}")), unit
            )
            for name, (count, size) in RATES.items()
        }
        if macro := macro_estimate(self.clips, (-1, WER), (1, SECOND_WER)):
            estimates["macro_wer"] = macro
        return estimates

    @cached_property
    def difference(self) -> Difference:
        wer, cer, ns_cer = (self.estimates[name] for name in ("wer", "cer", "ns_cer"))
        macro = self.estimates.get("macro_wer", wer)
        others = (cer.value, cer.interval, ns_cer.value, ns_cer.interval, macro.value, macro.interval)
        return Difference(wer.value, wer.interval, wer.p_value, *others)

    @property
    def by(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.first.by + tuple(by for by in self.second.by if by in self.first.counts)))

    @cached_property
    def slices(self) -> pl.DataFrame:
        """The paired difference for each group of the `by` columns, or of every standard slice when none was named."""
        return difference_table(self.clips, self.by or self.first.sliced_by)

    @property
    def regressions(self) -> pl.DataFrame:
        """The groups in which the second is worse, with a p-value under 0.05."""
        return self.slices.filter(pl.col("verdict") == "worse")

    def to_dict(self, details: bool = False) -> dict[str, Any]:
        return {"first": self.first.to_dict(details), "second": self.second.to_dict(details), **self.changes(details)}

    def changes(self, details: bool) -> dict[str, Any]:
        """The part of the JSON that is about the difference."""
        result = {"format_version": FORMAT_VERSION, "difference": self.difference.to_dict()}
        return result | json_ready({"slices": self.slices} if self.by or details else {})

    def view(self, details: bool) -> View:
        first = self.first
        second = self.second
        names = sections.distinct_names([first.basis.hypotheses, second.basis.hypotheses])
        lines = [
            f"{_VERDICTS[self.difference.verdict]}: {sections.change_in_words(self.estimates['wer'])}",
            f"First, {names[0]}: WER {sections.with_interval(first.wer, first.wer_interval)}",
            f"Second, {names[1]}: WER {sections.with_interval(second.wer, second.wer_interval)}",
            *first.lenient_lines("First: "),
            *second.lenient_lines("Second: "),
            *first.basis_lines(),
        ]
        rates = [
            (
                sections.RATE_NAMES[name],
                *(sections.percent(side.estimates[name].value) for side in (first, second)),
                sections.points(change.value),
                sections.span(change.low, change.high, signed=True),
            )
            for name, change in self.estimates.items()
            if name in second.estimates
        ]
        tables = list(sections.difference_tables(self.slices, first.resampled)) if details or self.by else []
        tables += sections.paired_error_tables(first.error_kinds, second.error_kinds) if details else []
        return View(
            f"{names[0]} (first) against {names[1]} (second)",
            sections.table_of("", ("", "first", "second", "change", sections.INTERVAL), rates),
            lines,
            warnings_of(first, second),
            tables,
            list(sections.changed_clips(self.clips)) if details else [],
        )


def warnings_of(first: Score, second: Score) -> list[Finding]:
    """Once if both scores draw a warning, else marked with the one that does."""
    return [finding for finding in first.warnings if finding in second.warnings] + [
        replace(finding, message=f"({name}) {finding.message}")
        for name, own, other in (("first", first, second), ("second", second, first))
        for finding in own.warnings
        if finding not in other.warnings
    ]


def compare(first: Score, second: Score) -> Comparison:
    """Compare two scores clip by clip. Scores under different policies, or over different rows, are refused.

    Args:
        first: The score to start from.
        second: The score whose change is measured.
    """
    if not (isinstance(first, Score) and isinstance(second, Score)):
        raise InputError("compare takes two scores: compare(score(references, old), score(references, new)).")
    if differences := obstacles(_conditions(first), _conditions(second)):
        fault = "are under different policies. Score both under one, or measure the label change with policy_effect"
        if first.policy_fingerprint == second.policy_fingerprint:
            fault = f"are over different rows: {_row_difference(first, second)}. Score both against the same references"
        raise InputError(f"The scores differ in {' and '.join(differences)}. They {fault}.")
    speakers = [side.counts["speaker"].gather(side.counts["id"].arg_sort()) for side in (first, second)]
    if not speakers[0].equals(speakers[1]):
        raise InputError("The scores name different speakers for the same clips. Score both against one manifest.")
    return Comparison(first, second)


def _conditions(score: Score) -> dict[str, Any]:
    return {key: getattr(score, key) for key in ("policy", "policy_fingerprint", "rows", "rows_fingerprint")}


def _row_difference(first: Score, second: Score) -> str:
    old, new = (side.counts.select("id", "reference") for side in (first, second))
    differences = {
        "only in the first": old.join(new, on="id", how="anti"),
        "only in the second": new.join(old, on="id", how="anti"),
        "with another reference": old.join(new, on="id").filter(pl.col("reference") != pl.col("reference_right")),
    }
    return "; ".join(
        f"{counted(rows.height, 'row')} {what} ({name_some(rows['id'].sort())})"
        for what, rows in differences.items()
        if rows.height
    )
