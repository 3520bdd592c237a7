"""Runs the remedy of each finding. Those that need a real model are run in tests/extras/models."""

import json
import shutil
from pathlib import Path

import pytest

import kencorpus as kc
from kencorpus.errors import CheckFailed, KencorpusError
from kencorpus.models import evaluate, finetune, preflight, promote
from kencorpus.models.champions import verify_champion
from kencorpus.models.runs import Run
from tests.models import parrot
from tests.models.conftest import WORDS
from tests.models.parrot import rows, write_manifest
from tests.remedies import follow

pytestmark = [pytest.mark.usefixtures("workshop"), pytest.mark.slow]

RUN = "my runs/ng'ato"
NEW_DATA = Path(f"{RUN}-data")


def write_data(**odd):
    """Clips that a build keeps, and one more training row with these fields."""
    shutil.rmtree("data")
    for split, word in WORDS.items():
        listed = rows(split, text=f"moja {word}", samples=16_000, label_policy="none", language="swahili")
        listed = [row | {"source_split": split} for row in listed] if "source_split" in odd else listed
        extra = [listed[0] | {"id": "odd"} | odd] if split == "train" else []
        write_manifest(Path(f"data/{split}.jsonl"), listed + extra)


def status_in_run(code, run=RUN):
    return next(one["status"] for one in Run.read(run).record["preflight"] if one["code"] == code)


def rebuilding(remedy, start):
    """The sentence of a remedy that has these first words."""
    return remedy[remedy.index(start) :].split("`. ")[0].removesuffix("`.") + "`"


@pytest.mark.parametrize(
    ("odd", "code", "start"),
    [
        ({"audio_filepath": "gone.wav"}, "audio", "To drop"),
        ({"text": " "}, "labels", "To drop"),
        ({"text": "moja [cs] two"}, "markers", "To remove"),
        ({"samples": 48_000}, "duration_cap", "To drop"),
        ({"label_policy": "other"}, "label_policy", "To label"),
        ({"speaker": "test-0"}, "speaker_overlap", "To make"),
        ({"audio_filepath": "test0.wav"}, "audio_overlap", "To keep"),
        ({"text": "moja mbili"}, "text_overlap", "To drop"),
    ],
)
def test_a_new_build_fixes_the_rows_and_training_keeps_its_options(cli, odd, code, start):
    write_data(**odd)
    finding = preflight("data", "base", RUN, steps=7, max_duration=2)[code]
    assert finding.status in ("failed", "warning")
    follow(rebuilding(finding.remedy, start), cli)
    assert status_in_run(code) == "passed"
    assert Run.read(RUN).record["overrides"] == {"steps": 7, "max_duration": 2}


def test_long_clips_can_be_cut_or_kept(cli):
    write_data(samples=64_000, text="moja mbili tatu nne")
    remedy = preflight("data", "base", RUN, max_duration=3)["duration_cap"].remedy
    words = enumerate(["moja", "mbili", "tatu", "nne"])
    Path("words.ctm").write_text("".join(f"odd 1 {start + 0.2} 0.6 {word}\n" for start, word in words))
    follow(rebuilding(remedy, "To cut").replace("--segment", "--segment --ctm words.ctm"), cli)  # no aligner is needed
    assert (status_in_run("duration_cap"), Run.read(RUN).record["data"]["train"]["rows"]) == ("passed", 6)
    shutil.rmtree(RUN)
    follow(remedy, cli, having="--max-duration 4")
    assert Run.read(RUN).record["data"]["train"]["rows"] == 5


@pytest.mark.parametrize("language", ["swahili", "kikuyu"])
def test_a_new_build_of_a_build_keeps_its_labels(cli, language):
    write_data()
    kept = rows("kept", text="Moja, NNE!", samples=16_000, language=language)
    write_manifest(Path("data/train.jsonl"), kept + rows("long", 1, samples=48_000, language=language))
    kc.build("data", "out", policy="none", workers=1)
    follow(rebuilding(preflight("out", "base", RUN, max_duration=2)["duration_cap"].remedy, "To drop"), cli)
    assert status_in_run("duration_cap") == "passed"
    assert '"text": "Moja, NNE!"' in (NEW_DATA / "train.jsonl").read_text()


