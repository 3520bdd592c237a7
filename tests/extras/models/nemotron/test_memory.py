"""A card that is too small, played by an encoder that refuses more than some seconds of audio at once."""

from pathlib import Path

import pytest
import torch

from kencorpus.errors import KencorpusError
from kencorpus.models import finetune
from kencorpus.models.nemotron.stepping import Stepper
from tests.extras.models.nemotron import speech

pytestmark = pytest.mark.usefixtures("small")


@pytest.fixture
def card(monkeypatch):
    """Set its `train` and `validate` seconds. `taken` lists the padded seconds of the training batches that fitted."""
    encode = Stepper.encode_whole

    class Card:
        train = validate = 1000
        error = torch.OutOfMemoryError
        taken = []  # noqa: RUF012

    def limited(stepper, clips):
        seconds = len(clips) * max(map(len, clips)) / speech.RATE
        if seconds > (Card.train if stepper.model.training else Card.validate):
            raise Card.error
        Card.taken += [seconds] if stepper.model.training else []
        return encode(stepper, clips)

    monkeypatch.setattr(Stepper, "encode_whole", limited)
    return Card


def test_the_default_command_finds_batches_that_fit_and_keeps_the_step(cli, tiny_nemo, card):
    roomy = finetune("data", tiny_nemo, "roomy", steps=2)
    card.train, card.validate = 3, 4
    card.taken.clear()
    outcome = cli("finetune", "data", "--model", tiny_nemo, "-o", "run", "--steps", 2, "--json")
    assert outcome.status == 0
    assert "fit in memory. Each step adds up several batches" in outcome.err
    batches = outcome.json["attempts"][0]["batches"]
    assert 2 < max(card.taken) <= batches["training"] < 4
    assert 2 < batches["validation"] < 6
    assert outcome.json["result"]["drawn"] == roomy.result["drawn"]
    assert outcome.json["result"]["base_wer"] == roomy.result["base_wer"]


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, RuntimeError("cuFFT error: CUFFT_INTERNAL_ERROR")])
def test_a_card_that_fills_in_mid_run_does_not_end_it(tiny_nemo, card, on_step, error):
    card.error = error
    on_step(lambda _: setattr(card, "train", 2))
    assert finetune("data", tiny_nemo, "run", steps=2).result["steps"] == 2


def test_the_batches_that_are_found_leave_a_margin(tiny_nemo, card, on_step, capsys):
    clips = speech.clips(30, speech.TRAIN_VOICES, (1, 1), seed=3)
    speech.write_manifest(Path("data/train.jsonl"), clips, offset=0, duration=0.2)
    card.train = 4.1  # it fits a whole batch, but only just
    on_step(lambda _: setattr(card, "train", 3.8))
    run = finetune("data", tiny_nemo, "run", steps=2, batch_seconds=4)
    assert run.record["attempts"][0]["batches"]["training"] == 2
    assert "Memory ran out" not in capsys.readouterr().err


def test_a_single_clip_is_tried_again_once_cached_memory_is_freed(tiny_nemo, card, on_step, monkeypatch):
    on_step(lambda _: setattr(card, "train", 0))
    monkeypatch.setattr("kencorpus.models.training_loop.free_cached_memory", lambda: setattr(card, "train", 9))
    assert finetune("data", tiny_nemo, "run", steps=2, batch_seconds=0.1).result["steps"] == 2
    monkeypatch.setattr("kencorpus.models.training_loop.free_cached_memory", lambda: None)
    with pytest.raises(KencorpusError, match="ran out of memory"):
        finetune("data", tiny_nemo, "stuck", steps=2, batch_seconds=0.1)


def test_a_clip_that_cannot_fit_is_told_the_cap_that_would(tiny_nemo, card):
    speech.write_manifest(Path("data/train.jsonl"), speech.clips(3, speech.TRAIN_VOICES, (14, 16)))
    card.train = 5.5
    with pytest.raises(KencorpusError, match="--max-duration 5 --segment"):
        finetune("data", tiny_nemo, "run")
    card.train = 0.5
    with pytest.raises(KencorpusError, match="A shorter clip does not fit"):
        finetune("data", tiny_nemo, "run")
    assert not Path("run").exists()
