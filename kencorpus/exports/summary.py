"""What a build returns, and how it is summed up in a terminal, a notebook and a page."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
from rich.console import Group, RenderableType

from kencorpus.audio.decoding import LFS_NOTE
from kencorpus.audits.audit_data import KNOWN_DURATION
from kencorpus.audits.remedies import for_long_clips
from kencorpus.errors import counted, name_some
from kencorpus.ledgers import Ledger, total_seconds
from kencorpus.ledgers.built import REPORT_FILE
from kencorpus.ledgers.schema import UNKNOWN_LANGUAGE, in_split_order
from kencorpus.ledgers.settings import BuildSettings
from kencorpus.reports import Finding, Report
from kencorpus.reports.findings import STYLES
from kencorpus.reports.pages import render
from kencorpus.reports.report import FORMAT_VERSION
from kencorpus.reports.terminal import format_known_duration, frame_table, plain, to_text
from kencorpus.reports.verdict import is_about_the_input

_MOST_REASONS = 4  # how many reasons for dropping clips the terminal names
_NOTED_IF_PASSED = ("kept_splits", "carried_over", "review_applied", "aligner")
_KEPT_SPLITS = "Known speakers and recordings kept their splits from the earlier build. Only --redraw changes them."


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
    def title(self) -> str:
        """@private The corpus's name, for the top of its page."""
        languages = [name.capitalize() for name in self.record["policies"] if name != UNKNOWN_LANGUAGE]
        name = name_some(dict.fromkeys(self._settings.sources)) or "a corpus"
        return f"Build of {name} ({name_some(languages)})" if languages else f"Build of {name}"

    @property
    def headline(self) -> str:
        """How many rows were kept and dropped, and which label policy was used."""
        rows = self.rows
        return (
            f"Kept {rows['kept']:,} of {counted(rows['seen'], 'row')} ({_length(self._clips('kept'))}) and dropped "
            f"{rows['dropped']:,}.{self._pieces()} The labels follow the policy {self.record['policy']['name']}."
        )

    def _clips(self, outcome: str) -> pl.DataFrame:
        return self.ledger.outcomes.select("outcome", "split", "reason", duration=KNOWN_DURATION).filter(
            outcome=outcome
        )

    def _pieces(self) -> str:
        """Ties the count of source rows to that of clips, where the two differ."""
        cut, kept, dropped = (self._clips(name).height for name in ("segmented", "kept", "dropped"))
        if not cut:
            return ""
        pieces = self.ledger.clips["parent_id"].count()
        return (
            f" The build cut {counted(cut, 'row')} into {counted(pieces, 'piece')}, "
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
        """What a user should know about this result, apart from its warnings."""
        passed = [finding.message for finding in self.report.having("passed") if finding.code in _NOTED_IF_PASSED]
        others = (self._generic_policy_note(), self._no_language_note(), self._cap_note(), self._lfs_note())
        return [note for note in (*passed, *others) if note]

    def _generic_languages(self) -> list[str]:
        return [name for name, about in self.record["policies"].items() if about["name"].startswith("generic/")]

    def _generic_policy_note(self) -> str | None:
        if languages := [name.capitalize() for name in self._generic_languages() if name != UNKNOWN_LANGUAGE]:
            return f"The labels follow the generic policy, which has no special rules for {' or '.join(languages)}."
        return None

    def _no_language_note(self) -> str | None:
        if UNKNOWN_LANGUAGE not in self._generic_languages():
            return None
        if len(self.record["policies"]) > 1:
            return "Some rows name no language, so they have the generic policy. Fill in their language in the source."
        return "The source does not name its language. If you know it, name it with --language."

    def _cap_note(self) -> str | None:
        long = self.ledger.qualified.outcomes.filter(outcome="dropped", reason="too_long")
        if long.is_empty():
            return None
        cap = self._settings.rules.max_duration
        note = f"Dropped {counted(long.height, 'clip')} ({_length(long)}) for being longer than {cap:g} s."
        if any("--max-duration" in finding.remedy for finding in self.report.judgement.problems):
            return note
        ways = for_long_clips(long["split"], bool(self._settings.segment), long.select(pl.max("duration")).item())
        return f"{note} {self.report.filled(ways)}"

    def _lfs_note(self) -> str | None:
        if pointers := int((self.ledger.clips["audio_note"] == LFS_NOTE).sum()):
            found = f"Found a Git LFS pointer instead of audio in {counted(pointers, 'file')}."
            return f"{found} To fetch the audio, run `git lfs pull` in the source's folder."
        return None

    def to_html(self) -> str:
        """The build's report as one offline page."""
        return render("exports/templates/build.html", build=self, version=FORMAT_VERSION)

    def _repr_html_(self) -> str:
        return render("exports/templates/notebook.html", build=self)

    def __rich__(self) -> Group:
        """What was kept, what must not be missed, the verdict and the next step. The report has everything else."""
        parts: list[RenderableType] = [plain(self.understanding), plain(self.headline, "bold")]
        parts += [plain(f"  {line}") for line in (*self._split_lines(), *self._dropped_lines())]
        for title, table in self.tables.items():
            parts += ["", frame_table(table, title)]
        urgent = self._urgent_findings()
        parts += [*map(plain, self._short_notes()), *(replace(finding, remedy="") for finding in urgent), ""]
        return Group(*parts, *self._conclusion(urgent))

    def _split_lines(self) -> list[str]:
        kept = self._clips("kept")
        splits = {split: kept.filter(split=split) for split in in_split_order(kept["split"])}
        return [f"{split}: {counted(clips.height, 'clip')} ({_length(clips)})" for split, clips in splits.items()]

    def _dropped_lines(self) -> list[str]:
        """The main reasons. A reason can matter by its clips or by its hours, so the larger share ranks it."""
        dropped = self._clips("dropped")
        if dropped.is_empty():
            return []
        totals = dropped.group_by("reason").agg(clips=pl.len(), seconds=total_seconds())
        shares = [pl.col(name) / pl.col(name).sum().clip(1) for name in ("clips", "seconds")]
        totals = totals.sort(-pl.max_horizontal(shares), "reason")
        reasons = name_some((f"{reason} ({clips:,})" for reason, clips, _ in totals.iter_rows()), _MOST_REASONS)
        length = f" ({_length(dropped)})" if dropped["duration"].sum() else ""
        return [f"dropped: {counted(dropped.height, 'clip')}{length}. Reasons: {reasons}"]

    def _short_notes(self) -> list[str]:
        passed = {finding.code: finding.message for finding in self.report.having("passed")}
        history = [passed.get("carried_over"), _KEPT_SPLITS if "kept_splits" in passed else None]
        notes = (" ".join(filter(None, history)), passed.get("review_applied"), self._no_language_note())
        return [note for note in (*notes, self._lfs_note()) if note]

    def _urgent_findings(self) -> list[Finding]:
        """Failures, the warning that the next step is for, and every sign that the source was misread."""
        verdict = self.report.judgement
        codes = {verdict.lead.code} if verdict.lead else set()
        kept, dropped = self._clips("kept"), self._clips("dropped")
        if dropped.height > kept.height or dropped["duration"].sum() > kept["duration"].sum():
            codes.add("hours_lost")
        return [
            one
            for one in verdict.problems
            if one.status == "failed" or is_about_the_input(one) or (one.status == "warning" and one.code in codes)
        ]

    def _conclusion(self, shown: list[Finding]) -> list[RenderableType]:
        verdict = self.report.judgement
        headline = plain(f"{verdict.headline}.", f"bold {STYLES[verdict.tone]}")
        # With this tone, the headline itself says what was not checked.
        if verdict.not_ruled_out and verdict.tone != "not_checked":
            headline.append(f" Not ruled out: {'; '.join(verdict.not_ruled_out)}.", "not bold default")
        step = [plain(f"Next step: {self.report.next_step}")] if self.report.next_step else []
        step += [plain(self.report.legend, "dim")] if self.report.legend else []
        rest = [finding.code for finding in self.report.having("warning") if finding not in shown]
        warnings = f", with {counted(len(rest), 'more warning' if shown else 'warning')}" if rest else ""
        return [headline, *step, plain(f"Full report{warnings}: {self.out / REPORT_FILE}")]

    def __repr__(self) -> str:
        return to_text(self)


def _length(clips: pl.DataFrame) -> str:
    return format_known_duration(clips.select(total_seconds()).item(), clips["duration"].null_count())
