"""The findings that a build left on record."""

from collections.abc import Sequence
from pathlib import Path

from kencorpus.ledgers.record import read_build
from kencorpus.reports import Finding

# These checks run only where they apply, so an old result must not stand in for one that did not.
_RUN_AFRESH = ("_balance", "_overlap", "tilde_rate")


def recorded_findings(out: Path, newer: Sequence[Finding] = ()) -> list[Finding]:
    """What the build found that cannot be seen in its manifests. Checks that run again replace their own."""
    codes = {notice.code for notice in newer}
    recorded = (Finding(**finding) for finding in read_build(out)["findings"])
    return [finding for finding in recorded if finding.code not in codes and not finding.code.endswith(_RUN_AFRESH)]
