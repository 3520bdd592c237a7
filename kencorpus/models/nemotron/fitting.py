"""Lightning's part of a run, on one process: the trainer, the checkpoints and the choice of the best one."""

import gc
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from typing import Any

import polars as pl
import torch
from lightning.pytorch import Callback, Trainer, seed_everything
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy

from kencorpus.errors import KencorpusError
from kencorpus.files import replacing
from kencorpus.models.devices import choose_device, choose_precision, explaining_memory
from kencorpus.models.interfaces import Outcome
from kencorpus.models.nemotron.archive import Archive
from kencorpus.models.nemotron.loaders import Loaders
from kencorpus.models.nemotron.settings import NemotronSettings
from kencorpus.models.runs import Run
from kencorpus.models.validations import announce, is_out_of_patience, outcome, ranked
from kencorpus.progress import Advance, progress

LAST_CHECKPOINT = "last.ckpt"

_STEPS_BETWEEN_LOG_LINES = 10
_CONFIG_KEYS = ("hyper_parameters", "hparams_name", "hparams_type")
_RESUME = "Run the same command again to resume from the last validation."
_LESS_MEMORY = "Lower --batch-seconds, and raise --accumulate to keep the size of a step."


@dataclass(frozen=True)
class Job:
    """All that a process needs to do its share of a run."""

    base: Path
    settings: NemotronSettings
    train: pl.DataFrame
    validation: pl.DataFrame
    scratch: Path

    def restore(self, archive: Archive) -> Any:
        loss = {"loss_name": "default", "warprnnt_numba_kwargs": {"fastemit_lambda": self.settings.fastemit}}
        overrides = {"loss": loss, "compute_eval_loss": False, "use_cer": False}
        return archive.restore(self.settings.context, overrides | {"fine_tuned_prompt": self.settings.prompt})

    def loaders(self, model: Any, workers: int = 0, rank: int = 0, world_size: int = 1) -> Loaders:
        return Loaders(model, str(self.settings.prompt), self.scratch, workers, rank, world_size)


def try_step(job: Job, model: Any) -> None:
    """A whole step on the batch that needs the most memory. At a rate of zero, no weight changes."""
    is_gpu = choose_device(job.settings.device) != "cpu"
    # AdamW's moments, twice the size of the model, take their share of a GPU only from the second step on.
    settings = replace(job.settings, steps=2 if is_gpu else 1, warmup_steps=0, accumulate=1, devices=1, wandb=None)
    loader = cycle(job.loaders(model).in_order(heaviest(job.train, settings.batch_seconds), settings.batch_seconds))
    try:
        _fit(_trainer(settings, _FiniteLoss(), limit_val_batches=0), model, {"name": "adamw", "lr": 0.0}, loader)
    except KencorpusError:
        raise
    except Exception as error:
        # numba reports a missing or mismatched CUDA library with many kinds of exception.
        if not (is_gpu and _came_through_numba(error)):
            raise
        raise KencorpusError(
            f"NeMo's loss did not run on the GPU ({type(error).__name__}: {str(error)[:200]}). It needs NeMo's CUDA "
            'extra: pip install "nemo_toolkit[asr,cu12]==3.0.0", or cu13. See docs/training.md.'
        ) from error
    release(model)


def heaviest(rows: pl.DataFrame, seconds: float) -> pl.DataFrame:
    """A batch of the rows that take the most memory in the loss, which grows with frames times tokens."""
    rows = rows.sort(pl.col("duration") * pl.col("text").str.len_bytes(), descending=True)
    count = pl.int_range(1, pl.len() + 1)
    return rows.filter((count == 1) | (count * pl.col("duration").cum_max() <= seconds))


def release(model: Any) -> None:
    """Give back the GPU memory that a trainer used."""
    model.zero_grad()
    model.cpu().set_trainer(None)
    model._optimizer = model._scheduler = None
    gc.collect()
    torch.cuda.empty_cache()


