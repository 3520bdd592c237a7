"""Fine-tuning for any family of models: check everything, try one step, train, and export the best checkpoint."""

import shutil
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from kencorpus.base.files import PARTIAL_SUFFIX, PathLike, user_path, write_atomically
from kencorpus.errors import KencorpusError
from kencorpus.models import runs
from kencorpus.models.batches import drawn
from kencorpus.models.data import read_training_data
from kencorpus.models.data_checks import allowed, check_languages, check_leaks, check_rows
from kencorpus.models.devices import choose_device, describe_hardware, explaining_memory
from kencorpus.models.families import family_of
from kencorpus.models.interfaces import Family, Training
from kencorpus.models.lineage import Lineage
from kencorpus.models.records import Record, json_lines, locate, model_sha256, new_record, public_name, versions
from kencorpus.models.runs import Run
from kencorpus.models.settings import choose_settings
from kencorpus.reports import Report

_TITLE = "Preflight"
_LESS_MEMORY = "Stop other programs on it, and run the same command again."


@dataclass(frozen=True)
class _Request:
    source: PathLike
    model: PathLike
    folder: Path | None
    validation: PathLike | None
    preset: str
    allow_leak: str | None
    allow_markers: bool
    overrides: dict[str, Any]

    @classmethod
    def of(cls, run: PathLike | None, on_preflight: object = None, **arguments: Any) -> "_Request":
        """From a call's arguments. Each that is not a field here is a setting, if it is given."""
        own = {field.name: arguments.pop(field.name) for field in fields(cls) if field.name in arguments}
        overrides = {name: value for name, value in arguments.items() if value is not None}
        return cls(**own, folder=None if run is None else user_path(run), overrides=overrides)


@dataclass(frozen=True)
class _Preflight:
    """A preflight's report, and all that the run needs if it passed."""

    report: Report
    family: Family
    training: Training
    lineage: Lineage
    plan: Record


def preflight(
    source: PathLike,
    model: PathLike,
    run: PathLike | None = None,
    *,
    validation: PathLike | None = None,
    preset: str = "default",
    allow_leak: str | None = None,
    allow_markers: bool = False,
    learning_rate: float | None = None,
    schedule: str | None = None,
    min_learning_rate: float | None = None,
    steps: int | None = None,
    warmup_steps: int | None = None,
    epochs: float | None = None,
    weight_decay: float | None = None,
    clip_gradients: float | None = None,
    batch_seconds: float | None = None,
    batch_size: int | None = None,
    accumulate: int | None = None,
    gradient_checkpointing: bool | None = None,
    validation_batch_seconds: float | None = None,
    validate_every: int | None = None,
    patience: int | None = None,
    keep_checkpoints: int | None = None,
    context: str | Sequence[int] | None = None,
    prompt: str | None = None,
    language_temperature: float | None = None,
    language_shares: Mapping[str, float] | None = None,
    fastemit: float | None = None,
    lora_rank: int | None = None,
    max_duration: float | None = None,
    missing_characters: str | None = None,
    tarred: bool | None = None,
    precision: str | None = None,
    device: str | None = None,
    devices: int | None = None,
    workers: int | None = None,
    seed: int | None = None,
    wandb: str | None = None,
) -> Report:
    """Every check that `finetune` would make with the same arguments. It takes no GPU and makes no run."""
    return _run_preflight(_Request.of(**locals()), is_dry=True).report


def finetune(
    source: PathLike,
    model: PathLike,
    run: PathLike,
    *,
    validation: PathLike | None = None,
    preset: str = "default",
    allow_leak: str | None = None,
    allow_markers: bool = False,
    on_preflight: Callable[[Report], None] | None = None,
    learning_rate: float | None = None,
    schedule: str | None = None,
    min_learning_rate: float | None = None,
    steps: int | None = None,
    warmup_steps: int | None = None,
    epochs: float | None = None,
    weight_decay: float | None = None,
    clip_gradients: float | None = None,
    batch_seconds: float | None = None,
    batch_size: int | None = None,
    accumulate: int | None = None,
    gradient_checkpointing: bool | None = None,
    validation_batch_seconds: float | None = None,
    validate_every: int | None = None,
    patience: int | None = None,
    keep_checkpoints: int | None = None,
    context: str | Sequence[int] | None = None,
    prompt: str | None = None,
    language_temperature: float | None = None,
    language_shares: Mapping[str, float] | None = None,
    fastemit: float | None = None,
    lora_rank: int | None = None,
    max_duration: float | None = None,
    missing_characters: str | None = None,
    tarred: bool | None = None,
    precision: str | None = None,
    device: str | None = None,
    devices: int | None = None,
    workers: int | None = None,
    seed: int | None = None,
    wandb: str | None = None,
) -> Run:
    """Fine-tune `model` on a build or manifest, in the folder `run`. The same call resumes an interrupted run.

    A setting that is left as None comes from `preset`. docs/training.md and docs/whisper.md give their values.

    Args:
        model: A `.nemo` file, a Whisper folder, a run, a champion or a hub name.
        validation: The validation manifest, if `source` has none.
        allow_leak: A reason, kept on record, to train despite a leak.
        allow_markers: Train on labels that hold markers such as `[cs]`.
        on_preflight: Called with the preflight's report, before any training.
        steps, epochs: How long to train. `epochs` is for Whisper.
        batch_seconds, batch_size: A batch, in padded seconds for Nemotron and in clips for Whisper.
        accumulate: Batches in a step.
        language_temperature: Draw each language by its hours to the power of 1 / this. 1 changes nothing.
        language_shares: Or give each language's share of the audio drawn, such as `{"kikuyu": 2, "dholuo": 1}`.
        missing_characters: `refuse`, `drop` or `extend`, for labels that Nemotron's tokenizer cannot write.
    """
    request = _Request.of(**locals())
    folder = user_path(run)

    def stop_if_failed(report: Report) -> None:
        if on_preflight:
            on_preflight(report)
        report.raise_on_failure()

    # Before the other checks, which take minutes.
    if (unusable := Report(_TITLE, (runs.check_folder(folder),))).failed:
        stop_if_failed(unusable)
    checked = _run_preflight(request, is_dry=False)
    stop_if_failed(checked.report)
    with explaining_memory(_LESS_MEMORY), _explaining_interruption():
        return _train(folder, checked)


