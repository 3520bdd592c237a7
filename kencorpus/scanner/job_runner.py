"""Runs a `ClipJob` over rows of a clip table: in batches, on the workspace's workers, and through its cache."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from kencorpus.audio.clip_job import Clip, ClipJob
from kencorpus.audio.conversion import as_floats
from kencorpus.audio.sound import Floats
from kencorpus.base.files import fingerprint
from kencorpus.base.journal import Journal
from kencorpus.errors import InputError
from kencorpus.scanner.clip_audio import ClipStream, Fault, read_clips, refuse_faults
from kencorpus.scanner.units import in_batches
from kencorpus.scanner.workspace import Workspace

_RECORD = {"key": pl.String, "result": pl.String}
_DEFAULT_BATCH_SECONDS = 600


class Results(NamedTuple):
    values: Iterator[Any]  # for each row in order, and None where it has a fault; parsed one by one, to save memory
    faults: dict[str, Fault]  # by id, for the clips whose audio cannot be read


def run_job(job: ClipJob, rows: pl.DataFrame, workspace: Workspace, inputs: Sequence[Any] | None = None) -> Results:
    """The job's value for each row. `inputs` has a JSON value for each row, if the job needs more than the audio.

    A cached job reads audio only for rows that no cache has a value for, and saves each batch as soon as it is done.
    """
    inputs = [None] * rows.height if inputs is None else inputs
    rows = rows.with_columns(_input=pl.Series(map(json.dumps, inputs), dtype=pl.String))
    if job.name is None:
        values, faults = _compute(job, rows, workspace, None)
        return Results(map(values.get, rows["id"]), faults)

    folder = f"{job.name}-v{job.version}/{job.variant}"
    journal = Journal(workspace.cache / folder)
    journals = [*(Journal(cache / folder, read_only=True) for cache in workspace.opened_caches), journal]
    keys = [_cache_key(*each) for each in zip(rows["audio_hash"], inputs, strict=True)]
    cached = dict(pl.concat(each.read(_RECORD) for each in journals).iter_rows())
    rows = rows.with_columns(_key=pl.Series(keys, dtype=pl.String))
    pending = rows.filter(~pl.col("_key").is_in(list(cached))).unique("_key", keep="first", maintain_order=True)
    values, faults = _compute(job, pending, workspace, journal)
    key_of = dict(pending.select("id", "_key").iter_rows())
    cached |= {key_of[clip]: value for clip, value in values.items()}
    faults_by_key = {key_of[clip]: fault for clip, fault in faults.items()}
    faults = {clip: faults_by_key[key] for clip, key in zip(rows["id"], keys, strict=True) if key in faults_by_key}
    return Results((json.loads(cached.get(key, "null")) for key in keys), faults)


def job_values(
    job: ClipJob, rows: pl.DataFrame, workspace: Workspace, inputs: Sequence[Any] | None = None
) -> Iterator[Any]:
    """As `run_job`, but refuses if any row has no audio."""
    values, faults = run_job(job, rows, workspace, inputs)
    refuse_faults(faults, workspace)
    return values


@dataclass
class CallFunction(ClipJob):
    """Never cached, since a function's value can depend on state that its code does not show, as a closure's does."""

    function: Callable[[Floats], Any]
    description: str = "Reading audio"

    def compute(self, clips: Sequence[Clip]) -> Iterator[Any]:
        for clip in clips:
            try:
                yield self.function(clip.samples)
            except Exception as error:
                raise InputError(f"The function failed on the clip {clip.id}: {error!r}") from error


def _cache_key(audio_hash: str, clip_input: Any) -> str:
    return fingerprint([audio_hash, clip_input])


def _compute(
    job: ClipJob, rows: pl.DataFrame, workspace: Workspace, journal: Journal | None
) -> tuple[dict[str, Any], dict[str, Fault]]:
    if rows.is_empty():
        return {}, {}
    resources = job.resources(on_cluster=workspace.engine.scheduler is not None)
    work = partial(_compute_batches, job, journal, resources.batch_seconds if resources else _DEFAULT_BATCH_SECONDS)
    outcome = read_clips(rows, work, workspace, job.description, resources)
    if resources and resources.gpus:
        job.release_gpu()
    return outcome


def _compute_batches(job: ClipJob, journal: Journal | None, batch_seconds: float, stream: ClipStream) -> dict[str, Any]:
    """Values by clip id. Those of a cached job are JSON text."""
    clips = (
        Clip(row.key, row.audio_hash, row.recording, row.duration, as_floats(samples), json.loads(row.input))
        for row, samples in stream
    )
    results: dict[str, Any] = {}
    for batch in in_batches(((clip, clip.duration) for clip in clips), batch_seconds):
        values = list(job.compute(batch))
        if journal:
            values = [json.dumps(value) for value in values]
            # The key is a digest, so only `audio_hash` shows which clip a record is about.
            journal.append(
                {"key": _cache_key(clip.audio_hash, clip.input), "audio_hash": clip.audio_hash, "result": value}
                for clip, value in zip(batch, values, strict=True)
            )
        results |= {clip.id: value for clip, value in zip(batch, values, strict=True)}
    return results
