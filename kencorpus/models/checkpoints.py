"""A run's checkpoints: the best weights, and all that resuming needs. They are written whole and hold no code."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from kencorpus.files import replacing

State = dict[str, Any]


def ranked(validations: Mapping[int, float]) -> list[int]:
    """The trained steps by their WER, best first. Of two equals the earlier wins. Step 0 is the base model."""
    return sorted((step for step in validations if step), key=lambda step: (validations[step], step))


@dataclass(frozen=True)
class Checkpoints:
    folder: Path
    suffix: str

    def save(self, state: State, keep: int) -> None:
        """`state` has the `weights`, `optimizer`, `scaler` and `validations` after a step."""
        kept = {self._file(best) for best in ranked(state["validations"])[:keep]}
        if (newest := self._file(max(state["validations"]))) in kept:
            _write(state["weights"], newest)
        _write(state, self.folder / f"last{self.suffix}")
        for path in set(self.folder.glob(f"step-*{self.suffix}")) - kept:
            path.unlink()

    def last(self) -> State | None:
        path = self.folder / f"last{self.suffix}"
        return _upgraded(_read(path)) if path.exists() else None

    def weights(self, step: int) -> State:
        state = _read(self._file(step))
        return dict(state.get("state_dict", state))

    def _file(self, step: int) -> Path:
        return self.folder / f"step-{step:07}{self.suffix}"


def _upgraded(state: State) -> State:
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
    with replacing(path) as partial, partial.open("wb") as file:
        torch.save(state, file)


def _read(path: Path) -> State:
    return dict(torch.load(path, map_location="cpu", weights_only=True, mmap=sys.platform != "win32"))
