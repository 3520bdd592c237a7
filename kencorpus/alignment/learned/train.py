"""Chooses an aligner's training clips, and trains one network on each half of them.

With two networks, every training clip can be judged by one that did not learn from it.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import polars as pl

from kencorpus import audio
from kencorpus.alignment.context import AlignerContext, learning_device
from kencorpus.alignment.kinds import LONGEST_SHORT_SECONDS, kinds_of
from kencorpus.alignment.learned import storage
from kencorpus.alignment.learned.storage import SILENCE, TrainingRecord, read_archive, write_archive
from kencorpus.alignment.pretrained import Aligner
from kencorpus.alignment.transcript import DIGIT, UNINTELLIGIBLE, Transcript, plain_letters
from kencorpus.alignment.viterbi import Floats, Integers
from kencorpus.audio import SAMPLE_RATE
from kencorpus.base.files import fingerprint
from kencorpus.errors import InputError
from kencorpus.ledgers.schema import RECORDING

MOST_SECONDS = 3 * 3600
_FEWEST_OCCURRENCES = 10
# Outside these, the text cannot be all that was said, or has more letters than the clip has frames.
_FEWEST_LETTERS_A_SECOND = 2
_MOST_LETTERS_A_SECOND = 28

# Raise this with any change that could move a weight.
_VERSION = 2

WORKER_BYTES = 1024**3
_CLIPS_EVALUATED = 150
# The second round is short, and the network knows the short clips already.
_REPEATS_OF_A_PIECE = 2

SECONDS = pl.coalesce(pl.col("end") - pl.col("start"), "duration")


@dataclass(frozen=True)
class TrainingSet:
    """`rows` are rows of a clip table, with their `words` in plain letters, their `kind` and their `half`, 0 or 1.

    A row with a `start` and an `end` stands for those seconds of its clip.
    """

    rows: pl.DataFrame
    letters: str

    @classmethod
    def choose(cls, clips: pl.DataFrame) -> "TrainingSet":
        """A limited sample, with clips from each speaker in turn. The order of the rows does not matter."""
        rows = _first_fully_spelled(in_turns(clips.filter(pl.col("duration").is_between(0.2, LONGEST_SHORT_SECONDS))))
        texts = ["".join(words) for words in rows["words"].to_list()]
        letters = {letter for letter, count in Counter("".join(texts)).items() if count >= _FEWEST_OCCURRENCES}
        rows = rows.filter(pl.Series([letters.issuperset(text) for text in texts], dtype=pl.Boolean))
        rows = rows.with_columns(kinds_of(rows), start=pl.lit(None, pl.Float64), end=pl.lit(None, pl.Float64))
        return cls(with_halves(rows), "".join(sorted(letters)))

    @property
    def seconds(self) -> float:
        return float(self.rows.select(SECONDS.sum()).item())

    def texts(self, rows: pl.DataFrame) -> list[Integers]:
        """Each row's words as the numbers of their letters and silences.

        >>> TrainingSet(pl.DataFrame(), "abc").texts(pl.DataFrame({"words": [["ab", "c"]]}))
        [array([0, 1, 2, 0, 3, 0])]
        """
        numbers = {letter: number for number, letter in enumerate(f" {self.letters}", SILENCE)}
        return [np.array([numbers[letter] for letter in f" {text} "]) for text in rows["words"].list.join(" ")]


def in_turns(clips: pl.DataFrame) -> pl.DataFrame:
    """One row for each `recording` that has a text. Speakers take turns, whatever the order of the rows."""
    clips = clips.drop_nulls("raw_text").with_columns(recording=RECORDING).sort("audio_hash", "raw_text")
    clips = clips.unique("recording", keep="first", maintain_order=True)
    return clips.sort(pl.int_range(pl.len()).over("speaker"), maintain_order=True)


def with_halves(clips: pl.DataFrame) -> pl.DataFrame:
    """Each speaker is in both halves, so that the network that judges a clip has learned its voice."""
    return clips.sort("speaker", "audio_hash").with_columns(half=pl.int_range(pl.len()) % 2)


def train_aligner(data: TrainingSet, language: str, context: AlignerContext, first: Aligner | None = None) -> Path:
    """The aligner's file in a cache. Its networks continue from those of `first`, if that is given.

    Each half is saved as soon as it is done.
    """
    rows = data.rows.select("audio_hash", "recording", "duration", "start", "end", "words", "kind", "half")
    key = fingerprint([language, data.letters, rows.rows(), first and first.identity])
    name = f"aligners-v{_VERSION}/{key}{storage.SUFFIX}"
    whole = context.cache / name
    for file in (whole, *(cache / name for cache in context.opened_caches)):
        if _is_intact(file):
            return file
    sources = data.rows.unique("id", keep="first", maintain_order=True)
    paths = sources.select("audio_hash", path=context.audio_paths(sources))
    data = replace(data, rows=rows.join(paths, on="audio_hash", maintain_order="left"))
    start = first.file if first else None
    halves = [_Half(number, language, data, start, whole.with_stem(f"{key}-{number}")) for number in (0, 1)]
    pending = [half for half in halves if not _is_intact(half.file)]
    for half in pending:
        half.progress_file.unlink(missing_ok=True)  # an interrupted run may have left one
    context.engine.map(
        _train_half,
        pending,
        description="Adapting the aligner to long clips" if first else "Training an aligner",
        bytes_per_worker=WORKER_BYTES,
        share_done=lambda: sum(half.share_done() for half in pending) / len(pending),
    )
    (one, [one_weights]), (other, [other_weights]) = (read_archive(half.file) for half in halves)
    both = replace(
        one,
        seconds=round(data.seconds, 1),
        piece_seconds=round(rows.drop_nulls("start").select(SECONDS.sum()).item(), 1),
        learned=one.learned + other.learned,
        misfits=one.misfits + other.misfits,
        misfits_by_kind=one.misfits_by_kind + other.misfits_by_kind,
    )
    write_archive(whole, both, [one_weights, other_weights])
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
    start: Path | None  # the aligner whose network it continues to train
    file: Path

    @property
    def progress_file(self) -> Path:
        """Holds one byte for each percent that is done. Only a file can reach the caller from every kind of worker."""
        return self.file.with_suffix(".progress")

    def share_done(self) -> float:
        try:
            return self.progress_file.stat().st_size / 100
        except FileNotFoundError:
            return 0.0


def _is_intact(file: Path) -> bool:
    try:
        read_archive(file)
    except InputError:
        return False
    return True


def _train_half(half: _Half) -> None:
    from kencorpus.alignment.learned.fitting import Examples, evaluate, fit_network, new_network
    from kencorpus.alignment.learned.network import band_powers, repeatably, stored_network

    data = half.data
    own = data.rows.filter(pl.col("half") == half.number)
    others = data.rows.filter(pl.col("half") != half.number).sort("audio_hash", "start")
    others = others.filter(pl.int_range(pl.len()).over("kind") < _CLIPS_EVALUATED)
    hashes = {*own["audio_hash"], *own["recording"]}
    rng = np.random.default_rng(half.number)
    half.file.parent.mkdir(parents=True, exist_ok=True)
    with repeatably(), half.progress_file.open("wb", buffering=0) as progress:
        if half.start:
            network = stored_network(read_archive(half.start)[1][half.number])
        else:
            network = new_network(len(data.letters) + 1, rng)
        network.to(learning_device(half.file.parent))
        powers = [band_powers(samples) for samples in _sounds(own, hashes)]
        repeats = [1 if start is None else _REPEATS_OF_A_PIECE for start in own["start"]]
        for share in fit_network(network, Examples(powers, data.texts(own), own["kind"].to_list(), repeats), rng):
            progress.write(b"." * (int(100 * share) - progress.tell()))
        network.cpu()
        misfits, _ = evaluate(network, [band_powers(samples) for samples in _sounds(others, set())], data.texts(others))
    usual = (
        others.with_columns(misfit=misfits).group_by("kind").agg(pl.col("misfit").cast(pl.Float64).median().round(3))
    )
    record = TrainingRecord(
        language=half.language,
        letters=data.letters,
        seconds=0.0,
        learned=[sorted(hashes)],
        # The first clips are a fair sample. The rest are only there for the rarer kinds.
        misfits=[round(float(np.median(misfits[:_CLIPS_EVALUATED])), 3)],
        misfits_by_kind=[dict(usual.sort("kind").iter_rows())],
    )
    weights = {name: values.contiguous().numpy() for name, values in network.state_dict().items()}
    write_archive(half.file, record, [weights])


def _sounds(rows: pl.DataFrame, digests: set[str]) -> Iterator[Floats]:
    """The samples of each row. The digest of each file that is read is added to `digests`."""
    for path, stretches in groupby(rows.select("path", "start", "end").iter_rows(), key=itemgetter(0)):
        samples = audio.load(path)
        digests.add(storage.samples_digest(samples))
        for _, start, end in stretches:
            yield samples if start is None else samples[round(start * SAMPLE_RATE) : round(end * SAMPLE_RATE)]
