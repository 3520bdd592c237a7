import json

import kencorpus as kc
from kencorpus.testing import make_corpus
from tests.helpers import manifests
from tests.notebooks import run_notebook


def test_the_notebook_goes_round_twice(tiny_nemo, tmp_path, monkeypatch):
    for seed, language in enumerate(("Kalenjin", "Dholuo")):
        make_corpus(tmp_path / language, seed=seed, language=language)
    small = {"nvidia/nemotron-3.5-asr-streaming-0.6b": tiny_nemo, "STEPS = 2000": "STEPS = 2"}
    notebook = run_notebook("research_loop.ipynb", tmp_path, monkeypatch, small)

    assert "<audio" in json.dumps(notebook)
    difference = kc.diff(tmp_path / "first", tmp_path / "second")
    assert difference.comparable and set(difference.rows["reason"]) == {"spiky"}
    assert manifests(tmp_path / "again") == manifests(tmp_path / "second")
    report = json.loads((tmp_path / "scores/second/report.json").read_bytes())
    assert "macro_wer" in json.dumps(report)
