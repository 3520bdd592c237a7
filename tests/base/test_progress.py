import threading

from kencorpus.base import progress
from kencorpus.base.engine import Engine


def test_a_bar_that_is_polled_moves_while_a_unit_runs(monkeypatch):
    steps, has_moved, share = [], threading.Event(), [0.0]
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_POLLS", 0.001)
    monkeypatch.setattr(progress, "_log_lines", lambda *_: lambda amount: (steps.append(amount), has_moved.set()))

    def work(unit):
        share[0] = 0.3
        assert has_moved.wait(30)
        share[0] = 1.0

    Engine(1).map(work, [0], description="Learning", share_done=lambda: share[0])
    assert steps == [30, 70]
