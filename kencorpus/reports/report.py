"""Findings with their verdict, as text, as a page and in a notebook."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import polars as pl
from rich.console import Group

from kencorpus.base.files import PathLike
from kencorpus.base.outputs import write_output
from kencorpus.errors import CheckFailed, InputError, counted
from kencorpus.reports.findings import STYLES, Finding, Status, format_findings
from kencorpus.reports.overview import Overview
from kencorpus.reports.pages import render
from kencorpus.reports.terminal import Printable, plain, to_text
from kencorpus.reports.verdict import Verdict, make_verdict

# The version of a report's page and of its JSON.
FORMAT_VERSION = 1

_BALANCE_COLUMNS = {
    **dict.fromkeys(("column", "split", "value"), pl.String),
    "seconds": pl.Float64,
    **dict.fromkeys(("clips", "speakers"), pl.UInt32),
    "share": pl.Float64,
}


class Commands(Protocol):
    """Puts the real paths and options of a run into the commands of a text."""

    @property
    def legend(self) -> str: ...

    def fill(self, text: str, ids: Sequence[str] = ()) -> str: ...

    def for_sharing(self) -> "Commands": ...


@dataclass(frozen=True, repr=False)
class Report(Printable):
    """Findings, as text, as a page and in a notebook. An audit also has an `overview` for its charts."""

    title: str
    findings: tuple[Finding, ...]
    overview: Overview | None = field(default=None, compare=False)
    commands: Commands | None = field(default=None, compare=False)
    """@private"""
    unfilled: tuple[Finding, ...] = field(default=(), compare=False)
    """@private The findings as they were before `commands` filled in their remedies."""

    def with_commands(self, commands: Commands) -> "Report":
        """@private This report with remedies that can be pasted."""
        unfilled = self.unfilled or self.findings
        findings = tuple(replace(one, remedy=commands.fill(one.remedy, one.first_ids)) for one in unfilled)
        return replace(self, findings=findings, commands=commands, unfilled=unfilled)

    def filled(self, text: str) -> str:
        """@private Any other advice that is shown with this report, with commands that can be pasted."""
        return self.commands.fill(text) if self.commands else text

    @property
    def legend(self) -> str:
        """@private Explains the words in its commands that the user must replace, if there are any."""
        return self.commands.legend if self.commands and self.judgement.lead else ""

    def __getitem__(self, code: str) -> Finding:
        return {finding.code: finding for finding in self.findings}[code]

    def __contains__(self, code: object) -> bool:
        return any(finding.code == code for finding in self.findings)

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.findings)

    def having(self, *statuses: Status) -> list[Finding]:
        """The findings with these statuses, in their order."""
        return [finding for status in statuses for finding in self.findings if finding.status == status]

    @property
    def failed(self) -> bool:
        return bool(self.having("failed"))

    @property
    def status(self) -> Status:
        """The worst status of the checks that ran."""
        ran = self.having("failed", "warning", "passed")
        return ran[0].status if ran else "not_checked"

    @property
    def tally(self) -> str:
        counts = Counter(finding.status for finding in self.findings)
        words = {status: f"{count:,} {status.replace('_', ' ')}" for status, count in counts.items()}
        words["warning"] = counted(counts["warning"], "warning")
        return ", ".join(words[status] for status in STYLES if counts[status])

    @cached_property
    def judgement(self) -> Verdict:
        """@private The verdict with its parts, which pages and terminals show."""
        if self.overview is None:
            return Verdict(self._outcome(), self.status, tuple(self.having("failed", "warning")))
        verdict = make_verdict(self.findings, self.overview)
        if verdict.lead and verdict.lead not in self.findings:
            return replace(verdict, lead=replace(verdict.lead, remedy=self.filled(verdict.lead.remedy)))
        return verdict

    def _outcome(self) -> str:
        if failed := self.having("failed"):
            return f"Failed: {', '.join(dict.fromkeys(finding.code.replace('_', ' ') for finding in failed))}"
        if warnings := self.having("warning"):
            return f"Nothing failed; {counted(len(warnings), 'warning')} to read"
        return "No fault found by the checks that could run" if self.having("not_checked") else "Every check passed"

    @property
    def verdict(self) -> str:
        """The report in one line. For an audit, it says whether the corpus is safe to train on."""
        return self.judgement.headline

    @property
    def not_ruled_out(self) -> list[str]:
        """The serious faults that were not checked for."""
        return list(self.judgement.not_ruled_out)

    @property
    def next_step(self) -> str | None:
        """The remedy of the most severe finding."""
        return self.judgement.lead.remedy if self.judgement.lead else None

    @property
    def splits(self) -> pl.DataFrame:
        """The `seconds`, `clips` and `speakers` of each `split`. Here and below, unknown `seconds` are null."""
        return self._figures().split_table()

    @property
    def balance(self) -> pl.DataFrame:
        """The `seconds`, `clips`, `speakers` and `share` of a `split` that each `value` of a `column` has."""
        tables = self._figures().balance_tables()
        named = (table.select(pl.lit(name).alias("column"), pl.all()) for name, table in tables.items())
        return pl.concat([pl.DataFrame(schema=_BALANCE_COLUMNS), *named], how="diagonal_relaxed")

    @property
    def lost(self) -> pl.DataFrame:
        """The `seconds` and `clips` that were dropped, or that a build would drop, by `kind` and `reason`."""
        return self._figures().lost_table()

    def _figures(self) -> Overview:
        if self.overview is None:
            raise InputError(
                "This report has only findings. These tables are made only by an audit of a corpus with audio."
            )
        return self.overview

    def raise_on_failure(self) -> None:
        """Raise CheckFailed if any check failed. Warnings do not raise it."""
        if self.failed:
            raise CheckFailed("\n".join(map(to_text, self.having("failed"))))

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        findings = {"findings": [finding.to_dict() for finding in self.findings]}
        if self.overview is None:
            return findings
        verdict = {"verdict": self.verdict, "not_ruled_out": self.not_ruled_out, "next_step": self.next_step}
        return {
            "format_version": FORMAT_VERSION,
            "status": self.status,
            **verdict,
            **findings,
            **self.overview.to_dict(),
        }

    def to_html(self) -> str:
        """One page that needs no network. It may get shared, so its commands have no absolute paths."""
        report = self.with_commands(self.commands.for_sharing()) if self.commands else self
        return render("reports/templates/report.html", report=report, version=FORMAT_VERSION)

    def write_html(self, path: PathLike) -> None:
        """Write the report as one offline page."""
        write_output(path, self.to_html())

    def _repr_html_(self) -> str:
        return render("reports/templates/notebook.html", report=self)

    def __rich__(self) -> Group:
        heading = plain(self.title, "bold")
        if self.overview is None:
            return Group(heading, *self.findings)
        brief = [one for one in self.having("passed", "not_checked") if one not in self.judgement.problems]
        return Group(heading, self.overview, self.digest(brief, self.judgement.problems), "", self.conclusion())

    def digest(self, brief: Sequence[Finding], full: Sequence[Finding]) -> Group:
        """As `format_findings`, but leave out the remedy that the conclusion gives as the next step."""
        step = self.next_step
        return format_findings(brief, [replace(one, remedy="") if one.remedy == step else one for one in full])

    def conclusion(self) -> Group:
        """The verdict and the next step. They are printed last, because people read the end of a terminal first."""
        verdict = self.judgement
        lines = [plain(f"{verdict.headline} ({self.tally}).", f"bold {STYLES[verdict.tone]}")]
        if verdict.not_ruled_out:
            lines[0].append(f" Not ruled out: {'; '.join(verdict.not_ruled_out)}.", "not bold default")
        if verdict.lead:
            lines.append(plain(f"Next step, for {verdict.lead.code}: {verdict.lead.remedy}"))
        if self.legend:
            lines.append(plain(self.legend, "dim"))
        return Group(*lines)
