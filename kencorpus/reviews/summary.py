"""What `review` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from rich.console import Group

from kencorpus.errors import counted
from kencorpus.ledgers import total_seconds
from kencorpus.reports import Report
from kencorpus.reports.terminal import frame_table, plain, spoken_length, to_text
from kencorpus.reviews.folder import PAGE_FILE, SHEET_FILE


@dataclass(frozen=True, eq=False, repr=False)
class Review:
    """A written review folder. `clips` are in the page's order, and `record` is the content of `review.json`."""

    folder: Path
    clips: pl.DataFrame
    report: Report
    record: dict[str, Any]

    @property
    def page(self) -> Path:
        return self.folder / PAGE_FILE

    @property
    def sheet(self) -> Path:
        return self.folder / SHEET_FILE

    def __rich__(self) -> Group:
        kinds = self.clips.group_by("chosen_as", maintain_order=True).agg(clips=pl.len(), minutes=total_seconds() / 60)
        length, size = spoken_length(self.clips.select(total_seconds()).item()), self.page.stat().st_size / 1e6
        return Group(
            frame_table(kinds),
            "",
            *(finding for finding in self.report.findings if finding.status != "passed"),
            plain(f"Wrote {counted(self.clips.height, 'clip')} ({length}) to {self.page} ({size:.1f} MB).", "bold"),
            plain(
                "That one file holds the audio too. Send it to a reviewer, "
                "then run your last build command again with one more --reviews THEIR.csv"
            ),
        )

    def __repr__(self) -> str:
        return to_text(self)
