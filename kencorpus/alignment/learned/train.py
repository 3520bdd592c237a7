"""Learns an aligner from lessons, one half in each worker, and keeps each half as soon as it is done."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl

from kencorpus import audio
from kencorpus.alignment.context import Means, device
from kencorpus.alignment.learned.archive import SUFFIX, Schooling, read_archive, sound_mark, write_archive
from kencorpus.alignment.learned.training_set import Lessons
from kencorpus.base.files import fingerprint
from kencorpus.errors import InputError

# Raise this with any change that could move a weight.
VERSION = 1

WORKER_BYTES = 1024**3
_CLIPS_TRIED = 150


@dataclass(frozen=True)
class _Half:
    number: int
    language: str
    lessons: Lessons
    file: Path


def learn(lessons: Lessons, language: str, means: Means) -> Path:
    """The aligner's file in the cache."""
    rows = lessons.rows.select("audio_hash", "recording", "duration", "words", "half")
    key = fingerprint([language, lessons.letters, rows.rows()])
    whole = means.cache / f"aligners-v{VERSION}" / f"{key}{SUFFIX}"
    if _is_sound(whole):
        return whole
    lessons = replace(lessons, rows=rows.with_columns(path=means.paths(lessons.rows)))
    halves = [_Half(number, language, lessons, whole.with_stem(f"{key}-{number}")) for number in (0, 1)]
    pending = [half for half in halves if not _is_sound(half.file)]
    means.engine.map(_learn_half, pending, description="Learning an aligner", bytes_per_worker=WORKER_BYTES)
    (first, [first_weights]), (second, [second_weights]) = (read_archive(half.file) for half in halves)
    both = replace(
        first,
        seconds=round(lessons.seconds, 1),
        learned=first.learned + second.learned,
        misfits=first.misfits + second.misfits,
    )
    write_archive(whole, both, [first_weights, second_weights])
    return whole


def _is_sound(file: Path) -> bool:
    try:
        read_archive(file)
    except InputError:
        return False
    return True


def _learn_half(half: _Half) -> None:
    from kencorpus.alignment.learned.fitting import taught, tried
    from kencorpus.alignment.learned.network import band_powers, repeatably

    lessons = half.lessons
    own = lessons.rows.filter(pl.col("half") == half.number)
    others = lessons.rows.filter(pl.col("half") != half.number).sort("audio_hash").head(_CLIPS_TRIED)
    marks = {*own["audio_hash"], *own["recording"]}
    powers = []
    with repeatably():
        for samples in map(audio.load, own["path"]):
            marks.add(sound_mark(samples))
            powers.append(band_powers(samples))
        network = taught(powers, lessons.texts(own), len(lessons.letters) + 1, half.number, device(half.file.parent))
        misfits, _ = tried(network, [band_powers(audio.load(path)) for path in others["path"]], lessons.texts(others))
    schooling = Schooling(half.language, lessons.letters, 0.0, [sorted(marks)], [round(float(np.median(misfits)), 3)])
    weights = {name: values.contiguous().numpy() for name, values in network.state_dict().items()}
    write_archive(half.file, schooling, [weights])
