import dataclasses
import inspect
import json
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import soundfile

import kencorpus
from kencorpus.errors import InputError
from kencorpus.models import finetune, preflight
from kencorpus.models.data import read_training_data
from kencorpus.models.settings import Settings
from tests.models.parrot import rows, write_manifest

pytestmark = pytest.mark.usefixtures("workshop")


def with_training_row(**fields):
    write_manifest(
        Path("data/train.jsonl"),
        [*rows("train", text="nne"), {"id": "odd", "speaker": "train-0", "text": "nne", **fields}],
    )


def statuses(report, status):
    return [finding.code for finding in report.findings if finding.status == status]


def test_sound_data_passes_and_nothing_is_written(cli):
    outcome = cli("finetune", "data", "--model", "base", "-o", "run", "--dry-run", "--json")
    assert outcome.status == 0
    assert {one["status"] for one in outcome.json["findings"] if one["code"] != "label_policy"} == {"passed"}
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("fields", "code", "words"),
    [
        ({"audio_filepath": "gone.wav"}, "audio", "cannot be read"),
        ({"audio_filepath": "train.jsonl"}, "audio", "not in a known audio format"),
        ({"offset": 5.0}, "audio", "past the recording's end"),
        ({"offset": -1.0}, "audio", "negative"),
        ({"samples": 0}, "audio", "under 10 ms"),
        ({"text": " "}, "labels", "is empty"),
        ({"text": None}, "labels", "is empty"),
        ({"text": "moja [cs] two"}, "markers", "[cs]"),
        ({"samples": 40 * 16_000, "duration": 3}, "duration_cap", "40.0 s"),
    ],
)
def test_a_faulty_row_is_named(fields, code, words):
    with_training_row(**fields)
    report = preflight("data", "base")
    assert statuses(report, "failed") == [code]
    assert "odd" in report[code].message
    assert words in report[code].message


def test_audio_is_never_sought_in_the_working_folder():
    shutil.copy("data/train0.wav", "here.wav")
    with_training_row(audio_filepath="here.wav")
    assert statuses(preflight("data", "base"), "failed") == ["audio"]


def test_a_wrong_duration_is_replaced_by_the_true_one():
    with_training_row(duration=9.0)
    assert statuses(preflight("data", "base"), "warning") == ["listed_duration"]
    assert read_training_data("data", None, None).train.rows["duration"][-1] == 0.1


@pytest.mark.slow
def test_a_failed_preflight_stops_the_run(cli):
    with_training_row(text="[pause]")
    outcome = cli("finetune", "data", "--model", "base", "-o", "run")
    assert (outcome.status, Path("run").exists()) == (1, False)
    assert "markers" in outcome.err
    assert cli("finetune", "data", "--model", "base", "-o", "run", "--allow-markers").status == 0


@pytest.mark.parametrize("split", ["validation", "test"])
def test_a_shared_speaker_fails_unless_allowed(split):
    with_training_row(speaker=f"{split}-1")
    assert statuses(preflight("data", "base"), "failed") == ["speaker_overlap"]
    finding = preflight("data", "base", allow_leak="a pilot")["speaker_overlap"]
    assert (finding.status, finding.remedy) == ("warning", "Allowed: a pilot")


@pytest.mark.parametrize(("trained", "held_out"), [("Wanjirũ", "WANJIRU\u0303"), (7.0, 7)])
def test_a_speaker_spelt_in_two_ways_is_one_speaker(trained, held_out):
    with_training_row(speaker=trained)
    write_manifest(Path("data/test.jsonl"), rows("test", speaker=held_out))
    finding = preflight("data", "base")["speaker_overlap"]
    assert (finding.status, finding.count) == ("failed", 1)


@pytest.mark.parametrize("key", ["Speaker", "speaker_name", "client_id"])
def test_a_leak_is_found_under_any_name_for_the_speaker(key):
    write_manifest(Path("data/train.jsonl"), [{"id": "train0", key: "Test-1"}])
    assert statuses(preflight("data", "base"), "failed") == ["speaker_overlap"]


@pytest.mark.slow
def test_a_builds_audio_is_decoded_once(monkeypatch):
    kencorpus.build("data", "out", language="swahili", workers=1)
    first = preflight("out", "base")
    monkeypatch.setattr("kencorpus.scanner.units.file_payload", None)
    assert preflight("out", "base").to_dict() == first.to_dict()


