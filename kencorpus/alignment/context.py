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
from kencorpus.base.devices import why_unusable
from kencorpus.base.engine import Engine


@dataclass(frozen=True)
class AlignerContext:
    """The services of `scanner/`, which is on a higher layer. Both functions take rows of a clip table."""

    run: Callable[[ClipJob, pl.DataFrame, Sequence[Any]], Iterator[Any]]  # a job's value for each row and its input
    audio_paths: Callable[[pl.DataFrame], pl.Series]
    engine: Engine
    cache: Path
    opened_caches: Sequence[Path]  # read, and never written


def usable_gpus() -> list[str]:
    """A driver also lists cards that this torch cannot use, so each is tried."""
    import torch

    listed = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    listed = listed or ["mps"] * torch.backends.mps.is_available()
    return [name for name in listed if why_unusable(name) is None]


def device(folder: Path) -> str:
    gpus = usable_gpus()
    if len(gpus) > 1:
        return gpus[claim_gpu(folder, len(gpus))[0]]
    return gpus[0] if gpus else "cpu"


def learning_device(folder: Path) -> str:
    """Never `mps`: up to torch 2.13, its gradients of a channels-last `BatchNorm2d` are wrong (pytorch 175189)."""
    chosen = device(folder)
    return "cpu" if chosen == "mps" else chosen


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
