"""Large ranges of a local file, fetched with as little copying and fresh memory as is safe."""

import mmap
import sys
from contextlib import suppress
from io import BufferedReader

import pyarrow as pa

_MADV_POPULATE_READ = 22  # Linux 5.14 and later; Python has no name for it


def read_range(file: BufferedReader, start: int, size: int) -> memoryview:
    # Arrow's allocator hands back the last range's memory, where Python's would ask the system for fresh.
    content = memoryview(pa.allocate_buffer(size)).cast("B")
    file.seek(start)
    if file.readinto(content) != size:
        raise OSError(f"it ends before byte {start + size:,}")
    return content


def borrow_range(file: BufferedReader, start: int, size: int) -> memoryview:
    """The range with no copy, where that can be had. Use it at once and let it go.

    Touching a mapped page that the disk cannot deliver kills the process. So a range is mapped only if the system
    can first bring all of it in, and otherwise `read_range` finds the cause.
    """
    if sys.platform == "linux" and size:
        lead = start % mmap.ALLOCATIONGRANULARITY
        with suppress(OSError, ValueError):
            mapping = mmap.mmap(file.fileno(), size + lead, offset=start - lead, access=mmap.ACCESS_READ)
            mapping.madvise(_MADV_POPULATE_READ)
            return memoryview(mapping)[lead:]
    return read_range(file, start, size)
