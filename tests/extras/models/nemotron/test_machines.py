"""Small disks, notebooks and old cards. There is no GPU in these tests: each simulates the part that matters."""

import gc
import json
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import torch

from kencorpus.base.tokenizers import delete_unzipped
from kencorpus.errors import InputError, KencorpusError
from kencorpus.models import Recognizer, evaluate, finetune, transcribe
from kencorpus.models.devices import number_type
from kencorpus.models.nemotron.archive import Archive
from kencorpus.models.nemotron.learner import NemotronLearner
from kencorpus.models.nemotron.settings import PRESETS
from kencorpus.models.nemotron.stepping import Stepper
from tests.extras.models.disk import before_each_change, bytes_in, estimated_bytes
from tests.extras.models.nemotron import speech
from tests.models.parrot import as_dry_run
from tests.remedies import follow

QUICK = {"steps": 3, "validate_every": 1, "batch_seconds": 2}

pytestmark = pytest.mark.usefixtures("small")


@pytest.fixture
def interrupted(small, tiny_nemo, on_step):
    on_step(lambda trainer: 2 in trainer.validations and signal.raise_signal(signal.SIGINT))
    with pytest.raises(KencorpusError, match="again to resume"):
        finetune("data", tiny_nemo, "run", **QUICK)
    on_step(lambda _: None)


@pytest.fixture
def t4(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: including_emulation)
    monkeypatch.setattr(torch.cuda, "device", lambda _: torch.device("cpu"))


def test_the_estimate_covers_what_a_run_writes_and_little_is_temporary(tiny_nemo, monkeypatch):
    speech.write_manifest(Path("data/train.jsonl"), speech.clips(4, speech.TRAIN_VOICES, (1, 1)), text="ũ")
    delete_unzipped()
    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(Path("temporary").absolute()))
    sizes = []
    before_each_change(monkeypatch, lambda: sizes.append((bytes_in("run"), bytes_in("temporary"))))
    run = finetune("data", tiny_nemo, "run", missing_characters="extend", **QUICK)
    weights = (run.checkpoints / f"step-{run.result['best_step']:07}.ckpt").stat().st_size
    peak = max(in_run for in_run, _ in sizes)
    assert peak <= estimated_bytes(run) < 1.1 * peak
    assert peak < 5.2 * weights
    small_files = run.model.stat().st_size - weights
    assert max(temporary for in_run, temporary in sizes if in_run) < 3.5 * small_files
    assert not list(Path("temporary").rglob("*.nemo"))


def test_a_run_that_cannot_fit_is_refused_with_an_option_that_works(cli, tiny_nemo, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3_700_000))
    command = ("finetune", "data", "--model", tiny_nemo, "-o", "run", "--preset", "paper")
    outcome = cli(*command, "--json")
    [failed] = [one for one in outcome.json["findings"] if one["status"] == "failed"]
    assert (outcome.status, failed["code"], Path("run").exists()) == (1, "disk_space", False)
    follow(as_dry_run(failed["remedy"]), cli, having="--keep-checkpoints 1")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**9))
    follow(as_dry_run(failed["remedy"]), cli, having="paper --dry-run")


@pytest.mark.usefixtures("interrupted")
def test_a_copy_of_a_killed_run_resumes(tiny_nemo):
    shutil.copytree("run", "copy", ignore=shutil.ignore_patterns(".*"))
    Path("copy/checkpoints/last.ckpt").rename("copy/checkpoints/next.ckpt")
    Path("copy/checkpoints/.step-0000002.ckpt.0000.partial").write_text("half of a file")
    with Path("copy/metrics.jsonl").open("a") as metrics:
        metrics.write('{"step": 3, "lo')
    run = finetune("data", tiny_nemo, "copy", **QUICK)
    lines = map(json.loads, Path("copy/metrics.jsonl").read_text().splitlines())
    assert [line["step"] for line in lines if "validation_wer" in line] == [0, 1, 2, 3]
    assert len(list(run.checkpoints.iterdir())) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
