import gzip
import io
import json
import os
import signal
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import soundfile
import torch
from omegaconf import OmegaConf

from kencorpus.errors import CheckFailed, InputError, KencorpusError
from kencorpus.models import Recognizer, evaluate, finetune, preflight
from kencorpus.models.lineage import Lineage
from kencorpus.models.nemotron import fitting, vocabulary
from kencorpus.models.nemotron.archive import Archive, asr_models
from kencorpus.models.runs import Run
from tests.extras.nemo import speech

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


@pytest.fixture
def on_step(monkeypatch):
    """Calls a function with the model before each training step, the trial included."""

    def watch(function):
        def hook(model, *_):
            function(model)

        monkeypatch.setattr(asr_models().EncDecRNNTBPEModelWithPrompt, "on_train_batch_start", hook)

    return watch


def test_prompt_and_context_are_the_same_everywhere(tiny_nemo, monkeypatch):
    edit_rows(lambda index: {"lang": "en-US", "target_lang": "so-SO", "prompt_mode": ["langid", "auto"][index % 2]})
    seen, prompts = set(), []
    forward = asr_models().EncDecRNNTBPEModelWithPrompt.forward

    def recording(model, **inputs):
        stage = "train" if model.trainer.training else "validation"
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
    assert "train.jsonl" not in (config := OmegaConf.to_yaml(exported.cfg))
    assert "rows-" not in config
    recognizer = Recognizer("run")
    assert (recognizer.context, recognizer.prompt) == ((56, 6), "so-SO")


def test_the_papers_preset_trains_despite_the_saved_scheduler(tiny_nemo, on_step):
    seen = []
    on_step(lambda model: seen.append((model._optimizer.param_groups[0]["lr"], model.loss._loss.fastemit_lambda)))
    run = finetune("data", tiny_nemo, "run", preset="paper", steps=3, warmup_steps=1, batch_seconds=2)
    assert seen == [(0.0, 0.005), (2.5e-7, 0.005), (5e-7, 0.005), (5e-7, 0.005)]
    before, after = weights_of(tiny_nemo), weights_of(run.model)
    for part in ("encoder.pre_encode", "encoder.layers.1", "decoder", "joint", "prompt_kernel"):
        moved = max((after[name] - before[name]).abs().max() for name in before if name.startswith(part))
        assert 0 < moved < 5e-6


def test_the_best_checkpoint_is_exported_not_the_last(tiny_nemo, on_step):
    @torch.no_grad()
    def ruin(model):
        if model.global_step == 2:
            model.joint.enc.weight.zero_()

    on_step(ruin)
    run = finetune("data", tiny_nemo, "run", steps=9, validate_every=2, batch_seconds=2, keep_checkpoints=1, patience=2)
    scores = validations(run)
    assert (list(scores), run.result["best_step"]) == ([0, 2, 4, 6], 2)
    assert scores[2] < 0.5 < scores[6]
    assert evaluate("data/validation.jsonl", "run", "scores").score.wer == scores[2]
    assert sorted(path.name for path in run.checkpoints.iterdir()) == ["last.ckpt", "step-0000002.ckpt"]


@pytest.mark.parametrize(
    ("stop", "before", "after"), [(signal.SIGINT, 1, 1), (signal.SIGTERM, 2, 2), (signal.SIGINT, 1, 2)]
)
def test_an_interrupted_run_resumes(tiny_nemo, on_step, stop, before, after):
    settings = {"steps": 7, "validate_every": 3, "batch_seconds": 1, "accumulate": before}
    rates, handler = {}, signal.getsignal(signal.SIGINT)

    def interrupt(model):
        rates[model.global_step] = model._optimizer.param_groups[0]["lr"]
        if model.global_step == 4:
            signal.raise_signal(stop)

    on_step(interrupt)
    with pytest.raises(KencorpusError, match="again to resume"):
        finetune("data", tiny_nemo, "first", **settings)
    assert signal.getsignal(signal.SIGINT) == handler
    Path("first").rename("moved")
    resumed, batches = {}, Counter()

    def watch(model):
        optimizer = model._optimizer
        if moments := list(optimizer.state.values()):
            resumed[model.global_step] = (optimizer.param_groups[0]["lr"], int(moments[0]["step"]))
            batches[model.global_step] += 1

    on_step(watch)
    run = finetune("data", tiny_nemo, "moved", **settings | {"batch_seconds": before / after, "accumulate": after})
    assert batches == dict.fromkeys([3, 4, 5, 6], after)
    assert (resumed[3], resumed[4]) == ((rates[3], 3), (rates[4], 4))
    assert (list(validations(run)), len(run.record["attempts"])) == ([0, 3, 6, 7], 2)