def fit(job: Job, model: Any, run: Run, rank: int = 0) -> None:
    """Train to the end, from the last checkpoint if there is one."""
    settings, last = job.settings, run.checkpoints / LAST_CHECKPOINT
    done = max(read_validations(run), default=0)
    # The loader cannot go on from where it was. Another seed at least keeps it from repeating the same batches.
    seed = (settings.seed + done) % 2**31
    is_gpu = choose_device(settings.device, settings.devices) != "cpu"
    workers = (4 if is_gpu else 0) if settings.workers is None else settings.workers
    loaders = job.loaders(model, workers, rank, settings.devices)
    train = loaders.training(job.train, settings.batch_seconds, seed)
    validation = loaders.in_order(job.validation, settings.validation_batch_seconds)
    seed_everything(seed + rank, verbose=False)
    # NeMo would pool the counts after every two clips, and hang when one device has more clips than another.
    model.wer.sync_on_compute = model.wer._to_sync = False
    with progress("Training", settings.steps - done) as advance, _online_logger(run, settings, rank) as logger:
        keeper = _Keeper(run, settings, advance if rank == 0 else lambda _: None)
        trainer = _trainer(settings, _FiniteLoss(), keeper, logger=logger, num_sanity_val_steps=-1)
        _fit(trainer, model, _optimizer(settings), train, validation, str(last) if last.exists() else None)


def read_validations(run: Run) -> dict[int, float]:
    """The validation WER at each step, up to the last checkpoint. Step 0 is the base model."""
    path = run.checkpoints / LAST_CHECKPOINT
    return dict(_load(path)["callbacks"][_Keeper.state_key]) if path.exists() else {}


def export_best(model: Any, run: Run, destination: Path) -> Outcome:
    result = outcome(read_validations(run))
    model.load_state_dict(_load(_weights_file(run, result.best_step))["state_dict"])
    model.cpu().save_to(str(destination))
    return result


def _optimizer(settings: NemotronSettings) -> dict[str, Any]:
    schedule = {
        "name": "CosineAnnealing" if settings.schedule == "cosine" else "WarmupPolicy",
        "warmup_steps": settings.warmup_steps,
        "min_lr": settings.min_learning_rate,
    }
    adam = {"lr": settings.learning_rate, "betas": [0.9, 0.98], "weight_decay": settings.weight_decay}
    return {"name": "adamw", **adam, "sched": schedule}


def _trainer(settings: NemotronSettings, *callbacks: Callback, logger: Any = False, **options: Any) -> Trainer:
    device = choose_device(settings.device, settings.devices)
    kind, _, index = device.partition(":")
    with _no_advice():
        return Trainer(
            accelerator=kind,
            devices=[int(index)] if index else settings.devices,
            strategy=DDPStrategy(broadcast_buffers=False) if settings.devices > 1 else "auto",
            precision=choose_precision(settings.precision, device),
            plugins=[_CheckpointFiles(), LightningEnvironment()],  # the second keeps a SLURM job from taking over
            max_steps=settings.steps,
            accumulate_grad_batches=settings.accumulate,
            gradient_clip_val=settings.clip_gradients or None,
            val_check_interval=settings.validate_every * settings.accumulate,
            check_val_every_n_epoch=None,
            use_distributed_sampler=False,
            callbacks=list(callbacks),
            logger=logger,
            log_every_n_steps=100,  # NeMo also decodes the training batch this often
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **options,
        )


def _fit(
    trainer: Trainer, model: Any, optimizer: dict[str, Any], train: Any, validation: Any = None, last: str | None = None
) -> None:
    model.set_trainer(trainer)
    model.cfg.optim = optimizer
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        with _no_advice(), explaining_memory(_LESS_MEMORY):
            trainer.fit(model.train(), train, validation, ckpt_path=last)
    except SystemExit as stop:
        # Lightning answers Ctrl-C and SIGTERM by exiting, the second with the status of a success.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_interrupt)
        raise KencorpusError(f"Training was interrupted. {_RESUME}") from stop


@contextmanager
def _online_logger(run: Run, settings: NemotronSettings, rank: int) -> Iterator[Any]:
    if not settings.wandb or rank:
        yield False
        return
    logger = WandbLogger(run.record["name"], run.folder, project=settings.wandb)
    try:
        yield logger
    finally:
        logger.experiment.finish()


@contextmanager
def _no_advice() -> Iterator[None]:
    """Lightning and Lhotse advise on options that a user of kencorpus does not set."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"(lightning|lhotse|nemo|numba|torch)\b")
        yield


def _came_through_numba(error: Exception) -> bool:
    return any("numba" in frame.filename for frame in traceback.extract_tb(error.__traceback__))


def _weights_file(run: Run, step: int) -> Path:
    return run.checkpoints / f"step-{step:07}.ckpt"


def _load(path: Path | str) -> dict[str, Any]:
    checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True, mmap=sys.platform != "win32")
    return checkpoint


class _CheckpointFiles(TorchCheckpointIO):
    """Checkpoints that are never half written, and that hold no code to be run when they are loaded."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        with replacing(Path(path)) as partial:
            torch.save({key: value for key, value in checkpoint.items() if key not in _CONFIG_KEYS}, partial)

    def load_checkpoint(self, path: Any, map_location: Any = None) -> dict[str, Any]:
        checkpoint: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        return checkpoint


