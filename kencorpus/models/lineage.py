"""Which runs made a model, and whose voices they heard. It is stored inside the model, so a copy keeps it."""

import io
import json
import tarfile
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from kencorpus.digests import fingerprint
from kencorpus.errors import counted, name_some
from kencorpus.files import read_bytes, write_atomically
from kencorpus.models.data import RECORDING_HASHES, TrainingData
from kencorpus.models.records import Record, new_record, parse_record
from kencorpus.reports import Finding
from kencorpus.schema import TRAIN, VALIDATION
from kencorpus.storage.tokenizer_files import read_archive, unzipped
from kencorpus.tables.traits import speaker_keys

LINEAGE_FILE = "kencorpus_lineage.json"

_STAGE_KEYS = ("name", "family", "base", "preset", "settings", "overrides", "data", "allowed", "attempts", "result")


@dataclass(frozen=True)
class Lineage:
    """One stage a run, oldest first. A model that kencorpus did not train has none."""

    stages: tuple[Record, ...] = ()

    @classmethod
    def of(cls, model: Path) -> "Lineage":
        if model.is_file():
            content = read_archive(unzipped(model), LINEAGE_FILE).get(LINEAGE_FILE)
        else:
            content = read_bytes(model / LINEAGE_FILE) if (model / LINEAGE_FILE).is_file() else None
        return cls(tuple(parse_record(content, "lineage", model)["stages"]) if content else ())

    def followed_by(self, run: Record, data: TrainingData) -> "Lineage":
        heard = {TRAIN: _heard(data.train.rows), VALIDATION: _heard(data.validation.rows)}
        return Lineage((*self.stages, {key: run[key] for key in _STAGE_KEYS} | {"heard": heard}))

    def store_in(self, model: Path) -> None:
        """Add the lineage to a freshly exported folder or uncompressed archive."""
        content = json.dumps(new_record("lineage", stages=self.stages)).encode()
        if model.is_dir():
            write_atomically(model / LINEAGE_FILE, content)
            return
        member = tarfile.TarInfo(f"./{LINEAGE_FILE}")
        member.size = len(content)
        with tarfile.open(model, "a") as archive:
            archive.addfile(member, io.BytesIO(content))

    def summary(self) -> list[Record]:
        """The stages without their long lists of speakers and recordings."""
        return [{key: value for key, value in stage.items() if key != "heard"} for stage in self.stages]

    def leaks(self, rows: pl.DataFrame) -> list[Finding]:
        """Whether any stage trained on the speakers or recordings of these held-out rows."""
        if not self.stages:
            message = "kencorpus did not train this model, so it cannot tell which {} the model has heard."
            return [
                Finding(f"lineage_{kind}s", "not_checked", 0, message.format(f"{kind}s"))
                for kind in ("speaker", "recording")
            ]
        return [self._trained_on(rows, "speakers"), self._trained_on(rows, "recordings")]

    def chosen_on(self, rows: pl.DataFrame) -> list[Finding]:
        """A warning if any stage picked its best checkpoint on these rows' speakers or recordings."""
        met = rows.filter(self._met(VALIDATION, "speakers", rows) | self._met(VALIDATION, "recordings", rows))
        if met.is_empty():
            return []
        message = (
            f"{counted(met.height, 'row')} share a speaker or recording with the validation rows on which this model's "
            "checkpoint was chosen, so the score is optimistic."
        )
        return [Finding("lineage_validation", "warning", met.height, message, "Report the test split instead.", met)]

    def _trained_on(self, rows: pl.DataFrame, kind: str) -> Finding:
        code, met = f"lineage_{kind}", rows.filter(self._met(TRAIN, kind, rows))
        if met.height:
            runs = [stage["name"] for stage in self.stages if Lineage((stage,))._met(TRAIN, kind, met).any()]
            names = met["speaker"].unique().sort() if kind == "speakers" else met["id"]
            message = (
                f"The model was trained, in {name_some(runs)}, on the {kind} of "
                f"{counted(met.height, 'held-out row')}: {name_some(names)}."
            )
            remedy = "Use rows that no stage trained on, or go on, on record, with --allow-leak REASON."
            return Finding(code, "failed", met.height, message, remedy, met)
        unnamed = rows["speaker"].has_nulls() or any(stage["heard"][TRAIN]["unnamed_rows"] for stage in self.stages)
        if kind == "speakers" and unnamed:
            return Finding(code, "not_checked", 0, "Some held-out or training rows name no speaker.")
        message = f"No stage trained on these {kind}. What {self.stages[0]['base']['name']} heard before is unknown."
        return Finding(code, "passed", 0, message)

    def _met(self, split: str, kind: str, rows: pl.DataFrame) -> pl.Series:
        known = [name for stage in self.stages for name in stage["heard"][split][kind]]
        names = _speaker_hashes(rows).to_frame() if kind == "speakers" else rows.select(RECORDING_HASHES)
        return names.select(pl.any_horizontal(pl.all().is_in(known)).fill_null(False)).to_series()


def _heard(rows: pl.DataFrame) -> Record:
    recordings = pl.concat([rows[column] for column in RECORDING_HASHES])
    return {
        "speakers": _speaker_hashes(rows).drop_nulls().unique().sort().to_list(),
        "recordings": recordings.drop_nulls().unique().sort().to_list(),
        "unnamed_rows": rows["speaker"].null_count(),
    }


def _speaker_hashes(rows: pl.DataFrame) -> pl.Series:
    """Models get shared, so they do not hold speakers' ids as written."""
    keys = speaker_keys(rows["speaker"])
    hashes = {key: fingerprint(key) for key in keys.drop_nulls().unique()}
    return pl.Series("speaker", [hashes.get(key) for key in keys], pl.String)
