"""What a build returns, and how it is summed up in a terminal, a notebook and a page."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
from rich.console import Group, RenderableType

from kencorpus.audio.decoding import LFS_NOTE
from kencorpus.audits.audit_data import KNOWN_DURATION
from kencorpus.audits.remedies import for_long_clips
from kencorpus.errors import counted
from kencorpus.ledgers import Ledger, total_seconds
from kencorpus.ledgers.schema import UNKNOWN_LANGUAGE, in_split_order
from kencorpus.ledgers.settings import BuildSettings
from kencorpus.reports import Report
from kencorpus.reports.pages import render
from kencorpus.reports.report import FORMAT_VERSION
from kencorpus.reports.terminal import format_duration, format_known_duration, frame_table, plain, to_text

_MOST_TOLD = 5  # findings that a terminal gives in full
_NOTED_IF_PASSED = ("kept_splits", "carried_over", "review_applied", "aligner")


@dataclass(frozen=True, eq=False, repr=False)
class Build:
    """A finished build. `record` is the content of its `build.json`."""

    out: Path
    record: dict[str, Any]
    ledger: Ledger
    report: Report
    tables: dict[str, pl.DataFrame]

    @property
    def _settings(self) -> BuildSettings:
        return BuildSettings.from_record(self.record["settings"])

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
        return " ".join(dict.fromkeys(self._settings.read_as))

    @property
    def headline(self) -> str:
        seconds = self.ledger.outcomes.filter(pl.col("outcome") == "kept").select(total_seconds()).item()
        rows, policy = self.rows, self.record["policy"]
        return (
            f"Kept {rows['kept']:,} of {counted(rows['seen'], 'row')} ({format_duration(seconds)}) and dropped "
            f"{rows['dropped']:,}, under the label policy {policy['name']} ({policy['fingerprint']}).{self._pieces()}"
        )

    def _pieces(self) -> str:
        """Ties the count of source rows to that of clips, where the two differ."""
        outcomes = self.ledger.outcomes["outcome"]
        cut, kept, dropped = (int((outcomes == name).sum()) for name in ("segmented", "kept", "dropped"))
        if not cut:
            return ""
        pieces = self.ledger.clips["parent_id"].count()
        return (
            f" Cutting made {counted(pieces, 'piece')} of {counted(cut, 'row')}, "
            f"so there are {counted(kept + dropped, 'clip')}: {kept:,} kept and {dropped:,} dropped."
        )

    @property
    def account(self) -> pl.DataFrame:
        """The ledger's summary with a column of clips for each split, so that each reason takes one line."""
        clips = self.ledger.clips.with_columns(untimed=KNOWN_DURATION.is_null())
        totals = replace(self.ledger, clips=clips).summary(["split", "untimed"])
        splits = in_split_order(totals["split"])
        rows = pl.col("rows")
        lines = totals.group_by("outcome", "reason").agg(
            *(rows.filter(split=split).sum().replace(0, None).alias(f"in {split}") for split in splits),
            length=pl.struct(pl.col("hours").sum() * 3600, rows.filter("untimed").sum()),
        )
        lines = (
            self.ledger.summary(by=[])
            .select("outcome", "reason")
            .join(lines, on=["outcome", "reason"], nulls_equal=True, maintain_order="left")
        )
        lengths = [format_known_duration(*row) for row in lines["length"].struct.unnest().iter_rows()]
        return lines.with_columns(length=pl.Series(lengths, dtype=pl.String))

    @property
    def notes(self) -> list[str]:
        """What a user should know about this result beyond its findings."""
        passed = [finding.message for finding in self.report.having("passed") if finding.code in _NOTED_IF_PASSED]
        return [note for note in (*passed, self._policy_note(), self._cap_note(), self._lfs_note()) if note]

    def _policy_note(self) -> str | None:
        generic = [name for name, about in self.record["policies"].items() if about["name"].startswith("generic/")]
        if languages := [name for name in generic if name != UNKNOWN_LANGUAGE]:
            return f"The labels follow the generic policy, which has no rules for {' or '.join(languages)}."
        if generic and len(self.record["policies"]) > 1:
            return "Some rows do not say their language, so they have the generic policy. Give them a language column."
        if generic:
            return "The source does not say its language, so the generic policy was used. Name it with --language."
        return None

    def _cap_note(self) -> str | None:
        lost = self.ledger.qualified.outcomes.filter(pl.col("outcome") == "dropped", pl.col("reason") == "too_long")
        if lost.is_empty():
            return None
        ways = for_long_clips(lost["split"], bool(self._settings.segment))
        if any(finding.remedy == ways for finding in self.report.judgement.problems[:_MOST_TOLD]):
            return None
        return (
            f"Over the cap of {self._settings.rules.max_duration:g} s: {counted(lost.height, 'clip')}, "
            f"{format_duration(lost.select(total_seconds()).item())}. {ways}"
        )

    def _lfs_note(self) -> str | None:
        pointers = (self.ledger.clips["audio_note"] == LFS_NOTE).sum()
        return (
            f"Git LFS pointers stand in for {counted(int(pointers), 'file')}. Run `git lfs pull`." if pointers else None
        )

    def to_html(self) -> str:
        """The build's report as one offline page."""
        return render("exports/templates/build.html", build=self, version=FORMAT_VERSION)

    def _repr_html_(self) -> str:
        return render("exports/templates/notebook.html", build=self)

    def __rich__(self) -> Group:
        parts: list[RenderableType] = [plain(self.understanding), frame_table(self.account), ""]
        for title, table in self.tables.items():
            parts += [frame_table(table, title), ""]
        problems = self.report.judgement.problems
        parts.append(self.report.digest([], problems[:_MOST_TOLD]))
        if rest := [finding.code for finding in problems[_MOST_TOLD:]]:
            parts.append(plain(f"report.html also tells of {', '.join(rest)}."))
        parts += [*map(plain, self.notes), "", plain(self.headline, "bold"), self.report.conclusion()]
        manifests = (
            f"{name} ({format_duration(about['seconds'])})" for name, about in self.record["manifests"].items()
        )
        written = f"Wrote {', '.join(manifests)}, the ledger and report.html to {self.out}"
        return Group(*parts, plain(written))

    def __repr__(self) -> str:
        return to_text(self)
