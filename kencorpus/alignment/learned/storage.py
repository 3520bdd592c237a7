"""The file that holds a learned aligner: its networks' weights, and what they learned from."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from kencorpus.alignment.viterbi import Floats
from kencorpus.base.files import check_format_version, write_atomically
from kencorpus.errors import InputError, require_extra

_FORMAT = "kencorpus-aligner"
_FORMAT_VERSION = 2
SUFFIX = ".safetensors"

# Letters are numbered from 1. Silence stands before, between and after a text's words, where it may be skipped.
SILENCE = 0

Weights = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class TrainingRecord:
    """For each network, `learned` has the hashes of its training clips, and `misfits` its median on other clips.

    The names of these fields are stored in the file.
    """

    language: str
    letters: str
    seconds: float
    learned: list[list[str]]
    misfits: list[float]
    # Since version 2: the seconds that were pieces of long clips, and each network's median for each kind of speech.
    piece_seconds: float = 0.0
    misfits_by_kind: list[dict[str, float]] = field(default_factory=list)


def samples_digest(samples: Floats) -> str:
    """Identifies a clip by its 16 kHz samples, which are all that a build's own copy shares with the source's."""
    return xxhash.xxh3_64_hexdigest(np.ascontiguousarray(samples).data)


def write_archive(path: Path, record: TrainingRecord, networks: list[Weights]) -> None:
    from safetensors.numpy import save

    tensors = {f"{number}.{name}": values for number, each in enumerate(networks) for name, values in each.items()}
    # One key, because safetensors writes several in any order.
    about = json.dumps({"format": _FORMAT, "format_version": _FORMAT_VERSION, **asdict(record)})
    write_atomically(path, save(tensors, {_FORMAT: about}))


def read_archive(path: Path) -> tuple[TrainingRecord, list[Weights]]:
    require_extra("align", "safetensors")
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(path, "numpy") as file:
            about = json.loads((file.metadata() or {})[_FORMAT])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - it is no dict
        del about["format"]
        check_format_version(path, about.pop("format_version"), _FORMAT_VERSION)
        record = TrainingRecord(**about)
    except (OSError, SafetensorError, KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(
            f"{path} is damaged, or is not an aligner that kencorpus learned. To learn a new one, leave out --aligner."
        ) from error
    prefixes = [f"{number}." for number in range(len(record.learned))]
    return record, [
        {name.removeprefix(prefix): values for name, values in tensors.items() if name.startswith(prefix)}
        for prefix in prefixes
    ]
