import os
from pathlib import Path

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a trained model or a module's fixtures go to one worker, which makes them once."""
    for item in items:
        group = "tiny_nemo" if "tiny_nemo" in item.fixturenames else item.path.parent.name
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session")
def tiny_nemo(tmp_path_factory):
    """A tiny trained `.nemo` of Nemotron 3.5's class, which knows `tests.extras.models.nemotron.speech.WORDS`.

    Building it takes about a minute. To build it once for many runs, set KENCORPUS_TINY_MODEL to a file to keep it in.
    """
    path = Path(os.environ.get("KENCORPUS_TINY_MODEL") or tmp_path_factory.mktemp("base") / "tiny.nemo").resolve()
    if not path.exists():
        from tests.extras.models.nemotron import tiny_model

        tiny_model.build(path)
    return path


@pytest.fixture(scope="module")
def browser():
    from tests.extras.browser import chromium

    with chromium() as running:
        yield running


@pytest.fixture
def cluster():
    """A real Dask scheduler and two worker processes, on the loopback address only."""
    import distributed

    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "processes": True}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as running:
        yield running