def test_a_build_that_allowed_a_shared_speaker_can_be_split_again(cli):
    write_data(speaker="test-0")
    kc.build("data", "out", speaker_overlap="allow", workers=1)
    follow(rebuilding(preflight("out", "base", RUN)["speaker_overlap"].remedy, "To make"), cli)
    assert status_in_run("speaker_overlap") == "passed"


@pytest.mark.parametrize(
    ("odd", "options", "code"),
    [
        ({"text": ""}, {"validation": "data/validation.jsonl"}, "labels"),
        ({"speaker": None}, {}, "speaker_overlap"),
        ({"audio_filepath": "gone.wav"}, {}, "audio_overlap"),
    ],
)
def test_after_a_fix_by_hand_the_same_command_passes(cli, odd, options, code):
    write_data(**odd)
    finding = preflight("data", "base", RUN, **options)[code]
    write_data()
    follow(finding, cli)
    assert (status_in_run(code), NEW_DATA.exists()) == ("passed", False)


def test_a_row_that_is_moved_to_its_source_split_is_no_leak(cli):
    write_data(source_split="test", speaker="another")
    finding = preflight("data", "base", RUN)["source_split_leak"]
    *train, odd = Path("data/train.jsonl").read_text().splitlines(keepends=True)
    Path("data/train.jsonl").write_text("".join(train))
    Path("data/test.jsonl").write_text(Path("data/test.jsonl").read_text() + odd)
    follow(finding.remedy.split("To accept")[0], cli)
    assert (finding.status, status_in_run("source_split_leak")) == ("failed", "passed")


def test_the_temperature_works_once_the_rows_name_their_languages(cli):
    finding = preflight("data", "base", RUN, language_temperature=2)["language_shares"]
    write_data(language="kikuyu")
    follow(finding, cli)
    assert status_in_run("language_shares") == "passed"


@pytest.mark.parametrize(
    ("odd", "options", "code", "having", "status"),
    [
        ({"text": "[pause]"}, {}, "markers", "--allow-markers", "warning"),
        ({"speaker": "test-0"}, {}, "speaker_overlap", "--allow-leak", "warning"),
        ({}, {"min_learning_rate": 1.0}, "schedule", "", "passed"),
        ({}, {"warmup_steps": 100}, "schedule", "", "passed"),
        ({"language": "kikuyu"}, {"language_shares": {"dholuo": 1}}, "language_shares", "", "passed"),
    ],
)
def test_another_option_lets_the_run_start(cli, odd, options, code, having, status):
    write_data(**odd)
    follow(
        preflight("data", "base", RUN, tarred=False, gradient_checkpointing=False, **options)[code], cli, having=having
    )
    assert status_in_run(code) == status


def test_a_folder_that_is_taken_is_left_alone(cli):
    finetune("data", "base", RUN)
    finished = preflight("data", "base", RUN)["run_folder"]
    follow(finished, cli, having="--model base")
    assert Run.read(f"{RUN}-2").record["lineage"] == []
    follow(preflight("data", "base", RUN)["run_folder"], cli, having="--model 'my runs")
    assert len(Run.read(f"{RUN}-3").record["lineage"]) == 1
    follow(preflight("data", "base", "data")["run_folder"], cli)
    assert Run.read("data-2").result


@pytest.mark.parametrize("has_other_data", [False, True])
def test_an_interrupted_run_is_resumed_with_its_own_settings(cli, monkeypatch, has_other_data):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KencorpusError, match="interrupted"):
        patch.setattr(parrot.Training, "train", stop)
        finetune("data", "base", RUN, steps=50, learning_rate=3e-5)
    original = Path("data/train.jsonl").read_text()
    if has_other_data:
        write_manifest(Path("data/train.jsonl"), rows("train", text="tatu"))
    finding = preflight("data", "base", RUN, steps=60, seed=1)["run_folder"]
    assert ("put back the data" in finding.remedy) == has_other_data
    Path("data/train.jsonl").write_text(original)
    follow(finding, cli)
    assert [len(Run.read(run).record["attempts"]) for run in (RUN, f"{RUN}-2")] == [2, 1]
    assert [Run.read(run).result["steps"] for run in (RUN, f"{RUN}-2")] == [50, 60]


