import gzip
import io
import json
import os
import shutil
import signal
import tarfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import polars as pl
import pytest
import torch
from omegaconf import OmegaConf

from kencorpus.base.tokenizers import read_archive
from kencorpus.errors import CheckFailed, InputError, KencorpusError
from kencorpus.models import Recognizer, evaluate, finetune, preflight
from kencorpus.models.lineage import Lineage
from kencorpus.models.nemotron.archive import Archive, asr_models
from kencorpus.models.nemotron.learner import NemotronLearner
from kencorpus.models.nemotron.settings import PRESETS
from kencorpus.models.runs import Run
from kencorpus.models.training_loop import Trainer
from tests.extras.models.nemotron import speech
from tests.models.parrot import as_dry_run, read_split
from tests.remedies import follow

QUICK = {"steps": 2, "batch_seconds": 2}

pytestmark = pytest.mark.usefixtures("small")


def edit_rows(change, split="train"):
    path = Path(f"data/{split}.jsonl")
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    path.write_text("".join(json.dumps(row | change(index)) + "\n" for index, row in enumerate(rows)))


def weights_of(model):
    with tarfile.open(model) as archive:
        return torch.load(archive.extractfile("./model_weights.ckpt"))


def validations(run):
    return {line["step"]: line["validation_wer"] for line in run.metrics() if "validation_wer" in line}


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def test_prompt_and_context_are_the_same_everywhere(tiny_nemo, monkeypatch):
    edit_rows(lambda index: {"lang": "en-US", "target_lang": "so-SO", "prompt_mode": ["langid", "auto"][index % 2]})
    seen, prompts = set(), []
    forward = asr_models().EncDecRNNTBPEModelWithPrompt.forward

    def recording(model, **inputs):
        stage = "train" if torch.is_grad_enabled() else "validation"
        modes = (model.encoder.training, model.decoder.training, model.joint.training)
        seen.add((stage, str(model.encoder.att_context_size_all), str(model.encoder.att_context_size), *modes))
        prompts.extend(inputs["prompt_indices"].tolist())
        return forward(model, **inputs)

    with monkeypatch.context() as patch:
        patch.setattr(asr_models().EncDecRNNTBPEModelWithPrompt, "forward", recording)
        run = finetune("data", tiny_nemo, "run", steps=4, validate_every=2, batch_seconds=2, context="56,6")
    assert seen == {
        ("train", "[[56, 6]]", "[56, 6]", *[True] * 3),
        ("validation", "[[56, 6]]", "[56, 6]", *[False] * 3),
    }
    assert set(prompts) == {56}
    assert len(prompts) > 3 * 9
    exported = asr_models().ASRModel.restore_from(str(run.model))
    assert exported.encoder.att_context_size_all == [[56, 6]]
    assert "train.jsonl" not in OmegaConf.to_yaml(exported.cfg)
    recognizer = Recognizer("run")
    assert (recognizer.context, recognizer.prompt) == ((56, 6), "so-SO")


def test_the_loss_is_nemos_and_nemo_trains_the_exported_model_by_itself(tiny_nemo):
    from lightning.pytorch import Trainer

    run = finetune("data", tiny_nemo, "run", fastemit=0.1, **QUICK)
    nemos = asr_models().ASRModel.restore_from(str(run.model))
    before = nemos.joint.enc.weight.detach().clone()
    ours = NemotronLearner(Archive(run.model), replace(PRESETS["default"], prompt="sw-KE", fastemit=0.1))
    examples = [ours.example(clip, False) for clip in read_split(Path("data/validation.jsonl"), "validation").clips]
    ours.model.eval()
    expected = ours.loss(examples) / ours.weight(examples)

    edit_rows(lambda _: {"lang": "sw-KE", "prompt_mode": "langID"}, "validation")
    prompts = nemos.cfg.model_defaults.prompt_dictionary
    loader = {"manifest_filepath": "data/validation.jsonl", "use_lhotse": True, "prompt_dictionary": prompts}
    nemos.setup_training_data(OmegaConf.create(loader | {"batch_size": 9}))
    trainer = Trainer(max_steps=1, accelerator="cpu", logger=False, enable_checkpointing=False, limit_val_batches=0)
    nemos.set_trainer(trainer)
    nemos.spec_augmentation = None
    nemos.preprocessor.featurizer.dither = 0
    trainer.fit(nemos)
    assert trainer.callback_metrics["train_loss"].item() == pytest.approx(expected.item(), rel=1e-3)
    assert not torch.equal(nemos.joint.enc.weight, before)


