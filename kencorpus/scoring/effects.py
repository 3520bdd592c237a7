"""One set of hypotheses under two policies: how much of a change in WER the labels alone would cause."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kencorpus.errors import InputError, counted
from kencorpus.policies import PolicySpec
from kencorpus.scoring.comparison import Comparison, Difference, warnings_of
from kencorpus.scoring.display import Shown, View, json_ready
from kencorpus.scoring.inputs import Texts
from kencorpus.scoring.pairs import Missing, read_pairs
from kencorpus.scoring.scores import Score, score_pairs
from kencorpus.scoring.sections import change_in_words, points, with_interval


@dataclass(frozen=True, eq=False, repr=False)
class PolicyEffect(Shown):
    """`second.wer - first.wer` is `difference.wer`, from rewritten labels, plus `row_effect`, from rejected rows."""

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
            f"The table covers the {counted(self.shared.first.rows, 'row')} that both policies keep, "
            f"of which {self.relabelled_rows:,} get different labels",
            f"Label effect: {change_in_words(self.shared.estimates['wer'])}",
            f"Row effect, from rows that only one policy keeps: {points(self.row_effect)} WER points",
        ]
        for name, side in (("First", self.first), ("Second", self.second)):
            wer = with_interval(side.wer, side.wer_interval)
            lines += [f"{name}: WER {wer}. {side.basis.policy_line}. {side.rows_line}"]
            lines += side.lenient_lines(f"{name}: ")
        return replace(
            self.shared.view(details),
            title=f"{self.first.name} under {self.first.policy} (first) and {self.second.policy} (second)",
            lines=[*lines, self.first.basis.removed_line],
            warnings=warnings_of(self.first, self.second),
        )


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
