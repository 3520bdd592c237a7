"""Nemotron's part of one run: its checks, its trial step, and training with export."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.models.data import TrainingData
from kencorpus.models.interfaces import Outcome
from kencorpus.models.nemotron import checks, fitting, vocabulary
from kencorpus.models.nemotron.archive import Archive
from kencorpus.models.nemotron.loaders import COLUMNS
from kencorpus.models.nemotron.processes import fit_on_every_device
from kencorpus.models.nemotron.settings import NemotronSettings
from kencorpus.models.runs import Run
from kencorpus.reports import Finding


class NemotronTraining:
    def __init__(self, base: Path, data: TrainingData, settings: NemotronSettings, scratch: Path) -> None:
        self.data, self.settings = data, settings
        self._archive, self._scratch = Archive(base), scratch
        self._model: Any = None

    def check(self, are_rows_sound: bool) -> list[Finding]:
        prompt, prompt_finding = checks.choose_prompt(self.data, self._archive, self.settings.prompt)
        self.settings = replace(self.settings, prompt=prompt)
        findings = [prompt_finding, self._cover_labels(), checks.check_skip_marks(self.data)]
        findings += [checks.check_readable(self.data), *checks.check_enough_rows(self.data, self.settings.devices)]
        if not are_rows_sound or any(finding.status == "failed" for finding in findings):
            waiting = "This check waits for the failures above to be mended."
            return [*findings, *(Finding(code, "not_checked", 0, waiting) for code in ("model", "loader_rows"))]
        self._model = self._job().restore(self._archive)
        loaders, index = self._job().loaders(self._model), self._archive.prompts[prompt]
        return [*findings, self._restored(), checks.check_loader(self.data, loaders, self.settings, index)]

    def try_step(self) -> None:
        fitting.try_step(self._job(), self._model)

    def train(self, run: Run, destination: Path) -> Outcome:
        if self.settings.devices == 1:
            fitting.fit(self._job(), self._model, run)
        else:
            fit_on_every_device(self._job(), run)
        return fitting.export_best(self._model, run, destination)

    def _job(self) -> fitting.Job:
        train, validation = (split.rows.select(COLUMNS) for split in self.data.used)
        return fitting.Job(self._archive.path, self.settings, train, validation, self._scratch)

    def _cover_labels(self) -> Finding:
        way_on = self.settings.missing_characters
        finding = checks.check_coverage(self.data, self._archive, way_on)
        if finding.count and way_on == "drop":
            rows = finding.evidence.group_by("id", "split").agg(detail=pl.col("character").sort().str.join(" "))
            self.data = self.data.without(rows, "missing_characters")
        elif finding.count and way_on == "extend":
            characters = finding.evidence["character"].unique().sort().to_list()
            extended = self._scratch / "extended.nemo"
            self._archive = vocabulary.extend(self._archive, characters, self.settings.context, extended)
        return finding

    def _restored(self) -> Finding:
        size = sum(weights.numel() for weights in self._model.parameters())
        context = ",".join(map(str, self.settings.context))
        return Finding("model", "passed", 0, f"The model restores, with {size:,} parameters, at the context {context}.")