def test_a_step_is_the_same_in_any_batches_and_with_layers_made_again(tiny_nemo):
    def gradients(**changes):
        settings = replace(PRESETS["default"], prompt="sw-KE", clip_gradients=0, **changes)
        learner = NemotronLearner(Archive(tiny_nemo), settings)
        learner.model.spec_augmentation = None
        learner.model.preprocessor.featurizer.dither = 0
        trainer = Trainer(learner, None, settings)
        trainer.step(clips, [learner.example(clip, False) for clip in clips], 0.0)
        return [moments["exp_avg"] for moments in trainer.optimizer.state.values()]

    clips = read_split(Path("data/validation.jsonl"), "validation").clips
    whole = gradients(gradient_checkpointing=False)
    torch.testing.assert_close(gradients(batch_seconds=2, gradient_checkpointing=True), whole, atol=1e-5, rtol=1e-3)


def test_the_papers_preset_trains_despite_the_saved_scheduler(tiny_nemo, on_step):
    seen = []
    on_step(lambda trainer: seen.append(trainer.rate))
    run = finetune("data", tiny_nemo, "run", preset="paper", steps=3, warmup_steps=1, batch_seconds=2)
    assert seen == [5e-7] * 3
    before, after = weights_of(tiny_nemo), weights_of(run.model)
    for part in ("encoder.pre_encode", "encoder.layers.1", "decoder", "joint", "prompt_kernel"):
        moved = max((after[name] - before[name]).abs().max() for name in before if name.startswith(part))
        assert 0 < moved < 5e-6


def test_the_best_checkpoint_is_exported_not_the_last(tiny_nemo, on_step):
    @torch.no_grad()
    def ruin(trainer):
        if 2 in trainer.validations:
            trainer.learner.model.joint.enc.weight.zero_()

    on_step(ruin)
    run = finetune("data", tiny_nemo, "run", steps=9, validate_every=2, batch_seconds=2, keep_checkpoints=1, patience=2)
    scores = validations(run)
    assert (list(scores), run.result["best_step"]) == ([0, 2, 4, 6], 2)
    assert scores[2] < 0.5 < scores[6]
    assert evaluate("data/validation.jsonl", "run", "scores").score.wer == scores[2]
    assert sorted(path.name for path in run.checkpoints.iterdir()) == ["last.ckpt", "step-0000002.ckpt"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_ends_with_the_weights_of_an_unbroken_one(tiny_nemo, on_step, stop):
    settings = {"steps": 5, "validate_every": 3, "batch_seconds": 1, "accumulate": 2}
    whole = finetune("data", tiny_nemo, "whole", **settings)
    handler = signal.getsignal(stop)
    on_step(lambda trainer: 3 in trainer.validations and signal.raise_signal(stop))
    with pytest.raises(KencorpusError, match="again to resume"):
        finetune("data", tiny_nemo, "first", **settings)
    assert signal.getsignal(stop) == handler
    Path("first").rename("moved")
    on_step(lambda _: None)
    run = finetune("data", tiny_nemo, "moved", **settings, workers=int(stop == signal.SIGTERM))
    assert (list(validations(run)), len(run.record["attempts"])) == ([0, 3, 5], 2)
    assert same(*(torch.load(one.checkpoints / "last.ckpt")["weights"] for one in (whole, run)))


def test_a_run_that_0_1_0_left_unfinished_resumes(tiny_nemo, on_step):
    settings = {"steps": 3, "validate_every": 2, "batch_seconds": 2}
    on_step(lambda trainer: 2 in trainer.validations and signal.raise_signal(signal.SIGINT))
    with pytest.raises(KencorpusError):
        finetune("data", tiny_nemo, "run", **settings)
    state = torch.load("run/checkpoints/last.ckpt")
    lightnings = {"optimizer_states": [state["optimizer"]], "callbacks": {"validations": {0: 0.5, 2: -1.0}}}
    torch.save({"state_dict": state["weights"], **lightnings}, "run/checkpoints/last.ckpt")
    torch.save({"state_dict": state["weights"]}, "run/checkpoints/step-0000002.ckpt")
    counts = []
    on_step(lambda trainer: counts.extend(int(moments["step"]) for moments in trainer.optimizer.state.values()))
    run = finetune("data", tiny_nemo, "run", **settings)
    assert (set(counts), run.result["best_step"], run.result["steps"]) == ({2}, 2, 3)
    assert same(weights_of(run.model), state["weights"])


def test_a_run_stopped_while_exporting_needs_no_more_steps(tiny_nemo, monkeypatch, on_step):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Lineage, "store_in", lambda *_: 1 / 0)
        finetune("data", tiny_nemo, "run", **QUICK)
    assert not Path("run/model.nemo").exists()
    steps = []
    on_step(steps.append)
    assert finetune("data", tiny_nemo, "run", **QUICK).result["steps"] == 2
    assert not steps


