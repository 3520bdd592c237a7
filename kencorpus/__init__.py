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
    from kencorpus.corpus.diff import Difference as Difference
    from kencorpus.corpus.diff import diff as diff
    from kencorpus.corpus.load import Clips as Clips
    from kencorpus.corpus.load import load as load
    from kencorpus.corpus.open import open as open
    from kencorpus.corpus.playlist import Playlist as Playlist
    from kencorpus.corpus.withdraw import Withdrawal as Withdrawal
    from kencorpus.corpus.withdraw import withdraw as withdraw
    from kencorpus.errors import BuildRefused as BuildRefused
    from kencorpus.errors import CheckFailed as CheckFailed
    from kencorpus.errors import KencorpusError as KencorpusError
    from kencorpus.exports.lm_text import LmText as LmText
    from kencorpus.exports.lm_text import lm_text as lm_text
    from kencorpus.exports.summary import Build as Build
    from kencorpus.exports.verify import verify as verify
    from kencorpus.exports.writing import Draft as Draft
    from kencorpus.ledgers.ledger import ClipAccount as ClipAccount
    from kencorpus.ledgers.ledger import Ledger as Ledger
    from kencorpus.ledgers.settings import Rules as Rules
    from kencorpus.models.champions import Promotion as Promotion
    from kencorpus.models.evaluation import Evaluation as Evaluation
    from kencorpus.models.interfaces import Transcript as Transcript
    from kencorpus.models.results import Results as Results
    from kencorpus.models.results import results as results
    from kencorpus.models.runs import Run as Run
    from kencorpus.models.transcription import Transcription as Transcription
    from kencorpus.normalizers import Label as Label
    from kencorpus.normalizers import Policy as Policy
    from kencorpus.normalizers import PolicyDiff as PolicyDiff
    from kencorpus.normalizers import Spellings as Spellings
    from kencorpus.normalizers import policy as policy
    from kencorpus.reports import Finding as Finding
    from kencorpus.reports import Report as Report
    from kencorpus.reviews.preparation import Review as Review
    from kencorpus.reviews.preparation import review as review
    from kencorpus.scoring import Comparison as Comparison
    from kencorpus.scoring import PolicyEffect as PolicyEffect
    from kencorpus.scoring import Score as Score
    from kencorpus.scoring import compare as compare
    from kencorpus.scoring import policy_effect as policy_effect
    from kencorpus.scoring import score as score
    from kencorpus.sources.reader import Preview as Preview

# Names load on first use, so that a worker process imports only the audio code.
_EXPORTS = {
    "corpus.audit": ["audit"],
    "corpus.build": ["build"],
    "corpus.corpus": ["Corpus", "concat", "scan"],
    "corpus.diff": ["Difference", "diff"],
    "corpus.load": ["Clips", "load"],
    "corpus.open": ["open"],
    "corpus.playlist": ["Playlist"],
    "corpus.withdraw": ["Withdrawal", "withdraw"],
    "errors": ["BuildRefused", "CheckFailed", "KencorpusError"],
    "exports.lm_text": ["LmText", "lm_text"],
    "exports.summary": ["Build"],
    "exports.verify": ["verify"],
    "exports.writing": ["Draft"],
    "ledgers.ledger": ["ClipAccount", "Ledger"],
    "ledgers.settings": ["Rules"],
    "models.champions": ["Promotion"],
    "models.evaluation": ["Evaluation"],
    "models.interfaces": ["Transcript"],
    "models.results": ["Results", "results"],
    "models.runs": ["Run"],
    "models.transcription": ["Transcription"],
    "normalizers": ["Label", "Policy", "PolicyDiff", "Spellings", "policy"],
    "reports": ["Finding", "Report"],
    "reviews.preparation": ["Review", "review"],
    "scoring": ["Comparison", "PolicyEffect", "Score", "compare", "policy_effect", "score"],
    "sources.reader": ["Preview"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
# A star import must not replace Python's own `open`.
__all__ = sorted(_HOMES.keys() - {"open"})


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kencorpus' has no attribute {name!r}")
    return getattr(import_module(f"kencorpus.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
