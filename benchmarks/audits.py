"""Every audit, and the page, over a scanned table of 270,000 clips and over one of ten times as many.

    python -m benchmarks.audits [--clips N] [--factor N] [--rounds N] [--html FILE]

The table is made up, with a fixed seed, in the shape of the Kikuyu part of African Next Voices: a quarter of the clips
are long and unscripted, speakers are of very unequal size, and there are faults for the audits to find.
"""

import argparse
import io
import random
import statistics
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import sentencepiece

from benchmarks.building.tools import cpu_seconds
from benchmarks.labels import made_up_words
from kencorpus.corpus.corpus import Corpus
from kencorpus.ledgers import Decisions
from kencorpus.ledgers.schema import CLIPS, conform
from kencorpus.normalizers import policy

DIALECTS = {"Ki-Muranga": 0.45, "Gĩ-Kabete": 0.25, "Ki-Mathira": 0.2, "Kirinyaga": 0.1}
DOMAINS = ["Agriculture and Food", "Everyday Scenarios", "Healthcare", "News and Media"]
SOURCE_SPLITS = {"train": "train", "validation": "dev", "test": "dev_test"}
CLIPS_A_SPEAKER = 400
SECONDS_A_PHRASE = 3


def made_up_corpus(count: int) -> Corpus:
    chance = np.random.default_rng(0)
    speakers = _speakers(max(count // CLIPS_A_SPEAKER, 30), chance)
    sizes = chance.lognormal(0, 0.8, speakers.height)
    rows = speakers[chance.choice(speakers.height, count, p=sizes / sizes.sum())]
    is_long = chance.random(count) < 0.25
    seconds = np.where(is_long, chance.gamma(4, 14, count).clip(5, 90), 1.5 + chance.gamma(3, 1.4, count))
    rows = rows.with_columns(
        type=pl.Series(np.where(is_long, "unscripted", "scripted")),
        domain=pl.Series(DOMAINS).gather(chance.integers(len(DOMAINS), size=count)),
        duration=seconds.round(2),
        raw_text=_texts(seconds, chance),
        rms_db=chance.normal(-26, 6, count).round(2),
        # As in the real corpus, one dialect was collected first.
        turn=pl.Series(chance.random(count)) - 0.4 * (pl.col("dialect") == "Gĩ-Kabete"),
    )
    rows = _with_faults(_in_shards(rows.sort("split", "type", "turn").drop("turn")))
    return Corpus(conform(rows, CLIPS), count, Decisions())


def _speakers(count: int, chance: np.random.Generator) -> pl.DataFrame:
    speakers = {
        "speaker": [f"{number:024x}" for number in chance.integers(2**62, size=count)],
        "split": [{0: "validation", 1: "test"}.get(number % 12, "train") for number in range(count)],
        "dialect": chance.choice(list(DIALECTS), count, p=list(DIALECTS.values())),
        "gender": chance.choice(["female", "male"], count, p=[0.56, 0.44]),
    }
    return pl.DataFrame(speakers)


def _texts(seconds: np.ndarray, chance: np.random.Generator) -> pl.Series:
    pick = random.Random(0)
    words = made_up_words("aeiouĩũ", pick)
    phrases = [" ".join(pick.choices(words, k=5)) for _ in range(200_000)]
    counts = np.ceil(seconds / SECONDS_A_PHRASE).astype(int)
    slices = (counts[start : start + 50_000].tolist() for start in range(0, len(counts), 50_000))
    return pl.concat([pl.Series([" ".join(pick.choices(phrases, k=count)) for count in some]) for some in slices])


def _in_shards(rows: pl.DataFrame) -> pl.DataFrame:
    place, per_shard = pl.int_range(pl.len()).over("split", "type"), pl.when(type="scripted").then(1800).otherwise(200)
    number, split = pl.int_range(pl.len()).cast(pl.String), pl.col("split").replace_strict(SOURCE_SPLITS)
    shard = (place // per_shard).cast(pl.String).str.zfill(3)
    return rows.with_columns(
        id="clip-" + number,
        audio_hash=number.str.zfill(32),
        source_split=split,
        file_split="split",
        source_file=pl.format("{}/{}/audios/{}.parquet", split, "type", shard),
        source_row=place % per_shard,
        audio_column=pl.lit("audio.bytes"),
        audio_repairs=[],
        language=pl.lit("kikuyu"),
        listed_duration="duration",
        sample_rate=44_100,
        channels=1,
        clipped_share=0.0,
    ).with_columns(audio_file="source_file")


def _with_faults(rows: pl.DataFrame) -> pl.DataFrame:
    number, text = pl.int_range(pl.len()), pl.col("raw_text")
    in_bad_shard = (pl.col("type") == "unscripted") & pl.col("source_file").str.ends_with("7.parquet")
    spoilt = pl.when(in_bad_shard).then(text.str.replace_many({"ĩ": "Ä©", "ũ": "Å©"})).when(number % 25 != 0).then(text)
    speaker = pl.when(number < 40).then(pl.col("speaker").filter(pl.col("split") == "train").first())
    return rows.with_columns(raw_text=spoilt, text=spoilt, speaker=speaker.otherwise("speaker"))


def small_tokenizer(path: Path) -> Path:
    model, words = io.BytesIO(), made_up_words("aeiou", random.Random(0))
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(words), model_writer=model, vocab_size=300, character_coverage=1.0, minloglevel=2
    )
    path.write_bytes(model.getvalue())
    return path


def measure(corpus: Corpus, tokenizer: Path) -> dict[str, float]:
    """CPU seconds. A raw audit has to label the text first, which is timed on its own too."""
    reports, pages = [], []
    times = {
        "audit": cpu_seconds(lambda: reports.append(corpus.audit(tokenizer=tokenizer))),
        "page": cpu_seconds(lambda: pages.append(reports[0].to_html())),
        "labelling alone": cpu_seconds(lambda: policy("kikuyu").label(corpus.clips["raw_text"])),
    }
    return {**times, "page MB": len(pages[0].encode()) / 1e6}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--clips", type=int, default=270_000)
    parser.add_argument("--factor", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--html", type=Path, help="write the smaller table's report here")
    options = parser.parse_args()
    corpora = [made_up_corpus(options.clips), made_up_corpus(options.clips * options.factor)]
    with tempfile.TemporaryDirectory() as folder:
        tokenizer = small_tokenizer(Path(folder, "tokenizer.model"))
        runs = [[measure(corpus, tokenizer) for corpus in corpora] for _ in range(options.rounds)]
    small, large = ({name: statistics.median(run[at][name] for run in runs) for name in runs[0][0]} for at in (0, 1))
    for corpus, figures in zip(corpora, (small, large), strict=True):
        print(f"{corpus!r}: " + ", ".join(f"{name} {figure:.2f}" for name, figure in figures.items()))
    print(f"{options.factor} times the clips take {large['audit'] / small['audit']:.1f} times the CPU time to audit.")
    if options.html:
        corpora[0].audit().write_html(options.html)


if __name__ == "__main__":
    main()
