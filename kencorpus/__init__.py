"""Audit and curate speech corpora in Kikuyu, Dholuo, Kalenjin and their neighbours."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kencorpus.base.version import __version__ as __version__

if TYPE_CHECKING:
    from kencorpus.corpus.audit import audit as audit
    from kencorpus.corpus.build import build as build
    from kencorpus.corpus.corpus import Corpus as Corpus
    from kencorpus.corpus.corpus import concat as concat
    from kencorpus.corpus.corpus import scan as scan
    from kencorpus.corpus.diff import diff as diff
    from kencorpus.corpus.open import open as open
    from kencorpus.errors import BuildRefused as BuildRefused
    from kencorpus.errors import CheckFailed as CheckFailed
    from kencorpus.errors import KencorpusError as KencorpusError
    from kencorpus.exports.verify import verify as verify
    from kencorpus.ledgers import Ledger as Ledger
    from kencorpus.models.results import results as results
    from kencorpus.normalizers import Policy as Policy
    from kencorpus.normalizers import policy as policy
    from kencorpus.reports import Report as Report
    from kencorpus.reviews.preparation import review as review
    from kencorpus.scoring import compare as compare
    from kencorpus.scoring import policy_effect as policy_effect
    from kencorpus.scoring import score as score

# Names load on first use, so that a worker process pays only for the audio code.
_HOMES = {
    "build": "corpus.build",
    "audit": "corpus.audit",
    "Corpus": "corpus.corpus",
    "concat": "corpus.corpus",
    "scan": "corpus.corpus",
    "BuildRefused": "errors",
    "CheckFailed": "errors",
    "KencorpusError": "errors",
    "verify": "exports.verify",
    "diff": "corpus.diff",
    "Ledger": "ledgers",
    "Policy": "normalizers",
    "policy": "normalizers",
    "open": "corpus.open",
    "Report": "reports",
    "review": "reviews.preparation",
    "compare": "scoring",
    "policy_effect": "scoring",
    "score": "scoring",
    "results": "models.results",
}
# A star import must not replace Python's own `open`.
__all__ = sorted(_HOMES.keys() - {"open"})


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kencorpus' has no attribute {name!r}")
    return getattr(import_module(f"kencorpus.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
