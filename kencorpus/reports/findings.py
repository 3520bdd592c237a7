"""A finding is the result of one check, with its evidence and remedy. This module makes and prints findings."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any, Literal

import polars as pl
from rich.console import Group
from rich.text import Text

from kencorpus.errors import name_some
from kencorpus.reports.terminal import plain

Status = Literal["passed", "warning", "failed", "not_checked"]

_CODES_WIDTH = 100
_MOST_IDS = 4
# The colour of each status, from the most serious to the least.
STYLES: dict[Status, str] = {"failed": "bold red", "warning": "yellow", "not_checked": "cyan", "passed": "green"}


@dataclass(frozen=True)
class Finding:
    """The result of one check. A check that lacked its input is `not_checked`, never `passed`."""

    code: str
    status: Status
    count: int
    message: str
    remedy: str = ""
    evidence: pl.DataFrame = field(default_factory=pl.DataFrame, compare=False, repr=False)

    @property
    def first_ids(self) -> list[str]:
        """@private The first few clips of its evidence, which the word CLIP_ID in its remedy stands for."""
        names = [
            name
            for name in ("id", "clip_id", "usual_clip_id", "its_clip_id")
            if self.evidence.schema.get(name) == pl.String
        ]
        rows = self.evidence.head(_MOST_IDS).select(names).iter_rows()
        return list(dict.fromkeys(id for row in rows for id in row if id))[:_MOST_IDS]

    def to_dict(self) -> dict[str, Any]:
        """The finding without its evidence."""
        return {name: getattr(self, name) for name in ("code", "status", "count", "message", "remedy")}

    def __rich__(self) -> Text:
        remedy = f" {self.remedy}" if self.remedy and self.status != "passed" else ""
        return Text.assemble(_badge(self.status), f" {self.code}: ", plain(self.message + remedy))


def check_result(
    code: str,
    evidence: pl.DataFrame,
    *,
    count: int | None = None,
    found: str,
    remedy: str,
    passed: str,
    status: Status = "warning",
) -> Finding:
    """The check passes if `count` is 0, and otherwise has `status`. By default it counts the rows of `evidence`."""
    if count := evidence.height if count is None else count:
        return Finding(code, status, count, found, remedy, evidence)
    return Finding(code, "passed", 0, passed, evidence=evidence)


def not_checked(code: str, why: str, remedy: str = "") -> Finding:
    return Finding(code, "not_checked", 0, why, remedy)


def merge_by_language(findings: dict[str, Finding]) -> Finding:
    """Join one check's findings for several languages. The result has the worst status, and names those languages."""
    worst = min(findings.values(), key=lambda finding: list(STYLES).index(finding.status))
    reported = {language: finding for language, finding in findings.items() if finding.status == worst.status}
    evidence = [
        finding.evidence.select(pl.lit(language).alias("language"), pl.exclude("language"))
        for language, finding in reported.items()
        if finding.evidence.height
    ]
    return Finding(
        worst.code,
        worst.status,
        sum(finding.count for finding in reported.values()),
        " ".join(f"{language.capitalize()}: {finding.message}" for language, finding in reported.items()),
        worst.remedy,
        pl.concat(evidence, how="diagonal_relaxed") if evidence else worst.evidence,
    )


def format_findings(brief: Sequence[Finding], full: Sequence[Finding]) -> Group:
    """List the findings in `brief` by their codes only, and then those in `full` with their messages."""
    lines = []
    for status, findings in groupby(brief, attrgetter("status")):
        first, *rest = textwrap.wrap(", ".join(finding.code for finding in findings), _CODES_WIDTH)
        lines += [_badge_line(_badge(status), plain(first)), *(_badge_line(Text(), plain(line)) for line in rest)]
    for finding in full:
        lines.append(_badge_line(_badge(finding.status), plain(finding.code, "bold"), plain(f": {finding.message}")))
        if finding.remedy:
            lines.append(_badge_line(Text(), plain(finding.remedy, "dim")))
    return Group(*lines)


def tally(values: pl.Series) -> list[tuple[str, int]]:
    """Each value with its count, the commonest first.

    >>> tally(pl.Series(["b", "a", "c", "c", None]))
    [('c', 2), ('a', 1), ('b', 1)]
    """
    counts = values.drop_nulls().alias("value").value_counts()
    return counts.sort("count", "value", descending=[True, False]).rows()


def commonest(values: pl.Series, limit: int = 4) -> str:
    """The commonest values with their counts, for a message.

    >>> commonest(pl.Series(["b", "a", "b"]))
    'b (2), a (1)'
    """
    return name_some((f"{value} ({count:,})" for value, count in tally(values)), limit)


def _badge_line(badge: Text, *parts: Text) -> Text:
    """Padded by hand, since a table would wrap the file names in a message."""
    return Text.assemble(badge, " " * (len("not checked  ") - len(badge)), *parts)


def _badge(status: Status) -> Text:
    return Text(status.replace("_", " "), STYLES[status])
