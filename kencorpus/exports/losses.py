"""What replacing a build would lose besides changed files: people's decisions, and audio whose source is gone."""

from collections.abc import Collection
from pathlib import Path

import polars as pl

from kencorpus.audio.payloads import file_version
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers import Ledger
from kencorpus.ledgers.record import RECIPE_FILE, read_build
from kencorpus.options import Discard
from kencorpus.reviews.replay import KEPT, OUTDATED, REASON
from kencorpus.schema import SOURCE_HASH


def refuse_losses(out: Path, old: Ledger, new: Ledger, discard: Collection[Discard]) -> None:
    if "reviews" not in discard and (undone := _undone_decisions(old, new)):
        record = read_build(out)
        applied = {file["sha256"]: file["name"] for file in record["settings"].get("reviews", [])}
        files = list(applied.values())
        # A build made by `open` keeps those of its own source deeper in its recipe.
        copies = {(out / name).parent for name, digest in record["files"].items() if digest in applied}
        where = f" Their copies are in {name_some(sorted(copies), 20)}." if copies else ""
        raise InputError(
            f"This would undo what reviewers decided about {counted(len(undone), 'clip')} in {out}: "
            f"{name_some(undone)}.\nGive --reviews for each file of the last build too: {name_some(files, 20)}."
            f"{where} Or name another folder, or pass --discard reviews to undo those decisions."
        )
    if "reviews" not in discard and (parted := _undone_speakers(old, new)):
        raise InputError(
            f"This would undo the speakers that were set for {counted(len(parted), 'clip')} in {out}, so one person "
            f"could be in two splits: {name_some(parted)}.\nSet them again with with_columns, or give --recipe "
            f"{out / RECIPE_FILE}. Or name another folder, or pass --discard reviews to undo them."
        )
    if "audio" not in discard and (orphans := _last_copies(out, old, new)).height:
        raise InputError(
            f"{out} may hold the only audio of {counted(orphans.height, 'clip')} that the source no longer gives: "
            f"{name_some(orphans['id'])}. The first came from {orphans['audio_file'][0]}.\n"
            "Restore the source, or name another folder, or pass --discard audio to build without them."
        )


def _undone_decisions(old: Ledger, new: Ledger) -> list[str]:
    """Clips whose decision or correction is gone. A later decision, or one that no longer fits, is no loss."""

    def ids(ledger: Ledger, condition: pl.Expr) -> set[str]:
        return set(ledger.table.filter(condition)["id"])

    reason = pl.col("reason")
    decided = ids(old, reason.is_in([REASON, KEPT])) - ids(new, reason.is_in([REASON, KEPT, OUTDATED]))
    corrected = ids(old, (reason == REASON) & (pl.col("action") == "edit")) - ids(new, reason.is_in([REASON, OUTDATED]))
    return new.clips.filter(pl.col("id").is_in(list(decided | corrected)))["id"].to_list()


def _undone_speakers(old: Ledger, new: Ledger) -> list[str]:
    """Clips that have the source's speaker again, with no word from the user."""
    edits, later = (ledger.table.filter(action="edit", reason="speaker") for ledger in (old, new))
    firsts = edits.unique("id", keep="first").join(later, on="id", how="anti").select("id", speaker="before")
    changed = firsts.join(old.clips, on=["id", "speaker"], how="anti", nulls_equal=True)
    return new.clips.join(changed, on=["id", "speaker"], how="semi", nulls_equal=True)["id"].sort().to_list()


def _last_copies(out: Path, old: Ledger, new: Ledger) -> pl.DataFrame:
    """Clips of the old build whose source file is gone or spoiled. One that was moved or recorded again is not."""
    sound = new.clips.filter(pl.col("audio_fault").is_null())
    left_out = old.clips.drop_nulls("audio_filepath").filter(
        ~SOURCE_HASH.is_in(sound["audio_hash"].implode()),
        ~pl.coalesce("parent_id", "id").is_in(sound["id"].implode()),
    )
    gone = [file for file in left_out["audio_file"].unique() if not file_version(file)]
    is_spoiled = pl.coalesce("parent_id", "id").is_in(new.clips["id"].implode())
    orphans = left_out.filter(pl.col("audio_file").is_in(gone) | is_spoiled)
    return orphans.filter(pl.Series([(out / name).exists() for name in orphans["audio_filepath"]], dtype=pl.Boolean))
