"""Runs a real build in another process, and disturbs it once it has got so far."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import psutil

from kencorpus.testing import make_clips, write_anv

FAULTS = ["base64_audio", "null_text", "duplicate_audio", "truncated_audio", "flac_audio"]


def many_row_groups(folder, clips=240):
    return write_anv(folder, make_clips(clips, FAULTS, seconds=4), rows_per_shard=80, rows_per_group=4)


def converted(out):
    return len(list(out.glob(".kencorpus/cache/audio/*/*.wav")))


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.002)


@contextlib.contextmanager
def running_build(source, out, *options, after_clips):
    """Yield the build's process and its children once `after_clips` clips are converted."""
    with _started(source, out, options) as process:
        wait_for(lambda: converted(out) >= after_clips or process.poll() is not None)
        assert process.poll() is None, f"the build ended before it could be disturbed: {process.stderr.read()}"
        yield process, psutil.Process(process.pid).children()


@contextlib.contextmanager
def starting_build(source, out, is_far_enough):
    """Yield the build's process as soon as `is_far_enough` of its psutil process."""
    with _started(source, out, ["--workers", 2]) as process:
        watched = psutil.Process(process.pid)
        wait_for(lambda: is_far_enough(watched))
        yield process


def build_for(seconds, source, out, *options):
    """Let a build write for at most `seconds`, then kill all its processes. Returns how long it wrote."""
    lock = out / ".kencorpus/lock"
    lock.unlink(missing_ok=True)
    with _started(source, out, options) as process:
        wait_for(lambda: lock.exists() or process.poll() is not None)
        began = time.monotonic()
        try:
            assert process.wait(seconds) == 0, process.stderr.read()
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
        return time.monotonic() - began


@contextlib.contextmanager
def _started(source, out, options):
    command = [sys.executable, "-m", "kencorpus", "build", source, "-o", out, *options]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True
