"""What a dry run shows: how a source was understood, and a few of its rows."""

from dataclasses import dataclass
from typing import Any

import polars as pl
from rich.console import Group

from kencorpus.errors import CheckFailed
from kencorpus.reports import Finding
from kencorpus.reports.findings import digest
from kencorpus.reports.terminal import frame_table, plain, to_text
from kencorpus.schema import held_out_rank
from kencorpus.sources.listing import Listing

_ROWS_OF_A_SPLIT = 3
_MOST_ROWS = 12
_LONGEST_TEXT = 100


@dataclass(frozen=True, eq=False, repr=False)
class Preview:
    """`splits` counts the rows that a build would see, and `sample` holds the first few of each split."""

    understanding: str
    splits: pl.DataFrame
    sample: pl.DataFrame
    notices: tuple[Finding, ...]

    @classmethod
    def of(cls, listing: Listing) -> "Preview":
        if listing.unreadable:
            raise CheckFailed("\n".join(listing.unreadable))
        rows = listing.rows.sort(held_out_rank(pl.col("split")), "split", maintain_order=True)
        splits = rows.group_by("split", "language", maintain_order=True).agg(
            rows=pl.len(),
            speakers=pl.col("speaker").drop_nulls().n_unique(),
            no_text=pl.col("raw_text").null_count(),
            no_audio=(pl.col("audio_fault") == "missing_audio").sum(),
            malformed=(pl.col("audio_fault") == "malformed_row").sum(),
        )
        usable_first = rows.sort(pl.col("audio_fault").is_not_null(), maintain_order=True)
        firsts = usable_first.filter(pl.int_range(pl.len()).over("split", "language") < _ROWS_OF_A_SPLIT)
        sample = firsts.head(_MOST_ROWS).select(
            "id",
            "split",
            "speaker",
            audio=pl.col("audio_file").str.extract(r"[^/\\]*$", 0),
            start="span_start",
            end="span_end",
            text="raw_text",
            fault="audio_note",
        )
        return cls(" ".join(listing.understanding), splits, sample, listing.notices)

    @property
    def record(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "understanding": self.understanding,
            "splits": self.splits.to_dicts(),
            "sample": self.sample.to_dicts(),
            "findings": [notice.to_dict() for notice in self.notices],
        }

    def __rich__(self) -> Group:
        sample = self.sample.with_columns(pl.col("text").str.head(_LONGEST_TEXT))
        tables = [frame.select(each for each in frame if each.count()) for frame in (self.splits, sample)]
        return Group(
            plain(self.understanding, "bold"),
            *(part for table in tables for part in ("", frame_table(table))),
            "",
            digest([], self.notices),
            plain("This was a dry run: no audio was checked, and nothing was written."),
        )

    def __repr__(self) -> str:
        return to_text(self)
