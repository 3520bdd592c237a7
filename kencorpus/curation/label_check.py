"""Checks labels against their audio, and records that in the clip table and the ledger."""

from dataclasses import replace
from typing import Self

import polars as pl

from kencorpus.alignment.choice import aligner_settings, check_aligner
from kencorpus.alignment.misfits import SCORE, score_labels
from kencorpus.audits.label_fit import CODE, SHIFTED, label_findings, threshold_note
from kencorpus.curation.aligners import AlignerStep, aligner_context
from kencorpus.curation.reviews.anchors import before_reviews
from kencorpus.curation.reviews.replay import OVERRULED
from kencorpus.curation.rules import uncut
from kencorpus.curation.state import State, Topic, with_all_decided_again, with_findings, with_settings
from kencorpus.ledgers import Decisions, decide
from kencorpus.ledgers.decisions import Rank
from kencorpus.ledgers.schema import LANGUAGE, TRAIN, VALIDATION
from kencorpus.ledgers.settings import LabelCheckSettings

STEP = "label_fit"


class CheckLabels(AlignerStep):
    """Scores each clip's text against its audio. With `drop`, the plainly wrong leave train and validation."""

    name = "check_labels"
    is_repeatable = True
    decides_as = (STEP, STEP + OVERRULED)
    finding_codes = (CODE, SHIFTED, "aligner")
    setting = "check_labels"

    drop: bool = False

    @property
    def reads(self) -> frozenset[Topic]:
        # Without `drop` it only measures, and a score does not depend on the split.
        return frozenset({"split", "text"} if self.drop else ())

    def check(self, rows: pl.DataFrame) -> None:
        check_aligner(self.aligner, () if self.is_carried else rows.select(LANGUAGE).to_series().unique())

    def resolved(self, state: State) -> Self:
        return self.chosen_for(_rows_to_check(state.clips, state.decisions, self.drop), state)

    def apply(self, state: State) -> State:
        rows = _rows_to_check(state.clips, state.decisions, self.drop)
        listed = before_reviews(state.clips, state.decisions.frame)
        checks = score_labels(rows, listed, self.choices, aligner_context(state.workspace))
        decisions = state.decisions.without(*self.decides_as)
        clips = state.clips.with_columns(pl.lit(None, pl.Float64).alias(SCORE))
        for check in checks:
            clips = clips.update(check.clips.select("id", SCORE), on="id")
            decisions = decisions.add(STEP, *_decisions(check.clips.filter("flagged"), self.drop))
        state = self.with_aligners_noted(replace(state, clips=clips, decisions=decisions))
        settings = LabelCheckSettings(*aligner_settings(self.choices), self.drop, threshold_note(checks))
        state = with_settings(with_findings(state, label_findings(checks, self.drop)), check_labels=settings)
        # Which copy of a recording is kept depends on whose label fits.
        return with_all_decided_again(state) if self.drop else state

    def undo(self, state: State) -> State:
        return super().undo(replace(state, clips=state.clips.drop(SCORE, strict=False)))


def _rows_to_check(clips: pl.DataFrame, decisions: Decisions, drops: bool) -> pl.DataFrame:
    """The rows still in. Where one may be dropped its copies are scored too, since they would take its place."""
    out = decisions.drops().filter(pl.col("step") != STEP)
    if drops:
        out = out.filter(pl.col("rank") != int(Rank.COPY), pl.col("reason") != "conflicting_labels")
    return uncut(clips).join(out, on="id", how="anti", maintain_order="left")


def _decisions(flagged: pl.DataFrame, drops: bool) -> list[pl.DataFrame]:
    is_dropped = pl.col("certain") & pl.col("split").is_in([TRAIN, VALIDATION]) & drops
    misfit = pl.format("its misfit is {}, where 0 is a perfect fit and 1 is chance", SCORE)
    other = pl.format("it fits the text of {}, with a misfit of {}", "fits_text_of", "its_misfit")
    shifted = flagged.drop_nulls("fits_text_of")
    return [
        decide(flagged.filter(is_dropped), "drop", "label_mismatch", detail=misfit),
        decide(flagged.filter(~is_dropped), "flag", "label_mismatch", detail=misfit),
        decide(shifted, "flag", SHIFTED, before=pl.col("raw_text"), after=pl.col("suggested_text"), detail=other),
    ]
