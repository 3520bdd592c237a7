import shutil
from pathlib import Path

from tests.doc_examples import run_page


def test_the_pages_run(cli, source, tiny_nemo, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("recordings").mkdir()
    for name in ("interview.wav", "recordings/market.wav"):
        shutil.copy(source / "test0.wav", name)
    brief = {
        "Kalenjin/": source,
        "nvidia/nemotron-3.5-asr-streaming-0.6b": tiny_nemo,
        "--steps 10000": "--steps 1 --batch-seconds 2",
        "--steps 20000": "--steps 1 --batch-seconds 2",
        "steps=2000": "steps=1, batch_seconds=2",
    }
    assert run_page("docs/guides/fine-tune-nemotron.md", cli, brief) == 4
    assert run_page("docs/guides/evaluate-a-model.md", cli) == 7
    assert run_page("docs/reference/training.md", cli, brief) == 1
    assert run_page("docs/reference/evaluation.md", cli) == 4
