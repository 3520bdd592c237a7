"""After a real kill, Ctrl-C or a dead worker, a rerun ends as an undisturbed run does."""

import json
import os
import random
import shutil
import signal

import pytest

import kencorpus as kc
from tests.helpers import visible_files
from tests.kills.interrupting import build_for, is_gone, many_row_groups, running_build, starting_build, wait_for

posix_only = pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return many_row_groups(tmp_path_factory.mktemp("disturbed") / "source")


@pytest.fixture(scope="module")
def undisturbed(source):
    return visible_files(kc.build(source, source.with_name("undisturbed"), workers=1).out)


def test_a_rerun_after_kill_9_redoes_little_and_ends_the_same(source, undisturbed, tmp_path):
    with running_build(source, tmp_path, "--workers", 2, after_clips=100) as (process, children):
        process.kill()
        wait_for(lambda: all(map(is_gone, children)))
    assert not list(tmp_path.glob("*.jsonl"))
    before = {path.name: path.stat().st_mtime_ns for path in tmp_path.rglob("*.wav")}
    assert visible_files(kc.build(source, tmp_path, workers=1).out) == undisturbed
    redone = [path for path in tmp_path.glob("audio/*/*") if path.stat().st_mtime_ns != before.get(path.name, 0)]
    # At most the unit that each of the two workers had in hand.
    assert len([path for path in redone if path.name in before]) <= 16
    assert not list(tmp_path.rglob("*.partial"))


@pytest.fixture(scope="module")
def writing_seconds(source):
    return build_for(None, source, source.with_name("timed"), "--workers", 2)


@pytest.fixture(scope="module")
def older_build(source):
    """It shares no manifest with the default build, and lacks most of that one's audio."""
    return kc.build(source, source.with_name("older"), workers=1, hours=0.01, prompt="en-US").out


@posix_only
@pytest.mark.parametrize("seed", range(int(os.environ.get("KENCORPUS_KILL_ROUNDS", "2"))))
def test_kills_at_random_moments_leave_no_mix_and_change_no_byte(
    source, undisturbed, older_build, writing_seconds, tmp_path, seed
):
    chance, out = random.Random(seed), tmp_path / "out"
    if seed % 2:
        shutil.copytree(older_build, out)
        # A history depends on the builds that came before, so the undisturbed run starts from that build too.
        undisturbed = visible_files(kc.build(source, shutil.copytree(out, tmp_path / "calm"), workers=1).out)
    for _ in range(2):
        build_for(chance.uniform(0, writing_seconds), source, out, "--workers", 2)
        left = visible_files(out)
        manifests = [name for name in left if name.endswith(".jsonl")]
        audio = [json.loads(line)["audio_filepath"] for name in manifests for line in left[name].splitlines()]
        published = {name: left[name] for name in (*manifests, *audio)}.items()
        assert published <= undisturbed.items() or published <= visible_files(older_build).items()
    assert visible_files(kc.build(source, out, workers=1).out) == undisturbed
    assert not list(out.rglob("*.partial"))


@posix_only
def test_ctrl_c_stops_every_process_with_no_traceback(source, undisturbed, tmp_path):
    with running_build(source, tmp_path, "--workers", 2, after_clips=30) as (process, children):
        os.killpg(process.pid, signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == 130
        wait_for(lambda: all(map(is_gone, children)))
    assert visible_files(kc.build(source, tmp_path, workers=1).out) == undisturbed


def has_a_worker(build):
    return any("LokyProcess" in " ".join(child.cmdline()) and child.cpu_times().user for child in build.children())


@posix_only
@pytest.mark.parametrize("is_far_enough", [lambda build: build.cpu_times().user > 0.15, has_a_worker])
def test_ctrl_c_during_start_up_gives_a_message(source, tmp_path, is_far_enough):
    with starting_build(source, tmp_path, is_far_enough) as process:
        os.killpg(process.pid, signal.SIGINT)
        assert process.communicate()[1] == "kencorpus: Interrupted.\n"
        # Python ends by the signal if that came inside an `exec`, as when a dataclass is made. A shell shows 130 too.
        assert process.returncode in (130, -signal.SIGINT)


def test_a_dead_worker_does_not_stop_the_build(source, undisturbed, tmp_path):
    with running_build(source, tmp_path, "--workers", 2, after_clips=30) as (process, children):
        next(child for child in children if "LokyProcess" in " ".join(child.cmdline())).kill()
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == 0
    assert visible_files(tmp_path) == undisturbed
