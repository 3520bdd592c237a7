"""`load`: one split of a build as a sequence of clips, for a training loop.

Nothing here runs Polars, which hangs in a forked worker.
"""

import json
import math
import os
from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from typing import Any, overload

import numpy as np
import soundfile

from kencorpus import audio
from kencorpus.audio.conversion import as_floats
from kencorpus.audio.sound import SAMPLE_RATE, Floats
from kencorpus.base.files import PathLike, read_bytes, read_text, user_path
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.split_names import split_name


def load(out: PathLike, split: str = "train") -> "Clips":
    """The clips of one split, as dicts with `audio` and the fields of the manifest.

    The manifest is read as it is now, so any edits that you made to it are included.

    Args:
        out: The folder of a build, from any release.
        split: A split's name, or the name of any other manifest in `out` without `.jsonl`.
    """
    build = StoredBuild.read(out)
    if not build.is_complete:
        raise InputError(f"The build in {out} was refused, so it has no manifests. Its report.html explains why.")
    folder = user_path(out).absolute()
    for name in (f"{split}.jsonl", f"{split_name(split)}.jsonl"):
        if (folder / name).is_file():
            written = build.manifests.get(name)
            return Clips(folder / name, written.sha256 if written else None)
    present = [about.split for name, about in build.manifests.items() if (folder / name).is_file()]
    raise InputError(f"{out} has no split {split!r}. Its splits are: {name_some(present, 10) or 'none'}.")


class Clips(Sequence[dict[str, Any]]):
    """The result of `kc.load`. A clip's `audio` is 16 kHz float32 between -1 and 1, and is read when you get the clip.

    It works as a PyTorch dataset. When it is pickled, only the manifest's path and checksum are stored.
    """

    def __init__(self, manifest: Path, written_sha256: str | None) -> None:
        """@private"""
        self._manifest = manifest
        self._folder = str(manifest.parent)
        self._written_sha256 = written_sha256
        self._sha256: str | None = None
        self._rows = range(len(self._lines[1]) - 1)

    @cached_property
    def _lines(self) -> tuple[bytes, Any]:
        """All the lines, and where each starts. Forked workers share this memory, but would copy a list of dicts."""
        content = read_bytes(self._manifest)
        digest = sha256(content).hexdigest()
        if self._sha256 not in (None, digest):
            raise InputError(f"{self._manifest} has changed since it was loaded. Call kc.load again.")
        self._sha256 = digest
        if digest != self._written_sha256:
            content = _checked_lines(content, self._manifest)
        return content, np.cumsum([0, *map(len, BytesIO(content))])

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> "Clips": ...
    def __getitem__(self, index: int | slice) -> "dict[str, Any] | Clips":
        if isinstance(index, slice):
            part = copy(self)
            part._rows, part._lines = self._rows[index], self._lines
            return part
        if isinstance(index, str):
            raise TypeError(f"The index must be a clip's number. To get a field of a clip, write clips[0][{index!r}].")
        content, starts = self._lines
        row = self._rows[index]
        clip: dict[str, Any] = json.loads(content[starts[row] : starts[row + 1]].decode())
        clip["audio"] = self._samples(clip)
        return clip

    def _samples(self, clip: dict[str, Any]) -> Floats:
        path = os.path.join(self._folder, clip["audio_filepath"])  # noqa: PTH118 - Path costs more than the call
        if clip.get("offset") is not None:
            return audio.load(path, clip["offset"], clip.get("duration"))
        if path.endswith(".flac"):
            # `audio.load` would decode it in a child process, which a build's own files do not need.
            with suppress(soundfile.SoundFileError):
                samples, rate = soundfile.read(path, dtype="int16")
                if rate == SAMPLE_RATE and samples.ndim == 1:
                    return as_floats(samples)
        return audio.load(path)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lines"}

    def __repr__(self) -> str:
        return f"Clips({counted(len(self), 'clip')} of {self._manifest})"


def _checked_lines(content: bytes, manifest: Path) -> bytes:
    """An edited manifest as plain lines. A bad line is refused now, and not hours into training."""
    try:
        content.decode()
    except UnicodeDecodeError:
        content = read_text(manifest).encode(errors="replace")
    lines = content.removeprefix(BOM_UTF8).splitlines()
    for number, line in enumerate(lines, 1):
        if line.strip() and (fault := _fault_of(line.decode())):
            raise InputError(f"Line {number} of {manifest} cannot be read: {fault}. Fix or remove it.")
    return b"\n".join(line for line in lines if line.strip())


def _fault_of(line: str) -> str | None:
    try:
        clip = json.loads(line)
    except (ValueError, RecursionError):
        clip = None
    if not isinstance(clip, dict):
        return "it is not a JSON object"
    if not isinstance(clip.get("audio_filepath"), str):
        return "it has no audio_filepath"
    times = {key: clip[key] for key in ("offset", "duration") if clip.get(key) is not None}
    wrong = (key for key, time in times.items() if not (isinstance(time, int | float) and 0 <= time < math.inf))
    return next((f"its {key} is not a number of seconds" for key in wrong), None)
