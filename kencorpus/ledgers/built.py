"""The findings that a build left on record.

The rows that left a split of a build, or of the builds that it was made from.

The decisions behind a build's ledger, so that a step can still take its own back once the build is opened.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.errors import InputError
from kencorpus.ledgers.decisions import REASONS, Decisions, decide
from kencorpus.ledgers.ledger import Ledger
from kencorpus.ledgers.record import CLIPS_FILE, DECISIONS_FILE, LEDGER_FILE, read_build
from kencorpus.ledgers.schema import TRAIN
from kencorpus.reports import Finding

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


REMOVED_EARLIER = "removed_earlier"


def has_ledger(out: Path) -> bool:
    """A training machine may be given only the manifests and `build.json`."""
    return all((out / name).is_file() for name in (LEDGER_FILE, CLIPS_FILE))


def removals(out: Path, split: str) -> pl.LazyFrame:
    """The ledger entry of each row that was dropped or moved away, with the reason that it first had."""
    entries = pl.scan_parquet(out / LEDGER_FILE, glob=False)
    clips = pl.scan_parquet(out / CLIPS_FILE, glob=False)
    is_here = pl.col("split") == split
    is_dropped = (pl.col("action") == "drop") & is_here
    is_moved = (pl.col("action") == "move") & (pl.col("before") == split) & ~is_here
    # The pieces of a clip that was cut and then lost have entries of their own.
    is_cut = pl.col("id").is_in(clips.select("parent_id").drop_nulls().collect()["parent_id"].implode())
    earlier = entries.filter(is_here, reason=REMOVED_EARLIER).with_columns(reason="before")
    return pl.concat([entries.filter((is_dropped & ~is_cut) | is_moved), earlier])


# These checks run only where they apply, so an old result must not stand in for one that did not.
_RUN_AFRESH = ("_balance", "_overlap", "tilde_rate")


def recorded_findings(out: Path, newer: Sequence[Finding] = ()) -> list[Finding]:
    """What the build found that cannot be seen in its manifests. Checks that run again replace their own."""
    codes = {notice.code for notice in newer}
    recorded = (Finding(**finding) for finding in read_build(out)["findings"])
    return [finding for finding in recorded if finding.code not in codes and not finding.code.endswith(_RUN_AFRESH)]
