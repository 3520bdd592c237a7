"""Records a label check in the clip table and the ledger. It flags, and drops nothing."""

import polars as pl

from kencorpus.alignment.model import find_aligner
from kencorpus.audits.label_fit import SCORE, label_fit
from kencorpus.files import PathLike
from kencorpus.ledgers import decide
from kencorpus.reports import Finding
from kencorpus.scanner import Workspace, materialize


def flag_misfits(
    clips: pl.DataFrame, rows: pl.DataFrame, aligner: PathLike | None, workspace: Workspace
) -> tuple[pl.DataFrame, pl.DataFrame, Finding]:
    """Check `rows`. Returns `clips` with their score column, the flags, and the finding."""
    find_aligner(aligner)  # A wrong name fails now, and not after the audio is converted.
    finding = label_fit(rows, materialize(rows, workspace)["path"], aligner, workspace.cache, workspace.engine)
    scored = clips.drop(SCORE, strict=False).join(
        finding.evidence.select("id", SCORE), "id", "left", maintain_order="left"
    )
    detail = pl.format("its misfit is {}, where 0 is a perfect fit and 1 is chance", SCORE)
    return scored, decide(finding.evidence.filter("flagged"), "flag", "label_mismatch", detail=detail), finding
