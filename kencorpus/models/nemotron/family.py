"""Nemotron as a `kencorpus.models.interfaces.Family`.

Nemotron's part of one run: its checks, its trial step, and training with export.
"""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl

from kencorpus.audio.sound import Floats
from kencorpus.audits.text import tokenizer_coverage
from kencorpus.errors import InputError, counted
from kencorpus.models.data import TrainingData
from kencorpus.models.data_checks import MODEL_NOT_CHECKED, about_rows, choose_prompt
from kencorpus.models.interfaces import Conditions, Decoder, Decoding, Outcome, Transcript
from kencorpus.models.nemotron import settings, vocabulary
from kencorpus.models.nemotron.archive import Archive, parse_context
from kencorpus.models.nemotron.learner import NemotronLearner
from kencorpus.models.nemotron.processes import fit_on_every_device
from kencorpus.models.nemotron.recognizer import Recognizer
from kencorpus.models.nemotron.settings import NemotronSettings
from kencorpus.models.runs import LEFT_OUT_FILE, Run
from kencorpus.models.settings import Settings
from kencorpus.models.training_loop import Fitter, restore_best
from kencorpus.reports import Finding

_WAYS_ON = {
    "refuse": "Give --missing-characters drop to leave those rows out, on record, or --missing-characters extend "
    "to add the characters to the tokenizer and keep the old weights.",
    "drop": f"Those rows are left out, and listed in the run's {LEFT_OUT_FILE}.",
    "extend": "The tokenizer is extended, and the old weights are kept.",
}


class NemotronTraining:
    def __init__(self, base: Path, data: TrainingData, settings: NemotronSettings) -> None:
        self.data, self.settings = data, settings
        self._archive = Archive(base)

    def check(self, are_rows_sound: bool) -> list[Finding]:
        prompt, prompt_finding = choose_prompt(self.data, self.settings.prompt, self._archive.prompt)
        self.settings = replace(self.settings, prompt=prompt)
        findings = [prompt_finding, self._cover_labels(), _check_skip_marks(self.data)]
        if (fewest := min(split.rows.height for split in self.data.used)) < self.settings.devices:
            message = f"A split has {counted(fewest, 'row')} for {counted(self.settings.devices, 'device')}."
            findings.append(Finding("enough_rows", "failed", 1, message, "Add rows, or use fewer devices."))
        if not are_rows_sound or any(finding.status == "failed" for finding in findings):
            return [*findings, MODEL_NOT_CHECKED]
        self._learner = NemotronLearner(self._archive, self.settings)
        size = sum(weights.numel() for weights in self._learner.model.parameters())
        return [*findings, Finding("model", "passed", 0, f"The model restores, with {size:,} parameters.")]

    def try_step(self) -> dict[str, float]:
        self._fitter = Fitter(self._learner, self.data, self.settings)
        return self._fitter.try_step()

    def train(self, run: Run, destination: Path) -> Outcome:
        if self.settings.devices == 1:
            self._fitter.fit(run)
        else:
            self._learner.model.cpu()
            fit_on_every_device(self._archive.path, self.data, self.settings, run)
        result = restore_best(self._learner, run)
        self._learner.model.cpu().save_to(str(destination))
        return result

    def _cover_labels(self) -> Finding:
        way_on = self.settings.missing_characters
        finding = tokenizer_coverage(self.data.rows("text"), self._archive.tokenizer)
        if finding.status != "failed":
            return finding
        if way_on == "drop":
            rows = finding.evidence.group_by("id", "split").agg(detail=pl.col("character").sort().str.join(" "))
            self.data = self.data.without(rows, "missing_characters")
        elif way_on == "extend":
            characters = finding.evidence["character"].unique().sort().to_list()
            self._scratch = tempfile.TemporaryDirectory(prefix="kencorpus-")
            extended = Path(self._scratch.name, "extended.nemo")
            self._archive = vocabulary.extend(self._archive, characters, self.settings.context, extended)
        return replace(finding, status="failed" if way_on == "refuse" else "warning", remedy=_WAYS_ON[way_on])


def _check_skip_marks(data: TrainingData) -> Finding:
    marks = {"_skipme": ("", "false", "0", "0.0"), "validation_status": ("pass",)}
    marked = [
        split.rows.filter(~pl.col(key).is_in(harmless)).select("id", detail=pl.lit(key))
        for split in data.used
        for key, harmless in marks.items()
        if key in split.rows
    ]
    remedy = "Remove the rows, or the key if they should be used."
    rows = pl.concat(marked) if marked else pl.DataFrame()
    return about_rows("skip_marks", rows, "marked for NeMo to skip", remedy, "No row is marked for NeMo to skip.")


NAME = "nemotron"
MODEL_NAME = "model.nemo"
LIBRARIES: tuple[str, ...] = ("nemo_toolkit", "torch", "sentencepiece")
PRESETS: Mapping[str, Settings] = settings.PRESETS

training = NemotronTraining


def decoders(model: Path, asked: Decoding) -> list[Decoder]:
    if asked.decoder not in (None, "greedy"):
        raise InputError(f"Nemotron's only decoder is greedy, not '{asked.decoder}'. Leave out --decoder.")
    contexts = list(dict.fromkeys(map(parse_context, asked.contexts)))
    loaded = Recognizer(model, prompt=asked.prompt, default_prompt=asked.manifest_prompt, device=asked.device)
    found: list[Decoder] = []
    for recognizer in [loaded.at(context) for context in contexts] or [loaded]:
        found += [recognizer, _Offline(recognizer)] if asked.offline else [recognizer]
    return found


@dataclass(frozen=True)
class _Offline:
    recognizer: Recognizer

    @property
    def conditions(self) -> Conditions:
        streaming = self.recognizer.conditions
        return replace(streaming, streamed=False, details=streaming.details | {"streaming_mode": None})

    def transcribe(self, clips: Iterable[Floats], batch_size: int) -> Iterator[Transcript]:
        return self.recognizer.transcribe_offline(clips, batch_size)
