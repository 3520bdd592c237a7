"""What is shown for a score, a comparison and a policy effect, in words and formatted figures."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import polars as pl

from kencorpus.errors import counted
from kencorpus.reports import Finding
from kencorpus.scoring.display import Clip, View
from kencorpus.scoring.intervals import Estimate
from kencorpus.scoring.tables import (
    INTERVAL,
    difference_tables,
    error_tables,
    paired_error_tables,
    percent,
    points,
    slice_tables,
    span,
    spoken,
    table_of,
)

if TYPE_CHECKING:
    from kencorpus.scoring.comparison import Comparison
    from kencorpus.scoring.policy_effect import PolicyEffect
    from kencorpus.scoring.scores import Score

_RATE_NAMES = {"wer": "WER", "cer": "CER", "ns_cer": "NS-CER", "coverage": "Coverage"}
_VERDICTS = {
    "better": "The second is better",
    "worse": "The second is worse",
    "unclear": "No clear difference",
}
_CLIPS = 25


def score_view(score: Score, details: bool) -> View:
    rates = [
        (_RATE_NAMES[name], percent(rate.value), span(rate.low, rate.high)) for name, rate in score.estimates.items()
    ]
    edits = (
        f"{counted(score.substitutions, 'substitution')}, {counted(score.deletions, 'deletion')} and "
        f"{counted(score.insertions, 'insertion')} in {counted(score.words, 'reference word')}"
    )
    lines = [edits, *_lenient(score), _rows(score), _policy(score), *_scope(score)]
    tables = [*(slice_tables(score) if details or score.by else ()), *(error_tables(score) if details else ())]
    worst = [
        Clip(_heading(clip), [("hypothesis", clip["reference"], clip["hypothesis"])]) for clip in _worst(score, details)
    ]
    return View(
        f"Score of {_name(score)}",
        table_of("", ("", "rate", INTERVAL), rates),
        lines,
        score.warnings,
        tables,
        [("Worst clips", worst)] if worst else [],
    )


def comparison_view(comparison: Comparison, details: bool) -> View:
    first, second, change = comparison.first, comparison.second, comparison.difference
    outcome = f"{_VERDICTS[change.verdict]}: {_change(comparison.estimates['wer'])}"
    lines = [
        outcome,
        *_lenient(first, "First: "),
        *_lenient(second, "Second: "),
        _rows(first),
        _policy(first),
        *_scope(first),
    ]
    title = f"{_name(first)} (first) against {_name(second)} (second)"
    return _paired_view(title, comparison, lines, _warnings(first, second), details)


def policy_effect_view(effect: PolicyEffect, details: bool) -> View:
    first, second, shared = effect.first, effect.second, effect.shared
    lines = [
        f"The table covers the {counted(shared.first.rows, 'row')} that both policies keep, "
        f"of which {effect.relabelled_rows:,} get different labels",
        f"Label effect: {_change(shared.estimates['wer'])}",
        f"Row effect, from rows that only one policy keeps: {points(effect.row_effect)} WER points",
    ]
    for name, side in (("First", first), ("Second", second)):
        lines += [f"{name}: WER {percent(side.wer)}. {_policy(side)}. {_rows(side)}", *_lenient(side, f"{name}: ")]
    title = f"{_name(first)} under {first.policy} (first) and {second.policy} (second)"
    return _paired_view(title, shared, [*lines, *_scope(first)], _warnings(first, second), details)


def _paired_view(title: str, pair: Comparison, lines: list[str], warnings: list[Finding], details: bool) -> View:
    rates = [
        (
            _RATE_NAMES[name],
            *(percent(side.estimates[name].value) for side in (pair.first, pair.second)),
            points(change.value),
            span(change.low, change.high, signed=True),
        )
        for name, change in pair.estimates.items()
    ]
    tables = [*(difference_tables(pair) if details or pair.by else ()), *(paired_error_tables(pair) if details else ())]
    galleries = list(_changed_clips(pair)) if details else []
    return View(
        title, table_of("", ("", "first", "second", "change", INTERVAL), rates), lines, warnings, tables, galleries
    )


def _name(score: Score) -> str:
    """A path's last two parts tell one run from another."""
    return str(PurePath(*PurePath(score.basis.hypotheses).parts[-2:]))


def _change(change: Estimate) -> str:
    if change.p_value is None:
        return f"{points(change.value)} WER points, with too few clips for an interval"
    p_value = "p < 0.001" if change.p_value < 0.001 else f"p = {change.p_value:.3f}"
    return f"{points(change.value)} WER points ({span(change.low, change.high, signed=True)}), {p_value}"


def _rows(score: Score) -> str:
    hours = "" if score.hours is None else f", {score.hours:,.2f} h"
    speakers = f", {counted(score.speakers, 'speaker')}" if score.speakers else ""
    size = f"{counted(score.rows, 'row')}{hours}{speakers}"
    return f"{size} (fingerprint {score.rows_fingerprint}); intervals resample {score.resampled}"


def _policy(score: Score) -> str:
    frozen = "" if score.basis.policy.frozen else ", not frozen"
    return f"Policy {score.policy} (fingerprint {score.policy_fingerprint}{frozen})"


def _scope(score: Score) -> list[str]:
    if (scope := score.out_of_scope) is None:
        return ["Rows removed by scope rules: not known, as no build.json describes these references"]
    reasons = ", ".join(f"{reason} {amount['rows']:,}" for reason, amount in scope["reasons"].items())
    amount = f"{scope['rows']:,}, {scope['hours']:,.2f} h ({reasons})" if scope["rows"] else "none"
    return [f"Rows removed from this split by scope rules: {amount}"]


def _lenient(score: Score, prefix: str = "") -> list[str]:
    if not score.lenient_as:
        return []
    lenient = score.lenient
    bounds = f" ({span(*lenient.wer_interval)})" if lenient.wer_interval else ""
    ignored = ", ".join(lenient.ignores)
    return [f"{prefix}Lenient WER, not comparable with a WER: {percent(lenient.wer)}{bounds}, ignoring {ignored}"]


def _warnings(first: Score, second: Score) -> list[Finding]:
    """Once if both scores draw a warning, else marked with the one that does."""
    return [finding for finding in first.warnings if finding in second.warnings] + [
        replace(finding, message=f"({name}) {finding.message}")
        for name, own, other in (("first", first, second), ("second", second, first))
        for finding in own.warnings
        if finding not in other.warnings
    ]


def _worst(score: Score, details: bool) -> list[dict[str, Any]]:
    return score.worst(_CLIPS).to_dicts() if details else []


def _heading(clip: dict[str, Any]) -> str:
    flags = "".join(f", {spoken(flag)}" for flag in clip["flags"])
    return f"{clip['id']}: {counted(clip['errors'], 'error')} in {counted(clip['words'], 'word')}{flags}"


def _changed_clips(pair: Comparison) -> Iterator[tuple[str, list[Clip]]]:
    for title, sign in (("Clips that got worse", 1), ("Clips that got better", -1)):
        change = (pl.col("second_errors") - pl.col("errors")) * sign
        clips = [
            Clip(
                f"{clip['id']}: {counted(clip['errors'], 'error')}, then {clip['second_errors']:,}",
                [
                    ("first", clip["reference"], clip["hypothesis"]),
                    ("second", clip["second_reference"], clip["second_hypothesis"]),
                ],
            )
            for clip in pair.clips.filter(change > 0).sort(-change, "id").head(_CLIPS // 2).to_dicts()
        ]
        if clips:
            yield title, clips
