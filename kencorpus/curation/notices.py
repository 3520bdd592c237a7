"""Updates the findings of earlier steps, after later steps have dropped some of their rows."""

from dataclasses import replace

import polars as pl

from kencorpus.alignment.misfits import SCORE
from kencorpus.audits import label_fit
from kencorpus.curation import error_rate
from kencorpus.curation.reviews.replay import KEPT
from kencorpus.curation.state import State
from kencorpus.errors import counted
from kencorpus.ledgers.settings import LabelCheckSettings
from kencorpus.ledgers.suspect_words import read_suspect_words
from kencorpus.reports import Finding

_BY_A_PERSON = ("user", "reviews")
# The label check's findings are also about the rows that it dropped, and about the copies that it compared.
_AFTER_THE_CHECK = ("label_fit", "copies", "conflicts")


def current_notices(state: State) -> list[Finding]:
    of_the_check = [notice for notice in state.notices if _is_of_the_check(notice)]
    removed = state.decisions.drops().filter(step="user")
    others = [_without(notice, removed) for notice in state.notices if not _is_of_the_check(notice)]
    return [
        *(notice for notice in others if notice and notice.code != error_rate.CODE),
        *(_label_findings(of_the_check, state) if of_the_check else ()),
        *error_rate.label_error_rate(state),
    ]


def _is_of_the_check(notice: Finding) -> bool:
    return notice.code in label_fit.FINDING_CODES and "id" in notice.evidence.columns


def _without(notice: Finding, removed: pl.DataFrame) -> Finding | None:
    """The warning without the clips that the user has since dropped. It is None if all of them were dropped."""
    if notice.status != "warning" or notice.evidence.schema.get("id") != pl.String:
        return notice
    rest = notice.evidence.join(removed, on="id", how="anti", maintain_order="left")
    if rest.height == notice.evidence.height:
        return notice
    if rest.is_empty():
        return None
    count = rest["id"].n_unique()
    message = f"{notice.message} Your own rules drop some of them, which leaves {counted(count, 'clip')}."
    return replace(notice, count=count, message=message, evidence=rest)


def _label_findings(notices: list[Finding], state: State) -> list[Finding]:
    """Joined corpora may each have been checked, so there can be several findings of one code."""
    step = pl.col("step")
    drops = state.decisions.drops()
    by_the_check = pl.col("id").is_in(drops.filter(step="label_fit")["id"].implode())
    gone = drops.filter(step.is_in(_BY_A_PERSON) | ~(by_the_check | step.is_in(_AFTER_THE_CHECK)))
    # A corrected text has lost its score.
    remaining = state.clips.drop_nulls(SCORE).join(gone, on="id", how="anti").select("id", "split")

    def evidence(code: str) -> pl.DataFrame:
        rows = pl.concat([notice.evidence for notice in notices if notice.code == code], how="diagonal_relaxed")
        return rows.unique("id", keep="last", maintain_order=True).update(remaining, on="id", how="inner")

    settings = state.settings.check_labels or LabelCheckSettings()
    findings = [label_fit.label_fit(evidence(label_fit.CODE), settings.threshold, settings.drop)]
    if any(notice.code == label_fit.SHIFTED for notice in notices):
        findings.append(label_fit.shifted_labels(evidence(label_fit.SHIFTED)))
    if any(notice.code == label_fit.WORDS for notice in notices):
        made = state.decisions.frame
        unreviewed = findings[0].evidence.join(made.filter(reason=KEPT), on="id", how="anti")
        findings.append(label_fit.suspect_words(read_suspect_words(made), unreviewed))
    return findings
