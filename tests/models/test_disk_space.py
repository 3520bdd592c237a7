import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from kencorpus.models.checkpoints import check_space, delete
from kencorpus.models.rerun import Command
from kencorpus.models.settings import Settings

WEIGHTS = 637_997_088 * 4  # of Nemotron 3.5
DOWNLOAD = 2_370_000_000


@pytest.fixture
def check(tmp_path, monkeypatch):
    def with_free(free, keep=1, steps=10_000):
        monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=int(free)))
        settings = Settings(learning_rate=1e-4, steps=steps, warmup_steps=0, keep_checkpoints=keep)
        return check_space(tmp_path / "runs/first", settings, WEIGHTS, 2 * WEIGHTS, WEIGHTS, Command("finetune", "out"))

    return with_free


def sparse_file(path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.truncate(path, size)


def test_nemotron_fits_kaggle_beside_its_download(check):
    finding = check(20e9 - DOWNLOAD)
    assert finding.status == "passed"
    assert "needs up to 12.76 GB" in finding.message


def test_a_refusal_names_the_option_that_fits(check):
    finding = check(20e9 - DOWNLOAD, keep=5)
    assert finding.status == "failed"
    assert "needs only 15.31 GB, run `kencorpus finetune out --keep-checkpoints 2`" in finding.remedy
    assert check(20e9 - DOWNLOAD, keep=2).status == check(20e9 - DOWNLOAD, keep=5, steps=2000).status == "passed"
    assert check(10e9).remedy == "Free 2.76 GB on that disk, and then run `kencorpus finetune out`."


def test_a_resumed_run_counts_what_it_already_holds(check, tmp_path):
    sparse_file(tmp_path / "runs/first/checkpoints/last.ckpt", 2 * WEIGHTS)
    assert check(3 * WEIGHTS).status == "passed"
    assert check(3 * WEIGHTS - 1).status == "failed"


def test_the_larger_checkpoint_of_an_earlier_release_is_counted(check, tmp_path):
    sparse_file(tmp_path / "runs/first/checkpoints/last.ckpt", 3 * WEIGHTS)
    assert check(3 * WEIGHTS).status == "passed"
    assert check(3 * WEIGHTS - 1).status == "failed"


def test_a_file_goes_to_a_trash_empty(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "unlink", lambda path, missing_ok: path.rename(tmp_path / "trash"))
    (tmp_path / "old").write_text("weights")
    delete(tmp_path / "old")
    assert (tmp_path / "trash").read_text() == ""


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_deleting_a_link_spares_the_file(tmp_path, link):
    (tmp_path / "backup").write_text("weights")
    link(tmp_path / "backup", tmp_path / "old")
    delete(tmp_path / "old")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["weights"]
