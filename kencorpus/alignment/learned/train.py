"""Chooses an aligner's training clips, and trains one network on each half of them.

With two networks, every training clip can be judged by one that did not learn from it.
"""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from kencorpus import audio
from kencorpus.alignment.context import AlignerContext, device
from kencorpus.alignment.learned import storage
from kencorpus.alignment.learned.storage import SILENCE, TrainingRecord, read_archive, write_archive
from kencorpus.alignment.transcript import DIGIT, UNINTELLIGIBLE, Transcript, plain_letters
from kencorpus.alignment.viterbi import Integers
from kencorpus.base.files import fingerprint
from kencorpus.errors import InputError
from kencorpus.ledgers.schema import RECORDING

LONGEST_SECONDS = 20
MOST_SECONDS = 3 * 3600
_FEWEST_OCCURRENCES = 10
# Outside these, the text cannot be all that was said, or has more letters than the clip has frames.
_FEWEST_LETTERS_A_SECOND = 2
_MOST_LETTERS_A_SECOND = 28

# Raise this with any change that could move a weight.
_VERSION = 1

WORKER_BYTES = 1024**3
_CLIPS_EVALUATED = 150


@dataclass(frozen=True)
class TrainingSet:
    """`rows` are rows of a clip table, with their `words` in plain letters and the `half`, 0 or 1, of each."""

    rows: pl.DataFrame
    letters: str

    @classmethod
    def choose(cls, clips: pl.DataFrame) -> "TrainingSet":
        """A bounded sample in which speakers take turns. It does not depend on the order of the rows."""
        short = clips.filter(pl.col("duration").is_between(0.2, LONGEST_SECONDS)).drop_nulls("raw_text")
        short = short.with_columns(recording=RECORDING).sort("audio_hash", "raw_text")
        short = short.unique("recording", keep="first", maintain_order=True)
        rows = _first_fully_spelled(short.sort(pl.int_range(pl.len()).over("speaker"), maintain_order=True))
        texts = ["".join(words) for words in rows["words"].to_list()]
        letters = {letter for letter, count in Counter("".join(texts)).items() if count >= _FEWEST_OCCURRENCES}
        rows = rows.filter(pl.Series([letters.issuperset(text) for text in texts], dtype=pl.Boolean))
        rows = rows.sort("speaker", "audio_hash").with_columns(half=pl.int_range(pl.len()) % 2)
        return cls(rows, "".join(sorted(letters)))

    @property
    def seconds(self) -> float:
        return float(self.rows["duration"].sum())

    def texts(self, rows: pl.DataFrame) -> list[Integers]:
        """Each row's words as the numbers of their letters and silences.

        >>> TrainingSet(pl.DataFrame(), "abc").texts(pl.DataFrame({"words": [["ab", "c"]]}))
        [array([0, 1, 2, 0, 3, 0])]
        """
        numbers = {letter: number for number, letter in enumerate(f" {self.letters}", SILENCE)}
        return [np.array([numbers[letter] for letter in f" {text} "]) for text in rows["words"].list.join(" ")]


def train_aligner(data: TrainingSet, language: str, context: AlignerContext) -> Path:
    """The aligner's file in a cache. Each half is saved as soon as it is done."""
    rows = data.rows.select("audio_hash", "recording", "duration", "words", "half")
    key = fingerprint([language, data.letters, rows.rows()])
    name = f"aligners-v{_VERSION}/{key}{storage.SUFFIX}"
    whole = context.cache / name
    for file in (whole, *(cache / name for cache in context.opened_caches)):
        if _is_intact(file):
            return file
    data = replace(data, rows=rows.with_columns(path=context.audio_paths(data.rows)))
    halves = [_Half(number, language, data, whole.with_stem(f"{key}-{number}")) for number in (0, 1)]
    pending = [half for half in halves if not _is_intact(half.file)]
    context.engine.map(_train_half, pending, description="Learning an aligner", bytes_per_worker=WORKER_BYTES)
    (first, [first_weights]), (second, [second_weights]) = (read_archive(half.file) for half in halves)
    both = replace(
        first,
        seconds=round(data.seconds, 1),
        learned=first.learned + second.learned,
        misfits=first.misfits + second.misfits,
    )
    write_archive(whole, both, [first_weights, second_weights])
    return whole


def _first_fully_spelled(clips: pl.DataFrame) -> pl.DataFrame:
    """The first clips whose every sound is spelled out, until the sample is full."""
    chosen: dict[int, list[str]] = {}
    total = 0.0
    for index, (text, seconds) in enumerate(clips.select("raw_text", "duration").iter_rows()):
        words = [plain for word in Transcript.of(text).spoken if (plain := plain_letters(word))]
        letters = "".join(words)
        is_spelled_out = DIGIT not in letters and UNINTELLIGIBLE not in letters
        if is_spelled_out and _FEWEST_LETTERS_A_SECOND <= len(letters) / seconds <= _MOST_LETTERS_A_SECOND:
            chosen[index] = words
            total += seconds
        if total >= MOST_SECONDS:
            break
    return clips[list(chosen)].with_columns(words=pl.Series(list(chosen.values()), dtype=pl.List(pl.String)))


@dataclass(frozen=True)
class _Half:
    number: int
    language: str
    data: TrainingSet
    file: Path


def _is_intact(file: Path) -> bool:
    try:
        read_archive(file)
    except InputError:
        return False
    return True


def _train_half(half: _Half) -> None:
    from kencorpus.alignment.learned.fitting import evaluate, fit_network
    from kencorpus.alignment.learned.network import band_powers, repeatably

    data = half.data
    own = data.rows.filter(pl.col("half") == half.number)
    others = data.rows.filter(pl.col("half") != half.number).sort("audio_hash").head(_CLIPS_EVALUATED)
    hashes = {*own["audio_hash"], *own["recording"]}
    powers = []
    with repeatably():
        for samples in map(audio.load, own["path"]):
            hashes.add(storage.samples_digest(samples))
            powers.append(band_powers(samples))
        network = fit_network(powers, data.texts(own), len(data.letters) + 1, half.number, device(half.file.parent))
        misfits, _ = evaluate(network, [band_powers(audio.load(path)) for path in others["path"]], data.texts(others))
    record = TrainingRecord(half.language, data.letters, 0.0, [sorted(hashes)], [round(float(np.median(misfits)), 3)])
    weights = {name: values.contiguous().numpy() for name, values in network.state_dict().items()}
    write_archive(half.file, record, [weights])
