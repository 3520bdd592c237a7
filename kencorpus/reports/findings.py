"""What a check found, with its evidence and remedy."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal

import polars as pl
from rich.console import Group
from rich.text import Text

from kencorpus.errors import CheckFailed, counted
from kencorpus.files import PathLike
from kencorpus.outputs import write_output
from kencorpus.reports.overview import Overview
from kencorpus.reports.pages import render
from kencorpus.reports.terminal import plain, to_text

Status = Literal["passed", "warning", "failed", "not_checked"]

# Of a report's page and of its JSON.
FORMAT_VERSION = 1

_CODES_WIDTH = 100
_ALWAYS_TOLD = ("_overlap", "audio_faults", "label_fit")
# From the most pressing to the least.
_STYLES: dict[Status, str] = {"failed": "bold red", "warning": "yellow", "not_checked": "cyan", "passed": "green"}


@dataclass(frozen=True)
class Finding:
    """The result of one check. A check that lacked its input is `not_checked`, never `passed`."""

    code: str
    status: Status
    count: int
    message: str
    remedy: str = ""
    evidence: pl.DataFrame = field(default_factory=pl.DataFrame, compare=False, repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("code", "status", "count", "message", "remedy")}

    def __rich__(self) -> Text:
        remedy = f" {self.remedy}" if self.remedy and self.status != "passed" else ""
        return Text.assemble(_badge(self.status), f" {self.code}: ", plain(self.message + remedy))


@dataclass(frozen=True)
class Report:
    """Findings, as text, as a page and in a notebook. An audit's also has the `overview` that its charts show."""

    title: str
    findings: tuple[Finding, ...]
    overview: Overview | None = field(default=None, compare=False)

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
        """The worst that any check found. A check that could not run found nothing."""
        ran = self.having("failed", "warning", "passed")
        return ran[0].status if ran else "not_checked"

    @property
    def tally(self) -> str:
        counts = Counter(finding.status for finding in self.findings)
        words = {status: f"{count:,} {status.replace('_', ' ')}" for status, count in counts.items()}
        words["warning"] = counted(counts["warning"], "warning")
        return ", ".join(words[status] for status in _STYLES if counts[status])

    @property
    def verdict(self) -> str:
        """The report in one line."""
        if failed := self.having("failed"):
            return f"Failed: {', '.join(dict.fromkeys(finding.code.replace('_', ' ') for finding in failed))}"
        if warnings := self.having("warning"):
            return f"Nothing failed; {counted(len(warnings), 'warning')} to read"
        return "No fault found by the checks that could run" if self.having("not_checked") else "Every check passed"

    def raise_on_failure(self) -> None:
        if self.failed:
            raise CheckFailed("\n".join(map(to_text, self.having("failed"))))

    def to_dict(self) -> dict[str, Any]:
        findings = {"findings": [finding.to_dict() for finding in self.findings]}
        if self.overview is None:
            return findings
        return {"format_version": FORMAT_VERSION, "status": self.status, **findings, **self.overview.to_dict()}

    def to_html(self) -> str:
        """One page that needs no network."""
        return render("reports/templates/report.html", report=self, version=FORMAT_VERSION)

    def write_html(self, path: PathLike) -> None:
        write_output(path, self.to_html())

    def _repr_html_(self) -> str:
        return render("reports/templates/notebook.html", report=self)

    def __rich__(self) -> Group:
        heading = plain(self.title, "bold")
        if self.overview is None:
            return Group(heading, *self.findings)
        # In a terminal the last lines are read first.
        findings = digest(self.having("passed", "not_checked"), self.having("warning", "failed"))
        verdict = plain(f"{self.verdict} ({self.tally}).", f"bold {_STYLES[self.status]}")
        return Group(heading, self.overview, findings, "", verdict)

    def __repr__(self) -> str:
        return to_text(self)


def digest(named: Sequence[Finding], told: Sequence[Finding]) -> Group:
    """Some findings by their codes, and then others in full. Unchecked leaks, audio and labels are always told."""
    leaks = [finding for finding in named if finding.status == "not_checked" and finding.code.endswith(_ALWAYS_TOLD)]
    lines = []
    for status, findings in groupby((one for one in named if one not in leaks), attrgetter("status")):
        first, *rest = textwrap.wrap(", ".join(finding.code for finding in findings), _CODES_WIDTH)
        lines += [_beside(_badge(status), plain(first)), *(_beside(Text(), plain(line)) for line in rest)]
    for finding in (*leaks, *told):
        lines.append(_beside(_badge(finding.status), plain(finding.code, "bold"), plain(f": {finding.message}")))
        if finding.remedy:
            lines.append(_beside(Text(), plain(finding.remedy, "dim")))
    return Group(*lines)


def _beside(badge: Text, *parts: Text) -> Text:
    """Padded by hand, since a table would wrap the file names in a message."""
    return Text.assemble(badge, " " * (len("not checked  ") - len(badge)), *parts)


def _badge(status: Status) -> Text:
    return Text(status.replace("_", " "), _STYLES[status])