class _FiniteLoss(Callback):
    def on_train_batch_end(self, trainer: Trainer, model: Any, outputs: Any, batch: Any, index: int) -> None:
        if not torch.isfinite(outputs["loss"]):
            raise KencorpusError(
                f"The loss is not finite at step {trainer.global_step}. "
                "Start a new run with a lower --learning-rate, or with --precision 32-true."
            )


class _Keeper(Callback):
    """Logs the metrics, and after each validation keeps the best weights and all that resuming needs."""

    state_key = "validations"

    def __init__(self, run: Run, settings: NemotronSettings, advance: Advance) -> None:
        self.run, self.settings, self.advance = run, settings, advance
        self.validations: dict[int, float] = {}
        self.losses: list[float] = []
        self.counts = torch.zeros(2)

    def state_dict(self) -> dict[int, float]:
        return self.validations

    def load_state_dict(self, state: dict[int, float]) -> None:
        self.validations = dict(state)

    def on_load_checkpoint(self, trainer: Trainer, model: Any, checkpoint: dict[str, Any]) -> None:
        # Lightning counts batches to know when to step and to validate, and a step may now hold another number.
        seen = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        for counts in (seen["total"], seen["current"]):
            shift = checkpoint["global_step"] * self.settings.accumulate - counts["ready"]
            counts.update({stage: count + shift for stage, count in counts.items()})

    def on_train_batch_end(self, trainer: Trainer, model: Any, outputs: Any, batch: Any, index: int) -> None:
        self.losses.append(outputs["loss"].item() * self.settings.accumulate)
        if len(self.losses) % self.settings.accumulate:
            return
        self.advance(1)
        # Asking to stop makes Lightning validate first, so the last step is always a candidate.
        trainer.should_stop = trainer.global_step >= self.settings.steps
        if trainer.should_stop or trainer.global_step % _STEPS_BETWEEN_LOG_LINES == 0:
            rate = trainer.callback_metrics["learning_rate"].item()
            self._log(trainer, loss=sum(self.losses) / len(self.losses), learning_rate=rate)
            self.losses = []

    def on_validation_start(self, trainer: Trainer, model: Any) -> None:
        self.counts = torch.zeros(2, device=model.device)

    def on_validation_batch_end(self, trainer: Trainer, model: Any, outputs: Any, *_: Any) -> None:
        self.counts = self.counts + torch.stack([outputs["val_wer_num"], outputs["val_wer_denom"]])

    def on_validation_end(self, trainer: Trainer, model: Any) -> None:
        step = trainer.global_step
        errors, words = trainer.strategy.reduce(self.counts.clone(), reduce_op="sum").tolist()
        if step not in self.validations:  # Lightning repeats the last validation when it resumes
            self.validations[step] = errors / words
            self._log(trainer, validation_wer=errors / words, validation_words=int(words))
            self._report(trainer, step)
            if step:
                self._save(trainer, step)
        trainer.should_stop |= is_out_of_patience(self.validations, self.settings.patience)

    def _save(self, trainer: Trainer, step: int) -> None:
        kept = [_weights_file(self.run, best) for best in ranked(self.validations)[: self.settings.keep_checkpoints]]
        if _weights_file(self.run, step) in kept:
            trainer.save_checkpoint(_weights_file(self.run, step), weights_only=True)
        trainer.save_checkpoint(self.run.checkpoints / LAST_CHECKPOINT)
        if trainer.is_global_zero:
            for path in set(self.run.checkpoints.glob("step-*.ckpt")) - set(kept):
                path.unlink()

    def _log(self, trainer: Trainer, **metrics: float) -> None:
        if trainer.is_global_zero:
            self.run.log(trainer.global_step, **metrics)
            for logger in trainer.loggers:
                logger.log_metrics(metrics, trainer.global_step)

    def _report(self, trainer: Trainer, step: int) -> None:
        if trainer.is_global_zero:
            announce(self.validations, step)
