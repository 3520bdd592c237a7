"""What a second build reuses, notices and leaves alone."""

import json
import os
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pyarrow.parquet as pq
import pytest

import kencorpus as kc
from kencorpus.exports import folder
from kencorpus.exports.folder import writing_to
from kencorpus.scanner import clip_audio, scan, workspace
from kencorpus.scanner.workspace import AudioStore
from kencorpus.testing import write_anv, write_shard
from tests.helpers import clip, manifest, sound, visible_files

pytestmark = pytest.mark.slow

SECOND_SHARD = "train/scripted/audios/train_scripted_001.parquet"


@pytest.fixture
def source(tmp_path):
    clips = [clip(0, text="Ak [cs]bank[cs] ko mi"), clip(1, text="Kongoi"), clip(2), clip(3), clip(4, split="dev_test")]
    return write_anv(tmp_path / "source", clips, rows_per_shard=2)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def work(monkeypatch):
    """Counts the real calls that read and convert audio. Builds this small run in the test's own process."""
    calls = Counter()
    for module, name in ((scan, "decode"), (clip_audio, "decode"), (workspace, "encode")):
        real = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *args, name=name, real=real: calls.update([name]) or real(*args))
    return calls


def test_a_first_build_reads_each_clip_once_and_a_rerun_reads_none(source, out, work):
    first = visible_files(kc.build(source, out).out)
    assert work == {"decode": 5, "encode": 5}
    assert visible_files(kc.build(source, out).out) == first
    assert work == {"decode": 5, "encode": 5}


def test_a_build_labels_its_texts_once(source, out, monkeypatch):
    real, sizes = kc.Policy.label, []
    monkeypatch.setattr(kc.Policy, "label", lambda policy, texts: sizes.append(len(texts)) or real(policy, texts))
    kc.build(source, out)
    assert sizes == [5]


def test_normalize_runs_a_function_step_afresh(source):
    fixes = {}
    mine = kc.policy("kalenjin").extend("mine/v1", lambda text: fixes.get(text, text))
    corpus = kc.scan(source).normalize(mine)
    fixes["kongoi"] = "kongoi mising"
    assert corpus.normalize(mine).table["text"].to_list().count("kongoi mising") == 1


def test_a_changed_rule_gives_new_labels_and_converts_nothing_twice(source, out, work):
    strict = kc.build(source, out, policy="kalenjin/clean-v3")
    assert (manifest(out)[0]["text"], work["encode"]) == ("ak bank ko mi", 4)
    loose = kc.build(source, out, policy="kalenjin/clean-v1")
    assert [row["text"] for row in manifest(out)[:2]] == ["ak cs bank cs ko mi", "kongoi"]
    assert loose.record["policy"]["fingerprint"] != strict.record["policy"]["fingerprint"]
    kc.build(source, out, policy="kalenjin/clean-v3")
    assert len(list(out.glob("audio/*/*"))) == 4
    kc.build(source, out, policy="kalenjin/clean-v1")
    assert work["encode"] == 5


def test_builds_that_share_a_cache_do_no_work_twice_and_outlive_it(source, tmp_path, work):
    kc.build(source, tmp_path / "a", cache=tmp_path / "cache")
    kc.scan(source, cache=tmp_path / "cache").normalize("kalenjin/clean-v2").export(tmp_path / "b")
    assert work == {"decode": 5, "encode": 5}
    (tmp_path / "cache").rename(tmp_path / "gone")
    assert not kc.verify(tmp_path / "b").failed


@pytest.mark.parametrize("cache", [None, "cache"])
@pytest.mark.parametrize("damage", [lambda data: data[:1000], lambda data: data[:-4] + b"oops", None])
def test_damaged_audio_fails_verify_and_a_rerun_mends_only_that(source, out, work, cli, cache, damage):
    cache = cache and out.with_name(cache)
    good = visible_files(kc.build(source, out, cache=cache).out)
    victim = out / manifest(out)[0]["audio_filepath"]
    victim.write_bytes(damage(victim.read_bytes())) if damage else victim.unlink()
    outcome = cli("verify", out)
    assert (outcome.status, victim.name in outcome.out) == (1, True)
    assert visible_files(kc.build(source, out, cache=cache).out) == good
    assert work["encode"] <= 6


