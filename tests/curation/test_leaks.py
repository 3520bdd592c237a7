"""One recording in two places, through every command that looks for it."""

import json
import shutil
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import kencorpus as kc
from kencorpus.reviews.preparation import review
from kencorpus.scanner import copies
from kencorpus.testing import assert_splits_disjoint, voice, wav_bytes
from tests.copies import RATE, WHOLE_COPIES, dithered
from tests.helpers import entries, manifest
from tests.reviews.sheets import typed


def speech(seed, seconds=2.5):
    return voice(seconds, seed, RATE)


def source(folder, **clips):
    """A list of clips, each given as its split, its samples or bytes, and its text."""
    folder.mkdir(exist_ok=True)
    lines = ["path,split,text"]
    for name, (split, audio, text) in clips.items():
        (folder / f"{name}.wav").write_bytes(audio if isinstance(audio, bytes) else wav_bytes(audio, RATE))
        lines.append(f"{name}.wav,{split},{text}")
    (folder / "list.csv").write_text("\n".join(lines))
    return folder / "list.csv"


def details(ledger, reason):
    return dict(ledger.table.filter(reason=reason).select("id", "detail").rows())


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    clips = {"own": ("train", speech(99), "peke yake")}
    for seed, (kind, copy) in enumerate(WHOLE_COPIES.items()):
        clips[f"{kind}-test"] = ("test", speech(seed), f"neno {kind}")
        clips[kind] = ("train", copy(speech(seed)), f"neno {kind}")
    clips["short-test"] = ("test", speech(20), "fupi")
    clips["around"] = ("train", np.concatenate([speech(21, 3), speech(20), speech(22)]), "kabla fupi baada")
    clips["long-test"] = ("test", speech(23, 8), "ndefu sana")
    clips["excerpt"] = ("train", speech(23, 8)[2 * RATE : 5 * RATE], "ndefu")
    clips["word"] = ("test", speech(24, 0.5), "moja")
    return source(tmp_path_factory.mktemp("leaky"), **clips)


@pytest.fixture(scope="module")
def built(leaky, tmp_path_factory):
    return kc.build(leaky, tmp_path_factory.mktemp("built") / "out")


@pytest.mark.slow
def test_a_test_clip_leaves_train_however_it_was_copied(built):
    assert entries(built, "drop") == dict.fromkeys([*WHOLE_COPIES, "around", "excerpt"], "duplicate_audio")
    assert [row["id"] for row in manifest(built.out)] == ["own"]


def test_why_names_the_other_clip_and_the_overlap(built, cli):
    told = details(built.ledger, "duplicate_audio")
    assert told["louder"] == "the same recording as louder-test in test, by its sound: all 2.5 s of it overlap"
    assert told["around"] == "from 3.0 to 5.5 s it overlaps short-test in test, by its sound"
    assert "overlaps long-test in test" in cli("why", built.out, "excerpt").out


@pytest.mark.slow
def test_audit_finds_what_build_drops_and_verify_says_what_it_compared(leaky, built):
    finding = kc.audit(leaky)["audio_overlap"]
    assert finding.status == "failed"
    assert set(finding.evidence.filter(split="train")["id"]) == set(entries(built, "drop"))
    cleared = kc.verify(built.out)["audio_overlap"]
    assert cleared.status == "passed"
    assert (
        "Only exact copies could be found for 1 clip (too short or too steady to compare by sound)" in cleared.message
    )


def test_assert_splits_disjoint_hears_a_lossy_copy(leaky, tmp_path):
    for split, name in (("train", "mp3"), ("test", "mp3-test")):
        row = {"audio_filepath": str(leaky.with_name(f"{name}.wav")), "duration": 2.5, "text": name}
        (tmp_path / f"{split}.jsonl").write_text(json.dumps(row))
    with pytest.raises(AssertionError, match="1 recording in more than one split"):
        assert_splits_disjoint(tmp_path, speakers=False)


@pytest.mark.slow
def test_a_rerun_matches_nothing_again_and_lost_fingerprints_are_made_again(leaky, built, tmp_path, monkeypatch):
    out = shutil.copytree(built.out, tmp_path / "out")
    with monkeypatch.context() as patch:
        patch.delattr(copies, "matching_pairs")
        assert kc.build(leaky, out).ledger.table.equals(built.ledger.table)
    for path in out.glob(".kencorpus/cache/fingerprints-*/*"):
        path.write_bytes(path.read_bytes()[:100])
    assert kc.build(leaky, out).ledger.table.equals(built.ledger.table)


