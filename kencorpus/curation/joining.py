"""Puts the clip tables and decisions of several corpora together."""

from collections.abc import Sequence

import polars as pl

from kencorpus.ledgers import Decisions
from kencorpus.sources.reader import with_unique_ids
from kencorpus.tables.traits import unify_traits


def join(tables: Sequence[pl.DataFrame], decisions: Sequence[Decisions]) -> tuple[pl.DataFrame, Decisions]:
    """Ids that clash are made unique, and each corpus's decisions follow its rows."""
    parts = [clips.with_columns(_part=number, _old_id="id") for number, clips in enumerate(tables, 1)]
    clips = with_unique_ids(unify_traits(pl.concat(parts, how="diagonal_relaxed")))
    file = pl.col("source_file")
    is_in_several = pl.col("_part").n_unique().over(file) > 1
    clips = clips.with_columns(
        source_file=pl.when(is_in_several).then(pl.format("{}/{}", "_part", file)).otherwise(file)
    )
    renamed, decided = [], []
    for number, made in enumerate(decisions, 1):
        part = clips.filter(_part=number)
        renamed.append(part.with_columns(pl.col("parent_id").replace(part["_old_id"], part["id"])))
        decided.append(made.frame.with_columns(pl.col("id").replace(part["_old_id"], part["id"])))
    return pl.concat(renamed).drop("_part", "_old_id"), Decisions(pl.concat(decided))
