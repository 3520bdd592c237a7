import shutil
from pathlib import Path

import kencorpus
from tests.doc_examples import run_page


def test_the_pages_run(cli, source, tiny_nemo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kencorpus.build(source, "out", language="kalenjin")
    Path("recordings").mkdir()
    for name in ("interview.wav", "recordings/market.wav"):
        shutil.copy(source / "test0.wav", name)
    brief = {
        "nvidia/nemotron-3.5-asr-streaming-0.6b": tiny_nemo,
        "--steps 10000": "--steps 1 --batch-seconds 2",
        "--steps 20000": "--steps 1 --batch-seconds 2",
        "steps=2000": "steps=1, batch_seconds=2",
    }
    assert run_page("docs/reference/training.md", cli, brief) == 4
    assert run_page("docs/reference/evaluation.md", cli) == 10
