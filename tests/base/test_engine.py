import numpy  # noqa: F401 - loads BLAS
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from kencorpus.base.engine import Engine


def blas_threads(_=None):
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


@pytest.mark.parametrize("workers", [1, 2])
def test_each_unit_has_one_blas_thread_and_the_caller_keeps_its_own(workers):
    with threadpool_limits(2, user_api="blas"):
        before = blas_threads()
        assert set().union(*Engine(workers).map(blas_threads, [0, 1], description="")) <= {1}
        assert blas_threads() == before
