"""How `build` scales with workers, shards and the corpus, and what a rerun costs."""

import argparse
import random
from collections import defaultdict
from operator import truediv
from pathlib import Path
from statistics import median

from benchmarks.building.corpus import FULL, TINY, largest_row_group, write_corpus, write_one_large_shard
from benchmarks.building.meter import MB, Reading
from benchmarks.building.tools import FOLDER, OUT, finished, print_table, soxr_alone, spread

ONE_SHARD = (("train", "scripted", 1400, 6),)
LONG_CLIPS = tuple(("train", "unscripted", 130, seconds) for seconds in (55, 60, 65, 70))

# A job is a source to build, or hours of audio for soxr alone.
Job = Path | int
Readings = dict[tuple[Job, int], list[Reading]]


def interleaved(jobs: list[Job], rounds: int) -> Readings:
    """Each job runs with one worker and with two back to back, since a shared machine's speed drifts."""
    readings: Readings = defaultdict(list)
    for number in range(rounds):
        for job in random.Random(number).sample(jobs, len(jobs)):
            for workers in (1, 2) if number % 2 else (2, 1):
                is_build = isinstance(job, Path)
                reading = finished("kencorpus", job, "--workers", workers) if is_build else soxr_alone(job, workers)
                readings[job, workers].append(reading)
    return readings


def rerun(source: Path) -> str:
    def audio_times() -> dict[Path, int]:
        return {path: path.stat().st_mtime_ns for path in OUT.glob("audio/*/*")}

    first, before = finished("kencorpus", source), audio_times()
    second = finished("kencorpus", source, "--policy", "kalenjin/clean-v3", fresh=False)
    again = sum(before.get(path) != time for path, time in audio_times().items())
    return f"{second.wall:.1f} s against {first.wall:.1f} s; {again} clips converted"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    full, tiny = write_corpus(FOLDER / "full", FULL), write_corpus(FOLDER / "tiny", TINY)
    shard, tenfold = write_corpus(FOLDER / "shard", ONE_SHARD), write_corpus(FOLDER / "tenfold", ONE_SHARD * 10)
    long = write_corpus(FOLDER / "long", LONG_CLIPS)
    large = write_one_large_shard(FOLDER / "large", sorted(tenfold.rglob("*.parquet"))[:4])
    got = interleaved([tiny, shard, tenfold, full, long, large, 0, 10], rounds)

    def net(job: Job, kind: str, workers: int = 2) -> list[float]:
        start = median(getattr(reading, kind) for reading in got[tiny if isinstance(job, Path) else 0, workers])
        return [getattr(reading, kind) - start for reading in got[job, workers]]

    def two_workers(job: Job) -> list[str]:
        whole = (one.wall / two.wall for one, two in zip(got[job, 1], got[job, 2], strict=True))
        faster = map(truediv, net(job, "wall", 1), net(job, "wall"))
        return [spread(faster), f"{median(whole):.2f}", spread(map(truediv, net(job, "cpu"), net(job, "wall")))]

    def overhead(source: Path) -> str:
        group, peak = largest_row_group(source), max(reading.process_memory for reading in got[source, 2])
        return f"{(peak - 2 * group) / MB:,.0f} MB beyond twice {group / MB:,.0f} MB"

    jobs = {
        "Ten shards of 6 s clips": tenfold,
        "Four shards of long clips": long,
        "The mixed corpus": full,
        "One shard of 56 row groups": large,
        "One shard of 14 row groups": shard,
        "soxr alone": 10,
    }
    headings = ["Job", "Two workers against one", "With start-up", "Cores busy"]
    print_table(headings, [[name, *two_workers(job)] for name, job in jobs.items()])
    growth = spread(map(truediv, net(tenfold, "cpu"), net(shard, "cpu")), 1)
    memory = " to ".join(f"{max(run.total_memory for run in got[job, 2]) / MB:,.0f}" for job in (shard, tenfold))
    rows = [
        ["Largest process, 6 s clips", overhead(tenfold)],
        ["Largest process, long clips", overhead(long)],
        ["Ten times the corpus", f"{growth} times the CPU; all processes from {memory} MB"],
        ["Rerun with another policy", rerun(full)],
    ]
    print_table(["Measure", "Result"], rows)


if __name__ == "__main__":
    main()
