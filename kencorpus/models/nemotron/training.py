"""Nemotron's part of one run: its checks, its trial step, and training with export."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from kencorpus.models.data import TrainingData
from kencorpus.models.fitter import Fitter, restore_best
from kencorpus.models.interfaces import Outcome
from kencorpus.models.nemotron import checks, vocabulary
from kencorpus.models.nemotron.archive import Archive
from kencorpus.models.nemotron.learner import NemotronLearner
from kencorpus.models.nemotron.processes import fit_on_every_device
from kencorpus.models.nemotron.settings import NemotronSettings
from kencorpus.models.runs import Run
from kencorpus.reports import Finding


class NemotronTraining:
    def __init__(self, base: Path, data: TrainingData, settings: NemotronSettings, scratch: Path) -> None:
        self.data, self.settings = data, settings
        self._archive, self._scratch = Archive(base), scratch

    def check(self, are_rows_sound: bool) -> list[Finding]:
        prompt, prompt_finding = checks.choose_prompt(self.data, self._archive, self.settings.prompt)
        self.settings = replace(self.settings, prompt=prompt)
        findings = [prompt_finding, self._cover_labels(), checks.check_skip_marks(self.data)]
        findings += checks.check_enough_rows(self.data, self.settings.devices)
        if not are_rows_sound or any(finding.status == "failed" for finding in findings):
            return [*findings, Finding("model", "not_checked", 0, "This check waits for the failures above.")]
        self._learner = NemotronLearner(self._archive, self.settings)
        return [*findings, self._restored()]

    def try_step(self) -> dict[str, float]:
        self._fitter = Fitter(self._learner, self.data, self.settings)
        return self._fitter.try_step()

    def train(self, run: Run, destination: Path) -> Outcome:
        if self.settings.devices == 1:
            self._fitter.fit(run)
        else:
            self._learner.model.cpu()
            fit_on_every_device(self._archive.path, self.data, self.settings, run, self._scratch)
        result = restore_best(self._learner, run)
        self._learner.model.cpu().save_to(str(destination))
        return result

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
        size = sum(weights.numel() for weights in self._learner.model.parameters())
        context = ",".join(map(str, self.settings.context))
        return Finding("model", "passed", 0, f"The model restores, with {size:,} parameters, at the context {context}.")
