"""The step that cuts long clips, and puts their pieces in the clip table."""

from dataclasses import replace
from pathlib import Path
from typing import Self

import polars as pl
import pydantic
import xxhash

from kencorpus.alignment.choice import check_aligner
from kencorpus.alignment.ctm import ctm_files
from kencorpus.audio import SAMPLE_RATE
from kencorpus.base.files import user_path
from kencorpus.curation.aligners import AlignerStep
from kencorpus.curation.reviews.replay import OVERRULED, STRETCHES
from kencorpus.curation.rules import uncut
from kencorpus.curation.segments.timing import CUT, coverage, cut_long_clips, timing_settings
from kencorpus.curation.splits.splitting import Resplit, current_split_step
from kencorpus.curation.state import (
    State,
    Step,
    Topic,
    with_all_decided_again,
    with_findings,
    with_rules,
    with_settings,
)
from kencorpus.errors import InputError
from kencorpus.ledgers import Decisions, decide
from kencorpus.ledgers.decisions import Rank
from kencorpus.ledgers.policies import choose_policies
from kencorpus.ledgers.schema import LANGUAGE, TRAIN, VALIDATION
from kencorpus.sources.reader import with_unique_ids

_NO_TEXT_TO_ALIGN = ("empty_transcription", "empty_after_normalization", "over_limit")


class Segment(AlignerStep):
    """Cuts the training and validation clips that are over the cap."""

    name = "segment"
    is_repeatable = True
    decides_as = ("segment", "segment" + OVERRULED)
    finding_codes = ("segment_coverage", "aligner")
    setting = "segment"

    ctm: Path | None = None
    cap: float | None = pydantic.Field(default=None, gt=0)  # by default the corpus's, when the step first runs

    @property
    def reads(self) -> frozenset[Topic]:
        return frozenset({"split", "text"})

    def reads_any(self, rows: pl.DataFrame) -> bool:
        return bool((rows["duration"] > (self.cap or 0)).any())

    def check(self, rows: pl.DataFrame) -> None:
        if self.aligner and self.ctm:
            raise InputError("Give an aligner or a CTM file, not both. A CTM file already has the times of the words.")
        if self.ctm:
            ctm_files(self.ctm)
        else:
            check_aligner(self.aligner, rows.select(LANGUAGE).to_series().unique())

    def expanded(self, state: State) -> list[Step]:
        """A draw that left the long clips out of its shares is made again, now that they will be kept."""
        draw = current_split_step(state)
        if isinstance(draw, Resplit) and not (draw.count_long_clips or draw.fixed):
            return [*draw.again().having(count_long_clips=True).expanded(state), self]
        return [self]

    def resolved(self, state: State) -> Self:
        step = self.having(cap=self.cap or state.rules.max_duration, choices={})
        return step if self.ctm else step.chosen_for(step._long_clips(with_rules(state)), state)

    def apply(self, state: State) -> State:
        state = with_rules(state)
        rows = self._long_clips(state)
        timings = user_path(self.ctm) if self.ctm else self.choices
        cuts = pl.concat(
            cut_long_clips(some, policy, self.cap or state.rules.max_duration, timings, state.workspace)
            for policy, some in choose_policies(state.clips["language"], state.policies).divide(rows)
        )
        clips, links = add_pieces(state.clips, cuts)
        state = self.with_aligners_noted(replace(state, clips=clips, decisions=state.decisions.add("segment", *links)))
        state = with_settings(
            with_findings(state, [coverage(rows, cuts, is_from_ctm=bool(self.ctm))]), segment=timing_settings(timings)
        )
        state = with_all_decided_again(state)
        for earlier in state.steps:
            state = earlier.with_pieces(state)
        return state

    def undo(self, state: State) -> State:
        whole = state.clips.filter(pl.col("parent_id").is_null())
        decisions = Decisions(state.decisions.frame.join(whole, on="id", how="semi", maintain_order="left"))
        return super().undo(replace(state, clips=whole, decisions=decisions))

    def _long_clips(self, state: State) -> pl.DataFrame:
        return long_clips(state.clips, state.decisions, self.cap or state.rules.max_duration)


def long_clips(clips: pl.DataFrame, decisions: Decisions, cap: float) -> pl.DataFrame:
    """The training and validation clips over the cap. One with a fault in only a few words is still cut."""
    fault_of_some_words = (pl.col("step") == "policy") & ~pl.col("reason").is_in(_NO_TEXT_TO_ALIGN)
    fault_of_some_words |= pl.col("step") == STRETCHES
    unusable = decisions.drops().filter(~fault_of_some_words, pl.col("rank") != int(Rank.TOO_LONG))
    is_long = pl.col("split").is_in([TRAIN, VALIDATION]) & (pl.col("duration") > cap)
    whole = uncut(clips).filter(is_long, pl.col("parent_id").is_null())
    return whole.join(unusable, on="id", how="anti", maintain_order="left")


def add_pieces(clips: pl.DataFrame, cuts: pl.DataFrame) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """The clip table with each parent's pieces after it, still unlabelled, and the decisions that link them."""
    clips = clips.with_row_index("_order")
    cuts = cuts.rename({name: f"_{name}" for name in CUT})
    pieces = cuts.join(clips, left_on="_parent_id", right_on="id", maintain_order="left")
    number = pl.int_range(1, pl.len() + 1).over("_parent_id").cast(pl.String).str.zfill(3)
    # A parent's score says nothing of one piece. The label check gives each its own.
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
