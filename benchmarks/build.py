"""`build` against the usual script, Lhotse and Hugging Face datasets, on the same clips, interleaved in one run."""

import argparse
import random
from operator import truediv
from statistics import median

from benchmarks.building.corpus import FULL, TINY, write_corpus
from benchmarks.building.meter import MB, disk_used, manifest_rows
from benchmarks.building.tools import FOLDER, OUT, TOOLS, finished, print_table, soxr_alone, spread

FLOOR = "soxr alone"
HEADINGS = ["Tool", "CPU s/h", "Ratio", "In the kernel", "Wall s/h", "Start-up CPU s", "Peak memory MB", "Disk MB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--peers", nargs="*", choices=TOOLS[1:], default=TOOLS[1:])
    parser.add_argument("--share", type=float, default=1, help="of the full corpus, for a machine with less memory")
    options = parser.parse_args()
    rounds = options.rounds
    tools = (TOOLS[0], *options.peers)
    shards = tuple((split, kind, round(clips * options.share), seconds) for split, kind, clips, seconds in FULL)
    full = write_corpus(FOLDER / ("full" if shards == FULL else f"share-{options.share}"), shards)
    tiny = write_corpus(FOLDER / "tiny", TINY)
    for tool in tools:
        finished(tool, tiny)  # fills the caches of compiled code, which only a first ever run pays for
    finished("kencorpus", full)
    ours = durations()
    hours, contenders = sum(ours.values()) / 3600, (*tools, FLOOR)
    starts, runs, disk = {tool: [] for tool in contenders}, {tool: [] for tool in contenders}, {FLOOR: 0}
    for number in range(rounds):
        # Shuffled, so that no tool always runs on the memory that the hungriest one has just churned.
        for tool in random.Random(number).sample(contenders, len(contenders)):
            starts[tool].append(soxr_alone(0) if tool == FLOOR else finished(tool, tiny))
            runs[tool].append(soxr_alone(hours) if tool == FLOOR else finished(tool, full))
            if tool != FLOOR:
                disk[tool] = disk_used(OUT)
                check_same_clips(tool, durations(), ours)

    def per_hour(tool: str, kind: str) -> list[float]:
        start = median(getattr(reading, kind) for reading in starts[tool])
        return [(getattr(reading, kind) - start) / hours for reading in runs[tool]]

    print(f"{len(ours):,} clips, {hours:.2f} h, {disk_used(full) / 1e9:.2f} GB; two workers; {rounds} rounds\n")
    rows = [
        [
            tool,
            spread(per_hour(tool, "cpu")),
            spread(map(truediv, per_hour(tool, "cpu"), per_hour("kencorpus", "cpu")), 1),
            f"{median(per_hour(tool, 'kernel')):.2f}",
            f"{median(per_hour(tool, 'wall')):.2f}",
            f"{median(reading.cpu for reading in starts[tool]):.1f}",
            f"{max(reading.total_memory for reading in runs[tool]) / MB:,.0f}",
            f"{disk[tool] / MB:,.0f}",
        ]
        for tool in contenders
    ]
    print_table(HEADINGS, rows)


def durations() -> dict[str, float]:
    return {row["id"]: row["duration"] for row in manifest_rows(OUT)}


def check_same_clips(tool: str, theirs: dict[str, float], ours: dict[str, float]) -> None:
    if theirs.keys() != ours.keys() or any(abs(theirs[name] - ours[name]) > 0.01 for name in ours):
        raise SystemExit(f"{tool} did not convert the same clips as kencorpus.")


if __name__ == "__main__":
    main()
