"""The rows that left a split of a build, or of the builds that it was made from."""

from pathlib import Path

import polars as pl

from kencorpus.ledgers.record import CLIPS_FILE, LEDGER_FILE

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
