"""Which runs made a model, and what they trained on. It is stored inside the model, so a copy keeps it."""

import io
import json
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from kencorpus.audits.leakage import describe_audio_comparison
from kencorpus.base.files import fingerprint, user_path, write_atomically
from kencorpus.base.tokenizers import read_archive, unzipped
from kencorpus.errors import counted, name_some
from kencorpus.ledgers.schema import TEST, TRAIN, VALIDATION
from kencorpus.ledgers.traits import speaker_keys
from kencorpus.models.data import TrainingData
from kencorpus.models.records import Record, new_record, parse_record
from kencorpus.models.rerun import Command
from kencorpus.reports import Finding
from kencorpus.scanner import Fingerprints, Workspace, fingerprints_of, matched_in

_LINEAGE_FILE = "kencorpus_lineage.json"

_SUFFIX = ".kencorpus.npz"  # of the file of audio fingerprints for each stage and split
_STAGE_KEYS = ("name", "family", "base", "preset", "settings", "overrides", "data", "allowed", "attempts", "result")
# The hashes of a row's samples, of the recording that they were converted from, and of the one they were cut from.
_HASHES = ("audio_hash", "source_hash", "cut_from")
_KINDS = {"speakers": "speaker ids", "recordings": "recordings"}


@dataclass(frozen=True)
class Lineage:
    """One stage for each run, oldest first. A model that kencorpus did not train has none."""

    stages: tuple[Record, ...]
    sounds: Mapping[str, bytes]

    @classmethod
    def of(cls, model: Path) -> "Lineage":
        if model.is_file():
            files = read_archive(unzipped(model), _LINEAGE_FILE, _SUFFIX)
        else:
            paths = [*model.glob(_LINEAGE_FILE), *model.glob(f"*{_SUFFIX}")]
            files = {path.name: path.read_bytes() for path in paths}
        content = files.pop(_LINEAGE_FILE, None)
        return cls(tuple(parse_record(content, "lineage", model)["stages"]) if content else (), files)

    def followed_by(self, run: Record, data: TrainingData) -> "Lineage":
        stage = {key: run[key] for key in _STAGE_KEYS}
        stage["heard"] = {split.name: _identities(split.rows) for split in data.used}
        sounds = {
            f"{split.name}-{len(self.stages)}{_SUFFIX}": fingerprints_of(split.rows, split.workspace).to_bytes()
            for split in data.used
        }
        return Lineage((*self.stages, stage), {**self.sounds, **sounds})

    def store_in(self, model: Path) -> None:
        record = json.dumps(new_record("lineage", stages=self.stages)).encode()
        for name, content in {_LINEAGE_FILE: record, **self.sounds}.items():
            add_file(model, name, content)

    def summary(self) -> list[Record]:
        """The stages without their long lists of speakers and recordings."""
        return [{key: value for key, value in stage.items() if key != "heard"} for stage in self.stages]

    def leaks(self, rows: pl.DataFrame, workspace: Workspace, command: Command) -> list[Finding]:
        """Whether any stage trained on the speaker ids or recordings of these held-out rows."""
        return [self._trained_on(kind, rows, workspace, command) for kind in _KINDS]

    def chosen_on(self, rows: pl.DataFrame, workspace: Workspace, command: Command) -> list[Finding]:
        """A warning if any stage picked its best checkpoint on these rows' speaker ids or recordings."""
        each = [matched for kind in _KINDS for matched in self._matches(VALIDATION, kind, rows, workspace)]
        if (matched := rows.filter(pl.any_horizontal(False, *each))).is_empty():
            return []
        message = (
            "The score is optimistic, because this model's checkpoint was chosen on validation data that has the "
            f"speaker id or the recording of {counted(matched.height, 'row')} here."
        )
        test = Path(command.path).parent.joinpath(f"{TEST}.jsonl")
        has_other_test = Path(command.path) != test and user_path(command.path).is_file() and user_path(test).is_file()
        on_test = command.text(test if has_other_test else "TEST_MANIFEST", output=command.new_folder("-test"))
        remedy = f"When you have chosen your final model, report its score on a separate test set: run {on_test}."
        return [Finding("lineage_validation", "warning", matched.height, message, remedy, matched)]

    def _trained_on(self, kind: str, rows: pl.DataFrame, workspace: Workspace, command: Command) -> Finding:
        code = f"lineage_{kind}"
        if not self.stages:
            message = f"kencorpus did not train this model, so it does not know which {kind} it was trained on."
            return Finding(code, "not_checked", 0, message)
        each = self._matches(TRAIN, kind, rows, workspace)
        if (matched := rows.filter(pl.any_horizontal(each))).height:
            runs = [stage["name"] for stage, own in zip(self.stages, each, strict=True) if own.any()]
            names = matched["speaker"].unique().sort() if kind == "speakers" else matched["id"]
            message = (
                f"Earlier training ({name_some(runs)}) used the {_KINDS[kind]} of "
                f"{counted(matched.height, 'held-out row')}: {name_some(names)}."
            )
            remedy = f"Remove those rows from the manifest, and then run {command.text()}. {allowing_leak(command)}"
            return Finding(code, "failed", matched.height, message, remedy, matched)
        if kind == "recordings":
            return Finding(
                code, "passed", 0, f"None of these recordings was found in the training data. {self._caveats(rows)}"
            )
        if rows["speaker"].has_nulls() or any(stage["heard"][TRAIN]["unnamed_rows"] for stage in self.stages):
            return Finding(code, "not_checked", 0, "Some held-out or training rows have no speaker id to compare.")
        return Finding(
            code, "passed", 0, "The training data has none of the held-out speaker ids. Voices were not compared."
        )

    def _caveats(self, rows: pl.DataFrame) -> str:
        older = [one["name"] for at, one in enumerate(self.stages) if f"{TRAIN}-{at}{_SUFFIX}" not in self.sounds]
        by_sound = describe_audio_comparison(rows) + " " if len(older) < len(self.stages) else ""
        exact = f"For {name_some(older)}, which stored no audio fingerprints, only an exact copy would be found. "
        base = f"The training data of the base model, {self.stages[0]['base']['name']}, is unknown."
        return f"{by_sound}{exact if older else ''}{base}"

    def _matches(self, split: str, kind: str, rows: pl.DataFrame, workspace: Workspace) -> list[pl.Series]:
        """For each stage, whether each row's speaker id or recording was in that split of its data."""
        names = _speaker_hashes(rows).to_frame() if kind == "speakers" else rows.select(*_HASHES, "whole_hash")
        each = []
        for number, stage in enumerate(self.stages):
            is_known = pl.any_horizontal(pl.all().is_in(stage["heard"][split][kind])).fill_null(False)
            each.append(names.select(is_known).to_series())
            if kind == "recordings" and (sounds := self.sounds.get(f"{split}-{number}{_SUFFIX}")):
                each[-1] |= matched_in(rows, Fingerprints.from_bytes(sounds), workspace)
        return each


def allowing_leak(command: Command) -> str:
    return f"To accept the leak, run {command.text(allow_leak='REASON')} with your reason, which is recorded."


def add_file(model: Path, name: str, content: bytes) -> None:
    """Add a file to a model's folder, or to its uncompressed archive."""
    if model.is_dir():
        return write_atomically(model / name, content)
    member = tarfile.TarInfo(f"./{name}")
    member.size = len(content)
    with tarfile.open(model, "a") as archive:
        return archive.addfile(member, io.BytesIO(content))


def _identities(rows: pl.DataFrame) -> Record:
    return {
        "speakers": _speaker_hashes(rows).drop_nulls().unique().sort().to_list(),
        "recordings": pl.concat(rows[column] for column in _HASHES).drop_nulls().unique().sort().to_list(),
        "unnamed_rows": rows["speaker"].null_count(),
    }


def _speaker_hashes(rows: pl.DataFrame) -> pl.Series:
    """People share models, so a model holds only hashes of the speaker ids."""
    keys = speaker_keys(rows["speaker"])
    hashes = {key: fingerprint(key) for key in keys.drop_nulls().unique()}
    return keys.replace_strict(hashes, default=None, return_dtype=pl.String)