@pytest.mark.parametrize("name", ["train.jsonl", "ledger.parquet", "clips.parquet", "policy.toml", "build.json"])
def test_any_other_damaged_file_fails_verify_and_is_made_again_once_deleted(source, out, cli, name):
    good = visible_files(kc.build(source, out).out)
    (out / name).write_bytes(good[name][: len(good[name]) // 2])
    outcome = cli("verify", out)
    assert outcome.status != 0
    assert name in outcome.out + outcome.err
    with pytest.raises(kc.KencorpusError, match="If you do not need it, delete it"):
        kc.build(source, out)
    (out / name).unlink()
    assert visible_files(kc.build(source, out).out) == good


def test_a_damaged_cache_is_rebuilt(source, out):
    good = visible_files(kc.build(source, out).out)
    for number, part in enumerate((out / ".kencorpus").rglob("*.jsonl")):
        part.write_bytes([b"", b"\0" * 100, part.read_bytes()[:50]][number % 3])
    assert visible_files(kc.build(source, out).out) == good


def test_one_damaged_part_of_the_cache_costs_only_its_own_clips(source, out, work):
    good = visible_files(kc.build(source, out).out)
    part = min(out.glob(".kencorpus/cache/measurements-*/*"))
    lines = part.read_bytes()
    part.write_bytes(lines[:50])
    assert visible_files(kc.build(source, out).out) == good
    assert 5 < work["decode"] == 5 + lines.count(b"\n") < 10


def test_audio_that_a_build_does_not_use_is_never_published(source, out, monkeypatch):
    """Not even for a moment, when it shares a folder of the cache with audio that is used."""
    monkeypatch.setattr(AudioStore, "name", lambda store, audio_hash: f"00/{audio_hash}.wav")
    monkeypatch.setattr(folder, "tidy_audio", lambda *_: None)
    kept = kc.build(source, out, hours=0.0005).rows["kept"]
    assert len(list(out.glob("audio/00/*"))) == kept < 5


def test_a_shard_cut_in_half_is_named_and_the_good_shards_work_is_kept(source, out, work, cli):
    whole = (source / SECOND_SHARD).read_bytes()
    (source / SECOND_SHARD).write_bytes(whole[: len(whole) // 2])
    outcome = cli("build", source, "-o", out)
    assert outcome.status == 1
    assert "train_scripted_001.parquet is cut short" in outcome.err
    assert "Download it again" in outcome.err
    assert not list(out.glob("*.jsonl"))
    (source / SECOND_SHARD).write_bytes(whole)
    assert kc.build(source, out).rows["kept"] == 5
    assert work == {"decode": 5, "encode": 5}


def test_a_shard_damaged_in_its_audio_is_named_too(source, out):
    whole = (source / SECOND_SHARD).read_bytes()
    (source / SECOND_SHARD).write_bytes(whole[:4] + b"\xff" * 200 + whole[204:])
    with pytest.raises(kc.BuildRefused, match="train_scripted_001"):
        kc.build(source, out)


def test_a_changed_shard_is_noticed_even_with_its_old_time(source, out, work):
    before = manifest(kc.build(source, out).out)
    times = (source / SECOND_SHARD).stat()
    write_shard(source / SECOND_SHARD, [clip(2, audio=sound(99)), clip(3)])
    os.utime(source / SECOND_SHARD, ns=(times.st_atime_ns, times.st_mtime_ns))
    after = manifest(kc.build(source, out).out)
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, True, False, True]
    assert work == {"decode": 7, "encode": 6}


def disturb_at_first_clip(monkeypatch, disturb):
    real = scan.decode

    def decode(*arguments):
        monkeypatch.setattr(scan, "decode", real)
        disturb()
        return real(*arguments)

    monkeypatch.setattr(scan, "decode", decode)


@pytest.mark.parametrize("run", [kc.build, lambda source, out: kc.scan(source), lambda source, out: kc.audit(source)])
def test_a_shard_replaced_during_the_scan_never_pairs_texts_with_other_audio(tmp_path, out, monkeypatch, run):
    clips = [clip(number) for number in range(4)]
    shard = write_shard(tmp_path / "source/train.parquet", clips, rows_per_group=2)
    turned = write_shard(tmp_path / "turned.parquet", clips[::-1], rows_per_group=2)
    disturb_at_first_clip(monkeypatch, lambda: shutil.copy(turned, shard))
    with pytest.raises(kc.BuildRefused, match=r"train\.parquet changed while it was being read"):
        run(shard.parent, out)
    assert manifest(kc.build(shard.parent, out).out) == manifest(kc.build(shard.parent, tmp_path / "clean").out)


@pytest.mark.parametrize("compression", ["none", "snappy"])
def test_a_shard_cut_short_during_the_scan_is_named(tmp_path, out, monkeypatch, compression):
    shard = write_shard(tmp_path / "source/train.parquet", [clip(number) for number in range(4)])
    small_pages = {"use_dictionary": False, "write_batch_size": 1, "data_page_size": 1}
    pq.write_table(pq.read_table(shard), shard, compression=compression, **small_pages)
    disturb_at_first_clip(monkeypatch, lambda: os.truncate(shard, 100))
    with pytest.raises(kc.BuildRefused, match=r"train\.parquet is cut short"):
        kc.build(shard.parent, out)


def test_a_source_that_changes_between_scan_and_export_is_refused(source, out):
    corpus = kc.scan(source)
    write_shard(source / SECOND_SHARD, [clip(2, audio=sound(99)), clip(3)])
    with pytest.raises(kc.BuildRefused, match="The audio of c2 changed after it was scanned"):
        corpus.export(out)


def test_a_refused_rebuild_leaves_the_earlier_build_whole(source, out, cli):
    good = visible_files(kc.build(source, out).out)
    leak = write_shard(source / "leak.parquet", [clip(9, split="dev_test", speaker="speaker-train")])
    outcome = cli("build", source, "-o", out)
    assert outcome.status == 1
    assert all(way in outcome.err for way in ("speaker-train", "--resplit", "--speaker-overlap allow"))
    now = visible_files(out)
    assert {name: data for name, data in now.items() if not name.startswith("refused/")} == good
    assert {"refused/ledger.parquet", "refused/report.html"} <= set(now)
    leak.unlink()
    assert visible_files(kc.build(source, out).out) == good


def test_a_rebuild_removes_stale_manifests_and_spares_the_users_files(source, out):
    kc.build(source, out)
    (out / "hypotheses.jsonl").write_text("mine")
    kc.build(source / "train", out)
    assert sorted(path.name for path in out.glob("*.jsonl")) == ["hypotheses.jsonl", "train.jsonl"]


def test_two_builds_cannot_write_one_out(source, out):
    with writing_to(out), ThreadPoolExecutor(1) as other, pytest.raises(kc.KencorpusError, match="Another build"):
        other.submit(kc.build, source, out).result()
    assert kc.build(source, out).rows["kept"] == 5


def test_a_build_from_a_newer_kencorpus_is_left_alone(source, out, cli):
    record = kc.build(source, out).record
    (out / "build.json").write_text(json.dumps({**record, "format_version": 99}))
    for command in (["verify", out], ["why", out, "c0"], ["build", source, "-o", out]):
        outcome = cli(*command)
        assert (outcome.status, "newer kencorpus" in outcome.err) == (2, True)


def test_a_manifest_is_replaced_even_if_build_json_is_gone(source, out):
    kc.build(source, out, resplit=True, shares={"train": 0.5, "holdout": 0.5})
    (out / "build.json").unlink()
    rebuilt = kc.build(source, out, redraw=True)
    assert sorted(path.stem for path in rebuilt.out.glob("*.jsonl")) == ["test", "train"]


def test_a_users_own_folder_inside_out_is_never_replaced(source, out):
    kc.build(source, out, cache=out / "cache")
    for name in ("lhotse", "refused"):
        (out / name).mkdir()
    (out / "lhotse/cuts_train.jsonl.gz").write_text("mine")
    with pytest.raises(kc.KencorpusError, match="will not replace it"):
        kc.build(source, out, format="lhotse")
    kc.build(source, out)
    assert (out / "refused").is_dir()


def test_deleting_the_cache_costs_one_pass(source, out, work):
    kc.build(source, out)
    shutil.rmtree(out / ".kencorpus/cache")
    kc.build(source, out)
    assert work["decode"] == 10
