"""Compares two systems on the same clips, or one system under two policies, and says which scores are comparable."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from kencorpus.base.files import PathLike, fingerprint, user_path
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers.built import StoredBuild, is_build
from kencorpus.ledgers.policies import PolicySpec
from kencorpus.ledgers.schema import TEST
from kencorpus.reports import Finding
from kencorpus.scoring import display
from kencorpus.scoring.basis import label_pairs
from kencorpus.scoring.counts import COUNT_COLUMNS, RATES, rows_fingerprint
from kencorpus.scoring.display import FORMAT_VERSION, Displayable, View, json_ready
from kencorpus.scoring.inputs import Texts
from kencorpus.scoring.intervals import Estimate, Interval, estimate_difference, resampling_unit
from kencorpus.scoring.pairs import Missing, read_pairs, read_references
from kencorpus.scoring.scores import Score, score_pairs
from kencorpus.scoring.slices import SECOND_WER, WER, difference_table, macro_estimate, verdict
from kencorpus.sources.tables.headers import file_stem

# What must be equal, what it is called, and the key that shows a difference best.
_CONDITIONS = {
    "policy_fingerprint": ("label policy", "policy"),
    "rows_fingerprint": ("rows or labels", "rows"),
    "audio_fingerprint": ("audio", None),
    "build_audio_fingerprint": ("audio", None),
    "context": ("context", "context"),
    "decoder": ("decoder", "decoder"),
    "streamed": ("streaming", "streamed"),
}

_PAIRED_COLUMNS = ("reference", "hypothesis", *COUNT_COLUMNS)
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
class Comparison(Displayable):
    """Two systems' scores on the same rows, and their paired difference."""

    first: Score
    second: Score

    @cached_property
    def clips(self) -> pl.DataFrame:
        """The first score's clips, with the second's texts and counts in columns that start `second_`."""
        second = self.second.counts.select("id", pl.col(_PAIRED_COLUMNS).name.prefix("second_"))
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
        first, second = self.first, self.second
        names = display.distinct_names([first.basis.hypotheses, second.basis.hypotheses])
        lines = [
            f"{_VERDICTS[self.difference.verdict]}: {display.change_in_words(self.estimates['wer'])}",
            f"First, {names[0]}: WER {display.with_interval(first.wer, first.wer_interval)}",
            f"Second, {names[1]}: WER {display.with_interval(second.wer, second.wer_interval)}",
            *first.doubted_lines("First: "),
            *second.doubted_lines("Second: "),
            *first.lenient_lines("First: "),
            *second.lenient_lines("Second: "),
            *first.basis_lines(),
        ]
        rates = [
            (
                display.RATE_NAMES[name],
                *(display.percent(side.estimates[name].value) for side in (first, second)),
                display.points(change.value),
                display.span(change.low, change.high, signed=True),
            )
            for name, change in self.estimates.items()
            if name in second.estimates
        ]
        tables = list(display.difference_tables(self.slices, first.resampled)) if details or self.by else []
        tables += display.paired_error_tables(first.error_kinds, second.error_kinds) if details else []
        return View(
            f"{names[0]} (first) against {names[1]} (second)",
            display.rates_table(["first", "second", "change"], rates, details),
            lines,
            _warnings_of(first, second),
            tables,
            list(display.changed_clips(self.clips.filter(~first.is_doubted))) if details else [],
        )


@dataclass(frozen=True, eq=False, repr=False)
class PolicyEffect(Displayable):
    """One system's scores under two policies.

    `second.wer - first.wer` has two parts. `difference.wer` comes from labels that differ, and `row_effect` comes from
    rows that only one policy keeps.
    """

    first: Score
    second: Score

    @cached_property
    def shared(self) -> Comparison:
        """The two scores over just the rows that both policies keep."""
        first, second = (
            replace(own, counts=own.counts.join(other.counts.select("id"), on="id", how="semi", maintain_order="left"))
            for own, other in ((self.first, self.second), (self.second, self.first))
        )
        return Comparison(first, second)

    @property
    def difference(self) -> Difference:
        return self.shared.difference

    @property
    def row_effect(self) -> float:
        return self.second.wer - self.first.wer - self.difference.wer

    @property
    def relabelled_rows(self) -> int:
        return int((self.shared.clips["reference"] != self.shared.clips["second_reference"]).sum())

    def to_dict(self, details: bool = False) -> dict[str, Any]:
        whole = {"first": self.first.to_dict(details), "second": self.second.to_dict(details)}
        rows = {"shared_rows": self.shared.first.rows, "relabelled_rows": self.relabelled_rows}
        return whole | self.shared.changes(details) | rows | json_ready({"row_effect": self.row_effect})

    def view(self, details: bool) -> View:
        lines = [
            f"The table covers the {counted(self.shared.first.rows, 'clip')} that both policies keep. "
            f"The policies give different labels to {self.relabelled_rows:,} of them.",
            f"Label effect, from the different labels: {display.change_in_words(self.shared.estimates['wer'])}",
            f"Row effect, from rows that only one policy keeps: {display.points(self.row_effect)} WER points",
        ]
        for name, side in (("First", self.first), ("Second", self.second)):
            wer = display.with_interval(side.wer, side.wer_interval)
            lines += [f"{name}: WER {wer}. {side.basis.policy_line}. {side.rows_line}"]
            lines += [*side.doubted_lines(f"{name}: "), *side.lenient_lines(f"{name}: ")]
        return replace(
            self.shared.view(details),
            title=f"{self.first.name} under {self.first.policy} (first) and {self.second.policy} (second)",
            lines=[*lines, self.first.basis.removed_line],
            warnings=_warnings_of(self.first, self.second),
        )


