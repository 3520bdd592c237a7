"""A training sample of so many hours, in the corpus's own proportions.

The columns by which splits and samples are kept in proportion.
"""

from collections.abc import Sequence

import polars as pl
import xxhash

from kencorpus.curation.rules import survivors, uncut
from kencorpus.errors import InputError
from kencorpus.ledgers import Decisions, decide, total_seconds
from kencorpus.ledgers.schema import TRAIN, TRAITS
from kencorpus.reports import Finding

Stratify = str | Sequence[str] | None


def stratum_columns(rows: pl.DataFrame, stratify: Stratify) -> list[str]:
    """The columns asked for, in any letter case. With none, dialect if it is known."""
    if stratify is None:
        return ["dialect"] if rows["dialect"].is_not_null().any() else []
    usable = {name.casefold(): name for name in rows.columns if rows[name].is_not_null().any()}
    asked = [
        name.strip() for each in ([stratify] if isinstance(stratify, str) else stratify) for name in each.split(",")
    ]
    if rows.height and (unknown := [name for name in asked if name.casefold() not in usable]):
        known = ", ".join(name for name in TRAITS if name in usable) or "none of the usual ones"
        raise InputError(f"Cannot stratify by {unknown[0]!r}: no row has a value for it. This corpus has {known}.")
    return list(dict.fromkeys(usable[name.casefold()] for name in asked if name.casefold() in usable))


def sample(
    clips: pl.DataFrame, decisions: Decisions, hours: float, stratify: Stratify, seed: int
) -> tuple[Decisions, list[Finding]]:
    """With one seed, a smaller sample lies inside a larger one, and the order of the shards does not matter."""
    in_train = pl.col("split") == TRAIN
    rows = survivors(clips, decisions).filter(in_train)
    strata = list(dict.fromkeys(["language", *stratum_columns(rows, stratify)]))
    lots = pl.Series([xxhash.xxh3_64_intdigest(f"{seed}:{name}".encode()) for name in rows["id"]], dtype=pl.UInt64)
    # Each stratum is shuffled and stretched to the same length, so any start of their merger is in proportion.
    seconds = pl.col("duration")
    position = ((seconds.cum_sum() - seconds / 2) / seconds.sum()).over(strata).round(12)
    ordered = rows.with_columns(_lot=lots).sort("_lot").sort(position, "_lot")
    drawn = ordered.filter((seconds.cum_sum() <= hours * 3600 + 1e-6) | (pl.int_range(pl.len()) == 0))
    # Rows that are out for another reason are marked too, so that a later change of rule cannot swell the sample.
    left = uncut(clips).filter(in_train).join(drawn, on="id", how="anti", maintain_order="left")
    decisions = decisions.add("sample", decide(left, "drop", "not_sampled", detail=f"{hours:g} hours, seed {seed}"))
    available = rows.select(total_seconds()).item() / 3600
    message = f"Asked for {hours:g} training hours, and there are only {available:,.3f}, so all were kept."
    return decisions, [Finding("sample_size", "warning", 1, message)] if available < hours else []
