"""What a build returns, and how it is summed up in a terminal, a notebook and a page."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from rich.console import Group, RenderableType

from kencorpus.audio.decoding import LFS_NOTE
from kencorpus.errors import counted
from kencorpus.ledgers import Ledger, total_seconds
from kencorpus.reports import Report
from kencorpus.reports.findings import FORMAT_VERSION, digest
from kencorpus.reports.pages import render
from kencorpus.reports.terminal import frame_table, plain, spoken_length, to_text
from kencorpus.schema import TRAIN, UNKNOWN_LANGUAGE, VALIDATION


@dataclass(frozen=True, eq=False, repr=False)
class Build:
    """A finished build. `record` is the content of its `build.json`."""

    out: Path
    record: dict[str, Any]
    ledger: Ledger
    report: Report
    tables: dict[str, pl.DataFrame]

    @property
    def rows(self) -> dict[str, int]:
        return self.ledger.rows

    @property
    def manifests(self) -> dict[str, Path]:
        """Each split's manifest."""
        return {about["split"]: self.out / name for name, about in self.record["manifests"].items()}

    @property
    def understanding(self) -> str:
        """How the source was read: its format, and where text, speakers and splits came from."""
        return " ".join(dict.fromkeys(self.record["settings"].get("read_as", [])))

    @property
    def headline(self) -> str:
        seconds = self.ledger.outcomes.filter(pl.col("outcome") == "kept").select(total_seconds()).item()
        rows, policy = self.rows, self.record["policy"]
        return (
            f"Kept {rows['kept']:,} of {counted(rows['seen'], 'row')} ({spoken_length(seconds)}) and dropped "
            f"{rows['dropped']:,}, under the label policy {policy['name']} ({policy['fingerprint']})."
        )

    @property
    def notes(self) -> list[str]:
        """What a user should know about this result beyond its findings."""
        kept = [finding.message for finding in self.report.having("passed") if finding.code == "kept_splits"]
        return [
            note
            for note in (*kept, self._policy_note(), self._aligner_note(), self._cap_note(), self._lfs_note())
            if note
        ]

    def _policy_note(self) -> str | None:
        generic = [name for name, about in self.record["policies"].items() if about["name"].startswith("generic/")]
        if languages := [name for name in generic if name != UNKNOWN_LANGUAGE]:
            return f"The labels follow the generic policy, which has no rules for {' or '.join(languages)}."
        if generic and len(self.record["policies"]) > 1:
            return "Some rows do not say their language, so they have the generic policy. Give them a language column."
        if generic:
            return "The source does not say its language, so the generic policy was used. Name it with --language."
        return None

    def _aligner_note(self) -> str | None:
        """One that failed to learn is told among the warnings."""
        return next((finding.message for finding in self.report.having("passed") if finding.code == "aligner"), None)

    def _cap_note(self) -> str | None:
        lost = self.ledger.outcomes.filter(pl.col("outcome") == "dropped", pl.col("reason") == "too_long")
        if lost.is_empty():
            return None
        can_cut = lost["split"].is_in([TRAIN, VALIDATION]).any() and not self.record["settings"].get("segment")
        return (
            f"Over the cap of {self.record['settings']['max_duration']:g} s: {counted(lost.height, 'clip')}, "
            f"{spoken_length(lost.select(total_seconds()).item())}. To recover them, "
            f"{'cut them into pieces with --segment, or ' if can_cut else ''}raise --max-duration."
        )

    def _lfs_note(self) -> str | None:
        pointers = (self.ledger.clips["audio_note"] == LFS_NOTE).sum()
        return (
            f"Git LFS pointers stand in for {counted(int(pointers), 'file')}. Run `git lfs pull`." if pointers else None
        )

    def to_html(self) -> str:
        return render("exports/templates/build.html", build=self, version=FORMAT_VERSION)

    def _repr_html_(self) -> str:
        return render("exports/templates/notebook.html", build=self)

    def __rich__(self) -> Group:
        parts: list[RenderableType] = [plain(self.understanding), "", frame_table(self.ledger.summary()), ""]
        for title, table in self.tables.items():
            parts += [frame_table(table, title), ""]
        # The table and the note on the cap say more than `hours_lost` does.
        faults = [finding for finding in self.report.having("warning", "failed") if finding.code != "hours_lost"]
        parts.append(digest(self.report.having("not_checked"), faults))
        written = f"Wrote {', '.join(self.record['manifests'])}, the ledger and report.html to {self.out}"
        return Group(*parts, *map(plain, self.notes), "", plain(self.headline, "bold"), plain(written))

    def __repr__(self) -> str:
        return to_text(self)
