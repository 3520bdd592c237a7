import json
from itertools import islice
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file

from kencorpus.errors import CheckFailed, InputError, KencorpusError
from kencorpus.models import finetune, preflight
from kencorpus.models.runs import Run
from kencorpus.models.whisper.batches import IGNORED, Batches, batch_order
from kencorpus.models.whisper.fitting import Fitter, learning_rate, with_adapter
from kencorpus.models.whisper.pretrained import Pretrained
from kencorpus.models.whisper.settings import WhisperSettings
from kencorpus.models.whisper.training import WhisperTraining
from tests.models import parrot
from tests.models.parrot import read_split

BRIEF = {"steps": 4, "batch_size": 2, "validate_every": 2, "learning_rate": 1e-2, "device": "cpu"}


def finding(report, code):
    return next(one for one in report.findings if one.code == code)


def adapter(run):
    return load_file(run.model / "adapter/adapter_model.safetensors")


def same(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def validating_as(monkeypatch, *results):
    """Give each validation in turn this WER, or raise this error."""
    remaining = iter(results)

    def validate(_):
        if isinstance(result := next(remaining), BaseException):
            raise result
        return result

    monkeypatch.setattr(WhisperTraining, "_validate", validate)


def batch_of(data, pretrained):
    return Batches.of(read_split(data / "train.jsonl", "train").rows, pretrained, "sw")[[(0, True), (1, False)]]


def test_the_defaults_are_the_studys(data, miniature):
    run = finetune(data, miniature, "run", batch_size=2)
    settings = run.record["settings"]
    assert (settings["learning_rate"], settings["prompt"], WhisperSettings().batch_size) == (1e-4, "sw", 12)
    assert run.result["steps"] == 5  # two epochs of five rows
    config = json.loads((run.model / "adapter/adapter_config.json").read_text())
    assert (config["r"], config["base_model_name_or_path"]) == (16, "miniature")
    assert set(config["target_modules"]) == {"q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"}
    assert [line["step"] for line in run.metrics() if "validation_wer" in line] == [0, 5]
    texts = [path.read_text("utf-8") for path in run.model.rglob("*.*") if path.suffix != ".safetensors"]
    assert not any(str(miniature.parent) in text for text in texts)


def test_the_preflight_names_long_clips_and_labels(cli, data, miniature):
    rows = [
        {"id": "full", "samples": 30 * 16_000, "text": " ".join(["a"] * 14)},
        {"id": "lengthy", "samples": 31 * 16_000},
        {"id": "wordy", "text": " ".join(["a"] * 15)},
    ]
    parrot.write_manifest(data / "train.jsonl", rows)
    outcome = cli("finetune", data, "--model", miniature, "-o", "run", "--json")
    failed = {one["code"]: one for one in outcome.json["findings"] if one["status"] == "failed"}
    assert outcome.status == 1 and not Path("run").exists()
    assert failed.keys() == {"duration_cap", "label_length"}
    assert failed["duration_cap"]["message"] == "1 row over 30 s: lengthy (31.0 s)."
    assert failed["duration_cap"]["remedy"] == "Build with --max-duration 30 --segment to cut them."
    assert failed["label_length"]["message"].endswith("14 tokens: wordy (15 tokens).")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"max_duration": 39.99}, "--max-duration 30 --segment"),
        ({"devices": 2}, "Leave out --devices"),
        ({"tarred": True}, "Leave out --tarred"),
        ({"batch_seconds": 50}, "no setting batch_seconds"),
    ],
)
def test_what_whisper_cannot_do_is_refused(data, miniature, setting, message):
    with pytest.raises(InputError, match=message):
        preflight(data, miniature, **setting)


def test_a_language_that_whisper_lacks_fails_the_preflight(data, miniature):
    parrot.write_manifest(data / "train.jsonl", parrot.rows("train", lang="kln"))
    assert "no language 'kln'" in finding(preflight(data, miniature), "prompt").message
    assert finding(preflight(data, miniature, prompt="Somali"), "prompt").message.endswith("token so.")


def test_the_best_checkpoint_is_exported_as_an_adapter_and_merged(data, miniature, monkeypatch):
    validating_as(monkeypatch, 0.9, 0.5, 0.7)
    run = finetune(data, miniature, "run", **BRIEF | {"steps": 8, "patience": 1})
    assert (run.result["best_step"], run.result["steps"], run.result["base_wer"]) == (2, 4, 0.9)
    assert same(adapter(run), torch.load(run.checkpoints / "step-0000002.pt"))
    assert not same(adapter(run), torch.load(run.checkpoints / "last.pt")["adapter"])

    base = Pretrained(miniature)
    batch = batch_of(data, base)
    before, merged = base.load()(**batch), Pretrained(run.model).load()(**batch)
    adapted = PeftModel.from_pretrained(base.load(), run.model / "adapter")(**batch)
    assert torch.allclose(merged.logits, adapted.logits, atol=1e-3)
    assert merged.loss < before.loss - 0.1


