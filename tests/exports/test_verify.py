"""Each remedy of `verify` is followed, and must give back the build as it was."""

import shutil

import pytest

import kencorpus as kc
from kencorpus.testing import make_clips, write_anv
from tests.helpers import clip, manifest, manifests
from tests.remedies import follow

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_anv(tmp_path_factory.mktemp("source"), make_clips(4, seconds=0.5))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "an out"


def truncate(path):
    path.write_bytes(path.read_bytes()[:50])


@pytest.mark.parametrize(
    ("code", "export_format", "pattern"),
    [
        ("files", "kaldi", "vocab.json"),
        ("manifests", "lhotse", "train.jsonl"),
        ("audio", "nemo", "audio/*/*.flac"),
        ("tarred_shards", "nemo-tarred", "tarred/train/*.tar"),
        ("audiofolder", "audiofolder", "audiofolder/train/*/*.flac"),
    ],
)
def test_a_damaged_file_is_made_again_with_the_options_of_the_build(source, out, cli, code, export_format, pattern):
    kc.build(source, out, format=export_format, audio_format="flac", keep="snr_db", workers=1)
    before = manifests(out)
    damaged = min(out.glob(pattern))
    damaged.unlink()  # it may be a hard link
    damaged.write_bytes(b"damaged")
    finding = kc.verify(out)[code]
    assert finding.status == "failed"
    damaged.unlink()
    follow(finding, cli, source, out)
    assert damaged.is_file() and manifests(out) == before and not kc.verify(out).failed


def test_an_edited_manifest_can_stay(source, out, write, cli):
    first, _, *others = manifest(kc.build(source, out, workers=1).out)
    write(out / "train.jsonl", [first | {"text": "kongoi mising"}, *others])
    follow(kc.verify(out)["ledger"], cli, source, out)
    assert [row["text"] for row in manifest(out)] == ["kongoi mising", *(row["text"] for row in others)]
    assert not kc.verify(out).failed


@pytest.mark.parametrize("name", ["recipe.toml", "recipe/history/speakers.parquet"])
def test_a_damaged_recipe_is_not_used(source, out, cli, name):
    truncate(kc.build(source, out, workers=1).out / name)
    finding = kc.verify(out)["files"]
    (out / name).unlink()
    follow(finding, cli, source, out)
    assert not kc.verify(out).failed


@pytest.mark.parametrize("code", ["files", "history"])
def test_a_damaged_history_is_restored_and_never_deleted(source, out, tmp_path, cli, code):
    backup = shutil.copytree(kc.build(source, out, workers=1).out / "history", tmp_path / "backup")
    truncate(out / "history/recordings.parquet")
    finding = kc.verify(out)[code]
    assert "delete" not in finding.remedy.lower()
    follow(finding, cli, out=out, exits=1)
    shutil.copytree(backup, out / "history", dirs_exist_ok=True)
    follow(finding, cli, out=out)


def test_a_refused_build_is_made_again_once_its_source_is_fixed(tmp_path, out, cli):
    source = write_anv(tmp_path / "source", make_clips(4, ["shared_speaker"], seconds=0.5))
    with pytest.raises(kc.BuildRefused):
        kc.build(source, out, workers=1)
    finding = kc.verify(out)["build_status"]
    shutil.rmtree(source / "dev_test")
    follow(finding, cli, source, out)
    assert not kc.verify(out).failed


def test_an_edited_speaker_is_set_by_a_line_of_python(out, tmp_path, write, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = write_anv(tmp_path / "source", [clip(0, speaker="old"), clip(1, speaker="other")])
    first, *others = manifest(kc.build(source, out, workers=1).out)
    write(out / "train.jsonl", [first | {"speaker": "new"}, *others])
    corpus = kc.open(out, workers=1)
    finding = corpus.audit()["unread_edits"]
    (out / "train.jsonl").rename(tmp_path / "train.jsonl")
    changed = follow(finding, cli, corpus=corpus)
    assert [row["speaker"] for row in manifest(changed.out)] == ["new", "other"]
