"""After a full disk, or a stop while files are swapped, a rerun ends as an undisturbed run does."""

import errno
import json
import os
import shutil
from pathlib import Path

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.scanner import workspace
from kencorpus.testing import make_corpus
from tests.helpers import manifest, manifests, visible_files

pytestmark = pytest.mark.slow


class Power:
    """Makes the nth call of some functions fail, as a full disk or a kill would at that moment."""

    def __init__(self, monkeypatch, error, *names):
        self.left = -1
        for owner, name in names:
            monkeypatch.setattr(owner, name, self._failing(getattr(owner, name), error))

    def _failing(self, real, error):
        def call(*arguments, **options):
            self.left -= 1
            if self.left == 0:
                raise error
            return real(*arguments, **options)

        return call


@pytest.fixture(scope="module")
def two_builds(tmp_path_factory):
    """One source built, and built again in that folder so that every manifest changes."""
    small = make_corpus(tmp_path_factory.mktemp("swap") / "source", 12, ["too_long"])
    old = kc.build(small, small.with_name("old"))
    new = kc.build(small, shutil.copytree(old.out, small.with_name("new")), **REBUILD)
    assert manifest(old.out, "test") != manifest(new.out, "test")
    return small, old.out, visible_files(new.out)


REBUILD = {"resplit": True, "max_duration": 60, "policy": "none"}


@pytest.mark.parametrize("moment", [1, 2, 3])
def test_a_full_disk_leaves_the_previous_build_usable(two_builds, tmp_path, monkeypatch, cli, moment):
    source, old, expected = two_builds
    out = shutil.copytree(old, tmp_path / "out")
    full = OSError(errno.ENOSPC, "No space left on device")
    Power(monkeypatch, full, (workspace, "_write"), (Path, "write_bytes"), (os, "fsync")).left = moment * 3 - 2
    outcome = cli("build", source, "-o", out, "--resplit", "--max-duration", 60)
    assert (outcome.status, "No space left" in outcome.err) == (2, True)
    assert not kc.verify(out).failed
    assert manifest(out, "test") == manifest(old, "test")
    assert visible_files(kc.build(source, out, **REBUILD).out) == expected


@pytest.mark.parametrize("moment", [2, 5, 8, 11, 13])
def test_a_kill_while_files_are_swapped_never_mixes_two_builds(two_builds, tmp_path, monkeypatch, moment):
    source, old, expected = two_builds
    out = shutil.copytree(old, tmp_path / "out")
    Power(monkeypatch, SystemExit(), (shutil, "move"), (Path, "unlink")).left = moment
    with pytest.raises(SystemExit):
        kc.build(source, out, **REBUILD)
    present = {path.name: path.read_bytes() for path in out.glob("*.jsonl")}
    assert present.items() <= expected.items() or present.items() <= visible_files(old).items()
    rows = [json.loads(line) for content in present.values() for line in content.splitlines()]
    assert all((out / row["audio_filepath"]).is_file() for row in rows)
    assert visible_files(kc.build(source, out, **REBUILD).out) == expected


@pytest.mark.parametrize("moment", [1, 4, 6])
@pytest.mark.parametrize("way", ["recipe", "open"])
def test_a_command_that_reads_its_own_out_resumes_after_a_kill(two_builds, tmp_path, monkeypatch, way, moment):
    source, old, _ = two_builds

    def rebuild(out):
        if way == "open":
            return kc.open(out).export(out, max_duration=60, prompt="en-US")
        return kc.build(source, out, recipe=out / "recipe.toml", max_duration=60, prompt="en-US")

    expected = manifests(rebuild(shutil.copytree(old, tmp_path / "undisturbed")).out)
    out = shutil.copytree(old, tmp_path / "out")
    Power(monkeypatch, SystemExit(), (shutil, "move")).left = moment
    with pytest.raises(SystemExit):
        rebuild(out)
    assert manifests(rebuild(out).out) == expected
    assert not kc.verify(out).failed


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize(
    "name", ["clips.parquet", "ledger.parquet", "recordings.parquet", "metadata.parquet", "matches-"]
)
def test_a_disk_that_fills_during_a_parquet_write_gets_the_usual_message(two_builds, tmp_path, monkeypatch, cli, name):
    write_parquet = pl.DataFrame.write_parquet
    open_file = Path.open

    def full(path):
        return Path("/dev/full") if name in str(path) else path

    def opened(path, mode="r", *rest, **named):
        return open_file(full(path) if "w" in mode else path, mode, *rest, **named)

    monkeypatch.setattr(pl.DataFrame, "write_parquet", lambda table, file: write_parquet(table, full(file)))
    monkeypatch.setattr(Path, "open", opened)
    outcome = cli("build", two_builds[0], "-o", tmp_path / "out", "--resplit", "--format", "audiofolder")
    assert (outcome.status, "No space left on device" in outcome.err) == (2, True)
