"""Comparing voices: second ids, strangers, splits with no ids, time and memory.

    python -m benchmarks.voices [DATA] [--cache FOLDER]

DATA has `english-learners/` and `luganda-read/`, and is by default the folder in KENCORPUS_REAL_DATA. The thresholds
were chosen on every second English speaker, from the first. The others are reported on. See docs/reference/voices.md.
"""

import argparse
import os
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import soundfile

import kencorpus as kc
from kencorpus.audio import SAMPLE_RATE, load
from kencorpus.voices.comparison import Scale, alike
from kencorpus.voices.embedding import normalized
from kencorpus.voices.grouping import group_by_voice
from kencorpus.voices.model import find_model

CLIPS_OF_AN_ID = 6
HELD_OUT = 7
DRAWS = 20


def in_another_room(samples: np.ndarray, speaker: int) -> np.ndarray:
    """A filter of up to 6 dB each way, an echo of 0.2 to 0.5 s, and noise at 15 to 25 dB."""
    random = np.random.default_rng(speaker)
    length = int(random.uniform(0.2, 0.5) * SAMPLE_RATE)
    echo = random.normal(size=length) * np.exp(-6.9 * np.arange(length) / length)
    echo *= random.uniform(0.3, 0.7) / np.linalg.norm(echo)
    echo[0] = 1
    size = 1 << (len(samples) + length).bit_length()
    decibels = np.interp(np.fft.rfftfreq(size, 1 / SAMPLE_RATE), np.geomspace(100, 8000, 8), random.uniform(-6, 6, 8))
    spectrum = np.fft.rfft(samples, size) * np.fft.rfft(echo, size) * 10 ** (decibels / 20)
    changed = np.fft.irfft(spectrum)[: len(samples)]
    noise = changed.std() * 10 ** (-random.uniform(15, 25) / 20)
    changed += noise * random.normal(size=len(changed))
    return changed * 0.5 / np.abs(changed).max()


def learners(folder: Path, scratch: Path, cache: Path) -> kc.Corpus:
    """The reported speakers' clips, and their last six again in another room. `person` and `part` tell them apart."""
    rows = pl.read_csv(folder / "metadata.csv", infer_schema=False).filter(pl.col("speaker").rank("dense") % 2 == 0)
    number = pl.int_range(pl.len()).over("speaker")
    part = pl.when(number < CLIPS_OF_AN_ID).then(pl.lit("first"))
    part = part.when(number >= pl.len().over("speaker") - CLIPS_OF_AN_ID).then(pl.lit("same set-up"))
    rows = rows.select(
        "text", path=f"{folder}/" + pl.col("path"), person="speaker", part=part.otherwise(pl.lit("rest"))
    )
    moved = rows.filter(part="same set-up").with_columns(part=pl.lit("another room"))
    paths = [str(scratch / f"room-{Path(path).stem}.wav") for path in moved["path"]]
    for path, row in zip(paths, moved.iter_rows(named=True), strict=True):
        soundfile.write(path, in_another_room(load(row["path"]), int(row["person"])), SAMPLE_RATE)
    pl.concat([rows, moved.with_columns(path=pl.Series(paths))]).write_csv(scratch / "learners.csv")
    return kc.scan(scratch / "learners.csv", cache=cache, workers=1)


def variant(corpus: kc.Corpus, keep: pl.Expr, **columns: pl.Expr) -> kc.Corpus:
    """Some of its rows with other columns, as a scan of such a source would give them."""
    clips = corpus.clips.filter(keep).with_columns(**columns)
    return replace(corpus, clips=clips, seen=clips.height).normalize("none")


def second_ids(corpus: kc.Corpus, setting: str) -> None:
    """Each draw holds out seven people under a second id, and leaves all first ids in train."""
    people = corpus.clips["person"].unique().sort()
    found = dropped_for_a_stranger = 0
    for seed in range(DRAWS):
        held_out = people.sample(HELD_OUT, seed=seed)
        is_second = (pl.col("part") == setting) & pl.col("person").is_in(held_out.implode())
        split = pl.when(is_second).then(pl.lit("test")).otherwise(pl.lit("train"))
        drawn = variant(corpus, is_second | (pl.col("part") == "first"), split=split, speaker=split + pl.col("person"))
        dropped = set(drawn.check_voices().ledger.outcomes.filter(reason="voice_overlap")["person"])
        found += len(dropped & set(held_out))
        dropped_for_a_stranger += len(dropped - set(held_out))
    strangers = DRAWS * (len(people) - HELD_OUT)
    print(
        f"Second ids, {setting}: {found / (DRAWS * HELD_OUT):.1%} of {DRAWS * HELD_OUT} found; "
        f"{dropped_for_a_stranger / strangers:.1%} of {strangers} other training ids dropped"
    )


