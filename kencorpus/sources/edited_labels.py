"""A policy starts from a manifest's `raw_text`, unless somebody has changed its `text` since the build."""

from pathlib import Path

import polars as pl

from kencorpus.errors import InputError
from kencorpus.ledgers.record import CLIPS_FILE, is_build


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
