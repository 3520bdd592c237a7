import json
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from transformers import WhisperFeatureExtractor

from kencorpus.errors import CheckFailed, InputError, KencorpusError
from kencorpus.models import finetune, preflight
from kencorpus.models.runs import Run
from kencorpus.models.training_loop import Trainer
from kencorpus.models.whisper.family import WhisperLearner, WhisperSettings
from kencorpus.models.whisper.recognizer import Pretrained
from tests.extras.models.disk import before_each_change, bytes_in, estimated_bytes
from tests.models import parrot
from tests.models.parrot import read_split
from tests.remedies import follow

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

    def score(*_):
        if isinstance(result := next(remaining), BaseException):
            raise result
        return SimpleNamespace(wer=result, words=4)

    validate = Trainer._validate

    def scripted(trainer, run, step):
        with monkeypatch.context() as patch:
            patch.setattr(WhisperLearner, "score", score)
            validate(trainer, run, step)

    monkeypatch.setattr(Trainer, "_validate", scripted)


def learner_and_examples(data, model):
    learner = WhisperLearner(Pretrained(model), WhisperSettings(prompt="sw"))
    clips = read_split(data / "train.jsonl", "train").clips
    return learner, [learner.example(clips[0], True), learner.example(clips[1], False)]


def test_the_defaults_are_the_studys(data, miniature):
    run = finetune(data, miniature, "run", batch_size=2)
    settings = run.record["settings"]
    assert (settings["learning_rate"], settings["prompt"], WhisperSettings().batch_size) == (1e-4, "sw", 12)
    assert run.result["steps"] == 5  # two epochs of five rows
    config = json.loads((run.model / "adapter/adapter_config.json").read_text())
    assert (config["r"], config["base_model_name_or_path"]) == (16, "miniature")
    assert set(config["target_modules"]) == {"q_proj", "k_proj", "v_proj", "out_proj", "fc1", "fc2"}
    assert [line["step"] for line in run.metrics() if "validation_wer" in line] == [0, 5]
    assert not any(bytes(miniature.parent) in path.read_bytes() for path in run.model.rglob("*.*"))


def test_the_estimate_of_disk_space_covers_what_a_run_writes(data, miniature, monkeypatch):
    sizes = []
    before_each_change(monkeypatch, lambda: sizes.append(bytes_in("run")))
    run = finetune(data, miniature, "run", **BRIEF | {"steps": 2, "validate_every": 1})
    assert max(sizes) <= estimated_bytes(run) < 1.6 * max(sizes)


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
    assert failed["duration_cap"]["message"] == "The clip is longer than 30 s in 1 row: lengthy (31.0 s)."
    assert "--max-duration 30 --segment`" in failed["duration_cap"]["remedy"]
    assert "keep them whole" not in failed["duration_cap"]["remedy"]
    assert failed["label_length"]["message"].endswith("14 tokens in 1 row: wordy (15 tokens).")
    parrot.write_manifest(data / "train.jsonl", rows[:1])
    follow(parrot.as_dry_run(failed["label_length"]["remedy"]), cli)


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
    assert finding(preflight(data, miniature, prompt="Somali"), "prompt").message.endswith("prompt so.")


def test_the_best_checkpoint_is_exported_as_an_adapter_and_merged(data, miniature, monkeypatch):
    validating_as(monkeypatch, 0.9, 0.5, 0.7)
    run = finetune(data, miniature, "run", **BRIEF | {"steps": 8, "patience": 1})
    assert (run.result["best_step"], run.result["steps"], run.result["base_wer"]) == (2, 4, 0.9)
    assert same(adapter(run), torch.load(run.checkpoints / "step-0000002.pt"))
    assert not same(adapter(run), torch.load(run.checkpoints / "last.pt")["weights"])

    base = Pretrained(miniature)
    batch = {name: values[None] for name, values in learner_and_examples(data, miniature)[1][0].items()}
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


def test_a_small_card_takes_the_same_steps_in_smaller_batches(data, miniature, monkeypatch, capsys):
    loss = WhisperLearner.loss

    def limited(self, examples):
        if len(examples) > 3:
            raise torch.OutOfMemoryError
        return loss(self, examples)

    parrot.write_manifest(data / "train.jsonl", parrot.rows("train", 12))
    monkeypatch.setattr(WhisperLearner, "loss", limited)
    run = finetune(data, miniature, "run", steps=1)
    assert "Batches of 3 clips fit" in capsys.readouterr().err
    assert run.record["attempts"][0]["batches"] == {"training": 3, "validation": 12}
    assert run.result["drawn"]["unknown"]["clips"] == 12


def test_a_run_resumes_in_other_batches_of_the_same_step_from_a_checkpoint_of_0_1_0(data, miniature, monkeypatch):
    step, met = Trainer.step, []
    monkeypatch.setattr(Trainer, "step", lambda self, clips, *rest: met.append(clips) or step(self, clips, *rest))
    validating_as(monkeypatch, 0.9, 0.8, KeyboardInterrupt(), 0.7)
    with pytest.raises(KencorpusError, match="again to resume"):
        finetune(data, miniature, "run", **BRIEF)
    state = torch.load("run/checkpoints/last.pt")
    state["adapter"] = state.pop("weights")
    torch.save(state, "run/checkpoints/last.pt")
    with pytest.raises(CheckFailed, match=r"batch_size times accumulate \(was 2, now 1\)"):
        finetune(data, miniature, "run", **BRIEF | {"batch_size": 1})
    run = finetune(data, miniature, "run", **BRIEF | {"batch_size": 1, "accumulate": 2})
    assert (len(met), met[4:]) == (6, met[2:4])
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
        learner, examples = learner_and_examples(data, miniature)
        model = learner.model.train()
        if is_checkpointed:
            model.activation_checkpointing_enable()
        learner.loss(examples).backward()
        return {name: weights.grad for name, weights in model.named_parameters() if "lora_B" in name}

    plain, checkpointed = gradients(False), gradients(True)
    assert all(checkpointed[name].any() for name in plain if ".encoder." in name)
    assert all(torch.allclose(plain[name], checkpointed[name], atol=1e-6) for name in plain)


def test_training_and_validation_both_run_in_mixed_precision(data, miniature, monkeypatch):
    seen, start = set(), Trainer.__init__

    def watching(self, learner, *rest):
        start(self, learner, *rest)
        output = learner.model.get_output_embeddings()
        output.register_forward_hook(lambda layer, _, out: seen.add((layer.training, out.dtype)))

    monkeypatch.setattr("kencorpus.models.training_loop.number_type", lambda *_: torch.bfloat16)
    monkeypatch.setattr(Trainer, "__init__", watching)
    # Features are made on the CPU, which a GPU's autocast does not reach.
    outside = torch.autocast("cpu", enabled=False)(WhisperFeatureExtractor.__call__)
    monkeypatch.setattr(WhisperFeatureExtractor, "__call__", outside)
    finetune(data, miniature, "run", steps=1, batch_size=1)
    assert seen == {(True, torch.bfloat16), (False, torch.bfloat16)}