def test_a_new_stage_starts_afresh_from_the_earlier_model(tiny_nemo, on_step):
    first = finetune("data", tiny_nemo, "first", **QUICK)
    starts = []
    on_step(lambda one: starts.append((len(one.optimizer.state), one.learner.model.joint.enc.weight.detach().clone())))
    second = finetune("data", "first", "second", **QUICK)
    moments, weights = starts[0]  # after the trial step, which must change nothing
    assert moments == 0
    assert torch.equal(weights, weights_of(first.model)["joint.enc.weight"])
    second.model.rename("copy.nemo")
    stages = Lineage.of(Path("copy.nemo")).stages
    assert [stage["name"] for stage in stages] == ["first", "second"]
    assert stages[1]["base"]["sha256"] == first.result["model_sha256"]
    assert stages[1]["attempts"][0]["versions"]["nemo_toolkit"] == "3.0.0"
    with pytest.raises(CheckFailed, match=r"\(first, second\) used the speaker ids"):
        evaluate("data/train.jsonl", "copy.nemo", "scores")


def test_an_overflow_in_16_bits_skips_its_step(tiny_nemo, monkeypatch, on_step):
    assert Archive(tiny_nemo).config.skip_nan_grad
    monkeypatch.setattr("kencorpus.models.training_loop.number_type", lambda *_: torch.float16)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # it lacks a 16-bit LSTM on many CPUs
    seen = []

    def overflow_once(trainer):
        seen.append(trainer.learner.model.joint.enc.weight.detach().clone())
        trainer.scaler.update(2.0**40 if len(seen) == 2 else 1.0)

    on_step(overflow_once)
    run = finetune("data", tiny_nemo, "run", steps=4, batch_seconds=1)
    assert [line["step"] for line in run.metrics() if line.get("skipped")] == [2]
    assert [torch.equal(before, after) for before, after in pairwise(seen)] == [False, True, False]


def test_a_loss_that_is_not_finite_stops_the_trial(tiny_nemo, monkeypatch):
    monkeypatch.setattr(NemotronLearner, "move_to", lambda self, _: self.model.joint.enc.weight.data.fill_(torch.nan))
    with pytest.raises(KencorpusError, match="not finite"):
        finetune("data", tiny_nemo, "run", **QUICK)
    assert not Path("run").exists()


def test_missing_characters_stop_the_run_unless_added_or_dropped(cli, tiny_nemo):
    edit_rows(lambda index: {"text": "mũndũ"} if index < 2 else {})
    outcome = cli("finetune", "data", "--model", tiny_nemo, "-o", "run")
    assert outcome.status == 1
    assert all(words in outcome.out for words in ("U+0169", "2 clips"))
    for choice in ("extend", "drop"):
        assert "tokenizer_coverage" in follow(as_dry_run(outcome.out), cli, having=f"characters {choice}").out
    run = finetune("data", tiny_nemo, "run", missing_characters="drop", **QUICK)
    left_out = [json.loads(line) for line in Path("run/left_out.jsonl").read_text("utf-8").splitlines()]
    assert [(row["id"], row["detail"]) for row in left_out] == [(f"train/train-{n}.wav", "d ũ") for n in (0, 1)]
    assert (run.record["data"]["train"]["rows"], run.record["data"]["train"]["left_out"]) == (
        10,
        {"missing_characters": 2},
    )


