import json
import multiprocessing
import pickle
import shutil

import numpy as np
import polars as pl
import pytest

import kencorpus as kc
from kencorpus.errors import InputError
from kencorpus.testing import voice
from tests.helpers import manifest, sound

ROWS = [
    {"id": f"c{n}", "audio": sound(n), "text": f"Mũndũ {'a' * (n + 1)}", "split": "train" if n else "dev"}
    for n in range(4)
]


def samples(number):
    return voice(1.0, number, 16_000) / np.float32(32768)


@pytest.fixture(scope="module")
def corpus():
    return kc.scan(ROWS, language="kikuyu")


@pytest.fixture(scope="module")
def built(corpus, tmp_path_factory):
    return corpus.export(tmp_path_factory.mktemp("load") / "out").out


@pytest.fixture
def out(built, tmp_path):
    return shutil.copytree(built, tmp_path / "moved")


@pytest.mark.parametrize("audio_format", [pytest.param("wav", marks=pytest.mark.slow), "flac"])
def test_clips_have_their_audio_and_fields(corpus, audio_format, tmp_path, monkeypatch):
    corpus.export(tmp_path / "out", audio_format=audio_format).out.rename(tmp_path / "moved")
    monkeypatch.chdir(tmp_path)
    clips = kc.load("moved", "train")
    monkeypatch.chdir("/")
    for number, (clip, row) in enumerate(zip(clips, manifest(tmp_path / "moved"), strict=True), 1):
        audio = clip.pop("audio")
        assert audio.dtype == np.float32 and audio.flags.writeable and np.array_equal(audio, samples(number))
        assert clip == row
    assert clips[np.int64(-1)]["id"] == "c3" and [clip["id"] for clip in clips[::-2]] == ["c3", "c1"]


def test_splits_go_by_their_usual_names(built):
    assert kc.load(built, "dev")[0]["id"] == "c0"
    with pytest.raises(InputError, match=r"has no split 'test'\. Its splits are: train, validation"):
        kc.load(built, "test")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_hand_edits_count(out, encoding):
    first, _, third = manifest(out)
    rows = [third | {"text": "nĩ wega", "weight": 2}, first | {"offset": 0.5, "duration": 0.25}]
    (out / "train.jsonl").write_bytes(
        "\r\n\r\n".join(json.dumps(row, ensure_ascii=False) for row in rows).encode(encoding)
    )
    edited, cut = kc.load(out)
    assert (edited["id"], edited["text"], edited["weight"]) == ("c3", "nĩ wega", 2)
    assert np.array_equal(cut["audio"], samples(1)[8000:12000])


@pytest.mark.parametrize("line", ['{"text": "a"', '{"text": "a"}', '{"audio_filepath": "a.wav", "offset": "x"}'])
def test_a_bad_line_is_refused_at_once(out, line):
    with (out / "train.jsonl").open("a") as file:
        file.write(line)
    with pytest.raises(InputError, match=r"Line 4 of .*train\.jsonl cannot be read"):
        kc.load(out)


def test_a_pickle_has_no_rows_and_notices_a_change(out):
    pickled = pickle.dumps(kc.load(out)[1:])
    assert b"audio_filepath" not in pickled and [clip["id"] for clip in pickle.loads(pickled)] == ["c2", "c3"]
    (out / "train.jsonl").write_text(json.dumps(manifest(out)[0]))
    with pytest.raises(InputError, match="has changed since it was loaded"):
        pickle.loads(pickled)[0]


@pytest.mark.slow
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_reads_clips_and_does_not_hang(built, tmp_path):
    scanned, opened = kc.scan(ROWS, cache=tmp_path / "cache"), kc.open(built)
    scanned.export(tmp_path / "out")
    pl.DataFrame({"a": range(1000)}).group_by("a").len()  # so that Polars has started its threads

    def work():
        for audio in (scanned.audio("c1"), opened.audio("c1.wav"), kc.load(built)[0]["audio"]):
            assert np.array_equal(audio, samples(1))
        with pytest.raises(InputError, match="No clip has the id"):
            opened.audio("c9")

    worker = multiprocessing.get_context("fork").Process(target=work)
    worker.start()
    worker.join(60)
    worker.kill()
    assert worker.exitcode == 0


@pytest.mark.slow
@pytest.mark.parametrize("release_number", ["0.1.0", "0.2.0"])
def test_the_builds_of_earlier_releases_load(released):
    outs = [path.parent for path in released.rglob("build.json") if (path.parent / "train.jsonl").exists()]
    clips = [kc.load(out)[0] for out in outs if (out / "audio").is_dir()]
    assert clips and all(len(clip["audio"]) == pytest.approx(16_000 * clip["duration"], abs=2) for clip in clips)
