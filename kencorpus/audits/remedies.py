"""The remedies that several findings share, and those whose cost depends on the rows.

A remedy is written with the words SOURCE, OUT, FOLDER and CLIP_ID. `audits/commands` replaces them for the user.
"""

import math
from collections.abc import Iterable

import polars as pl

from kencorpus.errors import counted
from kencorpus.ledgers.schema import TRAIN, VALIDATION, held_out_rank, in_split_order

NEW_SPLITS_COST = "replaces the test set, so new scores cannot be compared with scores on the old one"
BUILD = "`kencorpus build SOURCE -o OUT`"
LISTEN = "`kencorpus review OUT -o FOLDER --id CLIP_ID`"
WHY = "`kencorpus why OUT CLIP_ID`"


def build_with(options: str) -> str:
    return f"`kencorpus build SOURCE -o OUT {options}`"


def review_of(kinds: str) -> str:
    return f"`kencorpus review OUT -o FOLDER --pick {kinds}`"


def new_splits(purpose: str, options: str = "") -> str:
    """Without --redraw, a folder that has been built before would keep its splits."""
    return f"To {purpose}, run {build_with(f'--resplit --redraw {options}'.strip())}. This {NEW_SPLITS_COST}."


def own_policy(change: str) -> str:
    return f"To {change}, write a policy in the file my-policy.toml. Then run {build_with('--policy my-policy.toml')}."


def for_shared_speakers(rows: pl.DataFrame) -> dict[str, str]:
    """Each option that helps, with its effect on these rows. They need `speaker` and `split`."""
    ways = {"--resplit": f"makes new splits that share no speaker. This {NEW_SPLITS_COST}"}
    if cost := cost_of_dropping_shared_speakers(rows):
        ways["--speaker-overlap drop"] = f"keeps each speaker in only one split, which drops {cost}"
    return ways


def cost_of_dropping_shared_speakers(rows: pl.DataFrame) -> str | None:
    rank = held_out_rank(pl.col("split"))
    return _cost(rows, pl.col("speaker").is_not_null() & (rank < rank.max().over("speaker")))


def for_shared_sentences(rows: pl.DataFrame) -> str:
    """The remedy for these rows, which need `text` and `split`."""
    is_train = pl.col("split") == TRAIN
    if cost := _cost(rows, is_train & (~is_train).any().over("text")):
        return f"To remove these sentences from train, run {build_with('--disjoint-prompts')}. This drops {cost}."
    return "Dropping them would leave nothing to train on, so mention this overlap with every score that you report."


def for_long_clips(splits: Iterable[str], is_segmented: bool, longest: float = math.inf) -> str:
    """The remedy for clips over the cap in these splits. Test clips are never cut."""
    cap = math.ceil(longest) if math.isfinite(longest) else "inf"
    raising = f"To keep the long clips whole, which takes more GPU memory, run {build_with(f'--max-duration {cap}')}."
    if is_segmented or {TRAIN, VALIDATION}.isdisjoint(splits):
        return raising
    return (
        f"To cut the long clips into pieces, run {build_with('--segment')}. "
        f"This needs the `align` extra and some minutes of CPU time. {raising}"
    )


def _cost(rows: pl.DataFrame, is_lost: pl.Expr) -> str | None:
    """The rows that each split would drop, in words. It is empty for none, and None for all of train."""
    totals = rows.select("split", lost=is_lost).group_by("split").agg(pl.col("lost").sum(), pl.len())
    losses = {split: (lost, whole) for split, lost, whole in totals.iter_rows() if lost}
    if TRAIN in losses and len(set(losses[TRAIN])) == 1:
        return None
    splits = in_split_order(pl.Series(list(losses), dtype=pl.String))
    return " and ".join(f"{losses[split][0]:,} of {counted(losses[split][1], 'row')} in {split}" for split in splits)
