"""The default aligner on real speech. benchmarks/alignment.py measures the same on all of it."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from benchmarks import alignment as bench
from kencorpus.alignment.context import device
from kencorpus.alignment.pretrained import find_aligner, load_model
from tests.doc_examples import run_page


@pytest.fixture(scope="module")
def clips(real_data):
    return bench.read_clips(real_data / "swahili-radio")[::4]


@pytest.fixture(scope="module")
def timed(clips, tmp_path_factory):
    with bench.hearing_each_window_once():
        model = load_model(find_aligner(), device(tmp_path_factory.mktemp("locks")))
        yield [bench.timed_alone(samples, text, model) for samples, text in clips[:40]]


@pytest.fixture(scope="module")
def recording(timed):
    return bench.join(timed[:20])


def cut(folder, name, recording, timed):
    transcript = bench.TRANSCRIPTS[name](recording.clips, bench.join(timed[20:]).clips)
    return bench.measure_cutting(folder, [recording], [transcript])


@pytest.mark.parametrize(
    ("name", "least_kept"),
    [
        ("its own", 0.95),
        ("one word written as digits", 0.95),
        ("one word written as [?]", 0.9),
        ("only the first half", 0.35),
        ("only the last half", 0.35),
        ("one clip's words missing", 0.75),
        ("one clip's words added", 0.75),
        ("three clips' words replaced", 0.65),
    ],
)
def test_good_speech_comes_back_and_no_piece_is_wrong(tmp_path, recording, timed, name, least_kept):
    tally = cut(tmp_path, name, recording, timed)
    assert 60 <= tally["seconds"] <= 90
    assert tally["kept_seconds"] >= least_kept * tally["seconds"]
    assert (tally["wrong_pieces"], tally["words_in_place"]) == (0, tally["words"])


def test_anothers_transcript_yields_no_piece(tmp_path, recording, timed):
    tally = cut(tmp_path, "another recording's", recording, timed)
    assert (tally["pieces"], tally["mismatched_seconds"]) == (0, pytest.approx(recording.seconds))


def test_swapped_transcripts_are_flagged(tmp_path, clips, timed):
    tally = bench.measure_label_check(tmp_path / "source", clips[:40], seed=0)
    assert (tally["found"], tally["swapped"]) == (4, 4)
    assert tally["false_alarms"] <= 1


def test_the_page_runs(tmp_path, monkeypatch, cli, clips, recording):
    monkeypatch.chdir(tmp_path)
    words = [word for clip in recording.clips for word in clip]
    sounds, texts = zip(*clips[20:30], strict=True)
    texts = [" ".join(word.text for word in words), texts[1], texts[0], *texts[2:]]
    bench.write_source(Path("Kalenjin"), [recording.samples, *sounds], texts)
    shutil.move("Kalenjin/0.wav", "Kalenjin/story.wav")
    listed = pl.read_csv("Kalenjin/metadata.csv")
    listed.with_columns(pl.col("path").replace("0.wav", "story.wav")).write_csv("Kalenjin/metadata.csv")
    lines = [f"story 1 {max(word.middle - 0.05, 0):.2f} 0.1 {word.text}\n" for word in words]
    Path("words.ctm").write_text("".join(lines), encoding="utf-8")
    in_this_process = {'scan("Kalenjin/"': 'scan("Kalenjin/", workers=1', " Kalenjin/ ": " Kalenjin/ --workers 1 "}

    assert run_page("docs/reference/alignment.md", cli, in_this_process) >= 5

    assert set(pl.read_ndjson("checked/train.jsonl")["id"]).isdisjoint({"1", "2"})
