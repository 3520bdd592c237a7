"""A run's checkpoints, and the disk space that a run needs. A kill at any moment leaves files that resume."""

import math
import os
import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kencorpus.base.files import replacing
from kencorpus.errors import InputError
from kencorpus.models.rerun import Command
from kencorpus.models.settings import Settings
from kencorpus.reports import Finding

State = dict[str, Any]


@dataclass(frozen=True)
class Checkpoints:
    """`last` has all that resuming needs, and each `step-N` has the weights of a best step. They hold no code."""

    folder: Path
    suffix: str

    def save(self, state: State, keep: int) -> None:
        """`state` has the `weights`, `optimizer`, `scaler` and `validations` after a step."""
        _write(state, self._file("next"))
        self.finish_saving(keep, state)

    def finish_saving(self, keep: int, state: State | None = None) -> None:
        """The rest of a save, after `next` is written. It is safe to repeat, and deletes old files first."""
        if self._file("next").exists():
            delete(self._file("last"))
            self._file("next").replace(self._file("last"))
        state = state or self.last() or {"validations": {}}
        kept = {self._step_file(best) for best in ranked(state["validations"])[:keep]}
        for path in set(self.folder.glob(f"step-*{self.suffix}")) - kept:
            delete(path)
        if (newest := self._step_file(max(state["validations"], default=0))) in kept and not newest.exists():
            _write(state["weights"], newest)

    def last(self) -> State | None:
        return _from_release_0_1_0(_read(self._file("last"))) if self._file("last").exists() else None

    def weights(self, step: int) -> State:
        state = _read(self._step_file(step))
        return dict(state.get("state_dict", state))

    def _file(self, name: str) -> Path:
        return self.folder / f"{name}{self.suffix}"

    def _step_file(self, step: int) -> Path:
        return self._file(f"step-{step:07}")


def check_space(folder: Path, settings: Settings, best: int, last: int, model: int, command: Command) -> Finding:
    """A run is largest when it holds its `best` steps, `last`, and the next `last` or the `model`. Each is in bytes."""
    stored = [path.stat().st_size for path in folder.glob("*/last.*")]  # earlier releases wrote larger ones
    fixed = max([last, *stored]) + max(last, model)
    needed = fixed + best * min(settings.keep_checkpoints, math.ceil(settings.steps / settings.validate_every))
    disk = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    room = shutil.disk_usage(disk).free + sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    message = f"The run needs up to {_size(needed)} in {folder}, which has room for {_size(room)}."
    if needed <= room:
        return Finding("disk_space", "passed", 0, message)
    remedy = f"Free {_size(needed - room)} on that disk, and then run {command.text()}."
    if (keep := (room - fixed) // best) > 0:
        fewer = command.text(keep_checkpoints=keep)
        remedy += f" To keep fewer checkpoints, so that the run needs only {_size(fixed + keep * best)}, run {fewer}."
    return Finding("disk_space", "failed", 1, message, remedy)


def ranked(validations: Mapping[int, float]) -> list[int]:
    """The trained steps by their WER, best first. Of two equals the earlier wins. Step 0 is the base model."""
    return sorted((step for step in validations if step), key=lambda step: (validations[step], step))


def delete(path: Path) -> None:
    """Google Drive keeps a deleted file in its trash, so a file is emptied first, unless it is a link."""
    if path.is_dir():
        return shutil.rmtree(path)
    with suppress(OSError):
        if not path.is_symlink() and path.stat().st_nlink == 1:
            os.truncate(path, 0)
    return path.unlink(missing_ok=True)


def _size(count: int) -> str:
    return f"{count / 1e9:,.2f} GB" if count >= 1e8 else f"{count / 1e6:.2f} MB"


def _from_release_0_1_0(state: State) -> State:
    """Release 0.1.0 wrote Lightning's keys for Nemotron, and `adapter` for Whisper's weights."""
    if "state_dict" not in state:
        return {"weights": state.get("adapter")} | state
    return {
        "weights": state["state_dict"],
        "optimizer": state["optimizer_states"][0],
        "scaler": state.get("MixedPrecision"),
        "validations": state["callbacks"]["validations"],
    }


def _write(state: State, path: Path) -> None:
    import torch

    with replacing(path) as partial, partial.open("wb") as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:  # torch hides a failed write behind "unexpected pos"
            raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None
        file.flush()
        os.fsync(file.fileno())


def _read(path: Path) -> State:
    import torch

    try:
        return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=sys.platform != "win32"))
    except (RuntimeError, EOFError) as error:
        raise InputError(f"{path} is incomplete or damaged. Copy it again, or start a new run with -o.") from error
