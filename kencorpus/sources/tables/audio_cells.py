"""Finds the column of a frame that holds audio itself, as bytes or samples, and gives each cell as a file's bytes."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from kencorpus.audio.held import Content
from kencorpus.audio.payloads import NOT_AUDIO, arrow_samples, file_payload, file_version, part_of, samples_as_wav
from kencorpus.errors import InputError
from kencorpus.normalizers.containers import is_missing
from kencorpus.sources.tables.frames import Frame
from kencorpus.sources.tables.headers import FIELDS, match_columns
from kencorpus.sources.tables.parquet_columns import refuse_unknown_scale

_RATES = ("sampling_rate", "sample_rate", "sr")
# A list of numbers under any other name may be tokens or an embedding.
_SAMPLES = (*FIELDS["audio"], "array", "audio_array", "speech", "samples", "waveform")
_LONGEST_PATH = 1000
_CELLS_LOOKED_AT = 20
_PROBES = 16
_PROBE_BYTES = 4096

_Kind = Literal["bytes", "samples", "bare samples", "path"]


@dataclass(frozen=True)
class AudioCells:
    """A cell is bytes, base64, samples, a path, or a dict of `bytes` and `path` or of `array` and `sampling_rate`."""

    name: str
    cells: Any
    rates: Any = None  # the column that has the sampling rates, if there is one

    def content(self, row: int) -> Content | None:
        """The bytes of an audio file, or None if the cell has only a path or nothing."""
        cell = _plain(self.cells[row])
        kind = _kind(cell)
        if kind == "bytes":
            value = cell["bytes"] if isinstance(cell, Mapping) else cell
            return value.encode(errors="replace") if isinstance(value, str) else memoryview(value).cast("B")
        if kind not in ("samples", "bare samples"):
            return None
        samples, rate = (cell["array"], _rate_in(cell)) if isinstance(cell, Mapping) else (cell, None)
        if is_missing(rate) and self.rates is not None:
            rate = _plain(self.rates[row])
        return _as_wav(samples, rate, self.name)

    def paths(self) -> list[str | None]:
        """The path that each cell gives, in the order of the column."""
        if isinstance(self.cells, list):
            return list(map(_path_in, self.cells))
        return list(_part(self.cells, "path").to_pylist()) if _has(self.cells, "path") else [None] * len(self.cells)

    def places_in(self, files: Sequence[str]) -> list[str | None]:
        """For each cell whose bytes are mapped from one of these files, their location in it."""
        column = _part(self.cells, "bytes") if _has(self.cells, "bytes") else self.cells
        if not files or column.type not in (pa.binary(), pa.large_binary()):
            return [None] * len(self.cells)
        file_of: dict[int, str | None] = {}
        return [place for chunk in column.chunks for place in _places(chunk, files, file_of)]


def find_audio(frame: Frame, named: str | None) -> AudioCells | None:
    """The column that has audio inside. None if the frame only names files."""
    rates = match_columns(list(frame.columns), {"rate": _RATES}).get("rate")
    for name in sorted(frame.columns, key=lambda name: name != "audio"):
        if named and name != named:
            continue
        cells = frame.columns[name]
        is_meant = name == named or bool(match_columns([name], {"audio": _SAMPLES}))
        some = _some_cells(cells, is_meant)
        kinds = set(map(_kind, some))
        if any(type(cell).__name__ == "AudioDecoder" for cell in some):
            raise InputError(
                f"The column {name!r} holds AudioDecoder objects, which cannot be read. "
                "Pass the dataset itself, or a part of it made with dataset.select(...)."
            )
        if "bare samples" in kinds and is_meant and not rates:
            raise InputError(
                f"The column {name!r} holds audio samples, but the table does not give their sampling rate. Add a "
                "column called sampling_rate, or make each cell a dict with the keys array and sampling_rate."
            )
        if kinds & {"bytes", "samples"} or ("bare samples" in kinds and is_meant):
            return AudioCells(name, cells, frame.columns[rates] if rates else None)
    return None


def path_columns(frame: Frame) -> dict[str, Any]:
    """The columns whose cells are dicts with a `path`, as columns of paths."""
    found = {}
    for name, cells in frame.columns.items():
        if isinstance(cells, list):
            if any(isinstance(cell, Mapping) and "path" in cell for cell in cells):
                found[name] = list(map(_path_in, cells))
        elif _has(cells, "path"):
            found[name] = _part(cells, "path")
    return found


def _some_cells(cells: Any, may_be_audio: bool) -> list[Any]:
    """Enough cells to tell what a column holds, even if only its last rows have audio."""
    if isinstance(cells, list):
        filled = (cell for cell in cells if not isinstance(cell, str) or (may_be_audio and len(cell) > _LONGEST_PATH))
        return list(
            islice((cell for cell in filled if not is_missing(cell) and _kind(cell) != "path"), _CELLS_LOOKED_AT)
        )
    content = _part(cells, "bytes") if _has(cells, "bytes") else cells
    rows = np.flatnonzero(content.is_valid().to_numpy(zero_copy_only=False))[:_CELLS_LOOKED_AT]
    found = [_plain(cells[row]) for row in rows]
    return [cell for cell in found if may_be_audio or not isinstance(cell, str)]


def _kind(cell: Any) -> _Kind | None:
    if isinstance(cell, Mapping):
        if not is_missing(cell.get("bytes")):
            return "bytes"
        return "path" if is_missing(cell.get("array")) else "samples" if set(_RATES) & set(cell) else "bare samples"
    if isinstance(cell, str | os.PathLike):
        return "bytes" if isinstance(cell, str) and len(cell) > _LONGEST_PATH else "path"
    if isinstance(cell, bytes | bytearray | memoryview):
        return "bytes"
    is_array = isinstance(cell, list | tuple | pa.ListScalar) or np.ndim(cell) > 0
    return "bare samples" if is_array else None


def _plain(cell: Any) -> Any:
    """An Arrow cell as a Python value. Its lists stay as they are, since they may have millions of samples."""
    if not isinstance(cell, pa.Scalar):
        return cell
    if isinstance(cell, pa.ExtensionScalar):
        return _plain(cell.value)
    if cell.is_valid and isinstance(cell, pa.StructScalar):
        return {name: _plain(cell[name]) for name in cell}
    return cell if cell.is_valid and isinstance(cell, pa.ListScalar) else cell.as_py()


def _rate_in(cell: Mapping[str, Any]) -> Any:
    return next((cell[name] for name in _RATES if name in cell), None)


def _path_in(cell: Any) -> str | None:
    path: Any = cell.get("path") if isinstance(cell, Mapping) else cell
    return os.fspath(path) if _kind(path) == "path" else None


def _as_wav(samples: Any, rate: Any, column: str) -> Content | None:
    try:
        frames = arrow_samples(samples) if isinstance(samples, pa.Scalar) else np.asarray(samples)
        # pandas keeps a list for each channel as an array of arrays.
        frames = np.stack(list(frames)) if frames.dtype == object and frames.size else frames
        rate = float(rate)
    except (ValueError, TypeError):
        return NOT_AUDIO
    refuse_unknown_scale(frames.dtype.name, column)
    if not frames.size:
        return None
    return samples_as_wav(frames, rate) if frames.dtype.kind in "if" and frames.ndim in (1, 2) else NOT_AUDIO


def _has(cells: Any, part: str) -> bool:
    return isinstance(cells, pa.ChunkedArray) and pa.types.is_struct(cells.type) and part in cells.type.names


def _part(cells: Any, part: str) -> Any:
    return cells.flatten()[cells.type.names.index(part)]


def _places(chunk: Any, files: Sequence[str], file_of: dict[int, str | None]) -> Iterator[str | None]:
    """Arrow files are not compressed, so each cell is a run of a file's bytes. `file_of` is by mapped address."""
    _, offsets, data = chunk.buffers()
    whole = data
    while whole is not None and whole.parent is not None:
        whole = whole.parent
    if whole is not None and whole.address not in file_of:
        matching = [file for file in set(files) if _is_mapped_from(whole, file)]
        file_of[whole.address] = matching[0] if len(matching) == 1 else None
    if whole is None or not len(chunk) or not (file := file_of[whole.address]):
        yield from [None] * len(chunk)
        return
    bounds = np.frombuffer(offsets, np.int32 if chunk.type == pa.binary() else np.int64)
    bounds = bounds[chunk.offset : chunk.offset + len(chunk) + 1].astype(np.int64) + (data.address - whole.address)
    for start, size, is_valid in zip(
        bounds.tolist(), np.diff(bounds).tolist(), chunk.is_valid().to_pylist(), strict=False
    ):
        yield part_of(file, start, size) if is_valid and size else None


def _is_mapped_from(mapped: Any, file: str) -> bool:
    if (file_version(file) or (0,))[0] != mapped.size:
        return False
    step = max(mapped.size // _PROBES, 1)
    return all(
        file_payload(part_of(file, start, _PROBE_BYTES)) == mapped[start : start + _PROBE_BYTES].to_pybytes()
        for start in range(0, mapped.size, step)
    )
