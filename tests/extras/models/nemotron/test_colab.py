import json

import pytest
from nbclient.exceptions import DeadKernelError

from kencorpus.testing import make_corpus
from tests.notebooks import run_notebook
from tests.sources.conftest import hub  # noqa: F401
from tests.sources.mock_hub import DATASET

# The machine vanishes after the first checkpoint, with no chance to tidy up.
DISCONNECT = """
from kencorpus.models.training_loop import Trainer
step = Trainer.step
Trainer.step = lambda trainer, *rest: os._exit(1) if 2 in trainer.validations else step(trainer, *rest)
"""


# Colab's module, for the cells after the first.
DRIVE = """
from unittest.mock import Mock
sys.modules["google.colab"] = drive = Mock(__spec__=None)
drive.flush_and_unmount = lambda: Path("flushed").open("a").write("x")
"""


def test_the_notebook_survives_a_disconnect(hub, tiny_nemo, tmp_path, monkeypatch):  # noqa: F811
    hub.publish(make_corpus(tmp_path / "corpus", clips=30))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    small = {"Anv-ke/Kalenjin@main/dev": DATASET, "nvidia/nemotron-3.5-asr-streaming-0.6b": tiny_nemo}

    with pytest.raises(DeadKernelError):
        run_notebook("colab_finetune.ipynb", tmp_path, monkeypatch, small | {"2000, 200": f"3, 2{DISCONNECT}"})
    hub.requests.clear()
    run_notebook("colab_finetune.ipynb", tmp_path, monkeypatch, small | {"2000, 200": f"3, 2{DRIVE}"})
    assert (tmp_path / "flushed").read_text() == "xx"  # after training and after scoring

    work = tmp_path / "kencorpus-work"
    metrics = [json.loads(line) for line in (work / "run/metrics.jsonl").read_text().splitlines()]
    assert [(line["step"], line["attempt"]) for line in metrics if "validation_wer" in line] == [(0, 1), (2, 1), (3, 2)]
    report = json.loads((work / "scores/report.json").read_bytes())
    assert (report["split"], report["consultations"], hub.requests) == ("test", 1, [])
