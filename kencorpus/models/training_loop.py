"""The training loop of every family, with its batch sizing, on one device or on several."""

import math
import sys
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from loky.backend import get_context
from torch import distributed
from torch.optim import AdamW
from torch.utils.data import DataLoader

from kencorpus.audio.sound import Floats
from kencorpus.base.devices import is_out_of_memory
from kencorpus.base.progress import progress
from kencorpus.errors import KencorpusError
from kencorpus.models.batches import Visit, grouped, steps
from kencorpus.models.checkpoints import Checkpoints, check_space, ranked
from kencorpus.models.data import Clip, Split, TrainingData
from kencorpus.models.data_checks import choose_prompt
from kencorpus.models.devices import choose_device, free_cached_memory, number_type
from kencorpus.models.records import Record
from kencorpus.models.rerun import Command
from kencorpus.models.runs import Run
from kencorpus.models.settings import Settings
from kencorpus.reports import Finding
from kencorpus.scoring import Score

_STEPS_BETWEEN_LOG_LINES = 10
_MOST_SKIPPED_IN_A_ROW = 30  # 16-bit training halves its scale at each overflow, from 2**16
_MARGIN = 1.1  # a trial batch is this much larger than those that follow
_BYTES_AROUND_A_TENSOR = 500  # its name and headers in a file
_LINEAGE_BYTES_A_SECOND = 300  # of audio: its fingerprints and hashes, which the model carries
_NOT_FINITE = "Start a new run with a lower --learning-rate, or with --precision 32-true."


class Learner(Protocol):
    """A family's model, as the training loop sees it."""

    BETAS: tuple[float, float]
    SUFFIX: str  # of its checkpoints
    SAVED_MOMENTS: Any  # the number type of the optimizer's moments in a checkpoint
    model: Any
    example: Any  # makes what `loss` takes from a clip and its visit's flag; a loader's processes get a copy

    def move_to(self, device: Any) -> None: ...

    def loss(self, examples: Sequence[Any]) -> Any:
        """The sum over a batch."""

    def weight(self, examples: Sequence[Any]) -> float:
        """What the sum over a step is divided by."""

    def transcribe(self, clips: Sequence[Floats]) -> list[str]: ...

    def score(self, split: Split, texts: list[str]) -> Score: ...

    def weights(self) -> dict[str, Any]: ...

    def load(self, weights: dict[str, Any]) -> None: ...

    def export(self, destination: Path, base_name: str) -> None: ...


@dataclass
class Training(ABC):
    """One run, from the preflight to the export. A family adds its own checks and files."""

    data: TrainingData  # after `check`, without any rows that it left out
    settings: Any  # after `check`, with the prompt chosen
    prompt_named: Callable[[str | None], str]
    small_files_bytes: int = 0  # of an exported model

    def check(self, are_rows_valid: bool, folder: Path, command: Command) -> list[Finding]:
        """The preflight's checks of the model and the disk. They need no GPU. Invalid rows may lack audio or text."""
        prompt, finding = choose_prompt(self.data, self.settings.prompt, self.prompt_named, command)
        self.settings = replace(self.settings, prompt=prompt)
        findings = [finding, *self.check_data(command)]
        if not are_rows_valid or any(finding.status == "failed" for finding in findings):
            return [
                *findings,
                Finding("model", "not_checked", 0, "The model is loaded only when the checks above pass."),
            ]
        self.learner = learner = self.load()
        trained = [weights for weights in learner.model.parameters() if weights.requires_grad]
        message = f"The model loads, with {sum(weights.numel() for weights in trained):,} parameters to train."
        best = _file_size(learner.weights().values())
        last = best + 2 * _file_size(trained, learner.SAVED_MOMENTS.itemsize)
        lineage = round(self.data.rows("duration")["duration"].sum() * _LINEAGE_BYTES_A_SECOND)
        model = _file_size(learner.model.parameters()) + self.small_files_bytes + lineage
        findings.append(Finding("model", "passed", 0, message))
        return [*findings, check_space(folder, self.settings, best, last, model, command)]

    def try_step(self) -> dict[str, float]:
        """A training step that changes nothing. Returns the largest batches that fit in memory."""
        self.trainer = Trainer(self.learner, self.data, self.settings)
        return self.trainer.try_step()

    def train(self, run: Run, destination: Path) -> Record:
        """Train, continuing from the run's checkpoints if there are any, and export the best step to `destination`."""
        self.fit(run)
        checkpoints = Checkpoints(run.checkpoints, self.learner.SUFFIX)
        scores = (checkpoints.last() or {})["validations"]
        best = ranked(scores)[0]
        self.learner.load(checkpoints.weights(best))
        self.learner.export(destination, run.record["base"]["name"])
        return {"steps": max(scores), "best_step": best, "validation_wer": scores[best], "base_wer": scores.get(0)}

    def fit(self, run: Run) -> None:
        self.trainer.fit(run)

    @abstractmethod
    def check_data(self, command: Command) -> list[Finding]: ...

    @abstractmethod
    def load(self) -> Learner: ...


