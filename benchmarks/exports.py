"""CPU seconds of each export on a small table and a large one, and the time and memory of `lm-text`.

A tiny real build is blown up: its rows are repeated under new ids, speakers and texts, and share one short audio file.
"""

import argparse
import multiprocessing
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.million import CLIPS_A_SPEAKER, LIMIT_MB, measure

WORDS_A_LINE = 8
LINES_AT_ONCE = 500_000


def invent_lines(count, seed):
    """Sentences of about 55 characters, whose words are as unevenly frequent as a language's."""
    import numpy as np
    import polars as pl

    syllables = [start + vowel for start in ("k", "m", "ng'", "t", "ch", "r", "w", "ny", "b") for vowel in "aeiouĩũ"]
    pairs = np.random.default_rng(0).choice(syllables, (100_000, 3))
    words = pl.Series(["".join(word[: 2 + number % 2]) for number, word in enumerate(pairs)])
    ranks = (len(words) ** np.random.default_rng(seed).random((WORDS_A_LINE, count))).astype(int) - 1
    return pl.select(pl.concat_str([words.gather(each) for each in ranks], separator=" ")).to_series()


def time_exports(folder, count):
    import polars as pl

    import kencorpus as kc
    from kencorpus.audits.text import unseen_characters
    from kencorpus.exports.datasheet import datasheet
    from kencorpus.exports.formats import FORMATS
    from kencorpus.exports.manifests import Export, manifest_rows, write_json_lines
    from kencorpus.exports.vocabulary import vocabulary
    from kencorpus.ledgers.settings import Output
    from kencorpus.testing import make_corpus, voice, wav_bytes

    build = kc.build(make_corpus(folder / "source", 12, language="Kikuyu"), folder / "out", workers=1)
    out = build.out
    (out / "audio/short.wav").write_bytes(wav_bytes(voice(0.1, 0, 16_000), 16_000))
    number = pl.int_range(pl.len())
    said = invent_lines(count, seed=1)
    clips = kc.Ledger.read(out).clips.drop_nulls("audio_filepath").sample(count, with_replacement=True, seed=0)
    clips = clips.with_columns(
        id=number.cast(pl.String).str.zfill(24),
        speaker=(number // CLIPS_A_SPEAKER).cast(pl.String).str.zfill(24),
        split=pl.when(number < 0.8 * count).then(pl.lit("train")).otherwise(pl.lit("test")),
        text=said,
        raw_text=said + ".",
        duration=0.1,
        audio_filepath=pl.lit("audio/short.wav"),
        age=number % 80,
    )
    clips.write_parquet(out / "clips.parquet")
    splits = {}

    def write_manifests(*keep):
        for (split,), some in clips.group_by("split"):
            splits[split] = manifest_rows(some, pl.Series(["kikuyu"] * some.height), Output(keep=list(keep)))
            write_json_lines(splits[split], out / f"{split}.jsonl")

    def write_format(name):
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            FORMATS[name].write(Export(splits, out, Path(staging), Output(), {}, ""))

    jobs = {
        "manifests": write_manifests,
        "manifests, with --keep": lambda: write_manifests("age"),
        "vocab.json and its finding": lambda: (vocabulary(splits["train"]["text"]), unseen_characters(clips)),
        "datasheet.md": lambda: datasheet(replace(build.ledger, clips=clips), build.record),
        "the frames of a report": lambda: (build.report.splits, build.report.balance, build.report.lost),
        **{f"--format {name}": lambda name=name: write_format(name) for name in ("lhotse", "kaldi", "omnilingual")},
        "lm-text, of train alone": lambda: kc.lm_text(out, out=folder / "train.txt"),
    }
    for name, job in jobs.items():
        started = time.process_time()
        job()
        print(f"{count:>10,} rows   {name:<28}{time.process_time() - started:>7.2f} CPU s", flush=True)


def write_text(path, count):
    with path.open("w", encoding="utf-8") as file:
        for start in range(0, count, LINES_AT_ONCE):
            lines = invent_lines(min(LINES_AT_ONCE, count - start), seed=2 + start)
            file.write((lines + ".\n").str.join("").item())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 270_000])
    parser.add_argument("--lines", type=int, nargs="*", default=[1_000_000, 10_000_000])
    options = parser.parse_args()
    # In a process of its own, since a child's peak starts at its parent's size.
    with tempfile.TemporaryDirectory() as name, multiprocessing.get_context("spawn").Pool(1) as pool:
        for count in options.rows:
            folder = Path(name) / str(count)
            pool.apply(time_exports, (folder, count))
        for count in options.lines:
            pool.apply(write_text, (folder / "text.txt", count))
            megabytes, seconds = measure(folder, "lm-text", "out", "text.txt", "-o", "lm.txt")
            verdict = "within" if megabytes <= LIMIT_MB else "OVER"
            print(f"{count:>10,} lines  lm-text: {megabytes:,.0f} MB, {verdict} {LIMIT_MB:,}; {seconds:.0f} CPU s")


if __name__ == "__main__":
    main()
