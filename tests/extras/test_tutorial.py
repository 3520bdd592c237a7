import shutil
from pathlib import Path

import polars as pl

import kencorpus as kc
from tests.doc_examples import run_page


def test_the_tutorial_runs(real_data, voice_model, cli, tmp_path, monkeypatch):
    """On clips around the one that it asks about, and a few of two other readers.

    They are too few to learn from, so the pretrained aligner is used.
    """
    monkeypatch.chdir(tmp_path)
    source = real_data / "luganda-read"
    ranges = [("4460", "4470"), ("0122", "0127"), ("4022", "4027")]
    is_in_range = [pl.col("path").is_between(pl.lit(f"audio/{first}"), pl.lit(f"audio/{end}")) for first, end in ranges]
    rows = pl.read_csv(source / "metadata.csv").filter(pl.any_horizontal(is_in_range))
    Path("luganda/audio").mkdir(parents=True)
    rows.write_csv("luganda/metadata.csv")
    for path in rows["path"]:
        shutil.copy(source / path, Path("luganda") / path)

    one_worker = {"--language luganda": "--language luganda --workers 1"}
    assert run_page("docs/tutorial.md", cli, one_worker, compare_output=False) == 10

    assert kc.Ledger.read("out").table.filter(id="4467", reason="label_mismatch").height
    assert kc.audit("out")["voice_overlap"].status == "passed"
    assert pl.read_ndjson("hypotheses.jsonl")["id"].equals(pl.read_ndjson("out/test.jsonl")["id"])
