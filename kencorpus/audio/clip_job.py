"""The definition of work that is done for each clip. `scanner/job_runner.py` runs, batches and caches it."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from kencorpus.audio.sound import Floats


class Clip(NamedTuple):
    id: str
    audio_hash: str
    recording: str  # shared by its copies and its pieces
    duration: float
    samples: Floats  # 16 kHz, between -1 and 1
    input: Any  # what else the job was given for this clip, such as its texts, after a round trip through JSON


class Resources(NamedTuple):
    """What a job needs to run its model."""

    bytes_per_worker: int
    batch_seconds: float
    gpus: int = 0  # if there are any, one worker is started for each


class ClipJob:
    """Computes one value for each clip. The job is sent to the workers, so it loads its model in `compute`.

    A job with a `name` is cached. Its values must then be JSON, and depend only on the clip's audio, its `input`,
    and the job's `version` and `variant`.
    """

    name: ClassVar[str | None] = None  # lower-case letters and underscores
    version: ClassVar[int] = 1  # Raise it with any change that could give other values.
    description: str  # for the progress bar

    @property
    def variant(self) -> str:
        """Names the model and the settings that the values depend on."""
        return "default"

    def resources(self, on_cluster: bool) -> Resources | None:
        """None if the job runs no model. This is called only when there is work to do, so it may import torch."""
        return None

    def compute(self, clips: Sequence[Clip]) -> Iterable[Any]:
        """A value for each clip of one batch, in order. It must not depend on the other clips in the batch."""
        raise NotImplementedError

    def release_gpu(self) -> None:
        """Called after a run on a GPU, so that a notebook gets its memory back."""
