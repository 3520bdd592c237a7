"""Whether a GPU can be used, and whether an error means that it is full. torch is imported only to try a GPU."""

import os
import re
import subprocess
import sys

_TRIAL_SECONDS = 300  # the first import of torch from a network disk can take minutes
_usable: set[str] = set()

# cuFFT, cuBLAS and cuDNN take memory outside torch's allocator, and each reports a full GPU in its own words.
_FULL = re.compile(
    r"out of memory"
    r"|CUFFT_(ALLOC_FAILED|INTERNAL_ERROR)"
    r"|CUBLAS_STATUS_(ALLOC_FAILED|NOT_INITIALIZED)"
    r"|CUDNN_STATUS_(ALLOC_FAILED|NOT_INITIALIZED|INTERNAL_ERROR)"
    r"|unable to find (an engine to execute|a valid cuDNN algorithm)",
    re.IGNORECASE,
)


def why_unusable(device: str) -> str | None:
    """Why torch cannot compute on `device`, such as `cuda:0` or `mps`, or None if it can.

    `torch.cuda.device_count()` only asks the driver, which also lists cards that this torch has no code for. So the
    device is tried. The trial takes a few seconds, in a child process: starting CUDA here would take memory on the
    card until this process ends, and would leave forked children unable to use it.

    Only success is remembered, because a card that is busy now may be free later.
    """
    if device == "cpu" or device in _usable:
        return None
    torch = sys.modules.get("torch")
    # A card in exclusive mode admits no second process.
    has_started_cuda = torch is not None and torch.cuda.is_initialized()
    reason = _try(device) if has_started_cuda else _try_in_child(device)
    if reason is None:
        _usable.add(device)
    return reason


def is_out_of_memory(error: BaseException) -> bool:
    """Whether `error` means that the GPU is full, so that a smaller batch may work.

    >>> is_out_of_memory(RuntimeError("cuFFT error: CUFFT_INTERNAL_ERROR"))
    True
    """
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(error, torch.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and _FULL.search(str(error)) is not None


def _try(device: str) -> str | None:
    """Run one of torch's own kernels, a convolution (cuDNN) and a matrix product (cuBLAS)."""
    import torch

    try:
        ones = torch.ones(8, 8, 8, device=device)
        (torch.nn.functional.conv1d(ones, ones, padding=4).mT @ ones).sum().item()
    except Exception as error:  # a torch without CUDA raises AssertionError
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return None


def _try_in_child(device: str) -> str | None:
    command = [sys.executable, "-P", "-m", __name__, device]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    try:
        child = subprocess.run(command, capture_output=True, env=environment, timeout=_TRIAL_SECONDS)
    except subprocess.TimeoutExpired:
        return f"it did not answer within {_TRIAL_SECONDS} s"
    if child.returncode == 0:
        return None
    last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return last_line or f"trying it crashed with status {child.returncode}"


if __name__ == "__main__":
    sys.exit(_try(sys.argv[1]))
