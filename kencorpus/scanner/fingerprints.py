"""The fingerprints of many recordings, in a few arrays, and as the bytes that a cache or a model keeps."""

import io
import secrets
import zipfile
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kencorpus.audio.landmarks import MARK, Marks
from kencorpus.base.files import replacing
from kencorpus.errors import InputError

# Raise this when the same sound would get other marks. Models keep fingerprints, so old ones need a migration.
FINGERPRINT_VERSION = 1

# A part never changes. Without this, each scan in a notebook would read the parts of all the scans before it.
_NAMES_IN_PARTS: dict[str, list[str]] = {}


class Fingerprint(NamedTuple):
    frames: int
    marks: Marks


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Recording `i` is called `names[i]`, lasts `frames[i]`, and has `marks[bounds[i] : bounds[i + 1]]`."""

    names: list[str]
    frames: NDArray[np.int64]
    bounds: NDArray[np.int64]
    marks: Marks

    @classmethod
    def of(cls, by_name: Mapping[str, Fingerprint]) -> "Fingerprints":
        """Sorted by name, so that no result depends on the order of scanning."""
        names = sorted(by_name)
        marks = [by_name[name].marks for name in names]
        frames = np.array([by_name[name].frames for name in names], np.int64)
        bounds = np.cumsum([0, *map(len, marks)], dtype=np.int64)
        return cls(names, frames, bounds, np.frombuffer(b"".join(some.data for some in marks), MARK))

    def items(self) -> Iterator[tuple[str, Fingerprint]]:
        spans = pairwise(self.bounds.tolist())
        for name, frames, (first, last) in zip(self.names, self.frames.tolist(), spans, strict=True):
            yield name, Fingerprint(frames, self.marks[first:last])

    def to_bytes(self) -> bytes:
        output = io.BytesIO()
        names = np.array(self.names, np.bytes_)
        np.savez(
            output, version=FINGERPRINT_VERSION, names=names, frames=self.frames, bounds=self.bounds, marks=self.marks
        )
        return output.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Fingerprints":
        try:
            with np.load(io.BytesIO(content)) as arrays:
                if arrays["version"] != FINGERPRINT_VERSION:
                    raise InputError("These fingerprints are from a later kencorpus. Upgrade it.")
                return cls(arrays["names"].astype(str).tolist(), arrays["frames"], arrays["bounds"], arrays["marks"])
        except (ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(f"The stored fingerprints are damaged: {error}") from error


@dataclass(frozen=True)
class FingerprintStore:
    """A cache's folder of fingerprints, named by `audio_hash`. Many processes add parts to it, each written whole."""

    folder: Path

    def add(self, prints: Fingerprints) -> None:
        if prints.names:
            with replacing(self.folder / f"{secrets.token_hex(12)}.npz") as partial:
                partial.write_bytes(prints.to_bytes())

    def read(self, wanted: Set[str]) -> dict[str, Fingerprint]:
        """Those that it has. A damaged part is deleted, so that its clips are read again."""
        found = {}
        for path in self.folder.glob("*.npz"):
            if path.name in _NAMES_IN_PARTS and wanted.isdisjoint(_NAMES_IN_PARTS[path.name]):
                continue
            try:
                part = Fingerprints.from_bytes(path.read_bytes())
            except InputError:
                path.unlink(missing_ok=True)
                continue
            _NAMES_IN_PARTS[path.name] = part.names
            found.update({name: each for name, each in part.items() if name in wanted})
        return found
