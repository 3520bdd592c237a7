import json
import shutil
from pathlib import Path

import pytest
import soundfile

from kencorpus.base.files import sha256_of
from kencorpus.errors import CheckFailed, InputError, KencorpusError
from kencorpus.models import evaluate, finetune, preflight
from kencorpus.models.lineage import Lineage
from kencorpus.models.runs import Run
from kencorpus.testing import voice, wav_bytes
from tests.models import parrot
from tests.models.parrot import rows, write_manifest

pytestmark = pytest.mark.usefixtures("workshop")


@pytest.fixture
def interrupted(workshop, monkeypatch):
    def stop(self, run, destination):
        destination.mkdir()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KencorpusError, match="again to resume"):
        patch.setattr(parrot.Training, "train", stop)
        finetune("data", "base", "run", steps=50)


def second_corpus(**changes):
    for split in ("train", "validation", "test"):
        write_manifest(Path(f"more/{split}.jsonl"), changes.get(split) or rows(f"new-{split}"))
    return "more"


def test_a_run_records_what_it_was_made_from(cli):
    record = cli("finetune", "data", "--model", "base", "-o", "run", "--steps", "50", "--json").json
    assert record == Run.read("run").record
    assert record["overrides"] == {"steps": 50}
    assert (record["settings"]["steps"], record["settings"]["warmup_steps"]) == (50, 5)
    facts = record["data"]["train"]
    assert (facts["rows"], facts["seconds"], facts["tokens"], facts["distinct_paths"]) == (4, 0.4, 8, 4)
    assert facts["sha256"] == sha256_of("data/train.jsonl")
    assert {"kencorpus", "python", "numpy"} == record["attempts"][0]["versions"].keys()
    assert Run.read("run").metrics()[0]["loss"] == 1.0


@pytest.mark.slow
@pytest.mark.usefixtures("interrupted")
@pytest.mark.parametrize(("given", "kept"), [(None, 7), (2, 2)])
def test_a_resumed_run_keeps_its_number_of_checkpoints_unless_given_another(given, kept):
    run = Run.read("run")
    run.record["settings"]["keep_checkpoints"] = 7  # as the preset of an earlier release might have had
    run.save()
    resumed = finetune("data", "base", "run", steps=50, keep_checkpoints=given)
    assert resumed.record["settings"]["keep_checkpoints"] == kept


@pytest.mark.slow
def test_no_run_overwrites_another():
    before = finetune("data", "base", "run").record
    with pytest.raises(CheckFailed, match="finished run"):
        finetune("data", "base", "run")
    with pytest.raises(CheckFailed, match="something other than a run"):
        finetune("data", "base", "data")
    assert Run.read("run").record == before


@pytest.mark.slow
def test_a_refused_folder_is_told_in_json_too(cli):
    finetune("data", "base", "run")
    outcome = cli("finetune", "data", "--model", "base", "-o", "run", "--json")
    assert outcome.status == 1
    assert [(each["code"], each["status"]) for each in outcome.json["findings"]] == [("run_folder", "failed")]


def test_an_active_run_is_left_alone(monkeypatch):
    train, seen = parrot.Training.train, []

    def with_a_rival(self, run, destination):
        seen.append(preflight("data", "base", "run")["run_folder"])
        return train(self, run, destination)

    monkeypatch.setattr(parrot.Training, "train", with_a_rival)
    finetune("data", "base", "run")
    assert seen[0].status == "failed"
    assert "active" in seen[0].message


