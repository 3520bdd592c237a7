"""Checks labels against their audio, and records that in the clip table and the ledger."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import polars as pl

from kencorpus.alignment.choice import Choices, aligner_settings, check_aligner
from kencorpus.alignment.misfits import SCORE, LabelCheck, score_labels
from kencorpus.audits.label_fit import FINDING_CODES, SHIFTED, label_findings, threshold_note
from kencorpus.curation.aligners import AlignerStep, aligner_context
from kencorpus.curation.reviews.anchors import before_reviews
from kencorpus.curation.reviews.replay import OVERRULED
from kencorpus.curation.rules import uncut
from kencorpus.curation.state import State, Topic, with_all_decided_again, with_findings, with_settings
from kencorpus.ledgers import Decisions, decide
from kencorpus.ledgers.decisions import Rank
from kencorpus.ledgers.schema import LANGUAGE, TRAIN, VALIDATION
from kencorpus.ledgers.settings import LabelCheckSettings
from kencorpus.ledgers.suspect_words import flag_suspect_words

STEP = "label_fit"


class CheckLabels(AlignerStep):
    """Scores each clip's text against its audio. `drop` removes clear misfits from train and validation."""

    name = "check_labels"
    is_repeatable = True
    decides_as = (STEP, STEP + OVERRULED)
    finding_codes = (*FINDING_CODES, "aligner")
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
        checks = _checks(rows, self.choices, state)
        clips = state.clips.with_columns(pl.lit(None, pl.Float64).alias(SCORE))
        state = replace(state, clips=clips, decisions=state.decisions.without(*self.decides_as))
        state = with_findings(self.with_aligners_noted(state), label_findings(checks, self.drop))
        settings = LabelCheckSettings(*aligner_settings(self.choices), self.drop, threshold_note(checks))
        return self._with_results(with_settings(state, check_labels=settings), checks)

    def with_pieces(self, state: State) -> State:
        """Check new pieces. They have their own thresholds, so the results for whole clips do not change."""
        rows = _rows_to_check(state.clips, state.decisions, self.drop).drop_nulls("parent_id")
        if SCORE not in rows.columns or (rows := rows.filter(pl.col(SCORE).is_null())).is_empty():
            return state
        known = {**state.aligners, **(self.choices or {})}
        # No aligner has been chosen yet for a language whose only clips were cut by a CTM.
        newly_chosen = self.chosen_for(rows.filter(~LANGUAGE.is_in(list(known))), state)
        choices = known | newly_chosen.choices
        checks = _checks(rows, choices, state)
        if not any(check.clips.height for check in checks):
            return state
        state = newly_chosen.with_aligners_noted(state)
        # `current_notices` joins these findings with those on whole clips.
        others = [one for one in state.notices if not (one.code in FINDING_CODES and one.status == "not_checked")]
        state = replace(state, notices=(*others, *label_findings(checks, self.drop)))
        earlier = state.settings.check_labels or LabelCheckSettings()
        aligners = (earlier.aligner, earlier.fingerprint) if earlier.aligner else aligner_settings(choices)
        settings = LabelCheckSettings(*aligners, self.drop, threshold_note(checks, earlier.threshold))
        return self._with_results(with_settings(state, check_labels=settings), checks)

    def undo(self, state: State) -> State:
        return super().undo(replace(state, clips=state.clips.drop(SCORE, strict=False)))

    def _with_results(self, state: State, checks: Sequence[LabelCheck]) -> State:
        clips, decisions = state.clips, state.decisions
        for check in checks:
            clips = clips.update(check.clips.select("id", SCORE), on="id")
            decisions = decisions.add(STEP, *_decisions(check.clips.filter("flagged"), self.drop))
            if check.words is not None:
                decisions = decisions.add(STEP, flag_suspect_words(check.words))
        state = replace(state, clips=clips, decisions=decisions)
        # Which copy of a recording is kept depends on whose label fits.
        return with_all_decided_again(state) if self.drop else state


def _checks(rows: pl.DataFrame, choices: Choices, state: State) -> list[LabelCheck]:
    listed = before_reviews(state.clips, state.decisions.frame)
    return score_labels(rows, listed, choices, aligner_context(state.workspace))


def _rows_to_check(clips: pl.DataFrame, decisions: Decisions, drops: bool) -> pl.DataFrame:
    """The rows that are kept. If the check `drops`, copies are scored too, since one may replace a dropped row."""
    out = decisions.drops().filter(pl.col("step") != STEP)
    if drops:
        out = out.filter(pl.col("rank") != int(Rank.COPY), pl.col("reason") != "conflicting_labels")
    return uncut(clips).join(out, on="id", how="anti", maintain_order="left")


def _decisions(flagged: pl.DataFrame, drops: bool) -> list[pl.DataFrame]:
    is_dropped = pl.col("certain") & pl.col("split").is_in([TRAIN, VALIDATION]) & drops
    misfit = pl.format("its misfit is {}, where 0 is a perfect fit and 1 is no better than random word order", SCORE)
    # `ledgers/built.py` parses this text.
    other = pl.format("it fits the text of {}, with a misfit of {}", "fits_text_of", "its_misfit")
    shifted = flagged.drop_nulls("fits_text_of")
    return [
        decide(flagged.filter(is_dropped), "drop", "label_mismatch", detail=misfit),
        decide(flagged.filter(~is_dropped), "flag", "label_mismatch", detail=misfit),
        decide(shifted, "flag", SHIFTED, before=pl.col("raw_text"), after=pl.col("suggested_text"), detail=other),
    ]
