import errno
import os
import shutil

import pytest
import torch

from kencorpus.errors import InputError
from kencorpus.models.checkpoints import Checkpoints, ranked
from tests.extras.models.disk import before_each_change

SCORES = {0: 0.9, 1: 0.5, 2: 0.4, 3: 0.6, 4: 0.3}


def state_after(step, size=4):
    validations = {earlier: wer for earlier, wer in SCORES.items() if earlier <= step}
    return {"weights": {"layer": torch.full((size,), step)}, "validations": validations}


@pytest.mark.parametrize("keep", [1, 2])
def test_a_kill_at_any_moment_loses_only_the_checkpoint_being_written(tmp_path, monkeypatch, keep):
    folder, killed = tmp_path / "run", []
    with monkeypatch.context() as patch:
        before_each_change(patch, lambda: killed.append((step, shutil.copytree(folder, tmp_path / str(len(killed))))))
        for step in range(1, 5):
            Checkpoints(folder, ".ckpt").save(state_after(step), keep)
    assert len(killed) > 15
    for step, copy in killed[1:]:  # the first has nothing yet
        checkpoints = Checkpoints(copy, ".ckpt")
        checkpoints.finish_saving(keep)
        last = checkpoints.last()
        assert last["weights"]["layer"][0] == max(last["validations"]) >= step - 1
        best = ranked(last["validations"])[:keep]
        assert [checkpoints.weights(one)["layer"][0] for one in best] == best
        assert len(list(copy.glob("[!.]*"))) == 1 + len(best)


@pytest.mark.parametrize("size", [0, 10, 1000])
def test_a_checkpoint_that_was_not_copied_whole_is_named(tmp_path, size):
    Checkpoints(tmp_path, ".ckpt").save(state_after(1), 1)
    os.truncate(tmp_path / "last.ckpt", size)
    with pytest.raises(InputError, match=r"last\.ckpt is incomplete"):
        Checkpoints(tmp_path, ".ckpt").last()


@pytest.mark.parametrize("room", [100_000, 799_000, 800_800])
def test_a_failed_write_shows_its_cause_and_keeps_the_last_checkpoint(tmp_path, room):
    resource = pytest.importorskip("resource")
    checkpoints = Checkpoints(tmp_path, ".ckpt")
    checkpoints.save(state_after(1), 1)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(OSError) as failure:
            checkpoints.save(state_after(2, size=100_000), 1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert failure.value.errno == errno.EFBIG
    assert sorted(path.name for path in tmp_path.iterdir()) == ["last.ckpt", "step-0000001.ckpt"]
    assert max(checkpoints.last()["validations"]) == 1
