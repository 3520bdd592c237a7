import json
import os
from pathlib import Path

import pytest
import soundfile

import kencorpus
from kencorpus.base.files import sha256_of
from kencorpus.errors import CheckFailed, InputError
from kencorpus.models import evaluate, promote, transcribe
from kencorpus.scoring import score
from tests.models.parrot import read_split, rows, write_manifest, write_model

pytestmark = pytest.mark.usefixtures("workshop")


def test_the_report_has_the_score_and_what_it_rests_on(cli):
    write_model(Path("half"), {1600: "Moja, tatu"})
    report = cli("evaluate", "data/test.jsonl", "--model", "half", "-o", "scores", "--json").json
    assert report == json.loads(Path("scores/report.json").read_text())
    assert (report["wer"], report["rows"], report["split"]) == (0.5, 4, "test")
    assert report["label_policy"] == "generic/standard-v3"
    assert report["manifest_sha256"] == sha256_of("data/test.jsonl")
    assert report["real_time_factor"] == pytest.approx(report["elapsed_seconds"] / 0.4)
    assert (report["streamed"], report["first_token_delay"]) == (False, None)
    assert score("data/test.jsonl", "scores/hypotheses.jsonl").wer == 0.5
    assert "evaluation number 2 on" in cli("evaluate", "data", "--model", "half", "-o", "scores").out


def test_spans_with_no_ids_are_scored_apart():
    spans = [(0.0, 0.02, "moja"), (0.02, 0.05, "mbili")]
    listed = [{"audio_filepath": "test0.wav", "offset": at, "duration": n, "text": text} for at, n, text in spans]
    write_manifest(Path("data/spans.jsonl"), listed)
    assert evaluate("data/spans.jsonl", write_model(Path("model"), {320: "moja", 800: "mbili"}), "out").score.wer == 0
    assert score("data/spans.jsonl", "out/hypotheses.jsonl").wer == 0


def test_the_spans_of_a_compressed_recording_do_not_each_decode_it():
    samples = soundfile.read("data/test0.wav", dtype="float32")[0]
    soundfile.write("data/long.flac", samples, 16_000)
    listed = [{"audio_filepath": "long.flac", "offset": at, "duration": 0.05} for at in (0.05, 0.0)]
    clips = read_split(write_manifest(Path("data/spans.jsonl"), listed), "test").clips
    Path("data/long.flac").unlink()
    assert [clip.samples().tolist() for clip in clips] == [samples[800:].tolist(), samples[:800].tolist()]


def test_a_silent_clip_is_scored_like_any_other():
    soundfile.write("data/test0.wav", [0.0] * 1600, 16_000)
    assert evaluate("data", "base", "out").report["rows"] == 4


def test_looks_are_counted_by_recordings_not_by_names_or_labels():
    write_manifest(Path("data/relabelled.jsonl"), rows("test", text="tatu")[::-1])
    looks = [evaluate(f"data/{name}.jsonl", "base", "out") for name in ("test", "validation", "relabelled", "test")]
    assert [look.report["consultations"] for look in looks] == [1, 1, 2, 3]


def test_looks_at_a_read_only_folder_are_counted_at_home(monkeypatch, tmp_path):
    monkeypatch.delenv("KENCORPUS_HOME")
    monkeypatch.setattr(os.path, "expanduser", lambda path: str(path).replace("~", str(tmp_path / "home")))
    Path("data/consultations.jsonl").mkdir()  # which even root cannot write to
    assert [evaluate("data", "base", "out").report["consultations"] for _ in range(2)] == [1, 2]
    assert len(Path("home/.kencorpus/consultations.jsonl").read_text().splitlines()) == 2


