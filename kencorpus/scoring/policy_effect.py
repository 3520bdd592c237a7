"""One set of hypotheses under two policies: how much of a change in WER the labels alone would cause."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kencorpus.errors import InputError
from kencorpus.files import PathLike
from kencorpus.normalizers import Policy
from kencorpus.scoring import views
from kencorpus.scoring.comparison import Comparison, Difference
from kencorpus.scoring.display import FORMAT_VERSION, Shown, View, json_ready
from kencorpus.scoring.inputs import Texts
from kencorpus.scoring.labelling import default_policy
from kencorpus.scoring.matching import Missing, read_pairs
from kencorpus.scoring.scores import Score, score_pairs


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
        result: dict[str, Any] = {
            "format_version": FORMAT_VERSION,
            "first": self.first.to_dict(details),
            "second": self.second.to_dict(details),
            "difference": self.difference.to_dict(),
            "shared_rows": self.shared.first.rows,
            "relabelled_rows": self.relabelled_rows,
            "row_effect": self.row_effect,
        }
        return json_ready(result | ({"slices": self.shared.slices} if self.shared.by or details else {}))

    def view(self, details: bool) -> View:
        return views.policy_effect_view(self, details)


def policy_effect(
    references: Texts,
    hypotheses: Texts | None = None,
    *,
    first: PathLike | Policy | None = None,
    second: PathLike | Policy,
    by: str | Sequence[str] | None = None,
    missing: Missing = "error",
    lenient: bool | str = False,
    reference_column: str | None = None,
    hypothesis_column: str | None = None,
) -> PolicyEffect:
    """Score the same hypotheses under two policies, each applied to the references' raw text.

    `first` is the manifest's own policy unless named. The other options are those of `score`.
    """
    pairs = read_pairs(references, hypotheses, missing, reference_column, hypothesis_column)
    if pairs.label_policies and "raw_text" not in pairs.table and not reference_column:
        raise InputError(
            f"{pairs.references} has labels that a policy has already rewritten, and no raw_text to start again from. "
            "Use the manifest that the build wrote."
        )
    under_second = score_pairs(pairs, second, by, lenient)
    effect = PolicyEffect(score_pairs(pairs, first or default_policy(pairs), by, lenient), under_second)
    if not effect.shared.first.rows:
        raise InputError(f"{effect.first.policy} and {effect.second.policy} keep no row in common to compare.")
    return effect
