"""Checks that only make sense within one language, run for each and told as one finding."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import polars as pl

from kencorpus.audits.balance import breakdown
from kencorpus.audits.subject import Subject
from kencorpus.ledgers.schema import UNKNOWN_LANGUAGE
from kencorpus.reports import Finding

_PRESSING_FIRST = ("failed", "warning", "not_checked", "passed")


def in_each_language(subject: Subject, check: Callable[[Subject], Sequence[Finding]]) -> list[Finding]:
    if len(subject.by_language) < 2:
        return list(check(subject))
    by_code: dict[str, dict[str, Finding]] = defaultdict(dict)
    for language, part in subject.by_language.items():
        for finding in check(part):
            by_code[finding.code][language] = finding
    return [merged(findings) for findings in by_code.values()]


def merged(findings: dict[str, Finding]) -> Finding:
    """One check's findings by language. It has the most pressing status, and tells of the languages that have it."""
    worst = min(findings.values(), key=lambda finding: _PRESSING_FIRST.index(finding.status))
    told = {language: finding for language, finding in findings.items() if finding.status == worst.status}
    evidence = [
        finding.evidence.select(pl.lit(language).alias("language"), pl.exclude("language"))
        for language, finding in told.items()
        if finding.evidence.height
    ]
    return Finding(
        worst.code,
        worst.status,
        sum(finding.count for finding in told.values()),
        " ".join(f"{language.capitalize()}: {finding.message}" for language, finding in told.items()),
        worst.remedy,
        pl.concat(evidence, how="diagonal_relaxed") if evidence else worst.evidence,
    )


def language_tables(subject: Subject) -> dict[str, pl.DataFrame]:
    """For the summary of a build with several languages: what each split holds of each."""
    if len(subject.by_language) < 2:
        return {}
    totals = breakdown(subject.present, "language").rename({"value": "language"}).sort("language", maintain_order=True)
    hours = (pl.col("seconds") / 3600).alias("hours")
    policy = subject.policies.names(totals["language"]).alias("policy")
    language = pl.col("language").fill_null(UNKNOWN_LANGUAGE)
    return {"Kept, by language": totals.select(language, "split", "clips", hours, "speakers", policy)}
