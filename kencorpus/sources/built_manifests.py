"""What the build beside a manifest knows: which labels were edited since, and which rows had left the split."""

from pathlib import Path

import polars as pl

from kencorpus.errors import InputError
from kencorpus.ledgers.record import CLIPS_FILE, earlier_build, is_build
from kencorpus.ledgers.removals import REMOVED_EARLIER, has_ledger, removals
from kencorpus.schema import TRAIN
from kencorpus.sources.listing import Listing


def with_edited_labels(rows: pl.DataFrame, manifest: Path) -> pl.DataFrame:
    """Where a row's `text` is not what the build beside the manifest wrote, it becomes the row's `raw_text`."""
    clips_file = manifest.with_name(CLIPS_FILE)
    if not (clips_file.is_file() and is_build(manifest.parent)):
        return rows
    try:
        clips = pl.read_parquet(clips_file, glob=False, columns=["id", "text"])
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{clips_file} is damaged. Delete it and run that build again.") from error
    written = rows.select("id").join(clips, on="id", how="left", maintain_order="left")
    is_edited = pl.col("text") != written["text"]
    return rows.with_columns(raw_text=pl.when(is_edited).then("text").otherwise("raw_text"))


def with_earlier_removals(listing: Listing, manifest: Path) -> Listing:
    """Scores on a build that is made from this manifest must still tell what its split had lost."""
    out = manifest.parent
    record = earlier_build(out) if has_ledger(out) else None
    about = record and record["manifests"].get(manifest.name)
    if not about or about["split"] == TRAIN:
        return listing
    try:
        rows = removals(out, about["split"]).select("id", "seconds", "source_file", "source_row", "reason").collect()
    except pl.exceptions.PolarsError as error:
        raise InputError(f"The ledger in {out} is damaged. Delete it and run that build again.") from error
    rows = rows.with_columns(split=pl.lit(about["split"]), before="reason")
    return listing.with_strays(rows, REMOVED_EARLIER, "the build that this one was made from had left it out")
