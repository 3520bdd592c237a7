"""Runs the aligner over many clips: on every core or GPU, with each result kept as soon as it is known."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus import audio
from kencorpus.alignment.context import device, gpu_count
from kencorpus.alignment.forced_alignment import Pairing, align, label_misfit
from kencorpus.alignment.learned.train import WORKER_BYTES
from kencorpus.alignment.pretrained import Aligner, load_model, unload_model, working_bytes
from kencorpus.alignment.timeline import TOO_LARGE, Span, fit_to_pauses
from kencorpus.alignment.transcript import Alphabet
from kencorpus.alignment.viterbi import Floats
from kencorpus.base.engine import Engine
from kencorpus.base.files import fingerprint
from kencorpus.base.journal import Journal
from kencorpus.ledgers.schema import RECORDING

# Raise this with any change that could move a word or a score.
VERSION = 1

_RECORD = {"key": pl.String, "result": pl.String}
_UNIT_SECONDS_ON_CPU, _UNIT_SECONDS_ON_GPU, _UNIT_SECONDS_IF_LEARNED = 60, 1200, 600
_MOST_OUTPUT_VALUES = 2**27


@dataclass(frozen=True)
class Job:
    """A clip's 16 kHz file, and the spoken words of one or more texts to hold against it."""

    audio_hash: str
    path: str
    seconds: float
    texts: tuple[tuple[str, ...], ...]
    recording: str = ""  # what its copies and pieces share


@dataclass(frozen=True)
class Fit:
    """How badly each of a job's texts fits, and how sure the model is of the letters that it hears, from 0 to 1."""

    misfits: list[float]
    clarity: float


@dataclass(frozen=True)
class _Heard:
    log_probabilities: Floats
    alphabet: Alphabet
    frame_seconds: float
    samples: Floats | None = None  # for a model that does not hear where pauses begin and end

    def paired_with(self, words: Sequence[str]) -> Pairing:
        return Pairing.of(self.log_probabilities, words, self.alphabet)


_Task = Callable[[Job, _Heard], Any]


@dataclass(frozen=True)
class _Unit:
    jobs: dict[str, Job]
    task: _Task
    aligner: Aligner
    journal: Journal


def jobs_for(rows: pl.DataFrame, texts: Sequence[tuple[tuple[str, ...], ...]]) -> list[Job]:
    """For rows of a clip table that have a `path`, each with its texts."""
    facts = rows.select("audio_hash", "path", "duration", RECORDING.alias("recording")).iter_rows(named=True)
    return [
        Job(fact["audio_hash"], fact["path"], fact["duration"], each, fact["recording"])
        for fact, each in zip(facts, texts, strict=True)
    ]


def timelines(jobs: Sequence[Job], aligner: Aligner, cache: Path, engine: Engine) -> Iterator[list[Span]]:
    """When the words of each job's one text are spoken."""
    for job, result in zip(jobs, _run(jobs, _timeline, aligner, cache, engine, "Aligning long clips"), strict=True):
        yield [Span(*span) for span in result] if result else [Span(0.0, job.seconds, len(job.texts[0]), TOO_LARGE)]


def fits(jobs: Sequence[Job], aligner: Aligner, cache: Path, engine: Engine) -> list[Fit | None]:
    """Each job's fit, or None for a clip that this aligner cannot judge."""
    return [Fit(*result) if result else None for result in _run(jobs, _fit, aligner, cache, engine, "Checking labels")]


def _timeline(job: Job, heard: _Heard) -> list[tuple[Any, ...]]:
    words = job.texts[0]
    spans = align(heard.paired_with(words), words, heard.frame_seconds)
    if heard.samples is not None:
        spans = fit_to_pauses(spans, heard.samples)
    return [(round(span.start, 3), round(span.end, 3), span.words, span.doubt) for span in spans]


def _fit(job: Job, heard: _Heard) -> tuple[list[float], float]:
    misfits = [round(label_misfit(heard.paired_with(words), words, heard.frame_seconds), 3) for words in job.texts]
    return misfits, round(heard.alphabet.clarity(heard.log_probabilities), 3)


def _run(
    jobs: Sequence[Job], task: _Task, aligner: Aligner, cache: Path, engine: Engine, description: str
) -> Iterator[Any]:
    journal = Journal(cache / f"alignment-v{VERSION}" / f"{task.__name__.strip('_')}-{aligner.identity}")
    keys = [fingerprint([job.audio_hash, job.texts]) for job in jobs]
    results = dict(journal.read(_RECORD).iter_rows())
    if pending := {key: job for key, job in zip(keys, jobs, strict=True) if key not in results}:
        # A learned network costs less than the search that follows it, so every core does both.
        gpus = 0 if engine.scheduler or aligner.file else gpu_count()
        if aligner.file:
            memory, groups = WORKER_BYTES, _grouped(pending, _UNIT_SECONDS_IF_LEARNED)
        else:
            memory = working_bytes(aligner)
            groups = _grouped(pending, _UNIT_SECONDS_ON_GPU if gpus else _UNIT_SECONDS_ON_CPU)
        engine = Engine(min(gpus, engine.workers or gpus)) if gpus else engine
        units = [_Unit(group, task, aligner, journal) for group in groups]
        weights = [sum(job.seconds for job in group.values()) for group in groups]
        for finished in engine.map(_work, units, description=description, weights=weights, bytes_per_worker=memory):
            results |= finished
        # A notebook gets its GPU memory back for training.
        if gpus:
            unload_model()
    return (json.loads(results[key]) for key in keys)


def _grouped(jobs: dict[str, Job], seconds: float) -> list[dict[str, Job]]:
    """Longest first, so that workers finish together and a batch finds windows of one length."""
    groups: list[dict[str, Job]] = []
    room = 0.0
    for key, job in sorted(jobs.items(), key=lambda item: (-item[1].seconds, item[0])):
        if room <= 0:
            groups.append({})
            room = seconds
        groups[-1][key] = job
        room -= job.seconds
    return groups


def _work(unit: _Unit) -> dict[str, str]:
    results = dict.fromkeys(unit.jobs, json.dumps(None))
    for key, heard in _heard_by_learned(unit) if unit.aligner.file else _heard_by_pretrained(unit):
        results[key] = json.dumps(unit.task(unit.jobs[key], heard))
    unit.journal.append({"key": key, "result": result} for key, result in results.items())
    return results


def _heard_by_learned(unit: _Unit) -> Iterator[tuple[str, _Heard]]:
    from kencorpus.alignment.learned.network import load_learned

    model = load_learned(unit.aligner)
    for key, job in unit.jobs.items():
        heard = model.hear(audio.load(job.path), {job.audio_hash, job.recording})
        if heard is not None:
            yield key, _Heard(heard, model.alphabet, model.frame_seconds)


def _heard_by_pretrained(unit: _Unit) -> Iterator[tuple[str, _Heard]]:
    model = load_model(unit.aligner, device(unit.journal.folder.parent))
    jobs = {key: job for key, job in unit.jobs.items() if model.output_values(job.seconds) <= _MOST_OUTPUT_VALUES}
    clips = [audio.load(job.path) for job in jobs.values()]
    for key, samples, heard in zip(jobs, clips, model.log_probabilities(clips), strict=True):
        yield key, _Heard(heard, model.alphabet, model.frame_seconds, samples)