def test_a_run_stopped_while_exporting_needs_no_more_steps(tiny_nemo, monkeypatch, on_step):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Lineage, "store_in", lambda *_: 1 / 0)
        finetune("data", tiny_nemo, "run", **QUICK)
    assert not Path("run/model.nemo").exists()
    steps = []
    on_step(lambda model: steps.append(model.global_step))
    assert finetune("data", tiny_nemo, "run", **QUICK).result["steps"] == 2
    assert steps == [0]  # the trial


def test_a_new_stage_starts_afresh_from_the_earlier_model(tiny_nemo, on_step):
    first = finetune("data", tiny_nemo, "first", **QUICK)
    starts = []
    on_step(lambda model: starts.append((len(model._optimizer.state), model.joint.enc.weight.detach().clone())))
    second = finetune("data", "first", "second", **QUICK)
    moments, weights = starts[1]  # after the trial step, which must change nothing
    assert moments == 0
    assert torch.equal(weights, weights_of(first.model)["joint.enc.weight"])
    second.model.rename("copy.nemo")
    stages = Lineage.of(Path("copy.nemo")).stages
    assert [stage["name"] for stage in stages] == ["first", "second"]
    assert stages[1]["base"]["sha256"] == first.result["model_sha256"]
    assert stages[1]["attempts"][0]["versions"]["nemo_toolkit"] == "3.0.0"
    with pytest.raises(CheckFailed, match="trained, in first, second, on the speakers"):
        evaluate("data/train.jsonl", "copy.nemo", "scores")


def test_the_trial_batch_is_the_heaviest_not_the_longest():
    rows = pl.DataFrame({"duration": [40.0, 30.0, 35.0, 5.0], "text": ["a" * size for size in (100, 600, 500, 90)]})
    assert fitting.heaviest(rows, 100)["duration"].to_list() == [30, 35]
    assert fitting.heaviest(rows, 10)["duration"].to_list() == [30]


def test_a_loss_that_is_not_finite_stops_the_trial(tiny_nemo, on_step):
    on_step(lambda model: model.joint.enc.weight.data.fill_(float("nan")))
    with pytest.raises(KencorpusError, match="not finite"):
        finetune("data", tiny_nemo, "run", **QUICK)
    assert not Path("run").exists()


def test_missing_characters_stop_the_run_or_leave_on_record(cli, tiny_nemo):
    edit_rows(lambda index: {"text": "mũndũ"} if index < 2 else {})
    outcome = cli("finetune", "data", "--model", tiny_nemo, "-o", "run")
    assert outcome.status == 1
    assert all(words in outcome.out for words in ("U+0169", "2 clips", "characters drop", "characters extend"))
    run = finetune("data", tiny_nemo, "run", missing_characters="drop", **QUICK)
    left_out = [json.loads(line) for line in Path("run/left_out.jsonl").read_text("utf-8").splitlines()]
    assert [(row["id"], row["detail"]) for row in left_out] == [(f"train/train-{n}.wav", "d ũ") for n in (0, 1)]
    assert (run.record["data"]["train"]["rows"], run.record["data"]["train"]["left_out"]) == (
        10,
        {"missing_characters": 2},
    )


