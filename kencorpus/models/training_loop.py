"""The training loop of every family, with its batch sizing and checkpoints, on one device or on several."""

import copy
import math
import random
import sys
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.utils.data import DataLoader

from kencorpus.base.files import replacing
from kencorpus.base.progress import progress
from kencorpus.errors import KencorpusError
from kencorpus.models.batches import Visit, grouped, steps
from kencorpus.models.data import Clip, TrainingData
from kencorpus.models.devices import choose_device, number_type
from kencorpus.models.interfaces import Learner, Outcome
from kencorpus.models.runs import Run
from kencorpus.models.settings import Settings

_State = dict[str, Any]

_STEPS_BETWEEN_LOG_LINES = 10
_MOST_SKIPPED_IN_A_ROW = 30  # 16-bit training halves its scale at each overflow, from 2**16
_NOT_FINITE = "Start a new run with a lower --learning-rate, or with --precision 32-true."


class Trainer:
    def __init__(self, learner: Learner, data: TrainingData, settings: Settings, rank: int = 0) -> None:
        self.learner = learner
        self.data = data
        self.settings = settings
        self.rank = rank
        self.device = torch.device(choose_device(settings.device, settings.devices))
        learner.move_to(self.device)
        self.validations: dict[int, float] = {}
        self._online: Any = None
        self._dtype = number_type(settings.precision, self.device.type)
        self._weights = [weights for weights in learner.model.parameters() if weights.requires_grad]
        # With `foreach`, each step would need a fifth copy of the model.
        self.optimizer = torch.optim.AdamW(
            self._weights, 0.0, learner.BETAS, weight_decay=settings.weight_decay, foreach=False
        )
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
            print(f"Batches of {self.training.size} fit. They accumulate, so a step keeps its size.", file=sys.stderr)
        return {"training": self.training.limit, "validation": self.validation.limit}

    def fit(self, run: Run) -> None:
        """Train to the end, from the last checkpoint if there is one."""
        settings = self.settings
        self._resume(run)
        done = max(self.validations, default=0)
        losses = []
        skipped = 0
        with progress("Training", settings.steps - done) as advance, self._online_log(run) as self._online:
            if not self.validations:
                self._validate(run, 0)
            for step, (clips, examples) in zip(range(done + 1, settings.steps + 1), self._loader(done), strict=False):
                if self._is_out_of_patience():
                    break
                _seed(settings.seed + step * settings.devices + self.rank)  # a resumed run drops the same units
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
        return DataLoader(_StepDataset(self.learner.example), None, sampler=own, num_workers=workers, collate_fn=tuple)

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
        if self.rank:
            return
        note = " (best)" if _ranked(self.validations)[:1] == [step] else ""
        print(f"Step {step:,}: validation WER {score.wer:.2%}{note if step else ' (the base model)'}", file=sys.stderr)
        if step:
            state = {"optimizer": self.optimizer.state_dict(), "scaler": self.scaler.state_dict()}
            state |= {"weights": self.learner.weights(), "validations": self.validations}
            _Checkpoints(run.checkpoints, self.learner.SUFFIX).save(state, self.settings.keep_checkpoints)

    def _resume(self, run: Run) -> None:
        if state := _Checkpoints(run.checkpoints, self.learner.SUFFIX).last():
            self.learner.load(state["weights"])
            moments = state["optimizer"]["state"]
            if self.device.type == "cpu":
                moments = copy.deepcopy(moments)  # or they would stay mapped to a file that is soon replaced
            self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
            if state["scaler"]:
                self.scaler.load_state_dict(state["scaler"])
            self.validations = dict(state["validations"])

    def _is_out_of_patience(self) -> bool:
        since_best = sum(later > best for best in _ranked(self.validations)[:1] for later in self.validations)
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


def restore_best(learner: Learner, run: Run) -> Outcome:
    """Give the model the weights of the finished run's best step."""
    checkpoints = _Checkpoints(run.checkpoints, learner.SUFFIX)
    validations = (checkpoints.last() or {})["validations"]
    best = _ranked(validations)[0]
    learner.load(checkpoints.weights(best))
    return Outcome(max(validations), best, validations[best], validations.get(0))