class Trainer:
    def __init__(self, learner: Learner, data: TrainingData, settings: Settings, rank: int = 0) -> None:
        self.learner = learner
        self.data = data
        self.settings = settings
        self.rank = rank
        self.device = torch.device(choose_device(settings.device, is_training=True))
        self._dtype = number_type(settings.precision, str(self.device))
        learner.move_to(self.device)
        self.validations: dict[int, float] = {}
        self._online: Any = None
        self._weights = [weights for weights in learner.model.parameters() if weights.requires_grad]
        # With `foreach`, each step would need a fifth copy of the model.
        self.optimizer = AdamW(self._weights, 0.0, learner.BETAS, weight_decay=settings.weight_decay, foreach=False)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self._dtype == torch.float16)
        unit = settings.BATCH_UNIT
        undo = partial(self.optimizer.zero_grad, set_to_none=False)
        self.training = _Batcher("training", unit, settings.batch, settings.step_size, undo)
        self.validation = _Batcher("validation", unit, settings.validation_batch, settings.validation_batch)

    def allocate_optimizer_state(self) -> None:
        """Make the gradients and the optimizer's moments. At a rate of zero, no weight changes."""
        for weights in self._weights:
            weights.grad = torch.zeros_like(weights)
        self.optimizer.step()

    def try_step(self) -> dict[str, float]:
        """Find the largest batches that fit beside the gradients and the optimizer."""
        self.allocate_optimizer_state()
        self.training.find_limit(self.data.train.clips, self._try_batch)
        self.validation.find_limit(self.data.validation.clips, self._transcribe)
        self.optimizer.zero_grad()
        self.optimizer.state.clear()
        if self.training.limit < self.settings.batch:
            fit = f"Batches of {self.training.size} fit in memory."
            print(f"{fit} Each step adds up several batches, so its size does not change.", file=sys.stderr)
        return {"training": self.training.limit, "validation": self.validation.limit}

    def fit(self, run: Run) -> None:
        """Train to the end, from the last checkpoint if there is one."""
        settings = self.settings
        self._resume(Checkpoints(run.checkpoints, self.learner.SUFFIX))
        done = max(self.validations, default=0)
        losses = []
        skipped = 0
        with progress("Training", settings.steps - done) as advance, self._online_log(run) as self._online:
            if not self.validations:
                self._validate(run, 0)
            for step, (clips, examples) in zip(range(done + 1, settings.steps + 1), self._loader(done), strict=False):
                if self._is_out_of_patience():
                    break
                seed = (settings.seed + step * settings.devices + self.rank) % 2**32
                np.random.seed(seed)
                torch.manual_seed(seed)  # a resumed run drops the same units
                loss = self.step(clips, examples, settings.rate_at(step))
                losses += [] if loss is None else [loss]
                skipped = skipped + 1 if loss is None else 0
                if skipped > _MOST_SKIPPED_IN_A_ROW:
                    raise KencorpusError(f"The gradients were not finite in {skipped} steps in a row. {_NOT_FINITE}")
                advance(int(self.rank == 0))
                if loss is None:
                    self._log(run, step, skipped=True)
                if losses and (step == settings.steps or step % _STEPS_BETWEEN_LOG_LINES == 0):
                    self._log(run, step, loss=sum(losses) / len(losses), learning_rate=settings.rate_at(step))
                    losses.clear()
                if step == settings.steps or step % settings.validate_every == 0:
                    self._validate(run, step)

    def step(self, clips: Sequence[Clip], examples: Sequence[Any], rate: float) -> float | None:
        """One update, the same however it is split into batches. Returns the loss, or None if it was skipped."""
        weight = self.learner.weight(examples)
        loss = sum(self.training.run(clips, lambda batch: self._backward(examples[batch], weight)))
        for weights in self._weights if self.settings.devices > 1 else ():
            if weights.grad is not None:
                distributed.all_reduce(weights.grad.div_(self.settings.devices))
        self.scaler.unscale_(self.optimizer)
        norm = torch.nn.utils.clip_grad_norm_(self._weights, self.settings.clip_gradients or math.inf)
        is_finite = bool(norm.isfinite())
        if is_finite:
            self.optimizer.param_groups[0]["lr"] = rate
            self.optimizer.step()
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss if is_finite and math.isfinite(loss) else None

    def _backward(self, examples: Sequence[Any], weight: float) -> float:
        self.learner.model.train()
        with self._autocast(cache_enabled=False):  # the cache is a 16-bit copy of the whole model
            loss = self.learner.loss(examples) / weight
        if not (loss.isfinite() or self.scaler.is_enabled()):
            raise KencorpusError(f"The loss is not finite. {_NOT_FINITE}")
        self.scaler.scale(loss).backward()
        return float(loss.item())

    def _try_batch(self, clips: Sequence[Clip]) -> None:
        examples = [self.learner.example(clip, True) for clip in clips]
        self._backward(examples, self.learner.weight(examples))

    def _autocast(self, cache_enabled: bool = True) -> Any:
        return torch.autocast(self.device.type, self._dtype, self._dtype != torch.float32, cache_enabled)

    def _loader(self, done: int) -> Any:
        settings = self.settings
        every_step = steps(self.data.train.clips, settings)
        own = islice(every_step, done * settings.devices + self.rank, None, settings.devices)
        workers = settings.workers
        if workers is None:
            workers = min(4, torch.get_num_threads()) if self.device.type == "cuda" else 0
        # A fork is not safe after CUDA or Polars has started, and a spawn would run the caller's script again.
        options = {"num_workers": workers, "multiprocessing_context": get_context("loky")} if workers else {}
        return DataLoader(_StepDataset(self.learner.example), None, sampler=own, collate_fn=tuple, **options)

    def _transcribe(self, clips: Sequence[Clip]) -> list[str]:
        self.learner.model.eval()
        with self._autocast():
            return self.learner.transcribe([clip.samples() for clip in clips])

    def _validate(self, run: Run, step: int) -> None:
        every_clip = self.data.validation.clips
        own = sorted(every_clip, key=lambda clip: -clip.seconds)[self.rank :: self.settings.devices]
        texts = chain.from_iterable(self.validation.run(own, lambda batch: self._transcribe(own[batch])))
        shares = [dict(zip(own, texts, strict=True))] * self.settings.devices
        if self.settings.devices > 1:
            distributed.all_gather_object(shares, shares[0])
        hypotheses = {clip: text for share in shares for clip, text in share.items()}
        score = self.learner.score(self.data.validation, [hypotheses[clip] for clip in every_clip])
        self.validations[step] = score.wer
        self._log(run, step, validation_wer=score.wer, validation_words=score.words)
        if self.rank == 0:
            note = " (best)" if ranked(self.validations)[:1] == [step] else "" if step else " (the base model)"
            print(f"Step {step:,}: validation WER {score.wer:.2%}{note}", file=sys.stderr)
        if step:
            self._save(Checkpoints(run.checkpoints, self.learner.SUFFIX))

    def _save(self, checkpoints: Checkpoints) -> None:
        """Training continues from the moments as they are saved, so a resumed run ends like an uninterrupted one."""
        saved = self.optimizer.state_dict()
        for number, own in saved["state"].items():
            rounded = {name: own[name].to(self.learner.SAVED_MOMENTS) for name in ("exp_avg", "exp_avg_sq")}
            for name, moment in rounded.items():
                own[name].copy_(moment)
            saved["state"][number] = own | rounded
        if self.rank == 0:
            state = {"optimizer": saved, "scaler": self.scaler.state_dict(), "validations": self.validations}
            checkpoints.save(state | {"weights": self.learner.weights()}, self.settings.keep_checkpoints)

    def _resume(self, checkpoints: Checkpoints) -> None:
        if self.rank == 0:
            checkpoints.finish_saving(self.settings.keep_checkpoints)
        if self.settings.devices > 1:
            distributed.barrier()
        if state := checkpoints.last():
            self.learner.load(state["weights"])
            self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state["optimizer"]["state"]})
            # A tensor that torch had no need to move, such as `step`, is still mapped to the checkpoint's file.
            for own in self.optimizer.state.values():
                own.update({name: tensor.clone() for name, tensor in own.items()})
            if state["scaler"]:
                self.scaler.load_state_dict(state["scaler"])
            self.validations = dict(state["validations"])

    def _is_out_of_patience(self) -> bool:
        since_best = sum(later > best for best in ranked(self.validations)[:1] for later in self.validations)
        return 0 < self.settings.patience <= since_best

    def _log(self, run: Run, step: int, **metrics: float) -> None:
        if self.rank == 0:
            run.log(step, **metrics)
        if self._online:
            self._online.log(metrics, step=step)

    def _online_log(self, run: Run) -> Any:
        if self.rank or not self.settings.wandb:
            return nullcontext()
        import wandb

        return wandb.init(project=self.settings.wandb, name=run.record["name"], dir=run.folder)