def test_an_extended_tokenizer_keeps_what_was_learned(tiny_nemo, recognizer, held_out):
    archive = Archive(tiny_nemo)
    archive.extend(["ĩ", "ũ", "'"])
    NemotronLearner(archive, replace(PRESETS["default"], prompt="sw-KE")).export(Path("extended.nemo"), "base")
    extended = Archive(Path("extended.nemo"))
    nemos = asr_models().ASRModel.restore_from("extended.nemo")
    assert [text.split()[-1] for text in read_archive("extended.nemo", "vocab.txt").values()] == [b"'"]
    assert nemos.tokenizer.ids_to_text(nemos.tokenizer.text_to_ids("nĩ")) == "nĩ"
    assert nemos.joint.num_classes_with_blank == len(extended.tokenizer) + 1 == len(Archive(tiny_nemo).tokenizer) + 4
    clips = [clip.samples for clip in held_out]
    before, after = ([one.text for one in model.transcribe(clips)] for model in (recognizer, Recognizer(extended.path)))
    assert after == before
    assert extended.tokenizer.encode("moja habari") == Archive(tiny_nemo).tokenizer.encode("moja habari")


def test_a_model_learns_the_characters_added_to_it(tiny_nemo):
    for split, voices in (("train", speech.TRAIN_VOICES), ("validation", speech.VALIDATION_VOICES)):
        speech.write_manifest(Path(f"data/{split}.jsonl"), speech.clips(8, voices, (1, 1), words=["saba"]), text="ũ")
    finetune("data", tiny_nemo, "run", missing_characters="extend", steps=40, batch_seconds=2, learning_rate=5e-3)
    assert "ũ" in next(Recognizer("run").transcribe([speech.clips(1, ["m7"], (1, 1), words=["saba"])[0].samples])).text


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"lang": "kik"}, "prompt"),
        ({"_skipme": True}, "skip_marks"),
        ({"validation_status": "fail"}, "skip_marks"),
    ],
)
def test_rows_that_should_not_train_are_refused(cli, tiny_nemo, fields, code):
    edit_rows(lambda index: fields if index == 0 else {})
    report = preflight("data", tiny_nemo)
    assert [finding.code for finding in report.findings if finding.status == "failed"] == [code]
    assert report["model"].status == "not_checked"
    if code == "skip_marks":
        edit_rows(lambda _: dict.fromkeys(fields))
    follow(as_dry_run(report[code].remedy), cli, PROMPT="sw-KE")


@pytest.mark.parametrize(("text", "options"), [("moja", {"devices": 10}), ("ũ", {"missing_characters": "drop"})])
def test_too_few_rows_are_refused(cli, tiny_nemo, text, options):
    edit_rows(lambda _: {"text": text})
    finding = preflight("data", tiny_nemo, **options)["enough_rows"]
    assert finding.status == "failed"
    follow(as_dry_run(finding.remedy), cli)


def test_rows_that_name_several_prompts_need_a_choice(cli, tiny_nemo):
    edit_rows(lambda index: {"lang": ["en-US", "sw-KE"][index % 2]})
    finding = preflight("data", tiny_nemo)["prompt"]
    assert finding.status == "failed"
    follow(as_dry_run(finding.remedy), cli)


def repacked(model, change):
    with tarfile.open(model) as old, tarfile.open("changed.nemo", "w") as new:
        for member in filter(tarfile.TarInfo.isfile, old):
            content = change(member.name, old.extractfile(member).read())
            member.size = len(content)
            new.addfile(member, io.BytesIO(content))
    return "changed.nemo"


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b"normalize: NA", b"normalize: per_feature", "cannot stream exactly"),
        (b"EncDecRNNTBPEModelWithPrompt", b"EncDecCTCModelBPE", "holds a EncDecCTCModelBPE"),
        (b"n_layers: 2", b"n_layers: 3", "cannot restore"),
        (b"sw-KE: 48", b"sw-TZ: 48", "no prompt 'sw-KE'"),
        (b"encoder:", b"encoder: [", "damaged"),
    ],
)
def test_an_unfit_model_is_refused(tiny_nemo, old, new, words):
    with pytest.raises(InputError, match=words):
        Recognizer(repacked(tiny_nemo, lambda name, content: content.replace(old, new) if "yaml" in name else content))


