"""CPU time of tables as sources, of `kc.load` and of `Corpus.audio`, on a small input and a large one.

    python -m benchmarks.tables [--rows 100 270000] [--scanned 3000]

Each kind of table is set against the same rows in a parquet shard. Its clips are of 20 ms, so that the cost of each
row shows. All rows are listed, and at most `--scanned` are also scanned. `kc.load` reads clips of 6 s, which a
manifest of that many rows names again and again.
"""

import argparse
import json
import pickle
import random
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

import kencorpus as kc
from kencorpus.base.files import sha256_of
from kencorpus.sources.reader import read_sources
from kencorpus.testing import voice, wav_bytes

RATE = 16_000
SAMPLES = 320
CLIPS_LOADED = 20
READS = 300


def cpu(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def sources(count: int, folder: Path) -> dict[str, object]:
    noise = np.random.default_rng(0).integers(-3000, 3000, (count, SAMPLES), dtype=np.int16)
    rows = [
        {"audio": wav_bytes(samples, RATE), "text": f"ber ahinya {number}", "speaker": f"s{number % 500}"}
        for number, samples in enumerate(noise)
    ]
    table = pa.Table.from_pylist(rows)
    dataset = datasets.Dataset(table).cast_column("audio", datasets.Audio())
    pq.write_table(dataset.data.table, folder / "clips.parquet", row_group_size=1000)
    dataset.save_to_disk(folder / "saved")
    arrays = [row | {"audio": samples, "sampling_rate": RATE} for row, samples in zip(rows, noise, strict=True)]
    return {
        "parquet shard": folder / "clips.parquet",
        "list of dicts, bytes": rows,
        "list of dicts, arrays": arrays,
        "pandas": table.to_pandas(),
        "Polars": pl.from_arrow(table),
        "Dataset in memory": dataset,
        "Dataset on disk, shuffled": datasets.load_from_disk(folder / "saved").shuffle(seed=0),
        "save_to_disk folder": folder / "saved",
    }


def time_tables(count: int, scanned: int) -> None:
    with tempfile.TemporaryDirectory() as large, tempfile.TemporaryDirectory() as small:
        listings = {name: cpu(partial(read_sources, each)) for name, each in sources(count, Path(large)).items()}
        some = sources(min(count, scanned), Path(small))
        scans = {name: cpu(partial(kc.scan, each, workers=1)) for name, each in some.items()}
    print(f"| Source | Listing {count:,} rows, s | Scanning {min(count, scanned):,}, s | Against the shard |")
    for name, seconds in scans.items():
        print(f"| {name} | {listings[name]:.2f} | {seconds:.2f} | {seconds / scans['parquet shard']:.2f} |", flush=True)


def repeat_rows(out: Path, count: int) -> None:
    """As if the build had written that many rows."""
    manifest, record = out / "train.jsonl", json.loads((out / "build.json").read_bytes())
    manifest.write_bytes(manifest.read_bytes() * (count // CLIPS_LOADED))
    record["manifests"][manifest.name]["sha256"] = sha256_of(manifest)
    (out / "build.json").write_text(json.dumps(record))


def time_loading(corpus: kc.Corpus, count: int, audio_format: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        out = corpus.export(Path(folder, "out"), audio_format=audio_format).out
        repeat_rows(out, count)
        opening = cpu(partial(kc.load, out))
        clips = kc.load(out)
        ours = theirs = 0.0
        for place in random.Random(0).choices(range(len(clips)), k=READS):
            path = str(out / clips[place % CLIPS_LOADED]["audio_filepath"])
            ours += cpu(partial(clips.__getitem__, place))
            theirs += cpu(partial(soundfile.read, path, dtype="float32"))
        with (out / "train.jsonl").open("a") as file:
            file.write("\n")
        edited = cpu(partial(kc.load, out))
    print(
        f"kc.load, {len(clips):,} rows of {audio_format}: opens in {opening:.3f} s, or {edited:.3f} s after an edit; "
        f"{1000 * ours / READS:.2f} ms a clip, {ours / theirs:.2f} times soundfile.read; "
        f"a pickle has {len(pickle.dumps(clips))} bytes"
    )


def time_corpus_audio(corpus: kc.Corpus, count: int) -> None:
    clips = corpus.clips.sample(count, with_replacement=True, seed=0).with_columns(
        id=pl.int_range(pl.len()).cast(pl.String)
    )
    large = replace(corpus, clips=clips)
    first = cpu(partial(large.audio, "0"))
    later = sum(cpu(partial(large.audio, str(place))) for place in random.Random(0).choices(range(count), k=READS))
    print(f"Corpus.audio, {count:,} rows: {first:.3f} s for the first clip, then {1000 * later / READS:.2f} ms a clip")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[100, 270_000])
    parser.add_argument("--scanned", type=int, default=3000)
    arguments = parser.parse_args()
    datasets.disable_progress_bars()
    rows = [{"audio": wav_bytes(voice(6, seed, RATE), RATE), "text": "ber ahinya " * 6} for seed in range(CLIPS_LOADED)]
    corpus = kc.scan(rows, language="dholuo")
    for count in arguments.rows:
        time_tables(count, arguments.scanned)
        for audio_format in ("wav", "flac"):
            time_loading(corpus, count, audio_format)
        time_corpus_audio(corpus, count)


if __name__ == "__main__":
    main()
