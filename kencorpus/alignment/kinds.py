"""Sorts clips into kinds of speech. Limits are set for each kind, so that easy clips do not set them for hard ones."""

import polars as pl

# A longer clip is seldom a read sentence, and an aligner cannot learn from it before it has been cut.
LONGEST_SHORT_SECONDS = 20
PIECES = "pieces"

_FEWEST_OF_A_TYPE = 20


def kinds_of(rows: pl.DataFrame) -> pl.Series:
    """Each row's kind, from its length and from the `type` that the source gives to enough rows.

    >>> rows = pl.DataFrame({"duration": [4.0, 30.0, 9.0], "parent_id": [None, None, "a"], "type": "radio"})
    >>> kinds_of(rows).to_list()
    ['short clips', 'long clips', 'pieces']
    >>> kinds_of(pl.concat([rows] * 20)).to_list()[:3]
    ['short clips (radio)', 'long clips (radio)', 'pieces (radio)']
    """
    form = (
        pl.when(pl.col("parent_id").is_not_null())
        .then(pl.lit(PIECES))
        .when(pl.col("duration") > LONGEST_SHORT_SECONDS)
        .then(pl.lit("long clips"))
        .otherwise(pl.lit("short clips"))
    )
    is_common = pl.len().over("form", "type") >= _FEWEST_OF_A_TYPE
    kind = pl.coalesce(pl.when(is_common).then(pl.format("{} ({})", "form", "type")), "form")
    return rows.select("type", form=form).select(kind=kind).to_series()
