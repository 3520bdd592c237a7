"""The run, evaluations and champion of 0.1.0."""

import json
from pathlib import Path

import pytest

from kencorpus.models import evaluate, finetune, promote
from tests.models.conftest import workshop  # noqa: F401


@pytest.fixture(autouse=True)
def _in_the_samples(workshop, released, monkeypatch):  # noqa: F811
    monkeypatch.chdir(released)


def test_a_champion_verifies(cli):
    assert cli("verify", "champions").status == cli("verify", "champions/kalenjin/v1").status == 0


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
    outcome = cli("evaluate", "nemo", "--model", "run", "-o", "leaky")
    assert outcome.status == 1
    assert "s2" in outcome.out + outcome.err


def test_a_lineage_with_no_fingerprints_says_so():
    message = evaluate("plain", "run", "again").checks["lineage_recordings"].message
    assert "only an exact copy would show" in message
    assert "by their sound" not in message


def test_a_run_is_the_base_of_another():
    assert [stage["name"] for stage in finetune("plain", "run", "next").record["lineage"]] == ["run"]


def test_a_tarred_build_trains():
    assert finetune("nemo-tarred", "base", "tarred").record["data"]["train"]["tarred"]


def test_a_finished_run_is_never_overwritten(cli):
    outcome = cli("finetune", "plain", "--model", "base", "-o", "run")
    assert (outcome.status, "finished run" in outcome.out + outcome.err) == (1, True)
