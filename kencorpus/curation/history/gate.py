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
            f"{counted(faults.height, 'clip')} would bring back audio that was held out or withdrawn before: "
            f"{name_some(faults['id'])}."
        ),
        remedy="Build again from the source, and leave those clips out with --drop if this remains.",
        passed="No training clip has audio that was ever held out, and no clip has audio that was withdrawn.",
        status="failed",
    )


def frozen_test_refusal(outcomes: pl.DataFrame, recognition: Recognition) -> str | None:
    """A frozen test set may lose rows only by a withdrawal. `outcomes` are the ledger's."""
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
    lines = ["Refused: the test set is frozen, and this build would lose some of its clips."]
    lines += [f"  {counted(len(causes), 'clip')} would be dropped: {name_some(causes)}"] * bool(causes)
    if absent := lost.join(rows, on="recording", how="anti")["recording"].n_unique():
        lines.append(f"  The source lacks the audio of {counted(absent, 'clip')}")
    lines.append(
        "Restore the clips, or take back the review, edit or rule that drops them. A rule spares them with "
        "`split != 'test'`. To give up the comparison with earlier scores, "
        "add --discard freeze, and --freeze-test to freeze the new test set."
    )
    return "\n".join(lines)
