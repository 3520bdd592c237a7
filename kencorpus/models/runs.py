"""A run's folder: its record, metrics and checkpoints. A folder is never reused for another run."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kencorpus.base.files import FOLDER_MARKER, PathLike, claim_folder, locked, user_path, write_atomically, write_json
from kencorpus.errors import FolderBusy, InputError, name_some
from kencorpus.models.checkpoints import delete
from kencorpus.models.records import RUN_FILE, Record, json_lines, now, read_record
from kencorpus.models.rerun import Command
from kencorpus.models.settings import MAY_CHANGE_ON_RESUME, fixed_for_a_run
from kencorpus.reports import Finding

LEFT_OUT_FILE = "left_out.jsonl"

_METRICS_FILE = "metrics.jsonl"


@dataclass(frozen=True)
class Run:
    """A run's `folder`, and the `record` that its run.json holds."""

    folder: Path
    record: Record

    @classmethod
    def read(cls, folder: PathLike) -> "Run":
        """The run in `folder`, finished or not."""
        return cls(user_path(folder).absolute(), read_record(user_path(folder) / RUN_FILE, "run"))

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    @property
    def result(self) -> Record:
        """The best step, its validation WER and the exported model. It is empty until the run has finished."""
        return self.record["result"] or {}

    @property
    def model(self) -> Path:
        return self.folder / str(self.result["model"])

    def save(self) -> None:
        """Write the record to run.json."""
        write_json(self.folder / RUN_FILE, self.record)

    def log(self, step: int, **metrics: float) -> None:
        """Add a line of metrics. Steps that are repeated after an interruption appear again, with a new `attempt`."""
        with (self.folder / _METRICS_FILE).open("a", encoding="utf-8") as file:
            file.write(json_lines([{"step": step, **metrics, "attempt": len(self.record["attempts"]), "time": now()}]))

    def metrics(self) -> list[Record]:
        """The lines of metrics.jsonl."""
        path = self.folder / _METRICS_FILE
        lines = path.read_text("utf-8").splitlines() if path.exists() else []
        return [json.loads(line[line.rfind("{") :]) for line in lines if line.endswith("}")]


def check_folder(folder: Path, command: Command, plan: Record | None = None) -> Finding:
    """Whether a run may use `folder`: it is new, or holds an interrupted run of the same `plan`."""
    try:
        with locked(folder, busy="busy") if (folder / FOLDER_MARKER / "run").exists() else nullcontext():
            return _check_unlocked(folder, command, plan)
    except FolderBusy:
        return _refusal(f"Another run is active in {folder}.", _start_elsewhere(command))


@contextmanager
def start(folder: Path, command: Command, plan: Record, attempt: Record, model_name: str) -> Iterator[Run]:
    """Hold the folder for a new run, or for another attempt at the interrupted one in it."""
    if (folder / RUN_FILE).is_file():  # a copy, as between Kaggle's sessions, may have lost the hidden marker
        write_atomically(folder / FOLDER_MARKER / "run", "")
    claim_folder(folder, "run")
    with locked(folder, busy=f"Another run is active in {folder}. {_start_elsewhere(command)}"):
        if (finding := _check_unlocked(folder, command, plan)).status == "failed":
            raise InputError(f"{finding.message} {finding.remedy}")
        earlier = Run.read(folder).record["attempts"] if (folder / RUN_FILE).exists() else []
        own = {name: value for name, value in plan["settings"].items() if name in MAY_CHANGE_ON_RESUME}
        attempts = [*earlier, {"started": now(), **attempt, "settings": own}]
        run = Run(folder.absolute(), plan | {"attempts": attempts, "result": None})
        run.save()
        # A killed attempt can leave gigabytes half written, a model that run.json does not name, or half of a line.
        for path in [*folder.glob(".*.partial"), *run.checkpoints.glob(".*.partial"), folder / model_name]:
            delete(path)
        write_atomically(folder / _METRICS_FILE, json_lines(run.metrics()))
        yield run


def _check_unlocked(folder: Path, command: Command, plan: Record | None) -> Finding:
    if not (folder / RUN_FILE).is_file():
        is_ours = (folder / FOLDER_MARKER / "run").exists()
        if folder.is_file() or (not is_ours and any(not path.name.startswith(".") for path in folder.glob("*"))):
            return _refusal(f"{folder} holds something other than a run.", _start_elsewhere(command))
        return Finding("run_folder", "passed", 0, f"{folder} is new.")
    run = Run.read(folder)
    if run.result:
        further = command.text(model=folder, output=command.new_folder())
        remedy = f"{_start_elsewhere(command)} To train the finished model further, run {further}."
        return _refusal(f"{folder} holds a finished run.", remedy)
    if plan and (changes := _changes(_identity(run.record), _identity(plan))):
        remedy = f"{_resume(run.record, plan, command)} {_start_elsewhere(command)}"
        return _refusal(f"{folder} holds an interrupted run that differs in {name_some(changes)}.", remedy)
    return Finding("run_folder", "passed", 0, f"{folder} holds an interrupted run, which will resume.")


def _start_elsewhere(command: Command) -> str:
    return f"To start a new run in another folder, run {command.text(output=command.new_folder())}."


def _resume(earlier: Record, plan: Record, command: Command) -> str:
    """The record has the earlier settings, but not the paths of the data and the model."""
    settings = dict.fromkeys(plan["overrides"]) | earlier["overrides"] | {"preset": earlier["preset"]}
    same_inputs = _identity(earlier) == _identity(plan | {"settings": earlier["settings"]})
    first = "" if same_inputs else "put back the data and the base model that it started with, and then "
    return f"To resume it, {first}run {command.text(**settings)}."


def _identity(record: Record) -> dict[str, Any]:
    data = {f"the {split} rows": facts["content"][:8] for split, facts in record["data"].items()}
    return {"the base model": record["base"]["sha256"][:12], **data, **fixed_for_a_run(record["settings"])}


def _changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [f"{key} (was {old.get(key)}, now {new.get(key)})" for key in old | new if old.get(key) != new.get(key)]


def _refusal(message: str, remedy: str) -> Finding:
    return Finding("run_folder", "failed", 1, message, remedy)
