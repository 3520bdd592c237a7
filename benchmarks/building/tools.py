"""Runs each tool on a source."""

import shutil
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from statistics import median

from benchmarks.building.meter import Reading, measure, read_into_page_cache

FOLDER = Path("bench-out").absolute()
OUT = FOLDER / "out"
TOOLS = ("kencorpus", "script", "lhotse", "datasets")


def run(tool: str, source: Path, *options: object, fresh: bool = True) -> Reading:
    if fresh:
        shutil.rmtree(OUT, ignore_errors=True)
    read_into_page_cache(source)
    if tool != "kencorpus":
        return measure(sys.executable, "-m", "benchmarks.building.peers", tool, source, OUT, *options)
    # With no cap it converts every clip, as the peers do. Every default check is on.
    usual = ("--max-duration", "inf", "--workers", 2)
    return measure(sys.executable, "-m", "kencorpus", "build", source, "-o", OUT, *usual, *options)


def finished(tool: str, source: Path, *options: object, fresh: bool = True) -> Reading:
    reading = run(tool, source, *options, fresh=fresh)
    if reading.status:
        hint = " It needs FFmpeg's shared libraries." if tool == "datasets" else ""
        raise SystemExit(f"{tool} failed on {source} with status {reading.status}.{hint}")
    return reading


def soxr_alone(hours: float, workers: int = 2) -> Reading:
    reading = measure(sys.executable, "-m", "benchmarks.building.floor", hours, workers)
    if reading.status:
        raise SystemExit(f"soxr alone failed with status {reading.status}.")
    return reading


def spread(values: Iterable[float], digits: int = 2) -> str:
    """The median, and the range."""
    ordered = sorted(values)
    return f"{median(ordered):.{digits}f} ({ordered[0]:.{digits}f}-{ordered[-1]:.{digits}f})"


def print_table(headings: list[str], rows: list[list[object]]) -> None:
    for row in (headings, ["---"] * len(headings), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def cpu_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started
