"""Refuses a rebuild that would lose something: edits made by hand, people's decisions, or the only copy of audio."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.audio.payloads import file_version
from kencorpus.base import outputs
from kencorpus.base.files import fingerprint, write_atomically
from kencorpus.curation.reviews.file import CORRECT, DROP, blank_row, one_line, to_csv
from kencorpus.curation.reviews.replay import KEPT, OUTDATED, REASON
from kencorpus.errors import InputError, counted, name_some
from kencorpus.exports.manifests import manifest_rows
from kencorpus.ledgers import Ledger
from kencorpus.ledgers.built import RECIPE_FILE, StoredBuild
from kencorpus.ledgers.schema import MANIFEST, SOURCE_HASH, conform
from kencorpus.ledgers.settings import Discard
from kencorpus.sources.tables.tabular import read_manifest

_OTHER_KEYS = [key for key in MANIFEST if key not in ("text", "raw_text", "label_policy")]

Edit = dict[str, Any]  # a clip's id, raw_text, label and audio_hash, with the decision and text that the edit means


def edited_manifests(build: StoredBuild, new: Ledger) -> list[str]:
    """The changed manifests, once every edit in them holds in the new build. Until then they are refused."""
    out = build.folder
    changed = outputs.changed_files(out)
    edits: list[Edit] = []
    only_those = True
    for name in changed:
        found, is_all = _edits_in(name, build) if name in build.manifests else ([], False)
        edits += found
        only_those &= is_all and bool(found)
    if not _all_hold(edits, new):
        file = _write_review_file(build, edits)
        way_on = f"To keep your {counted(len(edits), 'edit')} to labels and rows, add: --reviews {file}\n"
        if not only_those:
            way_on += "That file cannot hold the other changes. "
        outputs.refuse_changes(out, changed, way_on)
    if not only_those:
        outputs.refuse_changes(out, changed)
    return changed


def _edits_in(name: str, build: StoredBuild) -> tuple[list[Edit], bool]:
    """What a review file can say of a manifest's changes, and whether that is all of them."""
    try:
        rows = conform(read_manifest(build.folder / name), MANIFEST)
    except (InputError, pl.exceptions.PolarsError):
        return [], False
    clips = build.ledger.outcomes.filter(outcome="kept", split=build.manifests[name].split)
    written = manifest_rows(clips, pl.Series([build.policy.name] * clips.height), build.settings.output.prompt)
    untouched = rows.join(written, on=_OTHER_KEYS, how="semi", nulls_equal=True)
    now = rows.unique("id", keep="last").select("id", new_label="text", new_raw_text="raw_text")
    both = clips.select("id", "raw_text", "audio_hash", label="text").join(now, "id", "left", maintain_order="left")
    label = pl.when(pl.col("new_label").ne_missing(pl.col("label"))).then(pl.col("new_label").fill_null(""))
    new_text = label.when(pl.col("new_raw_text") != pl.col("raw_text")).then("new_raw_text")
    edited = both.with_columns(text=new_text).drop_nulls("text")
    # A deleted row has no label left, just as a row whose label was emptied.
    decision = pl.when(pl.col("text").str.contains(r"\S")).then(pl.lit(CORRECT)).otherwise(pl.lit(DROP))
    edits = edited.select("id", "raw_text", "label", "audio_hash", "text", decision=decision).to_dicts()
    return edits, rows.width == len(MANIFEST) and untouched["id"].n_unique() == rows.height


def _all_hold(edits: list[Edit], new: Ledger) -> bool:
    rows = new.outcomes.filter(pl.col("id").is_in([edit["id"] for edit in edits]))
    raw_texts = dict(rows.select("id", "raw_text").iter_rows())
    kept = set(rows.filter(outcome="kept")["id"])
    return all(
        one_line(raw_texts.get(edit["id"])) == one_line(edit["text"])
        if edit["decision"] == CORRECT
        else edit["id"] not in kept
        for edit in edits
    )


def _write_review_file(build: StoredBuild, edits: list[Edit]) -> Path:
    """Named by its content and never replaced, since later builds will name it."""
    last_round = max((file.last_round for file in build.settings.reviews), default=0)
    path = build.folder / f"edits-{fingerprint([edits, last_round])[:8]}.csv"
    if not path.exists():
        write_atomically(path, to_csv(blank_row(edit, edit["audio_hash"], last_round + 1) for edit in edits))
    return path


def refuse_losses(build: StoredBuild, new: Ledger, discard: Collection[Discard]) -> None:
    out = build.folder
    old = build.ledger.qualified
    new = new.qualified
    if "reviews" not in discard and (undone := _undone_decisions(old, new)):
        applied = {file.sha256: file.name for file in build.settings.reviews}
        files = list(applied.values())
        copies = {(out / name).parent for name, digest in build.files.items() if digest in applied}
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
