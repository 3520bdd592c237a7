"""Checks labels against their audio, and records that in the clip table and the ledger."""

import polars as pl

from kencorpus.alignment.choice import Choices
from kencorpus.alignment.misfits import SCORE, hear_labels
from kencorpus.audits.label_fit import SHIFTED, label_findings
from kencorpus.base.files import PathLike
from kencorpus.curation.aligners import aligners_for, as_listed, means_in
from kencorpus.curation.rules import uncut
from kencorpus.ledgers import Decisions, decide
from kencorpus.ledgers.decisions import Rank
from kencorpus.ledgers.schema import TRAIN, VALIDATION
from kencorpus.reports import Finding
from kencorpus.scanner import Workspace

STEP = "label_fit"
# A drop that a reviewer has overruled moves to the step of this ending.
OVERRULED = "_overruled"


def check_labels(
    clips: pl.DataFrame, decisions: Decisions, named: PathLike | None, drops: bool, workspace: Workspace
) -> tuple[pl.DataFrame, Decisions, Choices, list[Finding]]:
    """`clips` with their scores, the decisions with this check's in place of any earlier one's, and who found what."""
    rows = _rows_to_check(clips, decisions, drops)
    choices = aligners_for(rows, named, clips, decisions, workspace)
    hearings = hear_labels(rows, as_listed(clips, decisions.frame), choices, means_in(workspace))
    decisions = decisions.without(STEP, STEP + OVERRULED)
    clips = clips.with_columns(pl.lit(None, pl.Float64).alias(SCORE))
    for hearing in hearings:
        clips = clips.update(hearing.clips.select("id", SCORE), on="id")
        decisions = decisions.add(STEP, *_decisions(hearing.clips.filter("flagged"), drops))
    return clips, decisions, choices, label_findings(hearings, drops)


def _rows_to_check(clips: pl.DataFrame, decisions: Decisions, drops: bool) -> pl.DataFrame:
    """The rows still in. Where one may be dropped its copies are heard too, since they would take its place."""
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
