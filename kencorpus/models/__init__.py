"""Fine-tune, stream, evaluate and promote recognizers.

Only the families' packages and the training loop use torch. `families` defines what the rest needs of them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kencorpus.models.champions import promote as promote
    from kencorpus.models.evaluation import evaluate as evaluate
    from kencorpus.models.finetuning import finetune as finetune
    from kencorpus.models.finetuning import preflight as preflight
    from kencorpus.models.nemotron.recognizer import Recognizer as Recognizer
    from kencorpus.models.nemotron.recognizer import Stream as Stream
    from kencorpus.models.transcription import transcribe as transcribe

# Names load on first use, so that checking a champion needs no torch.
_HOMES = {
    "promote": "champions",
    "evaluate": "evaluation",
    "finetune": "finetuning",
    "preflight": "finetuning",
    "Recognizer": "nemotron.recognizer",
    "Stream": "nemotron.recognizer",
    "transcribe": "transcription",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'kencorpus.models' has no attribute {name!r}")
    return getattr(import_module(f"kencorpus.models.{_HOMES[name]}"), name)
