"""Audio fingerprints: how they are computed, held for many recordings, and stored in a cache or a model.

A fingerprint has about seven landmarks a second, which survive codecs, resampling, a change of level and trimming.
A landmark sits where the loudness rises or falls fastest. Its 128 bits are the signs of a cosine transform of the
second of band power around it. They cannot be turned back into speech.
"""

import io
import secrets
import zipfile
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kencorpus.audio.sound import BANDS, Floats, Sound
from kencorpus.base.files import replacing
from kencorpus.errors import InputError

# `key` has the 64 bits that a codec changes least, by which landmarks are looked up.
_LANDMARK = np.dtype([("frame", "<i4"), ("key", "<u8"), ("rest", "<u8")])
Landmarks = NDArray[np.void]

_STEPS = 64  # of two frames each, in the second around a landmark
_COSINES = 24  # cosines across that second
_MARGIN = _STEPS + 8  # frames of padding before and after a clip
_SMOOTHING = 6
_LEAST_RISE = 0.17  # of the loudness, in 32 ms: about 3 dB, which steady noise never reaches
_FAINTEST = 0.02  # of the power around it: codecs change anything fainter
_LANDMARKS_AT_ONCE = 64
_LEAST_NOVELTY = 0.1
_SLOPE = np.convolve([1, 4, 6, 4, 1], [1, 0, 0, 0, -1]).astype(np.float32) / 16
_ONES = np.ones(BANDS, np.float32)
_AROUND = 2 * np.arange(_STEPS)[:, None] - _STEPS

# Each band counts down to a tenth of its own mean, and no further than 25 dB below the mean of all.
_FLOORS = (0.1 * np.eye(BANDS) + 0.003 / BANDS).astype(np.float32)
_MEAN = np.full(_STEPS, 1 / _STEPS, np.float32)

# Raise this when the same sound would get other landmarks. Models keep fingerprints, so old ones need a migration.
_FINGERPRINT_VERSION = 1

# A part never changes. Without this, each scan in a notebook would read the parts of all the scans before it.
_NAMES_IN_PARTS: dict[str, list[str]] = {}


class Fingerprint(NamedTuple):
    frames: int
    landmarks: Landmarks

    @classmethod
    def of(cls, sound: Sound) -> "Fingerprint":
        return cls(len(sound.bands), find_landmarks(sound.bands))