@dataclass
class _Batcher:
    """Splits work into batches of up to `limit`, in clips or padded seconds. A full device lowers the limit."""

    name: str
    unit: str
    limit: float
    whole: float  # a lowered limit divides this evenly
    undo: Callable[[], None] = lambda: None  # takes back what the batches so far have done

    def run(self, clips: Sequence[Clip], work: Callable[[slice], Any]) -> list[Any]:
        """The result of each batch. If one does not fit, all are done again in smaller ones."""
        results = []
        for batch in self._batches(clips):
            try:
                results.append(work(batch))
            except torch.OutOfMemoryError:
                if len(clips[batch]) == 1:
                    raise
                break
        else:
            return results
        self.undo()
        torch.cuda.empty_cache()
        self.limit = self.whole / (math.floor(self.whole / self._padded(clips[batch]) + 1e-6) + 1)
        print(f"Memory is short, so {self.name} goes on in batches of up to {self.size}.", file=sys.stderr)
        return self.run(clips, work)

    @property
    def size(self) -> str:
        return f"{max(1, math.floor(self.limit))} {self.unit}"

    def find_limit(self, clips: Sequence[Clip], work: Callable[[Sequence[Clip]], Any]) -> None:
        """Try the batch with the longest clip or label, and the fullest one, until both fit."""
        ordered = sorted(clips, key=lambda clip: (self._size(clip), len(clip.text.encode())), reverse=True)
        tried = None
        while tried != self.limit:
            tried = self.limit
            batches = [ordered[batch] for batch in self._batches(ordered)]
            fullest = max(batches, key=self._padded)
            if not all(self._fits(one, work) for one in dict.fromkeys(map(tuple, (batches[0], fullest)))):
                raise KencorpusError(self._advice(ordered[0], work))

    def _fits(self, clips: Sequence[Clip], work: Callable[[Sequence[Clip]], Any]) -> bool:
        try:
            self.run(clips, lambda batch: work(clips[batch]))
        except torch.OutOfMemoryError:
            return False
        return True

    def _advice(self, clip: Clip, work: Callable[[Sequence[Clip]], Any]) -> str:
        def is_too_long(seconds: int) -> bool:
            text = clip.text[: math.ceil(len(clip.text) * seconds / clip.seconds)]
            return not self._fits([clip._replace(offset=clip.offset or 0, seconds=seconds, text=text)], work)

        fault = f"The GPU ran out of memory in {self.name}, on a single clip of {clip.seconds:.1f} s."
        if longest := bisect_left(range(1, math.ceil(clip.seconds)), True, key=is_too_long):
            return f"{fault} Its first {longest} s fit: build with --max-duration {longest} --segment."
        return f"{fault} No shorter one fits either. Stop other programs on the GPU, or use a larger one."

    def _batches(self, clips: Sequence[Clip]) -> list[slice]:
        return grouped([self._size(clip) for clip in clips], self.limit)

    def _size(self, clip: Clip) -> float:
        return 1 if self.unit == "clips" else clip.seconds

    def _padded(self, clips: Sequence[Clip]) -> float:
        return len(clips) * max(map(self._size, clips))


@dataclass(frozen=True)
class _Checkpoints:
    """The best weights of a run, and all that resuming needs. The files are written whole and hold no code."""

    folder: Path
    suffix: str

    def save(self, state: _State, keep: int) -> None:
        """`state` has the `weights`, `optimizer`, `scaler` and `validations` after a step."""
        kept = {self._file(best) for best in _ranked(state["validations"])[:keep]}
        if (newest := self._file(max(state["validations"]))) in kept:
            _write(state["weights"], newest)
        _write(state, self.folder / f"last{self.suffix}")
        for path in set(self.folder.glob(f"step-*{self.suffix}")) - kept:
            path.unlink()

    def last(self) -> _State | None:
        path = self.folder / f"last{self.suffix}"
        return _from_release_0_1_0(_read(path)) if path.exists() else None

    def weights(self, step: int) -> _State:
        state = _read(self._file(step))
        return dict(state.get("state_dict", state))

    def _file(self, step: int) -> Path:
        return self.folder / f"step-{step:07}{self.suffix}"


def _ranked(validations: Mapping[int, float]) -> list[int]:
    """The trained steps by their WER, best first. Of two equals the earlier wins. Step 0 is the base model."""
    return sorted((step for step in validations if step), key=lambda step: (validations[step], step))


def _from_release_0_1_0(state: _State) -> _State:
    """Release 0.1.0 wrote Lightning's keys for Nemotron, and `adapter` for Whisper's weights."""
    if "state_dict" not in state:
        return {"weights": state.get("adapter")} | state
    return {
        "weights": state["state_dict"],
        "optimizer": state["optimizer_states"][0],
        "scaler": state.get("MixedPrecision"),
        "validations": state["callbacks"]["validations"],
    }


def _write(state: _State, path: Path) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        torch.save(state, file)


def _read(path: Path) -> _State:
    return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=sys.platform != "win32"))


class _StepDataset:
    """What a loader's processes hold: no model, and no Polars, which is not safe after a fork."""

    def __init__(self, example: Any) -> None:
        self.example = example

    def __getitem__(self, visits: list[Visit]) -> tuple[list[Clip], list[Any]]:
        return [clip for clip, _ in visits], [self.example(*visit) for visit in visits]


def _seed(seed: int) -> None:
    random.seed(seed % 2**32)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed % 2**32)
