import json

import numpy as np
import pytest

import kencorpus as kc
from kencorpus.audio import load
from kencorpus.testing import make_corpus
from tests.helpers import audio_folder, entries, manifest, sound


def write_manifest(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    usual = {"audio_filepath": "long.wav", "text": "habari yako", "lang": "sw-KE"}
    path.write_text("".join(json.dumps(usual | row) + "\n" for row in rows), encoding="utf-8")
    return path


def test_offset_and_duration_mean_what_they_mean_to_nemo(tmp_path):
    audio_folder(tmp_path, "short.wav")
    (tmp_path / "long.wav").write_bytes(sound(9, seconds=4))
    source = write_manifest(
        tmp_path / "train.json",
        {"id": "whole", "audio_filepath": "short.wav", "duration": 0.2},
        {"id": "from_zero", "offset": 0, "duration": 0.5},
        {"id": "slice", "offset": 0.3, "duration": 1.0, "sampling_rate": 16000},
        {"id": "to_end", "offset": 2.5},
        {"id": "rounded", "offset": 3, "duration": 1.05},
        {"id": "overshoots", "offset": 3.2, "duration": 2},
        {"id": "past_end", "offset": 7, "duration": 1},
        {"id": "negative", "offset": -1, "duration": 1},
    )
    build = kc.build(source, tmp_path / "out")
    rows = {row["id"]: row for row in manifest(build.out)}
    durations = {"whole": 1, "from_zero": 0.5, "slice": 1, "to_end": 1.5, "rounded": 1}
    assert {name: row["duration"] for name, row in rows.items()} == durations
    assert np.array_equal(load(build.out / rows["slice"]["audio_filepath"]), load(tmp_path / "long.wav")[4800:20800])
    assert not {"offset", "sampling_rate"} & rows["slice"].keys() and rows["slice"]["language"] == "unknown"
    # NeMo would clip the first in silence, though its label then has words that the audio lacks.
    faults = {"overshoots": "truncated_audio", "past_end": "truncated_audio", "negative": "malformed_row"}
    assert entries(build, "drop") == faults


def test_rows_that_nemo_skips_are_not_trained_on(tmp_path):
    audio_folder(tmp_path, *(f"{n}.wav" for n in range(5)))
    marks = [
        {"_skipme": False},
        {"validation_status": "pass"},
        {"_skipme": ""},
        {"_skipme": "low snr"},
        {"validation_status": "fail"},
    ]
    source = write_manifest(tmp_path / "m.jsonl", *({"audio_filepath": f"{n}.wav", **marks[n]} for n in range(5)))
    build = kc.build(source, tmp_path / "out")
    assert [row["id"] for row in manifest(build.out)] == ["0", "1", "2"]
    assert entries(build, "drop").keys() == {"3", "4"}


@pytest.mark.parametrize("by_folder", [False, True])
def test_several_manifests_are_several_splits(tmp_path, by_folder):
    (tmp_path / "long.wav").write_bytes(sound(9, seconds=4))
    spans = {"train_manifest.json": [0, 1, 3], "dev_manifest.json": [2], "test_manifest.json": [3]}
    files = [write_manifest(tmp_path / name, *({"offset": at, "duration": 1} for at in spans[name])) for name in spans]
    build = kc.build(tmp_path if by_folder else files, tmp_path / "out")
    assert [len(manifest(build.out, split)) for split in ("train", "validation", "test")] == [2, 1, 1]
    assert build.ledger.table.filter(action="drop").select("reason", "split").rows() == [("duplicate_audio", "train")]


def test_an_earlier_build_is_a_source_that_gives_the_same_rows(tmp_path):
    first = kc.build(make_corpus(tmp_path / "Kalenjin", 12), tmp_path / "first", format="audiofolder")
    moved = first.out.rename(tmp_path / "moved")
    second = kc.build(moved, tmp_path / "second")
    for split in ("train", "validation", "test"):
        for before, after in zip(manifest(moved, split), manifest(second.out, split), strict=True):
            assert np.array_equal(
                load(moved / before.pop("audio_filepath")), load(second.out / after.pop("audio_filepath"))
            )
            assert before == after
    relabelled = manifest(kc.build(moved, tmp_path / "second", policy="none").out)
    assert all(row["text"] == row["raw_text"] for row in relabelled)