@dataclass
class _Batcher:
    """Splits work into batches of up to `limit`, in clips or padded seconds. A full device lowers the limit."""

    name: str
    unit: str
    limit: float
    whole: float  # a lowered limit divides this evenly
    undo: Callable[[], None] = lambda: None  # takes back what the batches so far have done

    def run(self, clips: Sequence[Clip], work: Callable[[slice], Any], is_retry: bool = False) -> list[Any]:
        """The result of each batch. If one does not fit, all are done again, in smaller ones if there can be."""
        results: list[Any] = []
        for batch in self._batches(clips, self.limit):
            if _fits(batch, lambda one: results.append(work(one))):
                continue
            self.undo()
            if len(clips[batch]) > 1:
                self._lower_below(self._padded(clips[batch]))
                print(f"Memory ran out, so {self.name} continues in batches of up to {self.size}.", file=sys.stderr)
            elif is_retry:
                raise torch.OutOfMemoryError
            return self.run(clips, work, is_retry=len(clips[batch]) == 1)
        return results

    @property
    def size(self) -> str:
        return f"{max(1, math.floor(self.limit))} {self.unit}"

    def find_limit(self, clips: Sequence[Clip], work: Callable[[Sequence[Clip]], Any]) -> None:
        """Try the batch with the longest clip or label, and the fullest one, until both fit with a margin."""
        ordered = sorted(clips, key=lambda clip: (self._size(clip), len(clip.text.encode())), reverse=True)
        batches = [tuple(ordered[batch]) for batch in self._batches(ordered, self.limit * _MARGIN)]
        for batch in dict.fromkeys((batches[0], max(batches, key=self._padded))):
            if _fits(batch, work):
                continue
            if len(batch) == 1:
                raise KencorpusError(self._advice(batch[0], work))
            self._lower_below(self._padded(batch) / _MARGIN)
            return self.find_limit(clips, work)
        return None

    def _lower_below(self, size: float) -> None:
        self.limit = self.whole / (math.floor(self.whole / size + 1e-6) + 1)

    def _advice(self, clip: Clip, work: Callable[[Sequence[Clip]], Any]) -> str:
        def is_too_long(seconds: int) -> bool:
            text = clip.text[: math.ceil(len(clip.text) * seconds / clip.seconds)]
            return not _fits([clip._replace(offset=clip.offset or 0, seconds=seconds, text=text)], work)

        fault = f"The GPU ran out of memory in {self.name}, on a single clip of {clip.seconds:.1f} s."
        if longest := bisect_left(range(1, math.ceil(clip.seconds)), True, key=is_too_long):
            return f"{fault} {longest} s of it fit, so build the corpus with --max-duration {longest} --segment."
        return f"{fault} A shorter clip does not fit either. Stop other programs on the GPU, or use a larger one."

    def _batches(self, clips: Sequence[Clip], limit: float) -> list[slice]:
        return grouped([self._size(clip) for clip in clips], limit)

    def _size(self, clip: Clip) -> float:
        return 1 if self.unit == "clips" else clip.seconds

    def _padded(self, clips: Sequence[Clip]) -> float:
        return len(clips) * max(map(self._size, clips))


def _fits(batch: Any, work: Callable[[Any], Any]) -> bool:
    try:
        work(batch)
        return True
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    free_cached_memory()  # only now has the error let go of the batch's tensors
    return False


@dataclass(frozen=True)
class _StepDataset:
    """What a loader's processes get a copy of, so it holds no model."""

    example: Any

    def __getitem__(self, visits: list[Visit]) -> tuple[list[Clip], list[Any]]:
        return [clip for clip, _ in visits], [self.example(*visit) for visit in visits]


def _file_size(tensors: Iterable[Any], bytes_each: int = 4) -> int:
    return sum(tensor.numel() * bytes_each + _BYTES_AROUND_A_TENSOR for tensor in tensors)
