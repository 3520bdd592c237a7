"""Fetches the bytes that a locator points at: a whole file, or cells of a parquet shard on disk or on the hub."""

import mmap
import os
import re
import sys
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from kencorpus.audio import held, wav
from kencorpus.audio.sound import SAMPLE_RATES
from kencorpus.errors import InputError

Payload = bytes | memoryview | None

# Larger files are mapped, so that refusing one for its length does not read it.
_LARGEST_READ_WHOLE = 32 * 1024**2
_PART = "#bytes="
NOT_AUDIO = b"\0"  # no decoder knows this, so its row is a decode_error


class UnreadableFile(InputError):
    """A whole shard or file cannot be read, so its rows are not known."""


def _is_on_hub(location: str) -> bool:
    return location.startswith("hf://")


def part_of(file: str, start: int, size: int) -> str:
    """The location of some of a local file's bytes, such as a member of a tar."""
    return f"{file}{_PART}{start}+{size}"


def _file_and_part(location: str) -> tuple[str, tuple[int, int] | None]:
    if _PART not in location or not (match := re.fullmatch(rf"(.+){_PART}(\d+)\+(\d+)", location, re.DOTALL)):
        return location, None
    return match[1], (int(match[2]), int(match[3]))


def file_version(location: str) -> tuple[int, str] | None:
    """A file's size and a string that names it and changes whenever its content does, or None if it is not there."""
    if _is_on_hub(location):
        from kencorpus.base.hub import HubFile

        # With no commit in the string, a new commit costs only the shards that it changed.
        file = HubFile.at(location)
        return file.size, f"hf:{file.content_hash}"
    if held.is_held(location):
        size = held.held_size(location)
        return None if size is None else (size, location)
    path, part = _file_and_part(location)
    try:
        status = os.stat(path)  # noqa: PTH116 - called for every clip, and Path costs more than the call
    except (OSError, ValueError):
        return None
    # A copy can restore the modification time, but not the change time.
    return part[1] if part else status.st_size, f"{location}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def file_payload(location: str) -> Payload:
    if held.is_held(location):
        if content := held.held_content(location):
            return content
        raise UnreadableFile(
            "The audio was in a table in memory, and that table was deleted or has changed. Scan it again."
        )
    path, part = _file_and_part(location)
    try:
        with Path(path).open("rb") as file:
            if part:
                file.seek(part[0])
                return file.read(part[1])
            if os.fstat(file.fileno()).st_size <= _LARGEST_READ_WHOLE:
                return file.read()
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    except OSError as error:
        raise UnreadableFile(
            f"Cannot read {location}: {error.strerror}. Check the path and its permissions."
        ) from error


def release_pages(payload: memoryview) -> None:
    """Give back the memory of a mapped file. Its bytes are read again if they are needed."""
    if isinstance(payload.obj, mmap.mmap) and sys.platform != "win32":
        payload.obj.madvise(mmap.MADV_DONTNEED)


@contextmanager
def open_shard(location: str) -> Iterator[Any]:
    """A pyarrow ParquetFile that streams. Any failure to read it, then or later, becomes UnreadableFile."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with _shard_source(location) as (source, footer):
            # With pre-buffering or no buffer size, pyarrow would hold a whole column chunk in memory.
            streaming = {"pre_buffer": False, "buffer_size": 1 << 16, "page_checksum_verification": True}
            with pq.ParquetFile(source, metadata=footer, **streaming) as shard:
                yield shard
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UnreadableFile(_why_unreadable(location, error)) from error


def _shard_source(location: str) -> AbstractContextManager[tuple[Any, Any]]:
    """What pyarrow should open, and the shard's footer if that is already known."""
    if not _is_on_hub(location):
        return nullcontext((location, None))
    from kencorpus.base.hub import opened

    return opened(location)


def _why_unreadable(location: str, error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0][:200].rstrip(".")
    if _is_on_hub(location):
        address = location.rpartition("#")[0]
        return f"{address} is damaged on the hub ({cause}). Tell its owner, or name another revision or folder."
    version = file_version(location)
    if version and version[0] < 1024 and b"git-lfs" in bytes(file_payload(location) or b""):
        return f"{location} is a Git LFS pointer, not a shard. Run `git lfs pull` to fetch it."
    return f"{location} is cut short or damaged ({cause}). Download it again, or move it out of the source."


def shard_payloads(shard: Any, column: str, row_group: int, rows: Collection[int]) -> Iterator[tuple[int, Payload]]:
    """The payloads of some rows of one row group, in order."""
    if row_group >= shard.num_row_groups:
        raise OSError(f"it has no row group {row_group}")
    last = max(rows)
    batches = shard.iter_batches(batch_size=1, row_groups=[row_group], columns=[column], use_threads=False)
    for row, batch in enumerate(batches):
        if not batch.num_columns:
            raise OSError(f"it has no column {column}")
        if row in rows:
            yield row, _cell_payload(batch.column(0)[0])
        if row == last:
            return
    raise OSError(f"row group {row_group} ends before row {last}")


def _cell_payload(cell: Any) -> Payload:
    import pyarrow as pa

    if not cell.is_valid:
        return None
    if not pa.types.is_struct(cell.type):
        return memoryview(cell.as_buffer())
    if "bytes" in cell:
        return _cell_payload(cell["bytes"])
    return _list_as_wav(cell["array"], cell["sampling_rate"].as_py())


def _list_as_wav(array: Any, rate: Any) -> Payload:
    """Hugging Face copies made after decoding hold a list of samples, or one for each channel, and a rate."""
    if not array.is_valid or not len(array):
        return None
    try:
        return samples_as_wav(arrow_samples(array), rate)
    except ValueError:
        return NOT_AUDIO


def arrow_samples(array: Any) -> Any:
    """An Arrow list of samples, or of lists of them, as a NumPy array. Raises ValueError if the lists do not match."""
    values = array.values
    if not hasattr(values.type, "value_type"):
        return values.to_numpy(zero_copy_only=False)
    if values.null_count or len(values.value_lengths().unique()) != 1:
        raise ValueError("The channels differ in length.")
    return values.flatten().to_numpy(zero_copy_only=False).reshape(len(values), -1)


def samples_as_wav(frames: Any, rate: Any) -> bytes:
    """Integers are on the 16-bit scale. Of two axes, the shorter one is the channels."""
    if not isinstance(rate, int | float) or rate % 1 or int(rate) not in SAMPLE_RATES:
        return NOT_AUDIO
    frames = np.atleast_2d(frames)
    frames = frames.T if len(frames) < frames.shape[1] else frames
    samples: bytes = (frames if frames.dtype.kind == "f" else frames / 32768).astype("<f4", copy=False).tobytes()
    return wav.header(len(samples), int(rate), channels=frames.shape[1], encoding=wav.FLOAT, bits=32) + samples
