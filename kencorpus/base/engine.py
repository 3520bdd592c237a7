"""Runs independent units of work in this process, in local workers or on a Dask cluster."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeVar

from kencorpus.base.progress import polled_progress, progress
from kencorpus.errors import InputError, KencorpusError, require_extra

Unit = TypeVar("Unit")
Result = TypeVar("Result")
_Finished = Generator[tuple[int, Result], None, None]

_DEATHS_TOLERATED = 3
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS")


@dataclass(frozen=True)
class Engine:
    """Where work runs. `workers=None` uses every core that memory allows; `scheduler` is a Dask address or client."""

    workers: int | None = None
    scheduler: Any = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"workers must be 1 or more, not {self.workers}.")
        if self.scheduler is not None:
            require_extra("dask", "distributed")

    def worker_count(self, bytes_per_worker: int = 0) -> int:
        if self.workers:
            return self.workers
        import loky

        return max(1, min(int(loky.cpu_count()), _free_memory() // max(bytes_per_worker, 1)))

    def map(
        self,
        function: Callable[[Unit], Result],
        units: Sequence[Unit],
        *,
        description: str,
        weights: Sequence[float] | None = None,
        bytes_per_worker: int = 0,
        share_done: Callable[[], float] | None = None,
    ) -> list[Result]:
        """The result of each unit, in order. `function` must be importable and safe to run twice on one unit.

        The progress bar moves when a unit ends. For a few long units, give `share_done` for it to ask instead.
        """
        if not units:
            return []
        weights = weights or [1] * len(units)
        workers = min(self.worker_count(bytes_per_worker), len(units))
        function = partial(_with_one_blas_thread, function)
        if self.scheduler is not None:
            finished = _on_cluster(function, units, self.scheduler)
        elif workers > 1:
            finished = _in_workers(function, units, workers)
        else:
            finished = ((index, function(unit)) for index, unit in enumerate(units))
        results: dict[int, Result] = {}
        bar = polled_progress(description, share_done) if share_done else progress(description, sum(weights))
        with _limit_blas(None), closing(finished), bar as advance:
            for index, result in finished:
                results[index] = result
                advance(weights[index])
        return [results[index] for index in range(len(units))]


def _with_one_blas_thread(function: Callable[[Unit], Result], unit: Unit) -> Result:
    """More threads would round sums differently, which can change a bit of a fingerprint."""
    _limit_blas(1)  # not restored afterwards, as a Dask worker may be running another unit
    return function(unit)


def _limit_blas(threads: int | None) -> Any:
    """Sets the limit, unless it is None. As a context, the result restores the limit that there was."""
    import numpy  # noqa: F401 - only a library that is loaded can be limited

    return _thread_pools(len(sys.modules)).limit(limits=threads, user_api="blas")


@lru_cache(maxsize=1)
def _thread_pools(module_count: int) -> Any:
    """Searching the loaded libraries is slow, so it is repeated only after an import, which may have loaded another."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _free_memory() -> int:
    """Bytes that new workers can use. A container's limit counts, since the host's figure ignores it."""
    import psutil

    free = int(psutil.virtual_memory().available)
    for limit_file in (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if limit_file.exists() and (limit := limit_file.read_text().strip()).isdigit():
            free = min(free, int(limit) - int(psutil.Process().memory_info().rss))
    return free


def worker_pool(workers: int) -> Any:
    """Processes that share the cores, leave Ctrl-C to this one, and end if it is killed."""
    # loky, unlike multiprocessing, does not re-import the caller's script, so users need no __main__ guard.
    import loky

    threads = dict.fromkeys(_THREAD_VARIABLES, str(max(1, loky.cpu_count() // workers)))
    return loky.ProcessPoolExecutor(workers, initializer=_follow_parent, initargs=(os.getpid(),), env=threads)


def _in_workers(function: Callable[[Unit], Result], units: Sequence[Unit], workers: int) -> _Finished[Result]:
    pending = dict(enumerate(units))
    for _ in range(_DEATHS_TOLERATED + 1):
        pool = worker_pool(workers)
        try:
            with _ctrl_c_held_back():
                futures = {pool.submit(function, unit): index for index, unit in pending.items()}
            for future in as_completed(futures):
                yield futures[future], future.result()
                del pending[futures[future]]
            return
        except BrokenExecutor:
            # Usually the system ran out of memory, so continue with fewer workers.
            workers = max(1, workers // 2)
        finally:
            pool.shutdown(wait=True, kill_workers=bool(pending))
    raise KencorpusError(
        "The worker processes keep dying, probably because there is not enough memory. "
        "Close other programs and run the command again. Finished work is kept."
    )


@contextmanager
def ending_as_on_ctrl_c() -> Iterator[None]:
    """SIGTERM raises KeyboardInterrupt in this block. Only the main thread can arrange that."""
    is_main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, signal.default_int_handler) if is_main else None
    try:
        yield
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """Workers that start meanwhile inherit this, and print no traceback if Ctrl-C comes before they can ignore it."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # loky would start it below, and starting it unblocks the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _follow_parent(parent_id: int) -> None:
    """Leave Ctrl-C to the parent, and exit if it is killed outright."""
    import psutil

    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_when_orphaned() -> None:
        try:
            parent = psutil.Process(parent_id)
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        finally:
            os._exit(1)

    threading.Thread(target=exit_when_orphaned, daemon=True).start()


def _on_cluster(function: Callable[[Unit], Result], units: Sequence[Unit], scheduler: Any) -> _Finished[Result]:
    import distributed

    client = _connect(scheduler) if isinstance(scheduler, str) else scheduler
    futures = client.map(function, list(units), pure=False)
    indices = {future.key: index for index, future in enumerate(futures)}
    try:
        for future in distributed.as_completed(futures, loop=client.loop):
            yield indices[future.key], future.result()
    except distributed.KilledWorker as error:
        raise KencorpusError(
            "The Dask workers keep dying on the same task, probably because there is not enough memory. "
            "Give each worker more memory and run the command again. Finished work is kept."
        ) from error
    finally:
        client.cancel(futures)
        if client is not scheduler:
            client.close()


def _connect(address: str) -> Any:
    import distributed

    try:
        return distributed.Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}. Start one with `dask scheduler`.") from error