@pytest.mark.slow
def test_looks_go_on_in_another_build_and_the_card_has_them_all(monkeypatch):
    listed = rows("test", 80, samples=4000)
    write_manifest(Path("data/test.jsonl"), listed)
    kencorpus.build("data", "first", language="swahili", workers=1)
    write_manifest(Path("data/test.jsonl"), listed[5:])
    kencorpus.build("data", "second", language="swahili", audio_format="flac", workers=1)
    looks = [evaluate(name, "base", f"{name}-scores").report["consultations"] for name in ("first", "second", "data")]
    assert looks == [1, 2, 3]
    assert evaluate("first/train.jsonl", "base", "other").report["consultations"] == 1
    card = promote("first-scores", "champions").champion / "README.md"
    assert "| Evaluations on these recordings | 3 |" in card.read_text("utf-8")
    monkeypatch.setenv("KENCORPUS_HOME", "a-colleagues-home")
    assert evaluate("second", "base", "again").report["consultations"] == 3  # the two that its own log knows, and this


def test_each_context_has_a_folder_and_none_goes_stale():
    result = evaluate("data", "base", "out", contexts=["56,13", "56,3"])
    assert [one["folder"] for one in result.report["passes"]] == [".", "context-56-3"]
    assert json.loads(Path("out/context-56-3/report.json").read_text())["context"] == [56, 3]
    evaluate("data", "base", "out")
    assert not Path("out/context-56-3").exists()


@pytest.mark.slow
def test_a_changed_file_is_never_replaced_and_a_foreign_one_stays():
    evaluate("data", "base", "out", contexts=["56,13", "56,3"])
    Path("out/context-56-3/notes.txt").write_text("mine")
    evaluate("data", "base", "out")
    assert [path.name for path in Path("out/context-56-3").iterdir()] == ["notes.txt"]
    Path("out/hypotheses.jsonl").write_text("edited")
    with pytest.raises(InputError, match="would be lost"):
        evaluate("data", "base", "out")
    assert Path("out/hypotheses.jsonl").read_text() == "edited"


@pytest.mark.slow
def test_faults_show_before_any_look_is_counted():
    with pytest.raises(InputError, match="will not be overwritten"):
        evaluate("data", "base", "data")
    with pytest.raises(InputError, match="Cannot slice"):
        evaluate("data", "base", "out", by="height")
    with pytest.raises(InputError, match="no model at"):
        evaluate("data", "models/gone.nemo", "out")
    Path("data/test2.wav").unlink()
    with pytest.raises(CheckFailed, match="test2"):
        evaluate("data", "base", "out")
    assert not Path("data/consultations.jsonl").exists()


def test_transcribe_goes_on_past_a_bad_file(cli):
    write_model(Path("model"), {1600: "moja"})
    Path("data/._test0.wav").write_text("a resource fork")
    Path("data/test1.wav").write_text("not audio")
    outcome = cli("transcribe", "data", "--model", "model")
    assert outcome.status == 1
    assert outcome.out.splitlines()[:2] == [f"{Path('data', f'test{index}.wav')}\tmoja" for index in (0, 2)]
    assert len(outcome.out.splitlines()) == 11
    assert "test1.wav" in outcome.err


def test_transcribe_takes_whatever_a_build_reads():
    Path("field").mkdir()
    for name, kind in (("a.aiff", "AIFF"), ("b.SPH", "NIST")):
        soundfile.write(f"field/{name}", *soundfile.read("data/test0.wav"), format=kind)
    heard = transcribe("field", write_model(Path("model"), {1600: "moja"}))
    assert [(Path(clip.id).name, clip.pred_text) for clip in heard] == [("a.aiff", "moja"), ("b.SPH", "moja")]


@pytest.mark.slow
def test_transcribe_replaces_only_its_own_output(cli):
    write_model(Path("model"), {1600: "moja mbili"})
    for _ in range(2):
        assert cli("transcribe", "data/test.jsonl", "--model", "model", "-o", "heard.jsonl").status == 0
    assert score("data/test.jsonl", "heard.jsonl").wer == 0
    assert cli("transcribe", "data/test.jsonl", "--model", "model", "-o", "data/test.jsonl").status == 2
