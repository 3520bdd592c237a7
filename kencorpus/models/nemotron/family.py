"""Nemotron as a `families.Family`: its preflight checks, training, export and decoders."""

import os
import tempfile
from collections.abc import Mapping
from concurrent.futures import BrokenExecutor, as_completed
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import polars as pl
import torch

from kencorpus.audits.text import tokenizer_coverage
from kencorpus.base.engine import worker_pool
from kencorpus.base.tokenizers import delete_unzipped, unzipped
from kencorpus.errors import InputError, KencorpusError, counted
from kencorpus.models.data import TrainingData
from kencorpus.models.data_checks import about_rows
from kencorpus.models.devices import free_cached_memory
from kencorpus.models.interfaces import Decoder, Decoding
from kencorpus.models.nemotron import settings
from kencorpus.models.nemotron.archive import Archive, parse_context
from kencorpus.models.nemotron.learner import NemotronLearner
from kencorpus.models.nemotron.recognizer import Recognizer
from kencorpus.models.nemotron.settings import NemotronSettings
from kencorpus.models.rerun import Command
from kencorpus.models.runs import LEFT_OUT_FILE, Run
from kencorpus.models.settings import Settings
from kencorpus.models.training_loop import Trainer, Training
from kencorpus.reports import Finding

_LONGEST_WAIT = timedelta(hours=2)  # for the first device to write a checkpoint to a slow disk
_TOKENIZER_OUTCOMES = {
    "drop": f"The rows with those characters are not used, and are listed in the run's {LEFT_OUT_FILE}.",
    "extend": "Those characters are added to the tokenizer, and the old weights are kept.",
}

NAME = "nemotron"
MODEL_NAME = "model.nemo"
LIBRARIES: tuple[str, ...] = ("nemo_toolkit", "torch", "sentencepiece")
PRESETS: Mapping[str, Settings] = settings.PRESETS


def decoders(model: Path, asked: Decoding) -> list[Decoder]:
    if asked.decoder not in (None, "greedy"):
        raise InputError(f"Nemotron's only decoder is greedy, not '{asked.decoder}'. Leave out --decoder.")
    contexts = list(dict.fromkeys(map(parse_context, asked.contexts)))
    loaded = Recognizer(model, prompt=asked.prompt, default_prompt=asked.manifest_prompt, device=asked.device)
    found: list[Decoder] = []
    for recognizer in [loaded.at(context) for context in contexts] or [loaded]:
        found += [recognizer, _offline(recognizer)] if asked.offline else [recognizer]
    return found


class NemotronTraining(Training):
    def __init__(self, base: Path, data: TrainingData, settings: NemotronSettings) -> None:
        self._archive = Archive(base)
        super().__init__(data, settings, self._archive.prompt)

    def check_data(self, command: Command) -> list[Finding]:
        findings = [self._check_tokenizer(command), _check_skip_marks(self.data, command)]
        if (fewest := min(split.rows.height for split in self.data.used)) < self.settings.devices:
            message = f"Each device needs a row of each split, but one split has only {counted(fewest, 'row')}."
            if fewest:
                remedy = f"To use fewer devices, run {command.text(devices=fewest)}."
            else:  # only `drop` can empty a split
                remedy = f"To keep the rows that were dropped, run {command.text(missing_characters='extend')}."
            findings.append(Finding("enough_rows", "failed", 1, message, remedy))
        return findings

    def load(self) -> NemotronLearner:
        learner = NemotronLearner(self._archive, self.settings)
        if self.settings.devices == 1:  # otherwise each device's process will read it
            delete_unzipped()
        return learner

    def fit(self, run: Run) -> None:
        """One process for each device. torch's launchers would run the caller's script again, or fail in a notebook."""
        if self.settings.devices == 1:
            return super().fit(run)
        self.learner.model.cpu()
        free_cached_memory()
        self._archive.path = unzipped(self._archive.path)  # once, for all processes
        job = (self._archive, self.data, replace(self.settings, device=self.trainer.device.type), run)
        with tempfile.TemporaryDirectory(prefix="kencorpus-") as scratch:
            pool = worker_pool(self.settings.devices)
            try:
                parts = [pool.submit(_fit_one_device, rank, scratch, *job) for rank in range(self.settings.devices)]
                for finished in as_completed(parts):
                    finished.result()
            except BrokenExecutor as error:
                raise KencorpusError("A training process was killed. Run the same command again to resume.") from error
            finally:
                pool.shutdown(kill_workers=True)  # the others would wait for one that failed
        return None

    def _check_tokenizer(self, command: Command) -> Finding:
        choice = self.settings.missing_characters
        finding = tokenizer_coverage(self.data.rows("text"), self._archive.tokenizer)
        if finding.status != "failed":
            return finding
        if choice == "refuse":
            extend, drop = (command.text(missing_characters=choice) for choice in ("extend", "drop"))
            remedy = f"To add them to the tokenizer, run {extend}. To train without those rows, run {drop}."
            return replace(finding, remedy=remedy)
        if choice == "drop":
            rows = finding.evidence.group_by("id", "split").agg(detail=pl.col("character").sort().str.join(" "))
            self.data = self.data.without(rows, "missing_characters")
        else:
            self._archive.extend(finding.evidence["character"].unique().sort().to_list())
        return replace(finding, status="warning", message=f"{finding.message} {_TOKENIZER_OUTCOMES[choice]}", remedy="")


training = NemotronTraining


def _fit_one_device(rank: int, scratch: str, base: Archive, data: TrainingData, settings: Any, run: Run) -> None:
    os.dup2(2, 1)  # the libraries' messages must stay out of --json's output
    if is_gpu := settings.device != "cpu":
        torch.cuda.set_device(rank)
    meeting = Path(scratch, "meeting").as_uri()  # a rendezvous through a file needs no free port
    torch.distributed.init_process_group("nccl" if is_gpu else "gloo", meeting, _LONGEST_WAIT, settings.devices, rank)
    Trainer(NemotronLearner(base, settings), data, settings, rank).fit(run)
    torch.distributed.destroy_process_group()


def _check_skip_marks(data: TrainingData, command: Command) -> Finding:
    marks = {"_skipme": ("", "false", "0", "0.0"), "validation_status": ("pass",)}
    marked = [
        split.rows.filter(~pl.col(key).is_in(harmless)).select("id", detail=pl.lit(key))
        for split in data.used
        for key, harmless in marks.items()
        if key in split.rows
    ]
    remedy = f"Remove those rows from the manifest, or remove the key to use them. Then run {command.text()}."
    rows = pl.concat(marked) if marked else pl.DataFrame()
    return about_rows(
        "skip_marks", rows, "A key tells NeMo to skip the clip", remedy, "No row is marked for NeMo to skip."
    )


def _offline(recognizer: Recognizer) -> Decoder:
    streaming = recognizer.conditions
    conditions = replace(streaming, streamed=False, details=streaming.details | {"streaming_mode": None})
    return SimpleNamespace(conditions=conditions, transcribe=recognizer.transcribe_offline)