def _run_preflight(request: _Request, is_dry: bool) -> _Preflight:
    base = locate(request.model)
    family = family_of(base)
    settings = choose_settings(family.PRESETS, request.preset, request.overrides)
    if not is_dry:
        choose_device(settings.device, settings.devices)  # a dry run may be on another machine
    lineage = Lineage.of(base)
    data = read_training_data(request.source, request.validation, settings.tarred)
    settings = choose_settings(family.PRESETS, request.preset, request.overrides, data.train.rows.height)
    findings = check_rows(data, settings, request.allow_markers)
    are_rows_valid = not Report(_TITLE, tuple(findings)).failed
    findings += allowed(check_leaks(data, lineage), request.allow_leak)
    training = family.training(base, data, settings)
    findings += training.check(are_rows_valid)
    findings += check_languages(training.data, settings) if are_rows_valid else []
    plan = _plan(request, base, family, training, lineage)
    findings += [runs.check_folder(request.folder, plan)] if request.folder else []
    plan["preflight"] = [finding.to_dict() for finding in findings]
    return _Preflight(Report(_TITLE, tuple(findings)), family, training, lineage, plan)


def _plan(request: _Request, base: Path, family: Family, training: Training, lineage: Lineage) -> Record:
    data, settings = training.data, training.settings.to_dict()
    return new_record(
        "run",
        name=request.folder.absolute().name if request.folder else None,
        family=family.NAME,
        base={"name": public_name(request.model), "sha256": model_sha256(base)},
        preset=request.preset,
        settings=settings,
        overrides={name: settings[name] for name in request.overrides},
        allowed={"leak": request.allow_leak, "markers": request.allow_markers},
        data={split.name: split.facts() | {"left_out": data.reasons_left_out(split)} for split in data.used},
        lineage=lineage.summary(),
    )


def _train(folder: Path, ready: _Preflight) -> Run:
    training, settings = ready.training, ready.training.settings
    hardware = describe_hardware(settings.device, settings.devices)
    attempt = {"versions": versions(ready.family.LIBRARIES), "hardware": hardware, "batches": training.try_step()}
    with runs.start(folder, ready.plan, attempt) as run:
        if training.data.left_out:
            write_atomically(run.folder / runs.LEFT_OUT_FILE, json_lines(training.data.left_out))
        model = run.folder / ready.family.MODEL_NAME
        partial = model.with_name(f".{model.name}{PARTIAL_SUFFIX}")
        outcome = training.train(run, partial)
        run.record["result"] = asdict(outcome) | {"drawn": drawn(training.data.train.clips, settings, outcome.steps)}
        ready.lineage.followed_by(run.record, training.data).store_in(partial)
        if model.is_dir():
            shutil.rmtree(model)  # an attempt was killed after the export, before it was recorded
        partial.replace(model)
        run.record["result"] |= {"model": model.name, "model_sha256": model_sha256(model)}
        run.save()
    return run


@contextmanager
def _explaining_interruption() -> Iterator[None]:
    """A scheduler's SIGTERM ends a run as Ctrl-C does, so that its scratch files are removed."""
    is_main = threading.current_thread() is threading.main_thread()
    before = signal.signal(signal.SIGTERM, signal.default_int_handler) if is_main else None
    try:
        yield
    except KeyboardInterrupt as stop:
        advice = "Run the same command again to resume from the last validation."
        raise KencorpusError(f"Training was interrupted. {advice}") from stop
    finally:
        if before is not None:
            signal.signal(signal.SIGTERM, before)
