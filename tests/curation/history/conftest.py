import pytest

import kencorpus as kc
from tests.changing_source import save


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


@pytest.fixture
def build(source, out):
    """Builds these recordings over the last build."""
    return lambda recordings, **options: kc.build(save(source, recordings), out, workers=1, **options)
