import shutil
import threading
from collections import Counter

import pytest
from huggingface_hub import constants

import kencorpus as kc
from kencorpus.base.hub import RETRY_OPTIONS
from kencorpus.sources.reader import read_sources
from kencorpus.testing import make_clips, write_anv, write_shard
from tests.helpers import clip, manifest, visible_files
from tests.sources.mock_hub import DATASET, TOKEN

ADDRESS = f"hf://datasets/{DATASET}"
PAUSES = [1, 2, 4, 8, 16, 30]
SECOND_SHARD = "train/scripted/audios/train_scripted_001.parquet"


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    clips = make_clips(24, ["base64_audio", "truncated_audio"], seconds=2)
    return write_anv(tmp_path_factory.mktemp("hub") / "corpus", clips, rows_per_shard=9, rows_per_group=3)


@pytest.fixture(scope="module")
def expected(tree, tmp_path_factory):
    return data_of(kc.build(tree, tmp_path_factory.mktemp("local")).out)


def data_of(out):
    return {
        name: data for name, data in visible_files(out).items() if name.endswith((".jsonl", ".wav", "ledger.parquet"))
    }


def shard_bytes(tree):
    return sum(path.stat().st_size for path in tree.rglob("*.parquet"))


def is_audio_request(seen):
    return seen.kind == "storage" and seen.span[1] - seen.span[0] > 100_000


@pytest.mark.slow
def test_a_build_equals_the_local_one_in_one_pass_and_few_requests(hub, tree, expected, tmp_path):
    hub.publish(tree)
    assert data_of(kc.build(ADDRESS, tmp_path / "out").out) == expected
    shards, row_groups = 4, 10
    assert hub.shard_bytes_sent < shard_bytes(tree) + shards * 70_000  # each footer is asked for as 64 kB
    assert hub.count("storage") <= shards + 2 * row_groups
    assert Counter(seen.path for seen in hub.requests if seen.kind == "resolve")[SECOND_SHARD] == 1
    assert not list(tmp_path.rglob("train_scripted*")) and not (tmp_path / "hf").exists()


@pytest.mark.slow
def test_workers_read_a_gated_dataset_and_the_token_goes_only_to_the_hub(hub, tree, expected, tmp_path, cli):
    hub.publish(tree)
    hub.gated = True
    outcome = cli("build", ADDRESS, "-o", tmp_path / "out", "--workers", 2)
    assert data_of(tmp_path / "out") == expected
    assert {(seen.kind == "storage", seen.token) for seen in hub.requests} == {(True, None), (False, TOKEN)}
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    clips = kc.Ledger.read(tmp_path / "out").clips.write_json()
    for secret in (TOKEN, "signature="):
        assert secret.encode() not in written and secret not in outcome.out + outcome.err + clips


@pytest.mark.parametrize(("token", "cause"), [("", "no token was found"), ("hf_other", "your token has no access")])
def test_a_gated_dataset_is_explained_after_one_refusal(hub, tree, tmp_path, cli, monkeypatch, token, cause):
    hub.publish(tree)
    hub.gated = True
    monkeypatch.setenv("HF_TOKEN", token)
    outcome = cli("build", ADDRESS, "-o", tmp_path / "out")
    assert outcome.status == 2
    assert f"{DATASET} is gated, and {cause}" in outcome.err and "hf auth login" in outcome.err
    assert hub.count("resolve") == 1 and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://datasets/owner/other", "There is no dataset owner/other, or it is private"),
        (f"{ADDRESS}@nope", "has no such revision"),
        (f"{ADDRESS}/Train", "has no such folder"),
        (f"{ADDRESS}/train/scripted/files", "holds no parquet shards"),
        (f"hf://{DATASET}", "is not the address of a dataset"),
        ("hf://datasets/owner", "hf://datasets/OWNER/NAME"),
    ],
)
def test_a_wrong_address_is_explained(hub, tree, tmp_path, cli, address, message):
    hub.publish(tree)
    outcome = cli("build", address, "-o", tmp_path / "out")
    assert outcome.status == 2 and message in outcome.err and not hub.pauses


