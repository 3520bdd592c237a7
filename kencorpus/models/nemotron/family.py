"""Nemotron as an `interfaces.Family`: its preflight checks, training, export and decoders."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
import torch
from sentencepiece import sentencepiece_model_pb2

from kencorpus.audio.sound import Floats
from kencorpus.audits.text import tokenizer_coverage
from kencorpus.errors import InputError, counted
from kencorpus.models.data import TrainingData
from kencorpus.models.data_checks import MODEL_NOT_CHECKED, about_rows, choose_prompt
from kencorpus.models.interfaces import Conditions, Decoder, Decoding, Outcome, Transcript
from kencorpus.models.nemotron import settings
from kencorpus.models.nemotron.archive import Archive, Context, parse_context
from kencorpus.models.nemotron.learner import NemotronLearner
from kencorpus.models.nemotron.processes import fit_on_every_device
from kencorpus.models.nemotron.recognizer import Recognizer
from kencorpus.models.nemotron.settings import NemotronSettings
from kencorpus.models.runs import LEFT_OUT_FILE, Run
from kencorpus.models.settings import Settings
from kencorpus.models.training_loop import Trainer, restore_best
from kencorpus.reports import Finding

_TOKENIZER_REMEDIES = {
    "refuse": "Give --missing-characters drop to leave those rows out, on record, or --missing-characters extend "
    "to add the characters to the tokenizer and keep the old weights.",
    "drop": f"Those rows are left out, and listed in the run's {LEFT_OUT_FILE}.",
    "extend": "The tokenizer is extended, and the old weights are kept.",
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
        found += [recognizer, _Offline(recognizer)] if asked.offline else [recognizer]
    return found


class NemotronTraining:
    def __init__(self, base: Path, data: TrainingData, settings: NemotronSettings) -> None:
        self.data = data
        self.settings = settings
        self._archive = Archive(base)

    def check(self, are_rows_valid: bool) -> list[Finding]:
        prompt, prompt_finding = choose_prompt(self.data, self.settings.prompt, self._archive.prompt)
        self.settings = replace(self.settings, prompt=prompt)
        findings = [prompt_finding, self._check_tokenizer(), _check_skip_marks(self.data)]
        if (fewest := min(split.rows.height for split in self.data.used)) < self.settings.devices:
            message = f"A split has {counted(fewest, 'row')} for {counted(self.settings.devices, 'device')}."
            findings.append(Finding("enough_rows", "failed", 1, message, "Add rows, or use fewer devices."))
        if not are_rows_valid or any(finding.status == "failed" for finding in findings):
            return [*findings, MODEL_NOT_CHECKED]
        self._learner = NemotronLearner(self._archive, self.settings)
        size = sum(weights.numel() for weights in self._learner.model.parameters())
        return [*findings, Finding("model", "passed", 0, f"The model restores, with {size:,} parameters.")]

    def try_step(self) -> dict[str, float]:
        self._trainer = Trainer(self._learner, self.data, self.settings)
        return self._trainer.try_step()

    def train(self, run: Run, destination: Path) -> Outcome:
        if self.settings.devices == 1:
            self._trainer.fit(run)
        else:
            self._learner.model.cpu()
            fit_on_every_device(self._archive.path, self.data, self.settings, run)
        result = restore_best(self._learner, run)
        self._learner.model.cpu().save_to(str(destination))
        return result

    def _check_tokenizer(self) -> Finding:
        choice = self.settings.missing_characters
        finding = tokenizer_coverage(self.data.rows("text"), self._archive.tokenizer)
        if finding.status != "failed":
            return finding
        if choice == "drop":
            rows = finding.evidence.group_by("id", "split").agg(detail=pl.col("character").sort().str.join(" "))
            self.data = self.data.without(rows, "missing_characters")
        elif choice == "extend":
            characters = finding.evidence["character"].unique().sort().to_list()
            self._scratch = tempfile.TemporaryDirectory(prefix="kencorpus-")
            extended = Path(self._scratch.name, "extended.nemo")
            self._archive = extend_vocabulary(self._archive, characters, self.settings.context, extended)
        return replace(
            finding, status="failed" if choice == "refuse" else "warning", remedy=_TOKENIZER_REMEDIES[choice]
        )


training = NemotronTraining


def extend_vocabulary(archive: Archive, characters: Sequence[str], context: Context, destination: Path) -> Archive:
    """A copy of the model with one more piece for each character. It writes what the original wrote."""
    model = archive.restore(context)
    learned = model.state_dict()
    with tempfile.TemporaryDirectory() as folder:
        _write_tokenizer(archive, characters, Path(folder))
        # This starts the decoder and joint afresh, and loses FastEmit until the model is restored again.
        model.change_vocabulary(folder, "bpe")
        shapes = {name: weights.shape for name, weights in model.state_dict().items()}
        model.load_state_dict({name: _grown(weights, shapes[name]) for name, weights in learned.items()})
        model.save_to(str(destination))
    return Archive(destination)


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


@dataclass(frozen=True)
class _Offline:
    recognizer: Recognizer

    @property
    def conditions(self) -> Conditions:
        streaming = self.recognizer.conditions
        return replace(streaming, streamed=False, details=streaming.details | {"streaming_mode": None})

    def transcribe(self, clips: Iterable[Floats], batch_size: int) -> Iterator[Transcript]:
        return self.recognizer.transcribe_offline(clips, batch_size)


def _write_tokenizer(archive: Archive, characters: Sequence[str], folder: Path) -> None:
    proto = sentencepiece_model_pb2.ModelProto.FromString(archive.tokenizer.serialized_model_proto())
    rarest = min(piece.score for piece in proto.pieces)
    for character in characters:
        proto.pieces.add(piece=character, score=rarest)
    (folder / "tokenizer.model").write_bytes(proto.SerializeToString())
    (folder / "vocab.txt").write_text("".join(f"{piece.piece}\n" for piece in proto.pieces), "utf-8")
    (folder / "tokenizer.vocab").write_text("".join(f"{one.piece}\t{one.score}\n" for one in proto.pieces), "utf-8")


def _grown(weights: torch.Tensor, shape: torch.Size) -> torch.Tensor:
    """New rows go before blank, which is always last. As the mean of the old rows, they never outscore them all."""
    if weights.shape == shape:
        return weights
    pieces, blank = weights[:-1], weights[-1:]
    return torch.cat([pieces, pieces.mean(0).expand(shape[0] - len(weights), *shape[1:]), blank])
