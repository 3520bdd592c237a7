"""Small makers and readers that many tests share."""

import json
from pathlib import Path

import polars as pl

from kencorpus.corpus.corpus import Corpus
from kencorpus.ledgers import Decisions
from kencorpus.ledgers.schema import CLIPS, conform
from kencorpus.testing import Clip, voice, wav_bytes


def sound(seed, seconds=1.0, rate=16_000):
    return wav_bytes(voice(seconds, seed, rate), rate)


def clip(number, **fields):
    """A good clip whose recording and text are its own."""
    usual = {"id": f"c{number}", "text": f"Kongoi mising {'la' * (number + 1)}.", "audio": sound(number)}
    return Clip(**{**usual, "speaker": f"speaker-{fields.get('split', 'train')}", **fields})


def audio_folder(folder, *names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(sound(seed))
    return folder


def manifest(out, split="train"):
    return [json.loads(line) for line in Path(out, f"{split}.jsonl").read_text(encoding="utf-8").splitlines()]


def entries(build, action):
    """Each clip's reasons for one kind of ledger entry, joined by spaces."""
    rows = build.ledger.table.filter(action=action).group_by("id").agg(pl.col("reason").str.join(" "))
    return dict(rows.rows())


def visible_files(out):
    """The bytes of everything in a build but its cache."""
    files = (path for path in Path(out).rglob("*") if path.is_file() and ".kencorpus" not in path.parts)
    return {path.relative_to(out).as_posix(): path.read_bytes() for path in files}


def corpus_of(**columns):
    """A Corpus with no audio behind it, for rules that only read the table."""
    rows = pl.DataFrame(columns).with_row_index("source_row")
    number = pl.col("source_row").cast(pl.String)
    usual = {"id": "c" + number, "audio_hash": "h" + number, "raw_text": "one two " + number, "split": pl.lit("train")}
    rows = rows.with_columns(**{name: value for name, value in usual.items() if name not in columns})
    rows = rows.with_columns(text="raw_text", source_split="split", source_file=pl.lit("list.csv"), audio_repairs=[])
    return Corpus(conform(rows, CLIPS), rows.height, Decisions())


def manifests(out):
    return {path.name: path.read_bytes() for path in Path(out).glob("*.jsonl") if path.stem != "consultations"}


def speakers_folder(folder, speakers=6, first=0, language="luo"):
    """Two clips of each speaker, the second twice as long, listed with no splits."""
    folder.mkdir(exist_ok=True)
    lines = ["path,speaker,language,text"]
    for number in range(2 * first, 2 * (first + speakers)):
        (folder / f"c{number}.wav").write_bytes(sound(number, 0.5 + number % 2 / 2))
        lines.append(f"c{number}.wav,s{number // 2},{language},Ber {'a' * (number + 1)} [cs]ahinya.")
    (folder / "metadata.csv").write_text("\n".join(lines))
    return folder
