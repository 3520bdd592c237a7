"""Where a model runs, and giving its memory back. torch is imported only when a family asks."""

import gc
import platform
import re
import sys
import traceback
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from kencorpus.base.devices import is_out_of_memory, why_unusable
from kencorpus.errors import InputError, KencorpusError, counted

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def choose_device(device: str = "auto", count: int = 1, *, is_training: bool = False) -> str:
    """`cpu`, `cuda` or `cuda:N`. If a GPU does not work, `auto` decodes on the CPU, but does not train there."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device) or (":" in device and count > 1):
        raise InputError(f"The device must be auto, cpu or cuda, or cuda:N for a single GPU, not '{device}'.")
    if device == "cpu":
        return device
    import torch

    present = torch.cuda.device_count()
    if device == "auto" and not present:
        return "cpu"
    if present < (needed := int(device.partition(":")[2] or 0) + count):
        raise InputError(f"This needs {counted(needed, 'GPU')}, but torch sees {present}. Choose another --device.")
    chosen = "cuda" if device == "auto" else device
    if not (reason := next(filter(None, map(why_unusable, _gpus(chosen, count))), None)):
        return chosen
    fault = f"torch {torch.__version__} cannot use the GPU: {reason.rstrip('.')}."
    if device != "auto" or is_training:
        raise InputError(f"{fault} Free the GPU, install a torch that supports it, or add --device cpu.")
    print(f"{fault} The CPU is used instead.", file=sys.stderr)
    return "cpu"


def describe_hardware(device: str, count: int = 1) -> list[str]:
    """The name of each device that a run will use."""
    if (chosen := choose_device(device, count)) == "cpu":
        return [f"CPU ({platform.machine()})"] * count
    return [sys.modules["torch"].cuda.get_device_name(gpu) for gpu in _gpus(chosen, count)]


def number_type(precision: str, device: str) -> Any:
    """`auto` is mixed precision on a GPU, in bfloat16 where the GPU has it, and 32 bits on a CPU."""
    import torch

    if device == "cpu" and precision not in ("auto", "32-true"):
        raise InputError(f"{precision} needs a GPU, because many CPUs do not support it. Leave out --precision.")
    if device == "cpu" or precision == "32-true":
        return torch.float32
    with torch.cuda.device(device):
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
    if precision == "bf16-mixed" and not has_bfloat16:
        raise InputError("This GPU only emulates bfloat16, which is slow. Leave out --precision.")
    return torch.bfloat16 if has_bfloat16 and precision != "16-mixed" else torch.float16


def free_cached_memory() -> None:
    """Return to the GPU its garbage, torch's freed blocks, and the cuFFT plan of each length of audio."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        gc.collect()
        torch.backends.cuda.cufft_plan_cache.clear()
        torch.cuda.empty_cache()


def freeing_memory(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Free the models that `function` loaded, however it ends, and explain a full GPU."""

    @wraps(function)
    def call(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        try:
            return function(*arguments, **options)
        except BaseException as error:
            _drop_frames(error)
            gc.collect()  # models hold reference cycles
            if not is_out_of_memory(error):
                raise
            advice = "Stop other programs on it, use smaller batches, or choose another --device."
            raise KencorpusError(f"The GPU ran out of memory. {advice}") from error
        finally:
            free_cached_memory()

    return call


def _gpus(device: str, count: int) -> list[str]:
    return [device] if count == 1 else [f"cuda:{index}" for index in range(count)]


def _drop_frames(error: BaseException | None) -> None:
    """A notebook keeps its last error, whose frames hold the model. An unexpected error keeps them as text."""
    if error is None or error.__traceback__ is None:
        return
    if not isinstance(error, KencorpusError):
        error.add_note("It was raised in:\n" + "".join(traceback.format_tb(error.__traceback__)))
    error.__traceback__ = None
    _drop_frames(error.__cause__)
    _drop_frames(error.__context__)
