"""The assertions for users' own tests: each passes on good input and fails on bad."""

import json

import pytest

from kencorpus.normalizers import Example, Policy, policy
from kencorpus.testing.checks import (
    assert_examples_hold,
    assert_fingerprint,
    assert_labels_follow,
    assert_no_markers,
    assert_splits_disjoint,
)
from tests.helpers import sound


@pytest.fixture
def manifests(tmp_path):
    """A sound train and test manifest of one row each, with these changes to the test row."""

    def write(**changes):
        for split, more in {"train": {}, "test": changes}.items():
            row = {"audio_filepath": f"{split}.wav", "text": f"ber {split}", "speaker": split, "parent_id": split}
            (tmp_path / f"{split}.jsonl").write_text(json.dumps(row | more) + "\n")
        return tmp_path

    return write


def test_examples():
    assert_examples_hold("luo", [Example("Ber!", "ber", flags=["short_label"])])
    wrong = [Example("Ber!", "Ber"), Example("[?] a", "a"), Example("a", "a", flags=[])]
    with pytest.raises(AssertionError, match=r"(?s)3 examples.*should give 'Ber'.*should be kept.*should have \[\]"):
        assert_examples_hold("luo", wrong)
    with pytest.raises(AssertionError, match="no examples"):
        assert_examples_hold(Policy("mine", []))


def test_fingerprint():
    assert_fingerprint("luo", policy("luo").fingerprint)
    with pytest.raises(AssertionError, match=policy("luo").fingerprint):
        assert_fingerprint("luo", policy("kik").fingerprint)
    thawed = Policy("mine", [str.lower])
    with pytest.raises(AssertionError, match="Python function"):
        assert_fingerprint(thawed, thawed.fingerprint)


def test_labels_follow(manifests):
    assert_labels_follow(manifests(raw_text="Ber, test!"), "luo")
    for changes in ({"text": "Ber"}, {"raw_text": "other"}, {"raw_text": "ber test [?]"}):
        with pytest.raises(AssertionError, match=r"test\.jsonl row 1"):
            assert_labels_follow(manifests(**changes), "luo")


def test_markers(manifests):
    assert_no_markers(manifests(text="cs mar bank", raw_text="CS mar [cs]bank[cs]"))
    for changes in ({"text": "a [CS]b"}, {"text": "a <unk>"}, {"text": "cs bank cs", "raw_text": "[cs]bank[cs]"}):
        with pytest.raises(AssertionError, match="A marker is left in 1 row"):
            assert_no_markers(manifests(**changes))
    with pytest.raises(AssertionError, match="cs mar"):
        assert_no_markers(manifests(text="cs mar bank"), forbidden=["cs"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"speaker": "Train"}, "speaker_overlap: Found 1 speaker"),
        ({"audio_filepath": "x/../train.wav"}, "audio_overlap: Found 1 recording"),
        ({"parent_id": "train"}, "audio_overlap: Found 1 recording"),
        ({"text": "ber train"}, "text_overlap: Found 1 held-out label"),
        ({"speaker": None}, "There is no speaker id on 1 clip"),
        ({"audio_filepath": None}, "cannot be checked: there is no audio file"),
    ],
)
def test_splits_that_overlap_or_might(manifests, changes, message):
    with pytest.raises(AssertionError, match=message):
        assert_splits_disjoint(manifests(**changes), texts=True)


def test_one_recording_under_two_names(manifests, tmp_path):
    (tmp_path / "train.wav").write_bytes(sound(0))
    (tmp_path / "test.wav").write_bytes(sound(1))
    assert_splits_disjoint(manifests())
    (tmp_path / "test.wav").write_bytes(sound(0))
    with pytest.raises(AssertionError, match="audio_overlap: Found 1 recording"):
        assert_splits_disjoint(manifests())


def test_disjoint_splits(manifests):
    assert_splits_disjoint(manifests(text="ber train"))
    assert_splits_disjoint(manifests(speaker=None), speakers=False)


def test_nothing_to_check_is_a_failure(manifests, tmp_path):
    with pytest.raises(AssertionError, match="no manifest"):
        assert_no_markers(tmp_path)
    with pytest.raises(AssertionError, match="Only one split"):
        assert_splits_disjoint([manifests() / "test.jsonl"])
