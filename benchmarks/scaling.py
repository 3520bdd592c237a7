"""How `build` scales with workers, shards and the corpus, and what a rerun costs.

A shared machine's speed drifts, so whatever is compared or subtracted is run back to back.
"""

import argparse
import random
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.building.corpus import FULL, TINY, largest_row_group, write_corpus, write_one_large_shard
from benchmarks.building.meter import MB, Reading
from benchmarks.building.tools import FOLDER, OUT, finished, print_table, soxr_alone, spread

ONE_SHARD = (("train", "scripted", 1400, 6),)
LONG_CLIPS = tuple(("train", "unscripted", 130, seconds) for seconds in (55, 60, 65, 70))
SOXR_HOURS = 10


@dataclass(frozen=True)
class Run:
    """A job's reading, and its times less the start-up."""

    whole: Reading
    cpu: float
    wall: float


def timed(source: Path | None, workers: int) -> Run:
    """Build a source, or with none run soxr alone. Start-up is the lesser of a tiny job's before and after it."""

    def reading(is_tiny: bool) -> Reading:
        if source is None:
            return soxr_alone(0 if is_tiny else SOXR_HOURS, workers)
        return finished("kencorpus", FOLDER / "tiny" if is_tiny else source, "--workers", workers)

    before, whole, after = reading(True), reading(False), reading(True)
    return Run(whole, whole.cpu - min(before.cpu, after.cpu), whole.wall - min(before.wall, after.wall))


def two_workers(ones: list[Run], twos: list[Run]) -> list[str]:
    pairs = list(zip(ones, twos, strict=True))
    return [
        spread(one.wall / two.wall for one, two in pairs),
        f"{median(one.whole.wall / two.whole.wall for one, two in pairs):.2f}",
        f"{median(two.cpu / two.wall for two in twos):.2f}",
    ]


def overhead(source: Path, runs: list[Run]) -> str:
    group, peak = largest_row_group(source), max(run.whole.process_memory for run in runs)
    return f"{(peak - 2 * group) / MB:,.0f} MB beyond twice {group / MB:,.0f} MB"


def growth(small: list[Run], large: list[Run]) -> str:
    times = (tenfold.cpu / once.cpu for once, tenfold in zip(small, large, strict=True))
    memory = " to ".join(f"{max(run.whole.total_memory for run in runs) / MB:,.0f}" for runs in (small, large))
    return f"{spread(times, 1)} times the CPU; all processes from {memory} MB"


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
    write_corpus(FOLDER / "tiny", TINY)
    full, long = write_corpus(FOLDER / "full", FULL), write_corpus(FOLDER / "long", LONG_CLIPS)
    shard, tenfold = write_corpus(FOLDER / "shard", ONE_SHARD), write_corpus(FOLDER / "tenfold", ONE_SHARD * 10)
    large = write_one_large_shard(FOLDER / "large", sorted(tenfold.rglob("*.parquet"))[:4])
    jobs = {
        "Ten shards of 6 s clips": tenfold,
        "Four shards of long clips": long,
        "One shard of 56 row groups": large,
        "soxr alone": None,
    }
    runs, tenths = {(source, workers): [] for source in jobs.values() for workers in (1, 2)}, []
    for number in range(rounds):
        for source in random.Random(number).sample(list(jobs.values()), len(jobs)):
            for workers in (1, 2) if number % 2 else (2, 1):
                runs[source, workers].append(timed(source, workers))
                if (source, workers) == (tenfold, 2):
                    tenths.append(timed(shard, 2))
    rows = [[name, *two_workers(runs[source, 1], runs[source, 2])] for name, source in jobs.items()]
    print_table(["Job", "Two workers against one", "With start-up", "Cores busy"], rows)
    rows = [
        ["Largest process, 6 s clips", overhead(tenfold, runs[tenfold, 1] + runs[tenfold, 2])],
        ["Largest process, long clips", overhead(long, runs[long, 1] + runs[long, 2])],
        ["Ten times the corpus", growth(tenths, runs[tenfold, 2])],
        ["Rerun with another policy", rerun(full)],
    ]
    print_table(["Measure", "Result"], rows)


if __name__ == "__main__":
    main()
