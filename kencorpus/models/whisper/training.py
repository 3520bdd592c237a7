"""Whisper's part of one run: its checks, its trial step, and training with export."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from kencorpus.errors import InputError
from kencorpus.models.data import TrainingData
from kencorpus.models.data_checks import MODEL_NOT_CHECKED, about_rows, choose_prompt
from kencorpus.models.fitter import Fitter, restore_best
from kencorpus.models.interfaces import Outcome
from kencorpus.models.runs import Run
from kencorpus.models.whisper.learner import WhisperLearner
from kencorpus.models.whisper.pretrained import Pretrained, quietly
from kencorpus.models.whisper.settings import WhisperSettings
from kencorpus.reports import Finding

ADAPTER_FOLDER = "adapter"


class WhisperTraining:
    def __init__(self, base: Path, data: TrainingData, settings: WhisperSettings) -> None:
        if tarred := [split.source for split in data.used if split.is_tarred]:
            raise InputError(f"{tarred[0]} holds tarred shards, which Whisper does not read. Name plain manifests.")
        self.data, self.settings = data, settings
        self._pretrained = Pretrained(base)

    def check(self, are_rows_sound: bool) -> list[Finding]:
        prompt, finding = choose_prompt(self.data, self.settings.prompt, self._pretrained.language)
        self.settings = replace(self.settings, prompt=prompt)
        findings = [finding, self._check_lengths()]
        if not are_rows_sound or any(finding.status == "failed" for finding in findings):
            return [*findings, MODEL_NOT_CHECKED]
        self._learner = WhisperLearner(self._pretrained, self.settings)
        self._learner.score(self.data.validation, [""] * self.data.validation.rows.height)  # a bad policy shows now
        trained, total = self._learner.model.get_nb_trainable_parameters()
        return [*findings, Finding("model", "passed", 0, f"The model loads. LoRA trains {trained:,} of {total:,}.")]

    def try_step(self) -> dict[str, float]:
        self._fitter = Fitter(self._learner, self.data, self.settings)
        return self._fitter.try_step()

    def train(self, run: Run, destination: Path) -> Outcome:
        self._fitter.fit(run)
        result = restore_best(self._learner, run)
        self._export(destination, run.record["base"]["name"])
        return result

    def _check_lengths(self) -> Finding:
        limit = self._pretrained.max_text_tokens
        rows = self.data.train.rows.select("id", tokens=self._token_counts()).filter(pl.col("tokens") > limit)
        return about_rows(
            "label_length",
            rows.with_columns(detail=pl.format("{} tokens", "tokens")),
            f"with a label over Whisper's {limit} tokens",
            "Check that the label is the clip's own, or build with a lower --max-duration and --segment.",
            f"No label is over {limit} tokens.",
        )

    def _token_counts(self) -> pl.Series:
        slices = self.data.train.rows.select(pl.col("text").fill_null("")).iter_slices()
        return pl.Series([len(ids) for rows in slices for ids in self._pretrained.text_tokens(rows["text"].to_list())])

    def _export(self, destination: Path, base_name: str) -> None:
        """The adapter lies in a folder of its own. Beside the merged weights, transformers would apply it again."""
        model, adapter = self._learner.model.cpu(), destination / ADAPTER_FOLDER
        model.peft_config["default"].base_model_name_or_path = base_name
        with quietly():
            model.save_pretrained(adapter, save_embedding_layers=False)
            (adapter / "README.md").unlink(missing_ok=True)  # an empty form that names a path on this machine
            merged = model.merge_and_unload()
            generation = merged.generation_config
            generation.language, generation.task = self.settings.prompt, "transcribe"
            generation.forced_decoder_ids = merged.config.forced_decoder_ids = None
            merged.save_pretrained(destination)
            self._pretrained.processor.save_pretrained(destination)
