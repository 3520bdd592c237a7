"""A training sample of so many hours, in the corpus's own proportions."""

import polars as pl
import xxhash

from kencorpus.curation.rules import survivors, uncut
from kencorpus.curation.strata import Stratify, stratum_columns
from kencorpus.ledgers import Decisions, decide, total_seconds
from kencorpus.reports import Finding
from kencorpus.schema import TRAIN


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
