"""The leak gate: checks finished splits against the history, before anything is written and again in `verify`.

It does not use the rules that place and drop rows, so a mistake in those becomes a refusal and not a leak.
"""

import polars as pl

from kencorpus.curation.history.recognition import Recognition
from kencorpus.errors import counted, name_some
from kencorpus.ledgers.schema import SOURCE_HASH, TEST, TRAIN
from kencorpus.reports import Finding
from kencorpus.reports.findings import check_result

CODE = "history"


def leak_gate(kept: pl.DataFrame, recognition: Recognition) -> Finding:
    """Fails on a training row with sound that was ever held out, and on any row with sound that was withdrawn."""
    rows = kept.select("id", "split", hash=SOURCE_HASH)
    is_withdrawn = pl.col("is_withdrawn") & ~pl.col("only_touches")
    entries = recognition.entries.select("hash", "held_out", is_withdrawn)
    was_held_out = (pl.col("split") == TRAIN) & pl.col("held_out").is_not_null()
    faults = rows.join(entries, on="hash", maintain_order="left").filter(was_held_out | pl.col("is_withdrawn"))
    cause = pl.when("is_withdrawn").then(pl.lit("withdrawn")).otherwise(pl.format("was in {}", "held_out"))
    faults = faults.select("id", "split", cause=cause).unique("id", keep="first", maintain_order=True)
    return check_result(
        CODE,
        faults,
        found=(
            f"{counted(faults.height, 'clip')} would bring back audio that was held out or withdrawn earlier: "
            f"{name_some(faults['id'])}."
        ),
        remedy=(
            "To apply the history to these clips again, run `kencorpus build SOURCE -o OUT`. "
            "If this finding remains, remove the clips from the source."
        ),
        passed="No training clip has audio that was ever held out, and no clip has audio that was withdrawn.",
        status="failed",
    )


def frozen_test_refusal(outcomes: pl.DataFrame, recognition: Recognition) -> str | None:
    """Only a withdrawal may remove rows from a frozen test set. `outcomes` are the ledger's."""
    frozen = recognition.history.recordings.filter("is_frozen", ~pl.col("is_withdrawn"))
    if frozen.is_empty():
        return None
    rows = outcomes.select("id", "split", "outcome", "reason", hash=SOURCE_HASH)
    rows = rows.join(recognition.links.filter("same"), on="hash", maintain_order="left")
    lost = frozen.join(rows.filter(outcome="kept", split=TEST), on="recording", how="anti")
    if lost.is_empty():
        return None
    dropped = rows.join(lost, on="recording", how="semi", maintain_order="left").unique("id", maintain_order=True)
    causes = [f"{clip} ({reason})" for clip, reason in dropped.select("id", "reason").iter_rows()]
    lines = ["Refused: the test set is frozen, and this build would not have all of its clips."]
    lines += [f"  {counted(len(causes), 'clip')} would be dropped: {name_some(causes)}"] * bool(causes)
    if absent := lost.join(rows, on="recording", how="anti")["recording"].n_unique():
        lines.append(f"  The source lacks the audio of {counted(absent, 'clip')}")
    lines.append(
        "To keep the test set, restore the clips in the source, or undo the review, edit or rule that drops them. "
        "A rule does not touch the test set if you add `AND split != 'test'` to it."
    )
    lines.append(
        "To freeze the changed test set instead, run `kencorpus build SOURCE -o OUT --discard freeze --freeze-test`. "
        "New scores then cannot be compared with earlier ones."
    )
    return "\n".join(lines)
