import base64
import shutil

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.audits import leakage
from kencorpus.corpus.audit import audit
from kencorpus.testing import encoded, make_corpus, voice, wav_bytes, write_anv, write_shard
from tests.audits.makers import audit_of, outcome, write_manifest
from tests.helpers import clip, corpus_of


def test_one_sentence_two_speakers_two_splits():
    texts = ["Ber, ahinya!", "ber ahinya", "BER AHINYA."]
    report = audit_of(raw_text=texts, speaker=["a", "b", "b"], split=["train", "test", "test"])
    assert outcome(report, "text_overlap") == ("warning", 1)
    assert outcome(report, "speaker_overlap") == ("passed", 0)
    assert report["text_overlap"].evidence["id"].to_list() == ["c1", "c2"]


def test_empty_labels_are_no_overlap_and_held_out_splits_are_compared_too():
    report = audit_of(
        raw_text=["[pause]", "a b", None, "c d", "c d"], split=["train"] * 2 + ["test"] * 2 + ["validation"]
    )
    assert outcome(report, "text_overlap") == ("passed", 0)
    assert outcome(report, "held_out_text_overlap") == ("warning", 1)


@pytest.mark.parametrize("disguise", [lambda s: base64.b64encode(wav_bytes(s)), lambda s: encoded(s, "flac")])
def test_one_recording_in_two_containers(tmp_path, disguise):
    samples = voice(0.5)
    clips = [clip(0, audio=wav_bytes(samples)), clip(1, audio=disguise(samples), split="dev_test"), clip(2)]
    report = audit(write_anv(tmp_path, clips))
    assert outcome(report, "audio_overlap") == ("failed", 1)
    assert report["audio_overlap"].evidence["id"].to_list() == ["c0", "c1"]
    with pytest.raises(kc.CheckFailed, match="audio_overlap"):
        report.raise_on_failure()


@pytest.mark.parametrize("speakers", [[None, None, None], ["a", "b", None]])
def test_missing_speaker_ids_never_pass(speakers):
    assert audit_of(speaker=speakers, split=["train", "test", "test"])["speaker_overlap"].status == "not_checked"


def test_a_speaker_in_scripted_train_and_unscripted_test(tmp_path, cli):
    clips = [clip(0, speaker="a"), clip(1, speaker="a", split="dev_test", type="unscripted")]
    result = cli("audit", write_anv(tmp_path, clips), "--json")
    found = {finding["code"]: (finding["status"], finding["count"]) for finding in result.json["findings"]}
    assert (result.status, found["speaker_overlap"]) == (1, ("failed", 1))


@pytest.mark.slow
def test_an_allowed_overlap_stays_visible(tmp_path):
    built = kc.build(make_corpus(tmp_path / "in", 12, ["shared_speaker"]), tmp_path / "out", speaker_overlap="allow")
    assert "speaker_overlap" in repr(built)
    assert "The build allowed this" in (built.out / "report.html").read_text(encoding="utf-8")
    assert outcome(audit(built.out), "speaker_overlap") == ("failed", 1)


def test_the_report_of_a_refused_build_shows_a_speaker_who_leaks_only_through_a_long_clip():
    corpus = corpus_of(speaker=["a", "b", "a"], split=["train", "train", "test"], duration=[60.0, 2.0, 2.0])
    refused, mended = corpus.draft(), corpus.drop(mine=pl.col("duration") > 50).draft()
    assert (bool(refused.refusal), refused.report["speaker_overlap"].status) == (True, "failed")
    assert (mended.refusal, mended.report["speaker_overlap"].status) == (None, "passed")


@pytest.mark.slow
def test_test_rows_in_a_validation_file(tmp_path):
    held_out = clip(2, split="dev_test")
    write_shard(tmp_path / "in/train-00000-of-00001.parquet", [clip(0)])
    write_shard(tmp_path / "in/validation-00000-of-00001.parquet", [clip(1, split="dev"), held_out])
    write_shard(tmp_path / "in/test-00000-of-00001.parquet", [held_out])
    leak = audit(tmp_path / "in")["source_split_leak"]
    assert (leak.status, leak.evidence.select("source_split", "sits_in").rows()) == (
        "failed",
        [("dev_test", "validation")],
    )
    assert kc.build(tmp_path / "in", tmp_path / "out").report["source_split_leak"].status == "passed"


