"""Lets pyarrow read a parquet shard on the hub, with one request for each row group and nothing written to disk.

pyarrow asks for 64 kB at a time, and reads the small columns one by one across all row groups. So the footer is used to
divide the file: each chunk of audio is streamed, and what lies between two of them is fetched whole and kept.
"""

import io
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import pyarrow.parquet as pq

from kencorpus.storage.footers import chunk_span, column_chunks
from kencorpus.storage.hub_files import HubFile, stream_range

Span = tuple[int, int]

_LARGEST_CHUNK_KEPT = 8 * 1024**2


@contextmanager
def opened(location: str) -> Iterator[tuple["_Reader", Any]]:
    """A shard as a file for pyarrow, and its footer."""
    file = HubFile.at(location)
    footer, streamed = _layout(file)
    with _Reader(file, streamed) as reader:
        yield reader, footer


@lru_cache(maxsize=512)
def _layout(file: HubFile) -> tuple[Any, list[Span]]:
    with _Reader(file, None) as reader:
        footer = pq.read_metadata(reader)
    return footer, _streamed_spans(footer)


def _streamed_spans(footer: Any) -> list[Span]:
    """The chunks of the largest column, and any other that is too large to keep."""
    groups = [column_chunks(footer, index) for index in range(footer.num_row_groups)]
    columns = [list(map(chunk_span, chunks)) for chunks in zip(*groups, strict=True)]
    largest = max(columns, key=lambda spans: sum(end - start for start, end in spans), default=[])
    large = [(start, end) for spans in columns for start, end in spans if end - start > _LARGEST_CHUNK_KEPT]
    return sorted({*largest, *large})


class _Reader(io.RawIOBase):
    """With no `streamed` spans known, each read is a request of its own."""

    def __init__(self, file: HubFile, streamed: Sequence[Span] | None) -> None:
        self._file, self._position = file, 0
        self._streamed = {start for start, end in streamed or () if start < end}
        edges = {0, file.size, *(edge for span in streamed or () for edge in span)}
        self._edges = None if streamed is None else sorted(edge for edge in edges if 0 <= edge <= file.size)
        self._kept: dict[int, bytes] = {}
        self._stream: Generator[bytes, None, None] | None = None
        self._block, self._block_start = b"", 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        end = self._file.size if size < 0 else min(self._position + size, self._file.size)
        output = io.BytesIO()
        while self._position < end:
            self._position += output.write(self._ahead(end)[: end - self._position])
        return output.getvalue()

    def _ahead(self, wanted_end: int) -> memoryview:
        """Some bytes from the current position on."""
        if self._edges is None:
            return memoryview(b"".join(stream_range(self._file, self._position, wanted_end)))
        index = bisect_right(self._edges, self._position)
        start, end = self._edges[index - 1 : index + 1]
        if start in self._streamed:
            return self._next_streamed(end)
        if start not in self._kept:
            self._kept[start] = b"".join(stream_range(self._file, start, end))
        return memoryview(self._kept[start])[self._position - start :]

    def _next_streamed(self, end: int) -> memoryview:
        offset = self._position - self._block_start
        if 0 <= offset < len(self._block):
            return memoryview(self._block)[offset:]
        if self._stream is None or offset != len(self._block):
            self._close_stream()
            self._stream = stream_range(self._file, self._position, end)
        self._block, self._block_start = next(self._stream), self._position
        if self._position + len(self._block) == end:
            next(self._stream, None)  # only a reply read to its end leaves the connection fit for reuse
            self._stream = None
        return memoryview(self._block)

    def _close_stream(self) -> None:
        if self._stream:
            self._stream.close()

    def close(self) -> None:
        self._close_stream()
        super().close()