def test_every_setting_is_a_parameter_and_the_preflight_takes_them_all():
    parameters = inspect.signature(finetune).parameters
    assert parameters.keys() > {field.name for field in dataclasses.fields(Settings)}
    options = {name: one.default for name, one in parameters.items() if one.kind == one.KEYWORD_ONLY}
    shown = inspect.signature(preflight).parameters
    assert [*shown] == ["source", "model", "run", *(name for name in options if name != "on_preflight")]
    assert (shown["run"].default, shown["steps"].annotation) == (None, int | None)
    assert preflight("data", "base", **options).to_dict() == preflight("data", "base").to_dict()


def test_a_recording_is_recognised_in_another_container():
    soundfile.write("data/copy.flac", *soundfile.read("data/test1.wav", dtype="int16"))
    with_training_row(audio_filepath="copy.flac")
    assert statuses(preflight("data", "base"), "failed") == ["audio_overlap"]


def test_a_span_of_a_held_out_recording_is_a_leak():
    with_training_row(audio_filepath="validation1.wav", offset=0.02, duration=0.05)
    assert statuses(preflight("data", "base"), "failed") == ["audio_overlap"]


def test_test_rows_inside_validation_are_a_leak():
    write_manifest(Path("data/validation.jsonl"), rows("validation", source_split="dev_test"))
    write_manifest(Path("data/test.jsonl"), rows("test", source_split="dev_test"))
    assert statuses(preflight("data", "base"), "failed") == ["source_split_leak"]


def test_unnamed_speakers_never_pass():
    with_training_row(speaker=None)
    assert preflight("data", "base")["speaker_overlap"].status == "not_checked"


def test_the_test_audio_need_not_be_on_the_training_machine():
    for path in Path("data").glob("test*.wav"):
        path.unlink()
    assert not preflight("data", "base").failed


@pytest.mark.parametrize("settings", [{"min_learning_rate": 1e-6, "learning_rate": 5e-7}, {"warmup_steps": 100}])
def test_an_impossible_schedule_fails(settings):
    assert statuses(preflight("data", "base", **settings), "failed") == ["schedule"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"precision": "bf16-true"}, "barely change"),
        ({"steps": 0}, "steps must be a whole number above 0"),
        ({"steps": 1.5}, "whole number"),
        ({"learning_rate": float("nan")}, "learning_rate must be a number"),
        ({"workers": -1}, "0 or more"),
        ({"schedule": "noam"}, "cosine, constant"),
        ({"lora_rank": 1}, "no setting lora_rank"),
        ({"preset": "fast"}, "Choose from default"),
    ],
)
def test_bad_settings_are_refused(settings, words):
    with pytest.raises(InputError, match=words):
        preflight("data", "base", **settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "has no rows"),
        ("{oops\n", "Line 1"),
        ('{"text": "moja"}\n', "no audio_filepath in row 1"),
        ('{"audio_filepath": "train0.wav"}\n' * 2, "more than one row"),
    ],
)
def test_an_unusable_manifest_is_refused(content, words):
    Path("data/train.jsonl").write_text(content)
    with pytest.raises(InputError, match=words):
        preflight("data", "base")


@pytest.mark.slow
def test_validation_rows_are_required():
    Path("data/validation.jsonl").rename("data/dev.jsonl")
    with pytest.raises(InputError, match="--validation"):
        preflight("data", "base")
    assert not preflight("data/train.jsonl", "base", validation="data/dev.jsonl").failed


def test_a_row_that_its_shard_lacks_is_named():
    Path("shards").mkdir()
    listed = [{**json.loads(line), "shard_id": 0} for line in Path("data/train.jsonl").read_text().splitlines()]
    Path("shards/manifest_0.json").write_text("".join(json.dumps(row) + "\n" for row in listed))
    with tarfile.open("shards/audio_0.tar", "w") as shard:
        for index in range(3):
            shard.add(f"data/train{index}.wav", f"train{index}.wav")
    finding = preflight("shards", "base", validation="data/validation.jsonl")["audio"]
    assert (finding.status, finding.evidence["id"].to_list()) == ("failed", ["train3"])


@pytest.mark.slow
def test_without_the_extra_each_command_says_how_to_install_it():
    Path("base.nemo").touch()
    script = """
import sys
import kencorpus.errors
kencorpus.errors.find_spec = lambda name: None
from kencorpus.cli import main
for command in ("finetune data -o run", "evaluate data -o scores", "transcribe data"):
    try:
        main([*command.split(), "--model", "base.nemo"])
    except SystemExit as stop:
        print(stop.code)
import kencorpus.models.champions
print("torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["2", "2", "2", "False"]
    assert done.stderr.count('pip install ".[nemo]"') == 3
