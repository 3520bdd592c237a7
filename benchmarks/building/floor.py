"""soxr alone, on audio in memory: the least that a build can cost, and the most that a second core can give.

Usage: python -m benchmarks.building.floor HOURS WORKERS
"""

import sys
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import soxr

CLIP_SECONDS, RATE = 10, 44_100
CLIPS_A_TASK = 36
NOISE = np.random.default_rng(0).standard_normal(CLIP_SECONDS * RATE, np.float32)


def resample(clips: int) -> None:
    for _ in range(clips):
        soxr.resample(NOISE, RATE, 16_000, "HQ")


if __name__ == "__main__":
    tasks = round(float(sys.argv[1]) * 3600 / CLIP_SECONDS / CLIPS_A_TASK)
    with ProcessPoolExecutor(int(sys.argv[2])) as pool:
        list(pool.map(resample, [CLIPS_A_TASK] * tasks))