@pytest.mark.usefixtures("interrupted")
def test_a_run_of_0_2_0_resumes_and_keeps_no_checkpoint_mapped(tiny_nemo, on_step):
    state, record = torch.load("run/checkpoints/last.ckpt"), json.loads(Path("run/run.json").read_bytes())
    for own in state["optimizer"]["state"].values():
        own.update({name: tensor.float() for name, tensor in own.items()})
    torch.save(state, "run/checkpoints/last.ckpt")
    record["settings"]["keep_checkpoints"] = 3
    Path("run/run.json").write_text(json.dumps(record))
    maps = []
    on_step(lambda _: maps.append(Path("/proc/self/maps").read_text()))
    run = finetune("data", tiny_nemo, "run", **QUICK)
    assert len(list(run.checkpoints.glob("step-*"))) == 3  # the default would keep one
    assert [str(Path("run").absolute()) in one for one in maps] == [False]


@pytest.mark.parametrize(
    ("call", "error"),
    [(finetune, KeyboardInterrupt), (finetune, ZeroDivisionError), (evaluate, torch.OutOfMemoryError)],
)
def test_the_last_error_of_a_notebook_holds_no_model(tiny_nemo, monkeypatch, call, error):
    models = []

    def failing(stepper, clips):
        models.append(weakref.ref(next(stepper.model.parameters())))
        raise error

    monkeypatch.setattr(Stepper, "_batch", failing)
    gc.disable()
    try:
        with pytest.raises(ZeroDivisionError if error is ZeroDivisionError else KencorpusError) as last:
            call("data" if call is finetune else "data/validation.jsonl", tiny_nemo, "result")
        assert [model() for model in models] == [None]
    finally:
        gc.enable()
    assert error is not ZeroDivisionError or "in failing" in last.value.__notes__[0]


def test_a_script_with_no_main_guard_trains_under_spawn(tiny_nemo):
    Path("script.py").write_text(f"""
import multiprocessing
multiprocessing.set_start_method("spawn", force=True)
print("started")
from kencorpus.models import finetune
print(finetune("data", {str(tiny_nemo)!r}, "run", steps=2, batch_seconds=2, workers=1).result["steps"])
""")
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=600)
    assert (done.returncode, done.stdout.split()) == (0, ["started", "2"]), done.stderr
    assert "Warning" not in done.stderr


def test_a_listed_card_that_does_not_work_stops_training_but_not_decoding(tiny_nemo, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr("kencorpus.models.devices.why_unusable", lambda _: "no kernel image is available")
    with pytest.raises(InputError, match=r"cannot use the GPU: no kernel image is available.*--device cpu"):
        finetune("data", tiny_nemo, "run")
    with pytest.raises(InputError, match="no kernel image"):
        Recognizer(tiny_nemo, device="cuda")
    assert transcribe("data/validation.jsonl", tiny_nemo)[0].pred_text
    assert "no kernel image is available. The CPU is used instead." in capsys.readouterr().err


@pytest.mark.usefixtures("t4")
def test_a_t4_trains_in_float16_and_refuses_bfloat16():
    assert number_type("auto", "cuda") == torch.float16
    with pytest.raises(InputError, match="only emulates"):
        number_type("bf16-mixed", "cuda")


@pytest.mark.usefixtures("t4")
def test_a_t4_runs_attention_in_32_bits(tiny_nemo, monkeypatch):
    """CUDA's autocast can be switched on with no GPU. It casts nothing then, but NeMo acts on its state."""
    learner = NemotronLearner(Archive(tiny_nemo), replace(PRESETS["default"], prompt="sw-KE"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(learner.model, "to", lambda _: learner.model)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=2**40))
    learner.move_to(torch.device("cuda"))
    layer, seen = learner.model.encoder.layers[0], []

    def note(*_):
        seen.append(torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else torch.float32)

    for part in (layer.feed_forward1, layer.self_attn.linear_q, layer.feed_forward2):
        part.register_forward_hook(note)
    with torch.autocast("cuda", torch.float16):
        learner.transcribe([np.zeros(8000, np.float32)])
    assert seen == [torch.float16, torch.float32, torch.float16]


def test_a_validation_clip_may_be_far_longer_than_every_training_clip(tiny_nemo):
    soundfile.write("data/long.wav", np.random.default_rng(0).uniform(-0.01, 0.01, 51 * speech.RATE), speech.RATE)
    with Path("data/validation.jsonl").open("a") as manifest:
        manifest.write(json.dumps({"audio_filepath": "long.wav", "text": "moja", "duration": 51}) + "\n")
    assert finetune("data", tiny_nemo, "run", steps=1, batch_seconds=2, max_duration=60).result["steps"] == 1
