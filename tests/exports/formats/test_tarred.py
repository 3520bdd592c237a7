import json
import random
import shutil
import tarfile

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.exports.formats.tarred import assign_shards
from kencorpus.testing import make_clips, write_anv
from tests.helpers import manifest, visible_files


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write_anv(tmp_path_factory.mktemp("tarred") / "Kalenjin", make_clips(48, seconds=0.4))


@pytest.fixture(scope="module")
def built(source):
    return kc.build(source, source.with_name("out"), format="nemo-tarred")


@pytest.fixture
def out(built, tmp_path):
    return shutil.copytree(built.out, tmp_path / "moved")


def shard_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def test_shards_hold_the_plain_manifests_rows_and_audio(built):
    assert built.record["tarred"]["splits"]["train"] == {
        "shards": 2,
        "manifest_filepath": "tarred/train/manifest__OP_0..1_CL_.json",
        "tarred_audio_filepaths": "tarred/train/audio__OP_0..1_CL_.tar",
    }
    plain = {row["id"]: row for row in manifest(built.out)}
    for number in range(2):
        rows = shard_rows(built.out / f"tarred/train/manifest_{number}.json")
        with tarfile.open(built.out / f"tarred/train/audio_{number}.tar") as tar:
            for row, member in zip(rows, tar, strict=True):
                same = plain.pop(row["id"])
                assert row == same | {"audio_filepath": member.name, "shard_id": number}
                assert tar.extractfile(member).read() == (built.out / same["audio_filepath"]).read_bytes()
                assert (member.mtime, member.uid, member.uname) == (0, 0, "")
    assert not plain


@pytest.mark.slow
def test_equal_builds_are_equal_bytes_and_the_seed_changes_only_the_shards(source, built, tmp_path):
    first = visible_files(built.out)
    assert visible_files(kc.build(source, tmp_path, format="nemo-tarred").out) == first
    other = visible_files(kc.build(source, tmp_path, format="nemo-tarred", seed=1).out)
    assert other["train.jsonl"] == first["train.jsonl"]
    assert other["tarred/train/audio_0.tar"] != first["tarred/train/audio_0.tar"]


def test_shards_are_balanced_and_mixed_though_the_source_is_in_order_of_dialect():
    chance = random.Random(0)
    durations = [chance.choice([2, 3, 5, 39]) * chance.uniform(0.5, 1) for _ in range(16_003)]
    rows = pl.DataFrame({"duration": durations}).with_row_index("id").with_columns(nandi=pl.col("id") < 8000)
    shards = (
        assign_shards(rows, 16, 0)
        .group_by("shard_id")
        .agg(pl.len(), pl.sum("duration"), pl.col("nandi").head(200).mean())
    )
    assert set(shards["len"]) == {1000, 1001}
    assert shards["duration"].max() - shards["duration"].min() <= 39
    assert shards["nandi"].is_between(0.35, 0.65).all()


def drop_first_row(folder):
    path = folder / "manifest_0.json"
    path.write_bytes(path.read_bytes().split(b"\n", 1)[1])


def cut_between_members(folder):
    with tarfile.open(folder / "audio_0.tar") as tar:
        offset = tar.getmembers()[-1].offset
    (folder / "audio_0.tar").write_bytes((folder / "audio_0.tar").read_bytes()[:offset])


def edit(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        (drop_first_row, "manifest_0.json lacks"),
        (cut_between_members, "audio_0.tar lacks"),
        (edit("audio_1.tar", lambda data: data[:20_000]), "audio_1.tar is missing or truncated"),
        (lambda folder: (folder / "manifest_1.json").unlink(), "manifest_1.json cannot be read"),
        (edit("manifest_1.json", lambda data: b""), "manifest_1.json lacks"),
        (
            edit("manifest_1.json", lambda data: data.replace(b'"shard_id": 1', b'"shard_id": 0', 1)),
            "the wrong shard_id",
        ),
        (edit("manifest_1.json", lambda data: data.replace(b'"text": "', b'"text": "x', 1)), "repeated or changed in"),
        (
            lambda folder: shutil.copy(folder / "audio_0.tar", folder / "audio_2.tar"),
            "audio_2.tar does not belong to this build",
        ),
    ],
)
def test_verify_finds_rows_and_members_that_do_not_pair(out, damage, fault):
    damage(out / "tarred/train")
    finding = kc.verify(out)["tarred_shards"]
    assert finding.status == "failed" and fault in finding.message


@pytest.mark.slow
def test_a_rerun_repairs_shards_and_another_format_removes_them(source, out):
    cut_between_members(out / "tarred/train")
    kc.build(source, out, format="nemo-tarred")
    assert not kc.verify(out).failed
    kc.build(source, out)
    assert not (out / "tarred").exists()