def test_offline_mode_is_explained(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(kc.KencorpusError, match="HF_HUB_OFFLINE"):
        read_sources(ADDRESS)


@pytest.mark.slow
def test_passing_faults_are_retried_and_a_cut_reply_goes_on_where_it_was(hub, tree, expected, tmp_path):
    hub.publish(tree)
    limited = (429, {"RateLimit": '"resolvers";r=0;t=55'})
    faults = {"info": [(503, {})], "resolve": [limited], "audio": ["cut"] * 9}

    def mishap(seen):
        waiting = faults.get("audio" if is_audio_request(seen) else seen.kind)
        return waiting.pop(0) if waiting else None

    hub.mishap = mishap
    assert data_of(kc.build(ADDRESS, tmp_path / "out").out) == expected
    assert hub.pauses == [1, 56]
    assert hub.shard_bytes_sent < shard_bytes(tree) * 1.1


def test_an_expired_address_is_asked_for_again(hub, tree, tmp_path):
    hub.publish(tree)
    corpus = kc.scan(f"{ADDRESS}/dev")
    hub.signature = "second"
    assert corpus.export(tmp_path / "out").rows["kept"] == 4


@pytest.mark.slow
def test_retries_are_bounded_and_the_rerun_fetches_only_what_is_left(hub, tree, expected, tmp_path, cli, caplog):
    hub.publish(tree)
    served = []

    def fail_after_six(seen):
        served.extend([seen] * is_audio_request(seen))
        return (503, {}) if len(served) > 6 else None

    hub.mishap = fail_after_six
    outcome = cli("build", ADDRESS, "-o", tmp_path / "out")
    assert outcome.status == 2 and "HTTP 503" in outcome.err and "Finished work is kept" in outcome.err
    assert hub.pauses == PAUSES and not list((tmp_path / "out").glob("*.jsonl"))
    assert "/blobs/" in caplog.text and "signature" not in caplog.text
    hub.mishap, hub.requests = lambda seen: None, []
    assert data_of(kc.build(ADDRESS, tmp_path / "out").out) == expected
    assert sum(map(is_audio_request, hub.requests)) == 10 - 6


def test_a_connection_that_keeps_failing_is_given_up(hub):
    hub.mishap = lambda seen: "hang up"
    with pytest.raises(kc.KencorpusError, match="connection to the hub keeps failing"):
        read_sources(ADDRESS)
    assert len(hub.requests) == len(PAUSES) + 1


@pytest.mark.slow
@pytest.mark.parametrize("stalled", [1, 2, 3])
def test_a_listing_that_stalls_times_out_and_is_asked_for_again(hub, tree, monkeypatch, stalled):
    """The requests are for the commit, the first page of files and the second."""
    hub.publish(tree)
    monkeypatch.setitem(RETRY_OPTIONS, "timeout", 0.5)
    done = threading.Event()
    hub.mishap = lambda seen: len(hub.requests) == stalled and done.wait(60) and "hang up"
    rows = read_sources(ADDRESS).rows
    done.set()
    assert rows.height == read_sources(tree).rows.height
    assert hub.pauses[0] == 1 and hub.requests[stalled].kind == hub.requests[stalled - 1].kind


def test_a_server_that_ignores_ranges_is_not_believed(hub, tree):
    hub.publish(tree)
    hub.mishap = lambda seen: "whole"
    with pytest.raises(kc.KencorpusError, match="did not send the part"):
        read_sources(ADDRESS)


@pytest.mark.slow
def test_a_build_keeps_to_one_commit_and_the_next_fetches_only_what_changed(hub, tree, expected, tmp_path):
    first, changed = hub.publish(tree), shutil.copytree(tree, tmp_path / "changed")
    write_shard(changed / SECOND_SHARD, [clip(n, audio=make_clips(3, seed=9)[n].audio) for n in range(3)])
    hub.mishap = lambda seen: seen.kind == "tree" and hub.publish(changed) and None
    build = kc.build(ADDRESS, tmp_path / "out")
    assert data_of(build.out) == expected
    assert build.record["settings"]["sources"] == [f"{ADDRESS}@{first}"]
    hub.requests = []
    assert "c2" in {row["id"] for row in manifest(kc.build(ADDRESS, tmp_path / "out").out)}
    assert {seen.path for seen in hub.requests if is_audio_request(seen)} == {SECOND_SHARD}


@pytest.mark.parametrize(
    "part", ["dev_test", "dev_test/scripted/audios/", "dev_test/scripted/audios/dev_test_scripted_000.parquet"]
)
def test_a_revision_and_a_part_can_be_named(hub, tree, part):
    hub.publish(tree, "refs/convert/parquet")
    rows = read_sources(f"{ADDRESS}@refs/convert/parquet/{part}").rows
    assert sorted(rows.select("split", "dialect").rows()) == [("test", "Kipsigis")] * 2 + [("test", "Nandi")] * 2


def test_flat_shards_in_several_languages(hub, tmp_path):
    for code, language in (("kln", "Kalenjin"), ("luo", "Dholuo")):
        write_shard(tmp_path / f"repo/{code}/a #1?/test-00000-of-00001.parquet", [clip(0, split="")], language)
    hub.publish(tmp_path / "repo")
    assert read_sources(ADDRESS).rows["language"].to_list() == ["kalenjin", "dholuo"]
    hub.requests.clear()
    assert kc.scan(ADDRESS, language="luo").table.select("split", "duration").rows() == [("test", 1.0)]
    assert not any(seen.path.startswith("kln") for seen in hub.requests)


@pytest.mark.parametrize("kept_bytes", [0, 200_000])
def test_a_damaged_shard_is_named_and_refuses_the_build(hub, tree, tmp_path, cli, kept_bytes):
    shard = shutil.copytree(tree, tmp_path / "damaged") / SECOND_SHARD
    shard.write_bytes(shard.read_bytes()[:kept_bytes])
    hub.publish(tmp_path / "damaged")
    outcome = cli("build", ADDRESS, "-o", tmp_path / "out")
    assert outcome.status == 1 and f"{SECOND_SHARD} is damaged on the hub" in outcome.err
