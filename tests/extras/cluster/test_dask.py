import os
import socket

import distributed
import psutil
import pytest
import threadpoolctl

import kencorpus as kc
from kencorpus.base.engine import Engine
from tests.base.test_engine import blas_threads
from tests.helpers import visible_files
from tests.kills.interrupting import many_row_groups, running_build


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return many_row_groups(tmp_path_factory.mktemp("cluster") / "source", clips=480)


@pytest.fixture(scope="module")
def serial(source):
    return visible_files(kc.build(source, source.with_name("serial"), workers=1).out)


def test_serial_local_and_dask_runs_are_identical(source, serial, cluster, tmp_path):
    assert visible_files(kc.build(source, tmp_path / "local", workers=2).out) == serial
    with distributed.Client(cluster, set_as_default=False) as client:
        assert visible_files(kc.build(source, tmp_path / "dask", scheduler=client).out) == serial
        done = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert len(done) == 2
    assert all(done.values())


def test_each_unit_has_one_blas_thread(cluster):
    def allow_two():
        threadpoolctl.threadpool_limits(2, user_api="blas")

    with distributed.Client(cluster, set_as_default=False) as client:
        for worker in client.scheduler_info()["workers"]:
            client.submit(blas_threads, workers=[worker], pure=False).result()  # loads NumPy
            client.submit(allow_two, workers=[worker], pure=False).result()
        assert set().union(*Engine(scheduler=client).map(blas_threads, range(20), description="")) <= {1}


def test_a_worker_killed_mid_run_changes_nothing(source, serial, cluster, tmp_path):
    with distributed.Client(cluster, set_as_default=False) as client:
        victim = psutil.Process(next(iter(client.run(os.getpid).values())))
    with running_build(source, tmp_path, "--scheduler", cluster.scheduler_address, after_clips=60) as (process, _):
        victim.kill()
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode == 0
    assert visible_files(tmp_path) == serial


def test_an_absent_scheduler_is_a_short_message(source, tmp_path, cli):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        outcome = cli("build", source, "-o", tmp_path, "--scheduler", f"tcp://127.0.0.1:{unanswered.getsockname()[1]}")
    assert (outcome.status, "No Dask scheduler answers" in outcome.err) == (2, True)
