"""The peak memory of `score` and `verify` on a build whose test split has a million rows.

A tiny real build is blown up: its rows are repeated under new ids, speakers and texts, and share its few audio files.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

LIMIT_MB = 2000
CLIPS_A_SPEAKER = 400


def write_build(folder, count):
    import polars as pl

    import kencorpus as kc
    from benchmarks.scoring import invent_pairs
    from kencorpus.base.files import sha256_of
    from kencorpus.testing import make_corpus

    out = kc.build(make_corpus(folder / "source", 12, language="Kikuyu"), folder / "out", workers=1).out
    said, heard = map(pl.Series, invent_pairs(count))
    number = pl.int_range(pl.len())
    ids = pl.select(id=pl.int_range(count).cast(pl.String).str.zfill(24))["id"]
    new = {
        "id": ids,
        "speaker": "s" + (number // CLIPS_A_SPEAKER).cast(pl.String).str.zfill(23),
        "text": said,
        "raw_text": said + ".",
    }

    def repeated(rows):
        return rows.sample(count, with_replacement=True, seed=0)

    repeated(pl.read_ndjson(out / "test.jsonl")).with_columns(**new).write_ndjson(out / "test.jsonl")
    clips = pl.read_parquet(out / "clips.parquet")
    tests = repeated(clips.filter(split="test")).with_columns(
        **new, audio_hash=ids.str.zfill(32), sound_id=ids.str.zfill(32)
    )
    tests = tests.with_columns(audio_file=pl.col("audio_file") + (number // 1800).cast(pl.String))
    clips = pl.concat([clips.filter(pl.col("split") != "test"), tests])
    clips.write_parquet(out / "clips.parquet")
    edits = repeated(pl.read_parquet(out / "ledger.parquet").filter(action="edit", split="test"))
    edits.with_columns(id=ids, before=said + ".", after=said).write_parquet(out / "ledger.parquet")
    record = json.loads((out / "build.json").read_bytes())
    record["rows"] = {"seen": clips.height, "kept": clips.height, "dropped": 0}
    record["files"] = {name: sha256_of(out / name) for name in record["files"]}
    record["manifests"]["test.jsonl"] |= {"rows": count, "sha256": record["files"]["test.jsonl"]}
    (out / "build.json").write_text(json.dumps(record), encoding="utf-8")
    pl.DataFrame({"id": ids, "pred_text": heard}).reverse().write_ndjson(folder / "heard.jsonl")


def measure(folder, *arguments):
    """The peak resident megabytes and the CPU seconds of one command, which must succeed."""
    process = subprocess.Popen([sys.executable, "-m", "kencorpus", *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"kencorpus {' '.join(arguments)} failed.")
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6, usage.ru_utime + usage.ru_stime


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        # In a process of its own, since a child's peak starts at its parent's size.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write_build, (Path(name), options.rows))
        for command in ("verify out", "score out heard.jsonl --brief", "score out heard.jsonl --html score.html"):
            megabytes, seconds = measure(name, *command.split())
            verdict = "within" if megabytes <= LIMIT_MB else "OVER"
            print(f"{command:<42}{megabytes:>7,.0f} MB, {verdict} {LIMIT_MB:,}; {seconds:.0f} CPU s", flush=True)


if __name__ == "__main__":
    main()