def compare(first: Score, second: Score) -> Comparison:
    """Compare two scores clip by clip. Scores under different policies, or over different rows, are refused.

    Args:
        first: The score to start from.
        second: The score whose change is measured.
    """
    if not (isinstance(first, Score) and isinstance(second, Score)):
        raise InputError("compare takes two scores: compare(score(references, old), score(references, new)).")
    keys = ("policy", "policy_fingerprint", "rows", "rows_fingerprint")
    conditions = [{key: getattr(side, key) for key in keys} for side in (first, second)]
    if differences := differing_conditions(*conditions):
        fault = "use different policies. Score both with one, or measure the change of labels with policy_effect"
        if first.policy_fingerprint == second.policy_fingerprint:
            fault = f"cover different rows: {_row_difference(first, second)}. Score both against the same references"
        raise InputError(f"The scores differ in {' and '.join(differences)}. They {fault}.")
    speakers = [side.counts["speaker"].gather(side.counts["id"].arg_sort()) for side in (first, second)]
    if not speakers[0].equals(speakers[1]):
        raise InputError("The scores name different speakers for the same clips. Score both against one manifest.")
    return Comparison(first, second)


def policy_effect(
    references: Texts,
    hypotheses: Texts | None = None,
    *,
    first: PolicySpec | None = None,
    second: PolicySpec,
    by: str | Sequence[str] | None = None,
    missing: Missing = "error",
    lenient: bool | str = False,
    reference_column: str | None = None,
    hypothesis_column: str | None = None,
) -> PolicyEffect:
    """Score the same hypotheses under two policies, each applied to the references' raw text.

    Args:
        first: The policy to start from. By default the references' own.
        second: The policy whose effect is measured.

    The other parameters are those of `score`.
    """
    pairs = read_pairs(references, hypotheses, missing, reference_column, hypothesis_column)
    if pairs.label_policies and "raw_text" not in pairs.table and not reference_column:
        raise InputError(
            f"{pairs.references} has labels that a policy has already rewritten, and no raw_text to start again from. "
            "Use the manifest that the build wrote."
        )
    under_second = score_pairs(pairs, second, by, lenient)
    # With a policy named for no language, each row has its own, and still starts from its raw text.
    effect = PolicyEffect(score_pairs(pairs, first or {}, by, lenient), under_second)
    if not effect.shared.first.rows:
        raise InputError(f"{effect.first.policy} and {effect.second.policy} keep no row in common to compare.")
    return effect


def differing_conditions(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """What differs between two scores' JSON, evaluations' reports or results of `conditions_of`. Empty if nothing.

    >>> old = {"policy": "clean-v2", "policy_fingerprint": "a1", "rows": 40, "rows_fingerprint": "b1"}
    >>> differing_conditions(old, old | {"policy": "clean-v3", "policy_fingerprint": "a2", "rows_fingerprint": "b2"})
    ['label policy (clean-v2 against clean-v3)', 'rows or labels']
    """
    found = []
    for key, (name, shown) in _CONDITIONS.items():
        if key in first and key in second and first[key] != second[key]:
            is_informative = shown and first[shown] != second[shown]
            found.append(f"{name} ({first[shown]} against {second[shown]})" if shown and is_informative else name)
    return found


def conditions_of(build: PathLike) -> dict[str, Any] | None:
    """The conditions of any score on a build's test split, or on one of its manifests. None with no test split."""
    path = user_path(build)
    if not (manifest := path / f"{TEST}.jsonl" if path.is_dir() else path).is_file():
        return None
    pairs = read_references(manifest)
    recorded = StoredBuild.read(manifest.parent).policy if is_build(manifest.parent) else None
    if recorded and not recorded.frozen:
        # A policy that ran Python cannot be loaded, but its labels and its fingerprint are recorded.
        rows, _ = label_pairs(replace(pairs, is_column_chosen=True), "none")
        policy = {"name": recorded.name, "fingerprint": recorded.fingerprint}
    else:
        rows, basis = label_pairs(pairs, None)
        policy = {"name": basis.policies.name, "fingerprint": basis.policies.fingerprint}
    # A build names each file after its samples.
    sounds = rows.select(file_stem(pl.col("audio_filepath")).sort()).to_series()
    return {
        "policy": policy["name"],
        "policy_fingerprint": policy["fingerprint"],
        "rows": rows.height,
        "rows_fingerprint": rows_fingerprint(rows["id"], rows["reference"]),
        "build_audio_fingerprint": fingerprint(sounds.to_list()),
    }


def _warnings_of(first: Score, second: Score) -> list[Finding]:
    """The warnings of both scores. A warning that they do not share names its score."""
    return [finding for finding in first.warnings if finding in second.warnings] + [
        replace(finding, message=f"In the {name} score: {finding.message}")
        for name, own, other in (("first", first, second), ("second", second, first))
        for finding in own.warnings
        if finding not in other.warnings
    ]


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