def hidden_ids(corpus: kc.Corpus, name: str, keep: pl.Expr) -> None:
    nameless = variant(corpus, keep)
    leaked = held_out = dropped = 0
    for seed in range(DRAWS):
        rows = nameless.resplit(seed=seed).table
        others = rows.filter(pl.col("split") != "train")
        leaked += others.join(rows.filter(split="train"), on="person", how="semi").height
        held_out += others.height
        dropped += len(nameless) - rows.height
    print(
        f"No ids, {name}: {leaked / held_out:.2%} of {held_out:,} held-out clips have their speaker in train; "
        f"{dropped / (DRAWS * len(nameless)):.2%} of clips dropped"
    )


def luganda(folder: Path, cache: Path) -> None:
    """It names no speakers, so this shows only what the model says of the two ways to split it."""
    corpus = kc.scan(folder, cache=cache, workers=1).normalize("none")
    by_voice = corpus.resplit()
    groups = by_voice.table.group_by("split", "voice").agg(pl.len(), pl.col("gender").unique().sort())
    for split, voice, clips, genders in groups.sort("split", "len").iter_rows():
        print(f"Luganda, {split}: {voice} has {clips} clips, {' and '.join(genders)}")
    runs = by_voice.table.sort("id")["voice"].rle().len()
    print(f"Luganda: in the order of the file names, the {groups.height} groups make {runs} unbroken runs")
    for name, drawn in (("clip by clip", corpus.resplit(speaker_overlap="allow")), ("by voice", by_voice)):
        flags = drawn.check_voices(drop=False).ledger.table.filter(reason="voice_overlap", split="train")
        print(f"Luganda, {name}: {flags.height} of {drawn.table.filter(split='train').height} training clips flagged")


def made_up(speakers: int, clips: int) -> tuple[np.ndarray, np.ndarray]:
    """Embeddings that are as alike as the English ones: 0.73 for one speaker, and 0.4 for two."""
    random = np.random.default_rng(0)
    person = random.integers(speakers, size=clips)

    def directions(count: int, share: float) -> np.ndarray:
        return normalized(random.standard_normal((count, 192), np.float32)) * np.float32(share**0.5)

    return normalized(directions(1, 0.4) + directions(speakers, 0.33)[person] + directions(clips, 0.27)), person


def embedding_cost(folder: Path, scratch: Path) -> float:
    """The CPU seconds that `check_voices` takes for a clip of about 6 s, with decoding and with nothing cached."""
    corpus = kc.scan(folder, cache=scratch / "empty", workers=1)
    is_usual = pl.col("duration").is_between(5, 7)
    timed = variant(corpus, is_usual & (is_usual.cum_sum() <= 100))
    find_model().extractor()
    started = time.process_time()
    timed.check_voices()
    return (time.process_time() - started) / len(timed)


def costs(for_a_clip: float) -> None:
    count = 30 * 3600 // 6 + 1000 * CLIPS_OF_AN_ID
    vectors, person = made_up(1200, count)
    started = time.process_time()
    scale = Scale.learn(vectors, person)
    for speaker in range(1200):
        scale.voices_within(vectors[person == speaker])
    alike(scale.profiles(vectors, person), scale.to_drop(200), np.arange(200))
    comparing = time.process_time() - started
    print(
        f"1,000 training ids and 30 held-out hours of 6 s clips: {count:,} clips at {for_a_clip * 1000:.0f} ms each "
        f"would take {count * for_a_clip / 60:.1f} CPU minutes, and comparing them took {comparing:.1f} s"
    )

    vectors, person = made_up(2000, 200_000)
    started = time.process_time()
    groups = group_by_voice(vectors)
    scale = Scale.learn(vectors, groups)
    alike(scale.profiles(vectors, groups), scale.to_join(groups.max() + 1))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024**2
    print(
        f"200,000 made-up embeddings of 2,000 speakers: {groups.max() + 1:,} groups "
        f"in {time.process_time() - started:.0f} CPU s, with a peak of {peak:.1f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=os.environ.get("KENCORPUS_REAL_DATA"))
    parser.add_argument("--cache", type=Path, help="Keeps the embeddings for another run.")
    options = parser.parse_args()
    if options.data is None:
        parser.error("Name the folder of real data, or set KENCORPUS_REAL_DATA.")
    with tempfile.TemporaryDirectory() as scratch:
        cache = options.cache or Path(scratch, "cache")
        corpus = learners(options.data.absolute() / "english-learners", Path(scratch), cache)
        for setting in ("same set-up", "another room"):
            second_ids(corpus, setting)
        hidden_ids(corpus, "one room", pl.col("part") != "another room")
        hidden_ids(corpus, "two rooms", pl.col("part") != "same set-up")
        luganda(options.data / "luganda-read", cache)
        costs(embedding_cost(options.data / "luganda-read", Path(scratch)))


if __name__ == "__main__":
    main()