def test_an_earlier_builds_file_matches_its_source_across_corpora_and_caches(tmp_path):
    original = wav_bytes(voice(2.5, 1))
    earlier = kc.build(source(tmp_path / "a", old=("train", original, "moja")), tmp_path / "out")
    held_out = kc.scan(source(tmp_path / "b", new=("test", original, "moja")), cache=tmp_path / "cache")
    joined = kc.concat(kc.scan(earlier.out / "train.jsonl"), held_out).curate()
    assert joined.table["id"].to_list() == ["new"]


@pytest.mark.parametrize("make", [shutil.copy, lambda file, link: link.symlink_to(file)], ids=["copy", "link"])
def test_spans_of_a_copied_file_leak_only_where_they_overlap(tmp_path, make):
    for split in ("train", "test"):
        (tmp_path / split).mkdir()
    (tmp_path / "train/s.wav").write_bytes(wav_bytes(speech(1, 12), RATE))
    make(tmp_path / "train/s.wav", tmp_path / "test/s.wav")
    rows = [
        "before,train/s.wav,0,3.7,a",
        "across,train/s.wav,3.7,4.3,b",
        "held,test/s.wav,4,8,c",
        "after,train/s.wav,8,12,d",
    ]
    (tmp_path / "list.csv").write_text("\n".join(["id,path,start,end,text", *rows]))
    ledger = kc.scan(tmp_path / "list.csv").curate().ledger
    assert details(ledger, "duplicate_audio") == {
        "across": "from 0.3 to 0.6 s it overlaps held in test, by their places in one file"
    }


@pytest.mark.slow
def test_verify_compares_the_files_of_a_build_that_has_no_fingerprints(leaky, tmp_path):
    corpus = kc.scan(leaky)
    unheard = corpus.clips.with_columns(pl.when(False).then(pl.col("sound_id", "sound_overlaps", "snr_db")))
    out = replace(corpus, clips=unheard)
    finding = kc.verify(out.export(tmp_path / "out").out)["audio_overlap"]
    assert (finding.status, finding.count) == ("failed", len(WHOLE_COPIES) + 2)


@pytest.fixture(scope="module")
def disputed(tmp_path_factory):
    return source(
        tmp_path_factory.mktemp("disputed"),
        one=("train", speech(1), "mvua inanyesha"),
        same=("train", speech(2), "Habari yako?"),
        other=("train", dithered(speech(1)), "jua linawaka"),
        again=("train", dithered(speech(2)), "habari yako"),
        held=("test", speech(3), "asubuhi njema"),
        leak=("train", dithered(speech(3)), "usiku mwema"),
    )


@pytest.mark.slow
def test_one_recording_under_two_labels_does_not_train_and_is_reviewed_together(disputed, tmp_path):
    result = kc.build(disputed, tmp_path / "out", policy="none")
    conflicts = dict.fromkeys(("one", "other"), "conflicting_labels")
    assert entries(result, "drop") == {**conflicts, "again": "duplicate_audio", "leak": "duplicate_audio"}
    assert entries(result, "flag") == dict.fromkeys(("held", "leak"), "conflicting_labels")
    assert details(result.ledger, "conflicting_labels")["one"].endswith('other in train, labelled "jua linawaka"')
    for report in (result.report, kc.audit(disputed)):
        assert report["conflicting_labels"].evidence["id"].to_list() == ["one", "other", "held", "leak"]
    offered = review(result.out, tmp_path / "review").clips["id"].to_list()
    assert abs(offered.index("one") - offered.index("other")) == abs(offered.index("held") - offered.index("leak")) == 1


@pytest.mark.parametrize(
    ("decisions", "trained"),
    [
        (["other,keep,"], ["jua linawaka"]),
        (["one,drop,"], ["jua linawaka"]),
        (["other,correct,jua kali"], ["jua kali"]),
        (["one,keep,", "other,keep,"], []),
        (["one,quarantine,"], []),
    ],
)
def test_a_reviewer_decides_between_the_labels(disputed, tmp_path, decisions, trained):
    corpus = kc.scan(disputed).curate().apply_reviews(typed(tmp_path / "review.csv", *decisions)).curate()
    assert corpus.table.filter(pl.col("id").is_in(["one", "other"]))["text"].to_list() == trained
    assert corpus.curate().ledger.table.sort(pl.all()).equals(corpus.ledger.table.sort(pl.all()))
