"""Remedies for faults, each with its cost. A remedy that would leave no training rows is not offered."""

from collections.abc import Iterable

import polars as pl

from kencorpus.errors import counted
from kencorpus.ledgers.schema import TRAIN, VALIDATION, held_out_rank, in_split_order

NEW_SPLITS_COST = "gives up the source's test set, and so any comparison with scores on it"


def for_shared_speakers(rows: pl.DataFrame) -> dict[str, str]:
    """Each option that helps, with its effect on these rows. They need `speaker` and `split`."""
    rank = held_out_rank(pl.col("split"))
    is_outranked = pl.col("speaker").is_not_null() & (rank < rank.max().over("speaker"))
    ways = {"--resplit": f"makes new splits that share no speaker, which {NEW_SPLITS_COST}"}
    if cost := _cost(rows, is_outranked):
        ways["--speaker-overlap drop"] = f"removes them from the less held-out split, which costs {cost}"
    return ways


def for_shared_sentences(rows: pl.DataFrame) -> str:
    """The remedy for these rows, which need `text` and `split`."""
    is_train = pl.col("split") == TRAIN
    cost = _cost(rows, is_train & (~is_train).any().over("text"))
    if cost:
        return f"Score them apart, or build with --disjoint-prompts, which costs {cost}."
    return "Say so beside any score."


def for_long_clips(splits: Iterable[str], is_segmented: bool) -> str:
    """The remedy for over-long clips in these splits. Test clips are never cut."""
    raising = "A higher --max-duration keeps the long clips whole, which takes more GPU memory."
    if is_segmented or {TRAIN, VALIDATION}.isdisjoint(splits):
        return raising
    return f"{raising} --segment cuts them into pieces, which takes the align extra and minutes of CPU time."


def _cost(rows: pl.DataFrame, is_lost: pl.Expr) -> str | None:
    """The rows that each split would lose, in words. It is empty if none are lost, and None if all of train is."""
    totals = rows.select("split", lost=is_lost).group_by("split").agg(pl.col("lost").sum(), pl.len())
    losses = {split: (lost, whole) for split, lost, whole in totals.iter_rows() if lost}
    if TRAIN in losses and len(set(losses[TRAIN])) == 1:
        return None
    splits = in_split_order(pl.Series(list(losses), dtype=pl.String))
    return " and ".join(f"{losses[split][0]:,} of {counted(losses[split][1], 'row')} in {split}" for split in splits)
