"""What the verdict needs to know about each clip that a corpus keeps."""

import polars as pl

from kencorpus.audits.audit_data import AuditData
from kencorpus.ledgers.schema import IS_A_REVIEW


def kept_clips(data: AuditData) -> pl.DataFrame:
    """Each clip's `id` and `split`, and whether it `has_words`, `is_flagged` by a label check, or `is_reviewed`."""

    def has_entry(condition: pl.Expr) -> pl.Expr:
        return pl.col("id").is_in(data.entries.filter(condition)["id"].implode())

    return data.outcomes.filter(pl.col("loss").is_null()).select(
        "id",
        "split",
        has_words=pl.all_horizontal(pl.col("raw_text", "text").str.contains(r"\p{L}")),
        is_flagged=has_entry(pl.col("reason") == "label_mismatch"),
        is_reviewed=has_entry(IS_A_REVIEW),
    )
