"""Only kencorpus's own, unchanged files are ever replaced."""

import json
import os

import pytest

from kencorpus.base import outputs
from kencorpus.base.files import claim_folder
from kencorpus.errors import InputError
from tests.helpers import visible_files


@pytest.mark.parametrize("name", ["page.html", "rows.jsonl"])
def test_a_file_is_replaced_until_somebody_changes_it(tmp_path, name):
    path = tmp_path / name
    outputs.write_output(path, "first")
    outputs.write_output(path, "second")
    assert path.read_bytes().startswith(b"second")
    path.write_bytes(edited := path.read_bytes().replace(b"second", b"edited"))
    with pytest.raises(InputError, match="will not be overwritten"):
        outputs.write_output(path, "third")
    assert path.read_bytes() == edited


@pytest.mark.parametrize("target", ["plain/test.jsonl", "plain/report.html", "decisions.csv", "evaluation/report.json"])
@pytest.mark.parametrize(
    "command",
    [("score", "plain/test.jsonl", "evaluation/hypotheses.jsonl", "--html"), ("audit", "plain", "--html")],
    ids=["score", "audit"],
)
def test_no_output_option_overwrites_another_file(cli, released, monkeypatch, command, target):
    monkeypatch.chdir(released)
    before = (released / target).read_bytes()
    outcome = cli(*command, target)
    assert (outcome.status, "will not be overwritten" in outcome.err) == (2, True)
    assert (released / target).read_bytes() == before


def swap(folder, **files):
    staging = outputs.new_staging_folder(claim_folder(folder, "review"))
    for name, content in files.items():
        (staging / name).write_text(content)
    outputs.swap_in(staging, folder)


def test_a_users_file_stays_theirs_even_if_we_would_write_the_same(tmp_path):
    swap(tmp_path, ours="1")
    (tmp_path / "theirs").write_text("2")
    with pytest.raises(InputError, match="no record of writing"):
        swap(tmp_path, theirs="3")
    swap(tmp_path, theirs="2")
    swap(tmp_path, new="4")
    assert visible_files(tmp_path) == {"theirs": b"2", "new": b"4"}


def test_receipts_cannot_reach_outside_their_folder(tmp_path):
    (tmp_path / "precious").write_text("mine")
    swap(tmp_path / "out", ours="1")
    files = {"../precious": [], str(tmp_path / "precious"): []}
    (tmp_path / "out/.kencorpus/written.json").write_text(json.dumps({"format_version": 1, "files": files}))
    swap(tmp_path / "out", new="2")
    assert (tmp_path / "precious").exists()


@pytest.mark.parametrize("name", ["sheet.csv", "audio/0001.wav"])
def test_work_in_a_released_review_folder_is_kept(cli, released, name):
    path = released / "review" / name
    path.write_bytes(work := path.read_bytes() + b"mine")
    os.utime(path, (2**32 - 1, 2**32 - 1))
    outcome = cli("review", released / "plain", "-o", released / "review", "--id", "kept-1")
    assert (outcome.status, path.name in outcome.err, path.read_bytes()) == (2, True, work)
