"""Sentences that are read in several splits, and what it costs to keep each in one."""

import polars as pl

from kencorpus.curation.dealing import Dealer, share_of
from kencorpus.curation.known_splits import KnownSplits
from kencorpus.errors import counted
from kencorpus.ledgers import decide
from kencorpus.reports import Finding, Status
from kencorpus.schema import TRAIN, held_out_rank


def share_out(rows: pl.DataFrame, dealer: Dealer, known: KnownSplits) -> tuple[pl.DataFrame, Finding]:
    """For new splits: give each sentence to one of its splits, so that they keep their shares."""
    is_shared = pl.col("split").n_unique().over("text") > 1
    home = pl.when(is_shared).then(known.sentence_homes(rows)).otherwise("split")
    rows = rows.with_columns(_group="text", _home=home)
    dealt = pl.col("text").replace_strict(dealer.place_sentences(rows), default=None, return_dtype=pl.String)
    rows = rows.with_columns(pl.coalesce("_home", dealt))
    return _dropped(rows.filter(pl.col("split") != pl.col("_home")), rows)


def drop_from_train(rows: pl.DataFrame) -> tuple[pl.DataFrame, Finding]:
    """For a source's own splits, whose held-out rows must all stay."""
    held_out = rows.filter(pl.col("split") != TRAIN).sort(-held_out_rank(pl.col("split")), "split")
    homes = held_out.select("text", _home="split").unique("text", keep="first")
    return _dropped(rows.filter(split=TRAIN).join(homes, on="text", maintain_order="left"), rows)


def _dropped(lost: pl.DataFrame, rows: pl.DataFrame) -> tuple[pl.DataFrame, Finding]:
    drops = decide(lost, "drop", "text_overlap", detail=pl.format("the sentence is kept in {}", "_home"))
    message = f"Keeping sentences apart cost {counted(lost.height, 'row')}, {share_of(lost, rows):.1%} of the hours."
    evidence = lost.select("id", "split", "duration", "text")
    status: Status = "warning" if lost.height else "passed"
    return drops, Finding("prompt_cost", status, lost.height, message, evidence=evidence)