def test_an_extended_tokenizer_keeps_what_was_learned(tiny_nemo, recognizer, held_out):
    extended = vocabulary.extend(Archive(tiny_nemo), ["ĩ", "ũ", "'"], (56, 13), Path("extended.nemo").absolute())
    clips = [clip.samples for clip in held_out]
    before, after = ([one.text for one in model.transcribe(clips)] for model in (recognizer, Recognizer(extended.path)))
    assert after == before
    assert extended.tokenizer.encode("moja habari") == Archive(tiny_nemo).tokenizer.encode("moja habari")


def test_a_model_learns_the_characters_added_to_it(tiny_nemo, on_step):
    for split, voices in (("train", speech.TRAIN_VOICES), ("validation", speech.VALIDATION_VOICES)):
        speech.write_manifest(Path(f"data/{split}.jsonl"), speech.clips(8, voices, (1, 1), words=["saba"]), text="ũ")
    fastemit = set()
    on_step(lambda model: fastemit.add(model.loss._loss.fastemit_lambda))
    finetune("data", tiny_nemo, "run", missing_characters="extend", steps=40, batch_seconds=2, learning_rate=5e-3)
    assert fastemit == {0.005}
    assert "ũ" in next(Recognizer("run").transcribe([speech.clips(1, ["m7"], (1, 1), words=["saba"])[0].samples])).text


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"lang": "kik"}, "prompt"),
        ({"_skipme": True}, "skip_marks"),
        ({"validation_status": "fail"}, "skip_marks"),
        ({"audio_filepath": "stereo.wav"}, "audio_format"),
        ({"audio_filepath": "unfinished.wav"}, "audio_format"),
    ],
)
def test_what_nemo_would_skip_or_misread_is_refused(tiny_nemo, fields, code):
    samples, rate = soundfile.read("data/train/train-0.wav")
    soundfile.write("data/stereo.wav", np.stack([samples, samples], axis=1), rate)
    whole = Path("data/train/train-0.wav").read_bytes()
    Path("data/unfinished.wav").write_bytes(whole[:40] + (2000).to_bytes(4, "little") + whole[44:])
    edit_rows(lambda index: fields if index == 0 else {})
    report = preflight("data", tiny_nemo)
    assert [finding.code for finding in report.findings if finding.status == "failed"] == [code]
    assert report["loader_rows"].status == "not_checked"


def test_rows_that_name_several_prompts_need_a_choice(tiny_nemo):
    edit_rows(lambda index: {"lang": ["en-US", "sw-KE"][index % 2]})
    assert preflight("data", tiny_nemo)["prompt"].status == "failed"
    assert not preflight("data", tiny_nemo, prompt="sw-KE").failed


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


def test_a_gzipped_archive_works_and_a_cut_one_is_refused(tiny_nemo):
    Path("zipped.nemo").write_bytes(gzip.compress(tiny_nemo.read_bytes()))
    assert preflight("data", "zipped.nemo")["model"].status == "passed"
    Path("cut.nemo").write_bytes(tiny_nemo.read_bytes()[:500_000])
    with pytest.raises(InputError, match="not a whole"):
        preflight("data", "cut.nemo")


def test_metrics_go_online_only_on_request(tiny_nemo, on_step):
    import wandb

    assert os.environ["WANDB_MODE"] == "disabled"
    loggers = []
    on_step(lambda model: loggers.append([type(logger).__name__ for logger in model.trainer.loggers]))
    finetune("data", tiny_nemo, "local", **QUICK)
    assert (loggers, wandb.run) == ([[]] * 3, None)
    run = finetune("data", tiny_nemo, "asked", wandb="a-project", **QUICK)
    assert loggers[-1] == ["WandbLogger"]
    assert {"loss", "learning_rate"} < run.metrics()[1].keys()


def test_two_devices_train_one_model_and_validate_each_row_once(tiny_nemo, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if os.uname().sysname == "Darwin" else "lo")
    # Nine rows in batches of unequal size, on which NeMo's own pooling of the WER would hang.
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
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch.nn.Conv2d, "forward", full)
    outcome = cli(*command.split(), "--model", tiny_nemo, "-o", "result")
    assert outcome.status == 2
    assert "ran out of memory. Lower --batch-s" in outcome.err
