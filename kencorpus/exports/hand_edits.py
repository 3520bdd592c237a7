"""Labels changed and rows deleted by hand in a build's manifests. A review file carries them into later builds."""

from pathlib import Path
from typing import Any

import polars as pl

from kencorpus import outputs
from kencorpus.digests import fingerprint
from kencorpus.errors import InputError, counted
from kencorpus.exports.manifests import manifest_rows
from kencorpus.files import write_atomically
from kencorpus.ledgers import Ledger
from kencorpus.ledgers.record import read_build
from kencorpus.reviews.file import CORRECT, DROP, blank_row, one_line, to_csv
from kencorpus.schema import MANIFEST, conform
from kencorpus.tables.manifests import read_manifest

_OTHER_KEYS = [key for key in MANIFEST if key not in ("text", "raw_text", "label_policy")]

Edit = dict[str, Any]  # a clip's id, raw_text, label and audio_hash, with the decision and text that the edit means


def carried_over(out: Path, old: Ledger, new: Ledger) -> list[str]:
    """The changed manifests, once every edit in them holds in the new build. Until then they are refused."""
    record = read_build(out)
    changed = outputs.changed_files(out)
    edits: list[Edit] = []
    only_those = True
    for name in changed:
        found, is_all = _edits_in(out / name, old, record) if name in record["manifests"] else ([], False)
        edits += found
        only_those &= is_all and bool(found)
    if not _all_hold(edits, new):
        file = _write_review_file(out, edits, record)
        way_on = f"To keep your {counted(len(edits), 'edit')} to labels and rows, add: --reviews {file}\n"
        if not only_those:
            way_on += "That file cannot hold the other changes. "
        outputs.refuse_changes(out, changed, way_on)
    if not only_those:
        outputs.refuse_changes(out, changed)
    return changed


def _edits_in(manifest: Path, ledger: Ledger, record: dict[str, Any]) -> tuple[list[Edit], bool]:
    """What a review file can say of a manifest's changes, and whether that is all of them."""
    try:
        rows = conform(read_manifest(manifest), MANIFEST)
    except (InputError, pl.exceptions.PolarsError):
        return [], False
    clips = ledger.outcomes.filter(outcome="kept", split=record["manifests"][manifest.name]["split"])
    written = manifest_rows(clips, pl.Series([record["policy"]["name"]] * clips.height), record["settings"]["prompt"])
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


def _write_review_file(out: Path, edits: list[Edit], record: dict[str, Any]) -> Path:
    """Named by its content and never replaced, since later builds will name it."""
    last_round = max((file["last_round"] for file in record["settings"].get("reviews", [])), default=0)
    path = out / f"edits-{fingerprint([edits, last_round])[:8]}.csv"
    if not path.exists():
        write_atomically(path, to_csv(blank_row(edit, edit["audio_hash"], last_round + 1) for edit in edits))
    return path
