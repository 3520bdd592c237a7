"""Audit and curate speech corpora in Kikuyu, Dholuo, Kalenjin and their neighbours."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kencorpus.version import __version__ as __version__

if TYPE_CHECKING:
    from kencorpus.auditor import audit as audit
    from kencorpus.builder import build as build
    from kencorpus.corpus import Corpus as Corpus
    from kencorpus.corpus import concat as concat
    from kencorpus.corpus import scan as scan
    from kencorpus.errors import BuildRefused as BuildRefused
    from kencorpus.errors import CheckFailed as CheckFailed
    from kencorpus.errors import KencorpusError as KencorpusError
    from kencorpus.exports.verification import verify as verify
    from kencorpus.generations import diff as diff
    from kencorpus.ledgers import Ledger as Ledger
    from kencorpus.normalizers import Policy as Policy
    from kencorpus.normalizers import policy as policy
    from kencorpus.opener import open as open
    from kencorpus.reports import Report as Report
    from kencorpus.reviews.preparation import review as review
    from kencorpus.scoring import compare as compare
    from kencorpus.scoring import policy_effect as policy_effect
    from kencorpus.scoring import score as score
    from kencorpus.standings import results as results

# Names load on first use, so that a worker process pays only for the audio code.
_HOMES = {
    "build": "builder",
    "audit": "auditor",
    "Corpus": "corpus",
    "concat": "corpus",
    "scan": "corpus",
    "BuildRefused": "errors",
    "CheckFailed": "errors",
    "KencorpusError": "errors",
    "verify": "exports.verification",
    "diff": "generations",
    "Ledger": "ledgers",
    "Policy": "normalizers",
    "policy": "normalizers",
    "open": "opener",
    "Report": "reports",
    "review": "reviews.preparation",
    "compare": "scoring",
    "policy_effect": "scoring",
    "score": "scoring",
    "results": "standings",
}
# A star import must not replace Python's own `open`.
__all__ = sorted(_HOMES.keys() - {"open"})


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kencorpus' has no attribute {name!r}")
    return getattr(import_module(f"kencorpus.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
