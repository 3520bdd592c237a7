"""Where a model runs. torch is imported only when a family asks."""

import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kencorpus.errors import InputError, KencorpusError


def choose_device(device: str = "auto", count: int = 1) -> str:
    """`cpu`, `cuda` or `cuda:N`, checked against the GPUs present. No GPU memory is taken."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", device) or (":" in device and count > 1):
        raise InputError(f"The device must be auto, cpu or cuda, or cuda:N for a single GPU, not '{device}'.")
    if device == "cpu":
        return device
    import torch

    present = torch.cuda.device_count()
    if device == "auto":
        device = "cuda" if present else "cpu"
    needed = int(device.partition(":")[2] or 0) + count
    if device != "cpu" and present < needed:
        raise InputError(f"This needs {needed} GPU(s), and torch sees {present}. Ask for fewer, or use --device cpu.")
    return device


def describe_hardware(device: str, count: int = 1) -> list[str]:
    """The name of each device that a run will use."""
    chosen = choose_device(device, count)
    if chosen == "cpu":
        return [f"CPU ({platform.machine()})"] * count
    import torch

    first = int(chosen.partition(":")[2] or 0)
    return [torch.cuda.get_device_name(first + index) for index in range(count)]


def number_type(precision: str, device: str) -> Any:
    """`auto` is mixed precision on a GPU, in bfloat16 where the GPU has it, and 32 bits on a CPU."""
    import torch

    if device == "cpu" and precision not in ("auto", "32-true"):
        raise InputError(f"{precision} needs a GPU: many CPUs lack its operations. Leave out --precision.")
    if device == "cpu" or precision == "32-true":
        return torch.float32
    if precision == "auto":
        precision = "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    return torch.bfloat16 if precision == "bf16-mixed" else torch.float16


@contextmanager
def explaining_memory(advice: str = "Lower --batch-size, or give another --device.") -> Iterator[None]:
    """A full GPU gets a message and no traceback."""
    try:
        yield
    except RuntimeError as error:
        torch = sys.modules.get("torch")
        if not (torch and isinstance(error, torch.OutOfMemoryError)):
            raise
        raise KencorpusError(f"The GPU ran out of memory. {advice}") from error