@pytest.mark.slow
def test_a_failed_trial_step_leaves_the_name_free(monkeypatch):
    monkeypatch.setattr(parrot.Training, "try_step", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        finetune("data", "base", "run")
    assert not Path("run").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("interrupted")
def test_an_interrupted_run_resumes_only_as_it_was():
    with pytest.raises(InputError, match="has not finished"):
        evaluate("data", "run", "scores")
    with pytest.raises(CheckFailed, match=r"steps \(was 50, now 60\)"):
        finetune("data", "base", "run", steps=60)
    with pytest.raises(CheckFailed, match=r"times accumulate \(was 1, now 2\)"):
        finetune("data", "base", "run", steps=50, accumulate=2)
    write_manifest(Path("data/train.jsonl"), rows("train", text="tatu"))
    with pytest.raises(CheckFailed, match="the train rows"):
        finetune("data", "base", "run", steps=50)
    write_manifest(Path("data/train.jsonl"), rows("train", text="moja nne"))
    assert len(finetune("data", "base", "run", steps=50, workers=2).record["attempts"]) == 2


@pytest.mark.slow
def test_a_newer_format_is_refused():
    record = finetune("data", "base", "run").record
    Path("run/run.json").write_text(json.dumps(record | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        evaluate("data", "run", "scores")


def test_a_stage_records_its_lineage_inside_the_model():
    first = finetune("data", "base", "first")
    second = finetune(second_corpus(), "first", "second")
    assert second.record["base"] == {"name": "first", "sha256": first.result["model_sha256"]}
    shutil.copytree(second.model, "elsewhere")
    assert [stage["name"] for stage in Lineage.of(Path("elsewhere")).stages] == ["first", "second"]
    stored = Path("elsewhere/kencorpus_lineage.json").read_text()
    assert "train-0" not in stored
    assert str(Path.cwd()) not in stored


def test_a_stage_may_not_validate_on_what_an_earlier_one_trained_on():
    finetune("data", "base", "first")
    finding = preflight(second_corpus(validation=rows("other", speaker="train-1")), "first")["lineage_speakers"]
    assert (finding.status, finding.count) == ("failed", 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row", "code"),
    [
        ({"id": "fresh", "speaker": "train-0"}, "lineage_speakers"),
        ({"id": "fresh", "speaker": "TRAIN-0"}, "lineage_speakers"),
        ({"id": "renamed", "speaker": "someone", "audio_filepath": "data/train2.wav"}, "lineage_recordings"),
    ],
)
def test_evaluation_refuses_what_any_stage_trained_on(cli, row, code):
    finetune("data", "base", "first")
    finetune(second_corpus(), "first", "second")
    write_manifest(Path("leaky.jsonl"), [row, *rows("clean")])
    outcome = cli("evaluate", "leaky.jsonl", "--model", "second", "-o", "scores")
    assert (outcome.status, Path("scores").exists()) == (1, False)
    assert f"{code}: Earlier training (first) used" in outcome.err
    report = evaluate("leaky.jsonl", "second", "scores", allow_leak="to see the fit").report
    assert (report["allowed_leak"], report["consultations"]) == ("to see the fit", 1)


@pytest.fixture
def spoken(workshop):
    """A training clip that is long enough to be known by its sound, and `copy.mp3`, a quieter part of it."""
    samples = voice(4.0, 1, 16_000)
    Path("data/long.wav").write_bytes(wav_bytes(samples, 16_000))
    soundfile.write("data/copy.mp3", soundfile.read("data/long.wav")[0][8_000:] / 2, 16_000)
    write_manifest(Path("data/train.jsonl"), [*rows("train"), {"id": "long", "speaker": "train-0"}])
    return {"id": "copy", "speaker": "someone", "audio_filepath": "copy.mp3"}


def test_the_preflight_knows_a_copy_by_its_sound(spoken):
    write_manifest(Path("data/test.jsonl"), [spoken])
    finding = preflight("data", "base")["audio_overlap"]
    assert (finding.status, sorted(finding.evidence["id"])) == ("failed", ["copy", "long"])


@pytest.mark.slow
def test_the_lineage_knows_a_copy_by_its_sound_and_says_what_it_compared(spoken):
    finetune("data", "base", "first")
    finetune(second_corpus(), "first", "second")
    write_manifest(Path("data/leaky.jsonl"), [spoken, *rows("clean")])
    with pytest.raises(CheckFailed, match=r"\(first\) used the recordings of 1 held-out row: copy"):
        evaluate("data/leaky.jsonl", "second", "scores")
    checks = evaluate("data", "second", "scores").checks
    assert "4 clips (too short" in checks["lineage_recordings"].message
    assert "speaker ids. Voices were not compared." in checks["lineage_speakers"].message


def test_other_spans_of_a_recording_are_no_leak_as_in_a_build(spoken):
    for split, offset in (("train", 0.0), ("test", 2.0)):
        span = {"audio_filepath": "long.wav", "offset": offset, "duration": 2.0, "speaker": split}
        write_manifest(Path(f"data/{split}.jsonl"), [span])
    finetune("data", "base", "run")
    assert evaluate("data", "run", "scores").checks["lineage_recordings"].status == "passed"


@pytest.mark.slow
def test_rows_that_chose_the_checkpoint_draw_a_warning():
    finetune("data", "base", "run")
    assert evaluate("data/validation.jsonl", "run", "scores").checks["lineage_validation"].count == 4
    clean = evaluate("data", "run", "scores", allow_leak="not needed")
    assert {finding.status for finding in clean.checks.findings} == {"passed"}
    assert clean.report["allowed_leak"] is None


@pytest.mark.slow
def test_what_cannot_be_checked_is_not_passed():
    assert evaluate("data", "base", "scores").checks["lineage_recordings"].status == "not_checked"
    finetune(second_corpus(train=rows("anonymous", speaker=None)), "base", "run")
    checks = evaluate("data", "run", "scores").checks
    assert (checks["lineage_speakers"].status, checks["lineage_recordings"].status) == ("not_checked", "passed")