@dataclass(frozen=True, eq=False)
class Fingerprints:
    """Recording `i` is called `names[i]`, lasts `frames[i]`, and has `landmarks[bounds[i] : bounds[i + 1]]`."""

    names: list[str]
    frames: NDArray[np.int64]
    bounds: NDArray[np.int64]
    landmarks: Landmarks

    @classmethod
    def of(cls, by_name: Mapping[str, Fingerprint]) -> "Fingerprints":
        """Sorted by name, so that no result depends on the order of scanning."""
        names = sorted(by_name)
        landmarks = [by_name[name].landmarks for name in names]
        frames = np.array([by_name[name].frames for name in names], np.int64)
        bounds = np.cumsum([0, *map(len, landmarks)], dtype=np.int64)
        return cls(names, frames, bounds, np.frombuffer(b"".join(some.data for some in landmarks), _LANDMARK))

    def items(self) -> Iterator[tuple[str, Fingerprint]]:
        spans = pairwise(self.bounds.tolist())
        for name, frames, (first, last) in zip(self.names, self.frames.tolist(), spans, strict=True):
            yield name, Fingerprint(frames, self.landmarks[first:last])

    def named(self, wanted: Set[str]) -> dict[str, Fingerprint]:
        bounds = self.bounds.tolist()
        frames = self.frames.tolist()
        places = ((place, name) for place, name in enumerate(self.names) if name in wanted)
        return {name: Fingerprint(frames[at], self.landmarks[bounds[at] : bounds[at + 1]]) for at, name in places}

    def to_bytes(self) -> bytes:
        output = io.BytesIO()
        names = np.array(self.names, np.bytes_)
        arrays: dict[str, Any] = {"names": names, "frames": self.frames, "bounds": self.bounds, "marks": self.landmarks}
        np.savez(output, version=_FINGERPRINT_VERSION, **arrays)
        return output.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Fingerprints":
        try:
            with np.load(io.BytesIO(content)) as arrays:
                if arrays["version"] != _FINGERPRINT_VERSION:
                    raise InputError("These fingerprints are from a newer kencorpus. Upgrade kencorpus.")
                return cls(arrays["names"].astype(str).tolist(), arrays["frames"], arrays["bounds"], arrays["marks"])
        except (ValueError, EOFError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(f"The stored fingerprints are damaged: {error}") from error


@dataclass(frozen=True)
class FingerprintStore:
    """A cache's folder of fingerprints, named by `audio_hash`. Many processes add parts to it, each written whole."""

    cache: Path
    read_only: bool = False

    @property
    def folder(self) -> Path:
        return self.cache / f"fingerprints-v{_FINGERPRINT_VERSION}"

    def add(self, prints: Fingerprints) -> None:
        if prints.names:
            with replacing(self.folder / f"{secrets.token_hex(12)}.npz") as partial:
                partial.write_bytes(prints.to_bytes())

    def remove(self, unwanted: Set[str]) -> None:
        """Deletes the stored matches too, since they name recordings."""
        for path in list(self.folder.glob("*.npz")):
            part = self._part(path)
            if part and not unwanted.isdisjoint(part.names):
                self.add(Fingerprints.of({name: each for name, each in part.items() if name not in unwanted}))
                path.unlink()
        for path in self.folder.glob("*.parquet"):
            path.unlink()

    def read(self, wanted: Set[str]) -> dict[str, Fingerprint]:
        """The wanted ones that it has."""
        return {name: each for part in self.parts(wanted) for name, each in part.named(wanted).items()}

    def parts(self, wanted: Set[str]) -> Iterator[Fingerprints]:
        """The stored parts that may have some of the wanted ones."""
        for path in self.folder.glob("*.npz"):
            if path.name in _NAMES_IN_PARTS and wanted.isdisjoint(_NAMES_IN_PARTS[path.name]):
                continue
            if part := self._part(path):
                _NAMES_IN_PARTS[path.name] = part.names
                yield part

    def _part(self, path: Path) -> Fingerprints | None:
        """A damaged part is deleted, so that its clips are read again."""
        try:
            return Fingerprints.from_bytes(path.read_bytes())
        except InputError:
            if not self.read_only:
                path.unlink(missing_ok=True)
            return None


def find_landmarks(power: Floats) -> Landmarks:
    """The landmarks of a clip's `band_power`, in order. A steady or purely repetitive sound has none."""
    if not len(power):
        return np.empty(0, _LANDMARK)
    smooth = np.empty((len(power) + 2 * _MARGIN, BANDS), np.float32)
    smooth[:_MARGIN] = power[0]
    smooth[_MARGIN:-_MARGIN] = power
    smooth[-_MARGIN:] = power[-1]
    for _ in range(_SMOOTHING):
        smooth = smooth[1:] + smooth[:-1]
    smooth += np.float32(1)
    loudness = np.sqrt(np.sqrt(smooth))
    frames = _edges(loudness @ _ONES)
    if _only_repeats(loudness[_MARGIN:-_MARGIN], frames):
        return np.empty(0, _LANDMARK)
    landmarks = np.empty(len(frames), _LANDMARK)
    landmarks["frame"] = frames - (_MARGIN - _SMOOTHING // 2)
    is_clear = np.empty(len(frames), bool)
    for first in range(0, len(frames), _LANDMARKS_AT_ONCE):
        some = slice(first, first + _LANDMARKS_AT_ONCE)
        bits, is_clear[some] = _describe(smooth, frames[some])
        landmarks["key"][some] = bits[:, 0]
        landmarks["rest"][some] = bits[:, 1]
    return landmarks[is_clear]


def _describe(smooth: Floats, frames: NDArray[np.intp]) -> tuple[NDArray[np.uint64], NDArray[np.bool_]]:
    """The bits of a landmark at each frame, and whether it is loud enough to survive a codec."""
    # One row for each step, with the bands of all the landmarks side by side, so that each transform is one product.
    patches = smooth.take(_AROUND + frames, axis=0).reshape(_STEPS, -1)
    means = (_MEAN @ patches).reshape(-1, BANDS)
    is_clear = (patches[_STEPS // 2].reshape(-1, BANDS) - _FAINTEST * means) @ _ONES > 0
    patches += (means @ _FLOORS).ravel()
    coefficients = (_OVER_TIME @ np.log(patches, out=patches)).reshape(-1, BANDS) @ _OVER_BANDS
    signs = (coefficients > 0).reshape(_COSINES, -1, BANDS)[_KEPT // BANDS, :, _KEPT % BANDS]
    return np.packbits(signs.T.ravel()).view("<u8").reshape(-1, 2), is_clear


def _edges(loudness: Floats) -> NDArray[np.intp]:
    """The frames, outside the margins, at which the loudness changes faster than at any other within 32 ms."""
    change = np.abs(np.convolve(loudness, _SLOPE, "same"))
    fastest = change
    for reach in (1, 2, 4, 1):
        fastest = np.maximum(fastest[reach:], fastest[:-reach])
    inside = slice(_MARGIN, -_MARGIN)
    is_edge = (change[inside] == fastest[_MARGIN - 4 : 4 - _MARGIN]) & (change[inside] > _LEAST_RISE * loudness[inside])
    return np.flatnonzero(is_edge) + _MARGIN


def _only_repeats(loudness: Floats, edges: NDArray[np.intp]) -> bool:
    """Beeps and throbbing tones rise and fall the same way each time, and so would match unrelated ones."""
    if len(edges) < 4:
        return False
    periods = np.sort(edges[2:] - edges[:-2])
    period = periods[len(periods) // 2]
    after_a_period = (loudness[period:] - loudness[:-period]).ravel()
    after_half = (loudness[period // 2 :] - loudness[: -(period // 2)]).ravel()
    return _mean_square(after_a_period) < _LEAST_NOVELTY * _mean_square(after_half)


def _mean_square(values: Floats) -> float:
    return float(np.einsum("i,i", values, values)) / len(values)


def _cosines(length: int, orders: range) -> NDArray[np.float64]:
    return np.cos(np.outer(orders, np.arange(length) + 0.5) * np.pi / length, dtype=np.float64)


def _transforms() -> tuple[Floats, Floats, NDArray[np.intp]]:
    """The cosines over time and over bands, and which of their products are kept, the smoothest first."""
    taper = np.sqrt(np.sin(np.pi * (np.arange(_STEPS) + 0.5) / _STEPS))
    over_time = _cosines(_STEPS, range(1, _COSINES + 1)) * taper
    over_time -= taper * over_time.sum(axis=1, keepdims=True) / taper.sum()  # so that no band's gain matters
    roughness = np.arange(_COSINES)[:, None] + 2 * np.arange(BANDS)
    kept = np.argsort(roughness.ravel(), kind="stable")[:128]
    return over_time.astype(np.float32), _cosines(BANDS, range(BANDS)).T.astype(np.float32, order="C"), kept


_OVER_TIME, _OVER_BANDS, _KEPT = _transforms()
