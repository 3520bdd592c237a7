"""Which rows a build would lose, found by running a build's own rules over what an audit sees."""

from dataclasses import replace

import polars as pl

from kencorpus.audits.subject import Subject
from kencorpus.curation.rules import apply_rules
from kencorpus.ledgers import Decisions, decide
from kencorpus.ledgers.reasons import CONFLICTING_LABELS


def with_foreseen_losses(subject: Subject) -> Subject:
    rows = subject.present
    if subject.is_text_only:
        rows = rows.with_columns(duration="seconds", audio_fault=pl.lit(None, pl.String))
    rejections = decide(rows.drop_nulls("rejected"), "drop", pl.col("rejected"))
    decisions = apply_rules(rows, Decisions().add("policy", rejections), subject.rules)
    conflicts = decisions.frame.filter(reason=CONFLICTING_LABELS).drop("step")
    subject = replace(subject, entries=pl.concat([subject.entries, conflicts], how="diagonal"))
    counted = decisions.drops().sort("rank", maintain_order=True).unique("id", keep="first")
    foreseen = subject.rows.select("id").join(counted, on="id", how="left", maintain_order="left")
    return replace(subject, rows=subject.rows.with_columns(pl.coalesce("loss", foreseen["reason"])))
