"""What changes between two policies on the same texts: which rows, how many hours, and which words."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import polars as pl
from rapidfuzz.distance import Levenshtein

from kencorpus.base.files import PathLike
from kencorpus.errors import InputError
from kencorpus.normalizers.containers import as_column
from kencorpus.normalizers.definition import Policy
from kencorpus.normalizers.policy_files import policy

_OUTCOMES = ("same label", "different label", "kept by first only", "kept by second only", "rejected by both")


@dataclass(frozen=True, eq=False)
class PolicyDiff:
    """The result of `diff`. `rows` has each text's `raw_text`, `seconds` and `outcome`, and both policies' results."""

    first: Policy
    second: Policy
    rows: pl.DataFrame

    def summary(self) -> pl.DataFrame:
        """Rows and hours for each outcome. They add up to all rows. Hours are null if no duration is known."""
        totals = self.rows.group_by("outcome").agg(self._totals())
        every = pl.DataFrame({"outcome": _OUTCOMES}).join(totals, on="outcome", how="left", maintain_order="left")
        return every.with_columns(pl.col("rows", *(["hours"] if self._is_timed else [])).fill_null(0))

    def rejections(self) -> pl.DataFrame:
        """Rows and hours that only one policy rejects, by reason."""
        first, second = pl.col("first_rejected"), pl.col("second_rejected")
        rejected_by = pl.when(first.is_null()).then(pl.lit("second")).otherwise(pl.lit("first"))
        groups = self.rows.filter(first.is_null() != second.is_null()).group_by(
            rejected_by=rejected_by, reason=pl.coalesce(first, second)
        )
        return groups.agg(self._totals()).sort("rejected_by", -pl.col("rows"), "reason")

    def word_changes(self, top: int = 20) -> pl.DataFrame:
        """The most frequent changes in the rows that both policies keep. An empty string means no words."""
        pairs = self.rows.filter(outcome="different label").select("first", "second").iter_rows()
        counts = Counter(change for pair in pairs for change in _word_changes(*pair))
        commonest = sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:top]
        schema = {"first": pl.String, "second": pl.String, "count": pl.Int64}
        return pl.DataFrame([(*change, count) for change, count in commonest], schema=schema, orient="row")

    def to_dict(self, top: int = 20) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "first": {"name": self.first.name, "fingerprint": self.first.fingerprint},
            "second": {"name": self.second.name, "fingerprint": self.second.fingerprint},
            "rows": self.rows.height,
            "outcomes": self.summary().to_dicts(),
            "rejections": self.rejections().to_dicts(),
            "word_changes": self.word_changes(top).to_dicts(),
        }

    @property
    def _is_timed(self) -> bool:
        return self.rows["seconds"].is_not_null().any()

    def _totals(self) -> list[pl.Expr]:
        hours = pl.col("seconds").sum() / 3600 if self._is_timed else pl.lit(None, pl.Float64)
        return [pl.len().cast(pl.Int64).alias("rows"), hours.alias("hours")]


def diff(
    first: PathLike | Policy,
    second: PathLike | Policy,
    texts: pl.Series | Iterable[str | None],
    seconds: pl.Series | Iterable[float | None] | None = None,
) -> PolicyDiff:
    """Label the transcripts in `texts` with both policies. If you give their durations in `seconds`, count hours too.

    >>> diff("kalenjin/clean-v1", "kalenjin/clean-v2", ["ak [cs]bank[cs] ko"]).word_changes().rows()
    [('cs', '', 2)]
    """
    policies = {"first": policy(first), "second": policy(second)}
    raw = as_column(texts)
    durations = pl.Series([None] * len(raw) if seconds is None else seconds).cast(pl.Float64)
    if len(durations) != len(raw):
        raise InputError(f"There are {len(raw):,} texts and {len(durations):,} durations. Give one for each text.")
    columns = {"raw_text": raw, "seconds": durations}
    for side, rules in policies.items():
        labels = rules.label(raw)
        columns |= {side: labels["text"], f"{side}_rejected": labels["rejected"]}
    return PolicyDiff(**policies, rows=pl.DataFrame(columns).with_columns(outcome=_outcome()))


def _word_changes(first: str, second: str) -> Iterator[tuple[str, str]]:
    """The parts that differ. A part with as many words on both sides is given word by word."""
    before, after = first.split(), second.split()
    for equal, group in groupby(Levenshtein.opcodes(before, after), key=lambda block: block.tag == "equal"):
        blocks = list(group)
        old, new = before[blocks[0].src_start : blocks[-1].src_end], after[blocks[0].dest_start : blocks[-1].dest_end]
        if not equal:
            pairs = zip(old, new, strict=True) if len(old) == len(new) else [(" ".join(old), " ".join(new))]
            yield from (pair for pair in pairs if pair[0] != pair[1])


def _outcome() -> pl.Expr:
    first_keeps, second_keeps = pl.col("first_rejected").is_null(), pl.col("second_rejected").is_null()
    same, different, first_only, second_only, neither = map(pl.lit, _OUTCOMES)
    if_both_keep = pl.when(pl.col("first") == pl.col("second")).then(same).otherwise(different)
    kept = pl.when(first_keeps & second_keeps).then(if_both_keep)
    return kept.when(first_keeps).then(first_only).when(second_keeps).then(second_only).otherwise(neither)
