"""Progress on standard error: a bar in a terminal or notebook, an occasional line in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

Advance = Callable[[float], None]

_SECONDS_BETWEEN_LOG_LINES = 10
_SECONDS_BETWEEN_POLLS = 0.5


@contextmanager
def progress(description: str, total: float) -> Iterator[Advance]:
    """Yield a function that takes the amount of `total` just finished. Shows the time left."""
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    if not console.is_terminal or console.is_jupyter:
        yield _log_lines(description, total)
        return
    with Progress(console=console, transient=True, refresh_per_second=4, speed_estimate_period=600) as bar:
        task = bar.add_task(escape(description), total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def polled_progress(description: str, share_done: Callable[[], float]) -> Iterator[Advance]:
    """Progress that a thread asks `share_done` for, from 0 to 1. The function that this yields does nothing."""
    has_ended = threading.Event()

    def follow(advance: Advance) -> None:
        shown, is_last = 0, False
        while not is_last:
            is_last = has_ended.wait(_SECONDS_BETWEEN_POLLS)
            if (percent := round(100 * share_done())) != shown:
                advance(percent - shown)
                shown = percent

    with progress(description, 100) as advance:
        thread = threading.Thread(target=follow, args=(advance,), daemon=True)
        thread.start()
        try:
            yield lambda amount: None
        finally:
            has_ended.set()
            thread.join()


def _log_lines(description: str, total: float) -> Advance:
    # A notebook redraws a line that starts with a carriage return, with no widget library needed.
    in_notebook = "ipykernel" in sys.modules
    started = last_shown = time.monotonic()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, last_shown
        done += amount
        now = time.monotonic()
        finishes_a_shown_line = done >= total and last_shown > started
        if not done or not (
            finishes_a_shown_line or now - last_shown >= (1 if in_notebook else _SECONDS_BETWEEN_LOG_LINES)
        ):
            return
        last_shown = now
        share = min(done / total, 1)
        left = timedelta(seconds=round((now - started) * (1 - share) / share))
        line = f"{description} [{'#' * round(share * 20):<20}] {share:4.0%}, {left} left"
        print(f"\r{line}" if in_notebook else line, end="" if in_notebook and share < 1 else "\n", file=sys.stderr)

    return advance