def test_a_resumed_run_ends_with_the_weights_of_an_unbroken_one(data, miniature, monkeypatch):
    settings = BRIEF | {"accumulate": 2}
    validating_as(monkeypatch, 0.9, 0.8, 0.7, 0.9, 0.8, KeyboardInterrupt(), 0.7)
    whole = finetune(data, miniature, "whole", **settings)
    with pytest.raises(KencorpusError, match="same command again"):
        finetune(data, miniature, "broken", **settings)
    assert not Run.read("broken").result
    resumed = finetune(data, miniature, "broken", **settings, workers=1)
    assert [line["step"] for line in resumed.metrics() if line["attempt"] == 2] == [4, 4]
    assert same(adapter(resumed), adapter(whole))


def test_a_run_that_filled_the_gpu_resumes_in_smaller_batches_of_the_same_rows(data, miniature, monkeypatch):
    step, labels = Fitter.step, []

    def watched(self, batches, rate):
        if rate:
            labels.append([row[row != IGNORED].tolist() for batch in batches for row in batch["labels"]])
        return step(self, batches, rate)

    monkeypatch.setattr(Fitter, "step", watched)
    validating_as(monkeypatch, 0.9, 0.8, torch.OutOfMemoryError(), 0.7)
    with pytest.raises(KencorpusError, match="Lower --batch-size"):
        finetune(data, miniature, "run", **BRIEF | {"batch_size": 2})
    with pytest.raises(CheckFailed, match=r"batch_size times accumulate \(2, now 1\)"):
        finetune(data, miniature, "run", **BRIEF | {"batch_size": 1})
    run = finetune(data, miniature, "run", **BRIEF | {"batch_size": 1, "accumulate": 2})
    assert (len(labels), labels[4:]) == (6, labels[2:4])
    assert [attempt["settings"]["batch_size"] for attempt in run.record["attempts"]] == [2, 1]


def test_labels_are_what_decoding_will_ask_for(miniature):
    pretrained = Pretrained(miniature)
    spell = pretrained.processor.tokenizer.convert_ids_to_tokens
    prompt, end = ["<|sw|>", "<|transcribe|>"], "<|endoftext|>"
    assert spell(pretrained.label("na", "sw", None)) == [*prompt, "<|notimestamps|>", "Ġna", end]
    assert spell(pretrained.label("na", "sw", 30.0)) == [*prompt, "<|0.00|>", "Ġna", "<|30.00|>", end]
    assert spell(pretrained.load().config.decoder_start_token_id) == "<|startoftranscript|>"
    assert end not in spell(pretrained.text_tokens([f"na {end}"])[0])


def test_gradient_checkpointing_reaches_the_encoder_without_a_hook(data, miniature):
    def gradients(is_checkpointed):
        model = with_adapter(pretrained.load(), WhisperSettings()).train()
        if is_checkpointed:
            model.activation_checkpointing_enable()
        model(**batch_of(data, pretrained), use_cache=False).loss.backward()
        return {name: weights.grad for name, weights in model.named_parameters() if "lora_B" in name}

    pretrained = Pretrained(miniature)
    plain, checkpointed = gradients(False), gradients(True)
    assert all(checkpointed[name].any() for name in plain if ".encoder." in name)
    assert all(torch.allclose(plain[name], checkpointed[name], atol=1e-6) for name in plain)


def test_training_and_validation_both_run_in_mixed_precision(data, miniature, monkeypatch):
    seen, start = set(), Fitter.__init__

    def watching(self, model, settings):
        start(self, model, settings)
        model.get_output_embeddings().register_forward_hook(lambda layer, _, out: seen.add((layer.training, out.dtype)))

    monkeypatch.setattr("kencorpus.models.whisper.fitting.number_type", lambda *_: torch.bfloat16)
    monkeypatch.setattr(Fitter, "__init__", watching)
    finetune(data, miniature, "run", steps=1, batch_size=1)
    assert seen == {(True, torch.bfloat16), (False, torch.bfloat16)}


def test_two_epochs_meet_each_row_once_with_timestamps_and_once_without():
    visits = [visit for batch in islice(batch_order(9, 3, seed=0), 6) for visit in batch]
    assert sorted(visits) == [(row, is_timed) for row in range(9) for is_timed in (False, True)]


def test_the_rate_rises_and_falls_and_no_step_is_wasted():
    settings = WhisperSettings(steps=6, warmup_steps=2, learning_rate=1.0)
    assert [round(learning_rate(settings, step), 2) for step in range(1, 7)] == [0.5, 1, 1, 0.85, 0.5, 0.15]
