"""CPU seconds of `open`, `diff` and `policy suggest` on builds of 270,000 rows, and on builds of a quarter as many.

    python -m benchmarks.generations [--clips N]

The rows are those of the audits' benchmark. They have no audio, which none of the three reads.
"""

import argparse
import json
import tempfile
from pathlib import Path

import polars as pl

import kencorpus as kc
from benchmarks.audits import made_up_corpus
from benchmarks.building.tools import cpu_seconds, print_table
from kencorpus.exports.manifests import manifest_fingerprint, manifest_rows, write_json_lines
from kencorpus.ledgers import built
from kencorpus.normalizers import suggest
from kencorpus.testing import make_corpus

FACTOR = 4


def write_accounts(corpus, out):
    """A tiny real build, with this corpus's tables and test manifest in place of its own."""
    kc.build(make_corpus(out.with_name(f"{out.name}-source"), 12, language="Kikuyu"), out, workers=1)
    clips = corpus.clips.with_columns(audio_filepath=pl.format("audio/{}.wav", "audio_hash"), audio_checksum="id")
    clips.write_parquet(out / built.CLIPS_FILE)
    corpus.ledger.table.write_parquet(out / built.LEDGER_FILE)
    corpus.decisions.frame.write_parquet(out / built.DECISIONS_FILE)
    test = clips.join(corpus.table.filter(split="test"), on="id", how="semi")
    rows = manifest_rows(test, corpus.policies.names(test["language"]), "sw-KE")
    write_json_lines(rows, out / "test.jsonl")
    about = built.StoredBuild.read(out).record | {"rows": corpus.ledger.rows}
    about["manifests"]["test.jsonl"] |= manifest_fingerprint(rows, out / "test.jsonl")
    (out / built.BUILD_FILE).write_text(json.dumps(about), encoding="utf-8")
    return out


def measure(count):
    corpus = made_up_corpus(count).curate()
    with tempfile.TemporaryDirectory() as name:
        old = write_accounts(corpus, Path(name, "old"))
        new = write_accounts(corpus.curate(max_duration=30), Path(name, "new"))
        return {
            "open": cpu_seconds(lambda: kc.open(old)),
            "diff": cpu_seconds(lambda: kc.diff(old, new)),
            "policy suggest": cpu_seconds(lambda: suggest(corpus.clips, corpus.policy).draft()),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=270_000)
    count = parser.parse_args().clips
    small = measure(count // FACTOR)
    large = measure(count)
    rows = [(name, f"{small[name]:.1f}", f"{large[name]:.1f}", f"{large[name] / small[name]:.1f}") for name in large]
    print_table(("CPU seconds", f"{count // FACTOR:,} rows", f"{count:,} rows", "Ratio"), rows)


if __name__ == "__main__":
    main()
