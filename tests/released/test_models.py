"""The run, evaluations and champion of every release."""

import json
import re
from pathlib import Path

import polars as pl
import pytest
import soundfile

from kencorpus.models import evaluate, finetune, promote
from tests.models.conftest import workshop  # noqa: F401
from tests.released.samples import RELEASES, assert_holds, manifests


@pytest.fixture(params=[RELEASES[0], *(pytest.param(later, marks=pytest.mark.slow) for later in RELEASES[1:])])
def release_number(request):
    return request.param


@pytest.fixture(autouse=True)
def _in_the_samples(workshop, released, monkeypatch):  # noqa: F811
    monkeypatch.chdir(released)


def test_a_champion_verifies(cli):
    assert cli("verify", "champions").status == cli("verify", "champions/kalenjin/v1").status == 0


@pytest.mark.parametrize("release_number", RELEASES)
def test_an_evaluation_dethrones_the_champion(cli):
    promotion = promote("challenger", "champions", model="base")

    assert (promotion.champion.name, promotion.comparison.first.wer) == ("v2", 1)
    assert promotion.comparison.second.wer == json.loads(Path("challenger/report.json").read_bytes())["wer"]
    assert cli("verify", "champions").status == 0


@pytest.mark.parametrize("model", ["run", "champions/kalenjin"])
def test_a_model_is_evaluated_again_into_its_old_folder(model):
    old = json.loads(Path("evaluation/report.json").read_bytes())

    new = evaluate("plain", model, "evaluation").report

    same = ("wer", "rows_fingerprint", "policy_fingerprint", "audio_fingerprint", "model_sha256")
    assert {key: new[key] for key in same} == {key: old[key] for key in same}
    assert old.keys() <= new.keys()
    assert new["consultations"] == 3


def test_a_new_evaluation_is_held_against_the_old_champion():
    assert promote(evaluate("plain", "base", "new").folder, "champions").champion.name == "v2"


def test_the_lineage_still_finds_a_leak(cli):
    """The resplit put speakers whom the run had trained on into the test split."""
    trained = {row["speaker"] for row in manifests("plain") if row["split"] == "train"}
    leaked = trained & {row["speaker"] for row in manifests("nemo") if row["split"] == "test"}
    outcome = cli("evaluate", "nemo", "--model", "run", "-o", "leaky")
    assert outcome.status == 1
    assert min(leaked) in outcome.out + outcome.err


@pytest.mark.parametrize("release_number", ["0.1.0"])
def test_a_lineage_with_no_fingerprints_says_so():
    message = evaluate("plain", "run", "again").checks["lineage_recordings"].message
    assert "only an exact copy would be found" in message
    assert "by their sound" not in message


@pytest.mark.slow
@pytest.mark.parametrize("release_number", ["0.2.0"])
def test_the_fingerprints_of_a_lineage_find_a_quieter_copy(cli):
    samples, rate = soundfile.read("source/story.wav")
    soundfile.write("copy.wav", samples[rate:] / 2, rate)
    row = {"id": "copy", "audio_filepath": "copy.wav", "duration": 5, "text": "ato keny", "speaker": "new"}
    Path("copy.jsonl").write_text(json.dumps(row))

    outcome = cli("evaluate", "copy.jsonl", "--model", "run", "-o", "leaky")

    assert outcome.status == 1
    assert re.search(r"failed\W+lineage_recordings", outcome.out + outcome.err), outcome


@pytest.mark.slow
@pytest.mark.parametrize("release_number", ["0.2.0"])
def test_consultations_are_counted_across_builds(released, monkeypatch):
    monkeypatch.setenv("KENCORPUS_HOME", str(released / "home"))
    assert evaluate("sampled", "base", "new").report["consultations"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("release_number", ["0.2.0"])
def test_the_table_of_results_is_written_again_over_the_old(cli):
    stored = pl.read_csv("results.csv")
    assert cli("results", "challenger", "champions", "--csv", "results.csv").status == 0
    assert_holds(pl.read_csv("results.csv").to_dicts(), stored.to_dicts())


def test_a_run_is_the_base_of_another():
    assert [stage["name"] for stage in finetune("plain", "run", "next").record["lineage"]] == ["run"]


def test_a_tarred_build_trains():
    assert finetune("nemo-tarred", "base", "tarred").record["data"]["train"]["tarred"]


def test_a_finished_run_is_never_overwritten(cli):
    outcome = cli("finetune", "plain", "--model", "base", "-o", "run")
    assert (outcome.status, "finished run" in outcome.out + outcome.err) == (1, True)
