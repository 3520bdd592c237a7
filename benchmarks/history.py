"""What the history adds to a rebuild's CPU time and to the size of OUT.

    python -m benchmarks.history [--clips N] [--folder KEEP_HERE]

The clips are synthetic and last one second, which is the worst case: the history's cost goes by rows, and not by hours.
Each rebuild runs twice, the first time with the history switched off. 270,000 clips need 18 GB of disk.
"""

import argparse
import contextlib
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from unittest import mock

import kencorpus as kc
from benchmarks.building.tools import cpu_seconds, print_table
from kencorpus.corpus import corpus, execution
from kencorpus.curation.history.record import History
from kencorpus.testing import Clip, voice, wav_bytes, write_shard

SHARDS = 100
CLIPS_A_SPEAKER = 100
WORDS = ["ber", "koro", "adhi", "dala", "kiny", "pi", "ot", "wuod", "nyar", "tich"]


def write_one_shard(folder, size, number):
    clips = [
        Clip(
            id=f"clip-{place}",
            text=" ".join(WORDS[int(digit)] for digit in f"{place:06}"),
            audio=wav_bytes(voice(1.0, place, 16_000), 16_000),
            speaker=f"speaker-{place // CLIPS_A_SPEAKER}",
        )
        for place in range(number * size, (number + 1) * size)
    ]
    return write_shard(folder / f"{number:03}.parquet", clips)


@contextlib.contextmanager
def no_history():
    """Nothing is read, recognised or recorded."""
    with (
        mock.patch.object(execution, "history_at", lambda *_, **__: History()),
        mock.patch.object(corpus, "next_history", lambda *_: History()),
    ):
        yield


def size_of(*folders):
    files = (path.stat() for folder in folders for path in folder.rglob("*") if path.is_file())
    return sum({status.st_ino: status.st_size for status in files}.values())


def measure(folder, count):
    shards = [folder / f"source/{number:03}.parquet" for number in range(SHARDS)]
    if not shards[-1].exists():
        with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
            list(pool.map(partial(write_one_shard, folder / "source", count // SHARDS), range(SHARDS)))

    def build(sources, out, workers=1):
        kc.build(sources, folder / out, resplit=True, cache=folder / "cache", workers=workers)

    for out in ("warm", "plain", "out"):
        build(shards[:-1], out, workers=None)
    rebuilds = {"unchanged": shards[:-1], "1% added": shards, "1% removed": shards[1:]}
    rows = []
    for name, sources in rebuilds.items():
        with no_history():
            if name != "unchanged":
                build(sources, "warm")  # so that neither of the timed builds scans or matches the new source
            plain = cpu_seconds(partial(build, sources, "plain"))
        full = cpu_seconds(partial(build, sources, "out"))
        rows.append((name, f"{plain:.1f}", f"{full:.1f}", f"{full / plain - 1:+.0%}"))
    print_table(("CPU seconds of a rebuild", "Without the history", "With it", "Added"), rows)
    out = folder / "out"
    share = size_of(out / "history", out / "recipe/history") / size_of(out)
    print(f"\nThe history and the recipe's copy of it are {share:.2%} of OUT.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=270_000)
    parser.add_argument("--folder", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        measure(options.folder or Path(temporary), options.clips)


if __name__ == "__main__":
    main()
