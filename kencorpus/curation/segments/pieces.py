"""Turns the cuts of long clips into rows of the clip table."""

import polars as pl
import xxhash

from kencorpus.audio import SAMPLE_RATE
from kencorpus.curation.rules import uncut
from kencorpus.ledgers import Decisions, decide
from kencorpus.ledgers.decisions import Rank
from kencorpus.ledgers.schema import TRAIN, VALIDATION
from kencorpus.ledgers.settings import Rules
from kencorpus.sources.reader import with_unique_ids

# The cuts of a parent are in order, and tile it from 0 to its duration. `reason` is set on a piece to drop.
CUT = {
    "parent_id": pl.String,
    "start": pl.Float64,
    "end": pl.Float64,
    "raw_text": pl.String,
    "reason": pl.String,
    "detail": pl.String,
}

# Ends the id of each clip but the first, where several would share one.
NAMESAKE_NUMBER = r"~\d+$"

_NO_TEXT_TO_ALIGN = ("empty_transcription", "empty_after_normalization", "over_limit")


def long_clips(clips: pl.DataFrame, decisions: Decisions, rules: Rules) -> pl.DataFrame:
    """Over-long training and validation clips worth cutting. A fault in a few words does not rule one out."""
    fault_of_some_words = (pl.col("step") == "policy") & ~pl.col("reason").is_in(_NO_TEXT_TO_ALIGN)
    hopeless = decisions.drops().filter(~fault_of_some_words, pl.col("rank") != int(Rank.TOO_LONG))
    is_long = pl.col("split").is_in([TRAIN, VALIDATION]) & (pl.col("duration") > rules.max_duration)
    whole = uncut(clips).filter(is_long, pl.col("parent_id").is_null())
    return whole.join(hopeless, on="id", how="anti", maintain_order="left")


def add_pieces(clips: pl.DataFrame, cuts: pl.DataFrame) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """The clip table with each parent's pieces after it, still unlabelled, and the decisions that link them."""
    clips = clips.with_row_index("_order")
    cuts = cuts.rename({name: f"_{name}" for name in CUT})
    pieces = cuts.join(clips, left_on="_parent_id", right_on="id", maintain_order="left")
    number = pl.int_range(1, pl.len() + 1).over("_parent_id").cast(pl.String).str.zfill(3)
    # A parent's score says nothing of one piece.
    pieces = pieces.drop("label_misfit", strict=False).with_columns(
        id=pl.format("{}-{}", "_parent_id", number),
        parent_id="_parent_id",
        parent_offset="_start",
        parent_hash="audio_hash",
        audio_hash=pl.Series(map(_piece_hash, pieces["audio_hash"], pieces["_start"], pieces["_end"]), dtype=pl.String),
        duration=pl.col("_end") - pl.col("_start"),
        raw_text="_raw_text",
        listed_duration=pl.lit(None, pl.Float64),
        audio_repairs=pl.lit([], pl.List(pl.String)),
    )
    # The clips that were there first keep their ids.
    everything = pl.concat([clips, pieces], how="diagonal")
    ids = with_unique_ids(everything.with_columns(split=pl.lit(TRAIN), file_split=pl.lit(TRAIN)))["id"]
    everything = everything.with_columns(ids)
    pieces = everything.tail(pieces.height)
    parents = pieces.group_by("parent_id", maintain_order=True).len().rename({"parent_id": "id"})
    span = pl.format("{} to {} s", pl.col("_start").round(2), pl.col("_end").round(2))
    span = pl.concat_str(span, "_detail", separator=": ", ignore_nulls=True)
    decisions = [
        decide(parents, "segment", "cut", detail=pl.format("into {} pieces", "len")),
        decide(pieces, "segment", "piece", before=pl.col("parent_id"), after=pl.col("id"), detail=span),
        decide(pieces.drop_nulls("_reason"), "drop", pl.col("_reason"), detail=pl.col("_detail")),
    ]
    return everything.sort("_order", maintain_order=True).select(clips.columns[1:]), decisions


def _piece_hash(parent_hash: str, start: float, end: float) -> str:
    return xxhash.xxh3_128_hexdigest(f"{parent_hash}:{round(start * SAMPLE_RATE)}:{round(end * SAMPLE_RATE)}".encode())
