"""What a parquet footer says about its column chunks."""

import io
from contextlib import suppress
from typing import Any

import pyarrow.parquet as pq


def column_chunks(footer: Any, row_group: int, column: str | None = None) -> list[Any]:
    """The chunks of one row group, or those of one column of it. Raises as a read would if the footer is damaged.

    Asked directly for a damaged chunk, pyarrow 27 aborts the process. Its reader raises instead, so that goes first,
    and is stopped when it reaches for the data.
    """
    with suppress(_ReachedData), pq.ParquetFile(_NoData(), metadata=footer, pre_buffer=False, buffer_size=1) as trial:
        next(trial.iter_batches(1, [row_group], None if column is None else [column], use_threads=False), None)
    places = (place for place in range(footer.num_columns) if column in (None, footer.schema.column(place).path))
    return [footer.row_group(row_group).column(place) for place in places]


def chunk_span(chunk: Any) -> tuple[int, int]:
    """Where a column chunk starts and ends in its file."""
    start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
    return start, start + chunk.total_compressed_size


class _ReachedData(Exception):
    pass


class _NoData(io.RawIOBase):
    """Stands for a file large enough for any footer."""

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return 2**62

    def read(self, size: int = -1, /) -> bytes:
        raise _ReachedData