def test_a_gzipped_archive_is_unzipped_once_and_a_cut_one_is_refused(tiny_nemo, monkeypatch):
    shutil.copy(tiny_nemo, "zipped.nemo")
    opened, start = [], gzip.GzipFile.__init__

    def counting(self, name=None, *rest, **options):
        opened.append(Path(name).absolute())
        start(self, name, *rest, **options)

    monkeypatch.setattr(gzip.GzipFile, "__init__", counting)
    evaluate("data/validation.jsonl", "zipped.nemo", "scores")
    finetune("data", "zipped.nemo", "run", **QUICK)
    assert opened.count(Path("zipped.nemo").absolute()) == 1
    Path("cut.nemo").write_bytes(tiny_nemo.read_bytes()[:300_000])
    with pytest.raises(InputError, match="not a complete"):
        preflight("data", "cut.nemo")


def test_validation_does_not_count_the_base_models_capitals_as_errors(tiny_nemo, monkeypatch):
    text = Archive.text
    monkeypatch.setattr(Archive, "text", lambda archive, tokens: text(archive, tokens).upper())
    run = finetune("data", tiny_nemo, "run", steps=1, batch_seconds=2)
    assert run.result["base_wer"] == evaluate("data/validation.jsonl", tiny_nemo, "scores").score.wer < 0.9

    # Rows whose policy cannot be found are scored under the generic one.
    rows = pl.read_ndjson("data/validation.jsonl").with_columns(label_policy=pl.lit("lab/lost-v1"))
    rows.write_ndjson("data/lost.jsonl")
    lost = finetune("data/train.jsonl", tiny_nemo, "lost", validation="data/lost.jsonl", steps=1, batch_seconds=2)
    assert lost.result["base_wer"] == run.result["base_wer"]


def test_metrics_go_online_only_on_request(tiny_nemo, on_step):
    import wandb

    assert os.environ["WANDB_MODE"] == "disabled"
    online = []
    on_step(lambda trainer: online.append(trainer._online))
    finetune("data", tiny_nemo, "local", **QUICK)
    assert (online, wandb.run) == ([None] * 2, None)
    run = finetune("data", tiny_nemo, "asked", wandb="a-project", **QUICK)
    assert online[-1].summary["validation_wer"] == validations(run)[2]


def test_two_devices_train_one_model_and_validate_each_row_once(tiny_nemo, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
    settings = {"steps": 4, "validate_every": 2, "batch_seconds": 2, "validation_batch_seconds": 4}
    run = finetune("data", tiny_nemo, "run", devices=2, device="cpu", **settings)
    scored = evaluate("data/validation.jsonl", "run", "scores").score
    assert [line["validation_words"] for line in run.metrics() if "validation_words" in line] == [scored.words] * 3
    assert Run.read("run").result["validation_wer"] == scored.wer
    assert not torch.equal(weights_of(run.model)["joint.enc.weight"], weights_of(tiny_nemo)["joint.enc.weight"])


def test_a_gpu_that_is_not_there_is_named_before_the_run_starts(tiny_nemo):
    with pytest.raises(InputError, match="torch sees"):
        finetune("data", tiny_nemo, "run", device="cuda:63", **QUICK)
    with pytest.raises(InputError, match="needs a GPU"):
        finetune("data", tiny_nemo, "run", device="cpu", precision="bf16-mixed", **QUICK)
    assert not Path("run").exists()


@pytest.mark.parametrize("command", ["finetune data", "evaluate data/validation.jsonl", "transcribe data"])
def test_a_full_gpu_is_explained(cli, tiny_nemo, monkeypatch, command):
    def full(*_, **__):
        raise RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED")

    monkeypatch.setattr(torch.nn.Conv2d, "forward", full)
    outcome = cli(*command.split(), "--model", tiny_nemo, "-o", "result")
    assert outcome.status == 2
    assert "The GPU ran out of memory" in outcome.err
