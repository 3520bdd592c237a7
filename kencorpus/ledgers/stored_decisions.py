"""The decisions behind a build's ledger, so that a step can still take its own back once the build is opened."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.errors import InputError
from kencorpus.ledgers.decisions import Decisions, decide
from kencorpus.ledgers.ledger import Ledger
from kencorpus.ledgers.reasons import REASONS
from kencorpus.ledgers.record import DECISIONS_FILE, read_build
from kencorpus.schema import TRAIN

# The step of each reason in format 1, other than a policy's. Its review files were not kept, so none can be undone.
_STEPS = {
    "copies": ("duplicate_audio",),
    "speakers": ("speaker_overlap",),
    "prompts": ("text_overlap",),
    "cap": ("too_long",),
    "sample": ("not_sampled",),
    "resplit": ("resplit",),
    "segment": ("cut", "piece", "label_mismatch"),
    "earlier_reviews": ("review", "review_kept", "review_quarantine", "review_conflict", "review_outdated"),
}


def write_decisions(decisions: Decisions, folder: Path) -> None:
    decisions.frame.sort("id", maintain_order=True).rechunk().write_parquet(folder / DECISIONS_FILE)


def read_decisions(out: Path, ledger: Ledger, settings: Mapping[str, Any]) -> Decisions:
    if read_build(out)["format_version"] == 1:
        return _worked_out(ledger, settings)
    try:
        return Decisions(pl.read_parquet(out / DECISIONS_FILE, glob=False))
    except (pl.exceptions.PolarsError, FileNotFoundError) as error:
        raise InputError(f"{out / DECISIONS_FILE} is missing or damaged. Run the build again.") from error


def with_fixed_reviews(decisions: Decisions) -> Decisions:
    """Reviewers' decisions stand and cannot be taken back, as in format 1."""
    return Decisions(decisions.frame.with_columns(pl.col("step").replace("reviews", "earlier_reviews")))


def _worked_out(ledger: Ledger, settings: Mapping[str, Any]) -> Decisions:
    """Format 1 has only the ledger, in which a row's further faults are flags."""
    action = pl.col("action")
    reason = pl.col("reason")
    parents = ledger.clips["parent_id"].drop_nulls().implode()
    entries = ledger.table.join(ledger.clips.select("id", "audio_fault"), on="id", maintain_order="left")
    # The drop of a clip that was cut only sums up those of its pieces.
    entries = entries.filter(~((action == "drop") & pl.col("id").is_in(parents)))
    is_own_rule = reason.is_in([rule["reason"] for rule in settings.get("drop", [])])
    is_of_audio = reason.eq_missing(pl.col("audio_fault")) | (reason == "decode_error")
    is_of_audio |= (action == "repair") & (reason != "mojibake")
    is_a_doubt = (action == "flag") & (reason == "label_mismatch")
    steps = {name: step for step, names in _STEPS.items() for name in names}
    step = (
        pl.when(is_own_rule)
        .then(pl.lit("user"))
        .when(is_of_audio)
        .then(pl.lit("audio"))
        .when(is_a_doubt)
        .then(pl.lit("label_fit"))
        .otherwise(reason.replace_strict(steps, default="policy"))
    )
    is_a_fault = (action == "flag") & (is_own_rule | (reason.is_in(list(REASONS)) & ~is_a_doubt))
    frame = entries.with_columns(step=step, action=pl.when(is_a_fault).then(pl.lit("drop")).otherwise(action))
    decisions = Decisions(frame.select(Decisions().frame.columns))
    if "sample" not in settings:
        return decisions
    # The ledger does not say that a row which was out already was not drawn either.
    undrawn = ledger.outcomes.filter(reason != "not_sampled", outcome="dropped", split=TRAIN)
    return decisions.add("sample", decide(undrawn, "drop", "not_sampled"))
