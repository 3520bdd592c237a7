"""What an aligner needs from its caller in order to run, and which GPU each worker uses."""

import os
import socket
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl
from filelock import FileLock, Timeout

from kencorpus.audio.clip_job import ClipJob
from kencorpus.base.engine import Engine


@dataclass(frozen=True)
class AlignerContext:
    """The services of `scanner/`, which is on a higher layer. Both functions take rows of a clip table."""

    run: Callable[[ClipJob, pl.DataFrame, Sequence[Any]], Iterator[Any]]  # a job's value for each row and its input
    audio_paths: Callable[[pl.DataFrame], pl.Series]
    engine: Engine
    cache: Path
    opened_caches: Sequence[Path]  # read, and never written


def gpu_count() -> int:
    import torch

    return int(torch.cuda.device_count() or torch.backends.mps.is_available())


def device(folder: Path) -> str:
    import torch

    if (count := torch.cuda.device_count()) > 1:
        return f"cuda:{claim_gpu(folder, count)[0]}"
    return "cuda" if count else "mps" if gpu_count() else "cpu"


@cache
def claim_gpu(folder: Path, count: int) -> tuple[int, FileLock | None]:
    """A GPU that no other worker on this machine has, and the lock that keeps it so until this process ends."""
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        lock = FileLock(folder / f"gpu-{socket.gethostname()}-{index}.lock", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        return index, lock
    return os.getpid() % count, None