@pytest.mark.parametrize("key", ["split", "source_split"])
def test_test_rows_in_a_validation_manifest(tmp_path, key):
    shared = {key: "dev_test", "audio_filepath": "t.wav"}
    validation = write_manifest(tmp_path / "validation.jsonl", {key: "dev"}, shared)
    both = audit([validation, write_manifest(tmp_path / "test.jsonl", shared)])
    assert outcome(both, "source_split_leak") == outcome(both, "audio_overlap") == ("failed", 1)
    assert outcome(audit(validation), "source_split_leak") == ("failed", 1)


def test_manifests_that_name_no_source_split_do_not_pass_that_check(tmp_path):
    assert audit(write_manifest(tmp_path / "train.jsonl", {}))["source_split_leak"].status == "not_checked"


@pytest.mark.slow
def test_a_resplit_is_no_leak_wherever_its_manifests_are(tmp_path):
    built = kc.build(make_corpus(tmp_path / "in", 12), tmp_path / "out", resplit=True, seed=1)
    train = built.ledger.outcomes.filter(split="train")
    assert train.filter(pl.col("source_split") != "train").height
    copies = [shutil.copy(path, tmp_path) for path in built.manifests.values()]
    for report in (built.report, audit(built.out), audit(built.manifests["train"]), audit(copies)):
        assert report["source_split_leak"].status == "passed"
    assert audit(copies[0])["source_split_leak"].status == "warning"


@pytest.mark.parametrize(
    ("in_train", "in_test", "expected"),
    [
        ({"audio_filepath": "../wavs/a.wav"}, {"audio_filepath": "..\\wavs\\.\\a.wav"}, ("failed", 1)),
        ({"audio_filepath": "/data/a.wav"}, {"audio_filepath": "/data/a.wav"}, ("failed", 1)),
        ({"audio_filepath": "a.wav"}, {"audio_filepath": "a.wav"}, ("not_checked", 0)),
        ({"audio_filepath": "/a.wav", "offset": 0}, {"audio_filepath": "/a.wav", "offset": 1}, ("failed", 1)),
        ({"audio_filepath": "/a.wav", "offset": 0}, {"audio_filepath": "/a.wav", "offset": 2}, ("not_checked", 0)),
    ],
)
def test_the_same_path_is_an_overlap_without_the_audio(tmp_path, in_train, in_test, expected):
    files = [
        write_manifest(tmp_path / "train/list.json", in_train),
        write_manifest(tmp_path / "test/list.json", in_test),
    ]
    assert outcome(audit(files), "audio_overlap") == expected


def test_a_piece_overlaps_with_the_recording_that_it_was_cut_from():
    table = {"id": ["a-001", "b"], "split": ["train", "test"], "audio_hash": ["p", "w"], "parent_hash": ["w", None]}
    assert leakage.audio_overlap(pl.DataFrame(table)).count == 1


@pytest.mark.slow
def test_english_digits_share_all_six_speakers(real_data, cli):
    result = cli("audit", real_data / "english-digits", "--json")
    found = {finding["code"]: finding["count"] for finding in result.json["findings"]}
    assert (result.status, found["speaker_overlap"], found["text_overlap"], found["sample_rates"]) == (1, 6, 10, 1500)


def test_a_stray_row_in_test_does_not_pass_for_a_new_draw(tmp_path):
    validation = write_manifest(tmp_path / "validation.jsonl", *[{"split": "dev"}, {"split": "dev_test"}] * 10)
    test = write_manifest(tmp_path / "test.jsonl", *[{"split": "dev_test"}] * 20, {"split": "dev"})
    assert outcome(audit([validation, test]), "source_split_leak") == ("failed", 10)


def test_a_split_with_no_labels_does_not_pass_for_sharing_none():
    assert audit_of(raw_text=["a b", None], split=["train", "test"])["text_overlap"].status == "not_checked"


@pytest.mark.parametrize(("path", "expected"), [("x.wav", ("not_checked", 0)), ("../a/x.wav", ("failed", 1))])
def test_the_path_of_absent_audio_starts_at_its_own_manifest(tmp_path, path, expected):
    train = write_manifest(tmp_path / "a/train.jsonl", {"audio_filepath": "x.wav"})
    test = write_manifest(tmp_path / "b/test.jsonl", {"audio_filepath": path})
    assert outcome(audit([train, test]), "audio_overlap") == expected
