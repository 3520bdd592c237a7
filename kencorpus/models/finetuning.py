"""Fine-tuning for any family of models: check everything, try one step, train, and export the best checkpoint."""

from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from typing import Any

from kencorpus.base.engine import ending_as_on_ctrl_c
from kencorpus.base.files import PARTIAL_SUFFIX, PathLike, user_path, write_atomically
from kencorpus.errors import KencorpusError
from kencorpus.models import runs
from kencorpus.models.batches import drawn
from kencorpus.models.data import read_training_data
from kencorpus.models.data_checks import allowed, check_languages, check_leaks, check_rows
from kencorpus.models.devices import choose_device, describe_hardware, freeing_memory
from kencorpus.models.families import family_of
from kencorpus.models.lineage import Lineage
from kencorpus.models.records import RUN_FILE, json_lines, locate, model_sha256, new_record, public_name, versions
from kencorpus.models.rerun import Command
from kencorpus.models.runs import Run
from kencorpus.models.settings import choose_settings
from kencorpus.reports import Report

_TITLE = "Preflight"
_UNNAMED_RUN = "run"  # if a preflight names no folder, the current disk is checked


@freeing_memory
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

    A setting that is left as None comes from `preset`. The reference pages on training and Whisper give the values.

    Args:
        model: A `.nemo` file, a Whisper folder, a run, a champion or a hub name.
        validation: The validation manifest, if `source` has none.
        allow_leak: Your reason for training despite a leak. It is saved in the run's record.
        allow_markers: Train on labels that contain markers such as `[cs]`.
        on_preflight: Called with the report of the preflight (the checks that run before training).
        steps, epochs: How long to train. `epochs` is for Whisper.
        batch_seconds, batch_size: The size of a batch, in padded seconds for Nemotron and in clips for Whisper.
        accumulate: The number of batches in one optimizer step.
        language_temperature: Sample each language in proportion to its hours to the power of 1 / this value.
        language_shares: Or set each language's share of the training audio, such as `{"kikuyu": 2, "dholuo": 1}`.
        missing_characters: `refuse`, `drop` or `extend`, for labels that Nemotron's tokenizer cannot write.
    """
    options = {name: value for name, value in locals().items() if name != "on_preflight"}

    def stop_if_failed(report: Report) -> None:
        if on_preflight:
            on_preflight(report)
        report.raise_on_failure()

    # Before the other checks, which take minutes.
    if (unusable := Report(_TITLE, (runs.check_folder(user_path(run), _command(**options)),))).failed:
        stop_if_failed(unusable)
    job = _Job(False, **options)
    stop_if_failed(job.report)
    try:
        with ending_as_on_ctrl_c():  # so that a scheduler's SIGTERM also removes the scratch files
            return job.train()
    except KeyboardInterrupt as stop:
        advice = "Run the same command again to resume from the last validation."
        raise KencorpusError(f"Training was interrupted. {advice}") from stop


@freeing_memory
def preflight(source: PathLike, model: PathLike, run: PathLike | None = None, **options: Any) -> Report:
    """Run the checks of `finetune` without training. It takes the same options, and needs no GPU."""
    return _Job(True, source, model, run, **options).report


# So that help(), notebooks and the API docs show each option with its type.
_PARAMETERS = {**signature(finetune).parameters, **signature(preflight).parameters}
_SHOWN = [each for name, each in _PARAMETERS.items() if name not in ("on_preflight", "options")]
preflight.__signature__ = signature(preflight).replace(parameters=_SHOWN)  # type: ignore[attr-defined]


def _command(source: PathLike, model: PathLike, run: PathLike | None, **options: Any) -> Command:
    return Command("finetune", source, {"model": model, "output": run or _UNNAMED_RUN, **options})


class _Job:
    """Making one runs the preflight, which loads all that training needs."""

    def __init__(
        self,
        is_dry: bool,
        source: PathLike,
        model: PathLike,
        run: PathLike | None,
        validation: PathLike | None = None,
        preset: str = "default",
        allow_leak: str | None = None,
        allow_markers: bool = False,
        **given: Any,
    ) -> None:
        overrides = {name: value for name, value in given.items() if value is not None}
        allowances = {"allow_leak": allow_leak, "allow_markers": allow_markers}
        self.command = command = _command(
            source, model, run, validation=validation, preset=preset, **overrides, **allowances
        )
        base = locate(model)
        self.family = family = family_of(base)
        settings = choose_settings(family.PRESETS, preset, overrides)
        if not is_dry:
            choose_device(settings.device, settings.devices, is_training=True)  # a dry run may be on another machine
        self.lineage = Lineage.of(base)
        data = read_training_data(source, validation, settings.tarred)
        self.folder = user_path(run or _UNNAMED_RUN)
        earlier = Run.read(run).record["settings"] if run and (self.folder / RUN_FILE).is_file() else {}
        kept = {name: earlier[name] for name in earlier.keys() & {"keep_checkpoints"}}  # its preset may have changed
        settings = choose_settings(family.PRESETS, preset, kept | overrides, data.train.rows.height)
        findings = check_rows(data, settings, allow_markers, command)
        are_rows_valid = not Report(_TITLE, tuple(findings)).failed
        findings += allowed(check_leaks(data, self.lineage, settings, command), allow_leak)
        self.training = family.training(base, data, settings)
        findings += self.training.check(are_rows_valid, self.folder, command)
        data, chosen = self.training.data, self.training.settings.to_dict()
        findings += check_languages(data, settings, command) if are_rows_valid else []
        self.plan = new_record(
            "run",
            name=self.folder.absolute().name,
            family=family.NAME,
            base={"name": public_name(model), "sha256": model_sha256(base)},
            preset=preset,
            settings=chosen,
            overrides={name: chosen[name] for name in overrides},
            allowed={"leak": allow_leak, "markers": allow_markers},
            data={split.name: split.facts() | {"left_out": data.reasons_left_out(split)} for split in data.used},
            lineage=self.lineage.summary(),
        )
        findings += [runs.check_folder(self.folder, command, self.plan)] if run else []
        self.plan["preflight"] = [finding.to_dict() for finding in findings]
        self.report = Report(_TITLE, tuple(findings))

    def train(self) -> Run:
        training, data, settings = self.training, self.training.data, self.training.settings
        hardware = describe_hardware(settings.device, settings.devices)
        attempt = {"versions": versions(self.family.LIBRARIES), "hardware": hardware, "batches": training.try_step()}
        with runs.start(self.folder, self.command, self.plan, attempt, self.family.MODEL_NAME) as run:
            if data.left_out:
                write_atomically(run.folder / runs.LEFT_OUT_FILE, json_lines(data.left_out))
            model = run.folder / self.family.MODEL_NAME
            partial = model.with_name(f".{model.name}{PARTIAL_SUFFIX}")
            outcome = training.train(run, partial)
            run.record["result"] = outcome | {"drawn": drawn(data.train.clips, settings, outcome["steps"])}
            self.lineage.followed_by(run.record, data).store_in(partial)
            partial.replace(model)
            run.record["result"] |= {"model": model.name, "model_sha256": model_sha256(model)}
            run.save()
        return run
