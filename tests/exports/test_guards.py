"""Nothing of the user's is lost by a rebuild, of a fresh build or of one that release 0.1.0 wrote."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

import kencorpus as kc
from kencorpus.scanner import scan
from tests.helpers import audio_folder, manifest, visible_files

pytestmark = pytest.mark.slow


@pytest.fixture
def source(tmp_path):
    names = [f"c{number}.wav" for number in range(4)]
    rows = "".join(f"{name},Kongoi mising {'la' * (number + 1)}.\n" for number, name in enumerate(names))
    (audio_folder(tmp_path / "clips", *names) / "metadata.csv").write_text(f"file_name,text\n{rows}")
    return tmp_path / "clips"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@dataclass
class Built:
    out: Path
    command: list


@pytest.fixture
def built(released):
    """A build of release 0.1.0 with reviews, and the command that makes it again."""
    command = ["build", released / "source", "-o", released / "plain", "--reviews", released / "decisions.csv"]
    return Built(released / "plain", command)


def rewrite(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize("is_fresh", [False, True])
def test_edited_labels_and_deleted_rows_are_kept(built, cli, is_fresh):
    if is_fresh:
        assert cli(*built.command).status == 0
    first, second, *others = manifest(built.out)
    rewrite(built.out / "train.jsonl", [first | {"text": "<b>kongoi</b>&nbsp;ng'alek"}, *others])
    assert "train.jsonl edited by hand" in " ".join(cli(*built.command).out.split())
    labels = {row["id"]: row["text"] for row in manifest(built.out)}
    assert labels[first["id"]] == "kongoi ng'alek" and second["id"] not in labels
    assert not kc.verify(built.out).failed


def test_an_edited_policy_is_kept_until_it_is_moved(built, cli):
    policy = built.out / "policy.toml"
    policy.write_bytes(policy.read_bytes() + b"# mine\n")
    refused = cli(*built.command)
    assert refused.status == 2 and "policy.toml" in refused.err and "rename it" in refused.err
    mine = policy.rename(built.out / "mine.toml")
    assert cli(*built.command).status == 0
    assert mine.read_bytes().endswith(b"# mine\n") and not kc.verify(built.out).failed


def test_earlier_reviews_apply_until_they_are_discarded(built, cli):
    def labels():
        return [(row["id"], row["text"]) for row in manifest(built.out)]

    before = labels()
    assert cli(*built.command[:4]).status == 0
    assert labels() == before
    assert cli(*built.command[:4], "--discard", "reviews").status == 0
    assert labels() != before


@pytest.mark.parametrize("change", [{"speaker": "Chebet"}, {"weight": 2}, {"id": "new"}])
def test_a_change_that_the_history_cannot_hold_is_never_replaced(source, out, cli, change):
    first, second, *others = manifest(kc.build(source, out).out)
    rewrite(out / "train.jsonl", [first | {"text": "kongoi"}, second | change, *others])
    refused = cli("build", source, "-o", out)
    assert refused.status == 2 and "Only changed labels and deleted rows" in refused.err
    assert kc.open(out).audit()["unread_edits"].status == "warning"
    assert manifest(out)[1] == second | change


@pytest.mark.parametrize("release", [False, True])
def test_the_users_files_in_the_audiofolder_stay(source, out, request, release):
    if release:
        out = request.getfixturevalue("released") / "audiofolder"
    else:
        kc.build(source, out, format="audiofolder")
    theirs = {"LICENSE": b"CC BY", ".git/HEAD": b"ref", "train/mine.wav": b"RIFF"}
    for name, content in theirs.items():
        (out / "audiofolder" / name).parent.mkdir(exist_ok=True)
        (out / "audiofolder" / name).write_bytes(content)
    with pytest.raises(kc.KencorpusError, match="a source is never modified"):
        kc.build(out / "audiofolder/train/metadata.parquet", out)
    kc.build(source, out, language="kalenjin", redraw=release, discard="audio")
    assert visible_files(out / "audiofolder") == theirs


def test_a_build_is_not_its_own_source(source, out):
    before = visible_files(kc.build(source, out, format="audiofolder").out)
    (source / "c0.wav").unlink()
    (source / "c0.wav").symlink_to(out / manifest(out)[0]["audio_filepath"])
    for own in (out / "audiofolder", out / "train.jsonl", out, source):
        with pytest.raises(kc.KencorpusError, match="a source is never modified"):
            kc.build(own, out)
    assert visible_files(out) == before


def emptied(source):
    for name in ("c1.wav", "c2.wav", "c3.wav"):
        (source / name).write_bytes(b"")


def deleted(source):
    for name in ("c1.wav", "c2.wav", "c3.wav"):
        (source / name).unlink()


def deleted_with_their_rows(source):
    deleted(source)
    (source / "metadata.csv").write_text("file_name,text\nc0.wav,Kongoi\n")


@pytest.mark.parametrize("lose", [emptied, deleted, deleted_with_their_rows])
def test_the_last_copy_of_audio_stays(source, out, tmp_path, cli, lose):
    before = visible_files(kc.build(source, out, cache=tmp_path / "cache").out)
    shutil.rmtree(tmp_path / "cache")
    lose(source)
    command = ("build", source, "-o", out, "--cache", tmp_path / "cache")
    refused = cli(*command)
    assert refused.status == 2 and "the only audio of 3 clips" in refused.err
    assert visible_files(out) == before
    assert cli(*command, "--discard", "audio").status == 0
    assert len(manifest(out)) == 1


def test_the_last_copies_in_a_released_build_stay(released, source):
    with pytest.raises(kc.KencorpusError, match="may hold the only audio"):
        kc.build(source, released / "plain", language="kalenjin")


def test_a_source_may_move_or_be_narrowed(source, out, tmp_path):
    kc.build(source, out)
    moved = source.rename(tmp_path / "moved")
    assert kc.build(moved, out).rows["kept"] == 4
    (moved / "metadata.csv").write_text("file_name,text\nc0.wav,Kongoi\n")
    assert kc.build(moved, out).rows["kept"] == 1


def test_a_build_whose_cache_is_deleted_meanwhile_resumes(source, out, tmp_path, monkeypatch):
    cache = tmp_path / "cache"
    real = scan.decode

    def decode(*arguments):
        monkeypatch.setattr(scan, "decode", real)
        shutil.rmtree(cache)
        return real(*arguments)

    monkeypatch.setattr(scan, "decode", decode)
    first = visible_files(kc.build(source, out, cache=cache).out)
    assert visible_files(kc.build(source, out, cache=cache).out) == first
    with pytest.raises(kc.KencorpusError, match="not a kencorpus cache"):
        kc.build(source, out, cache=audio_folder(tmp_path / "mine", "audio/a.wav"))