@pytest.mark.parametrize("command", ["evaluate data/test.jsonl --context 56,3 --by speaker", "finetune data"])
def test_a_leak_from_earlier_training_is_accepted_or_removed(cli, command):
    finetune("data", "base", "first")
    write_manifest(Path("data/train.jsonl"), rows("later", text="tatu"))
    write_manifest(Path("data/test.jsonl"), [*rows("test"), {"id": "odd", "speaker": "train-0"}])
    outcome = cli(*command.split(), "--model", "first", "-o", "result")
    assert outcome.status == 1
    assert follow(outcome.out + outcome.err, cli, having="--allow-leak", REASON="a pilot").out.count("Allowed: a pilot")
    shutil.rmtree("result")
    write_manifest(Path("data/test.jsonl"), rows("test"))
    assert "Allowed" not in follow((outcome.out + outcome.err).split("To accept")[0], cli).out


def test_evaluation_works_once_the_audio_is_back(cli):
    Path("data/test0.wav").rename("away.wav")
    with pytest.raises(CheckFailed) as refusal:
        evaluate("data", "base", "scores", contexts=["56,3"], policy=kc.policy("kalenjin"))
    Path("away.wav").rename("data/test0.wav")
    follow(str(refusal.value), cli)
    assert json.loads(Path("scores/report.json").read_text())["context"] == [56, 3]


@pytest.mark.parametrize("references", ["my data", "my data/test.jsonl"])
def test_the_warnings_of_a_score_name_the_evaluated_files(cli, references):
    shutil.copytree("data", "my data")
    outcome = cli("evaluate", references, "--model", "base", "-o", "my scores", "--policy", "kikuyu")
    assert "REF" not in outcome.out
    assert "Policy kikuyu/" in follow(outcome.out, cli, having="kencorpus score 'my data/test.jsonl'").out


@pytest.mark.parametrize("name", ["validation.jsonl", "test.jsonl"])
def test_a_score_on_validation_leads_to_the_test_set_and_the_champion_names_no_path(cli, workshop, name):
    finetune("data", "base", "run")
    shutil.copytree("data", "copy")
    shutil.copy("data/validation.jsonl", f"copy/{name}")
    finding = evaluate(workshop / "copy" / name, "run", "scores").checks["lineage_validation"]
    follow(finding, cli, TEST_MANIFEST="data/test.jsonl")
    assert "lineage_validation" not in Path("scores-test/report.json").read_text()
    champion = promote("scores", "champions").champion
    assert not [path for path in champion.glob("*.*") if bytes(workshop) in path.read_bytes()]


@pytest.mark.parametrize("code", ["improvement", "fair_test"])
def test_a_model_that_did_not_win_can_be_promoted_with_a_reason(cli, code):
    promote(evaluate("data/train.jsonl", "base", "old").folder, "best", name="my line")
    model = finetune("data", "base", RUN).folder if code == "fair_test" else "base"
    evaluate("data/train.jsonl", model, "new scores", allow_leak="a pilot")
    follow(promote("new scores", "best", name="my line").report[code], cli, REASON="it is smaller")
    assert "Allowed: it is smaller" in Path("best/my line/v2/README.md").read_text()


def test_a_restored_champion_is_verified(cli):
    champion = promote(evaluate("data", "base", "scores").folder, "my champions").champion
    shutil.copytree(champion, "backup")
    (champion / "extra.txt").touch()
    finding = verify_champion(champion)["champion_files"]
    follow(finding, cli, exits=1)
    champion.rename("damaged")
    Path("backup").rename(champion)
    follow(finding, cli)
