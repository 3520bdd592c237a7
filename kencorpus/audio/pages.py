"""Reads a shard's audio straight from its parquet pages.

pyarrow copies each byte four times on its way to a cell. Here a page is read and decompressed, and each cell is a view
of it. This knows only what the usual writers make by default, and raises UnusualPage for anything else.
"""

import os
import zlib
from collections.abc import Iterator
from io import BufferedReader
from typing import Any, NamedTuple

import pyarrow as pa

from kencorpus.audio.file_ranges import borrow_range, read_range
from kencorpus.audio.page_encodings import Cursor, UnusualPage, require
from kencorpus.storage.footers import chunk_span, column_chunks

# From the format's parquet.thrift: encodings, kinds of page, and the fields of a page's header.
_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8
_DATA_V1, _DICTIONARY, _DATA_V2 = 0, 2, 3
_CHECKSUM, _V2_IS_COMPRESSED = 4, 7
_DETAILS = {_DATA_V1: 5, _DICTIONARY: 7, _DATA_V2: 8}

_LONGEST_HEADER = 16 * 1024  # writers leave out statistics of over 4 kB
_UNCOMPRESSED = "UNCOMPRESSED"
_CODECS = (_UNCOMPRESSED, "SNAPPY", "ZSTD", "GZIP", "BROTLI")

Cell = memoryview | None


class _Page(NamedTuple):
    cells: int
    encoding: int
    values: Cursor
    levels: Cursor | None = None
    is_dictionary: bool = False


def column_cells(file: BufferedReader, footer: Any, column: str, row_group: int) -> Iterator[Cell]:
    """Each cell of one column of bytes in one row group, in order."""
    schemas = [schema for schema in map(footer.schema.column, range(footer.num_columns)) if schema.path == column]
    require(len(schemas) == 1)
    [schema], [chunk] = schemas, column_chunks(footer, row_group, column)
    rows_left, full_level = footer.row_group(row_group).num_rows, schema.max_definition_level
    require(chunk.num_values == rows_left)
    require(schema.physical_type == "BYTE_ARRAY" and not schema.max_repetition_level and chunk.compression in _CODECS)
    dictionary: list[memoryview] = []
    for number, page in enumerate(_pages(file, chunk, has_levels=full_level > 0)):
        require(page.cells <= rows_left)
        if page.is_dictionary:
            require(number == 0 and page.encoding in (_PLAIN, _PLAIN_DICTIONARY))
            dictionary = _plain_values(page.values, page.cells)
        else:
            rows_left -= page.cells
            yield from _cells(page, full_level, dictionary)


def _pages(file: BufferedReader, chunk: Any, has_levels: bool) -> Iterator[_Page]:
    start, end = chunk_span(chunk)
    require(0 < start <= end <= file.seek(0, os.SEEK_END))
    while start < end:
        ahead = Cursor(read_range(file, start, min(_LONGEST_HEADER, end - start)))
        header = ahead.struct()
        _, size, stored_size = _first_numbers(header, 3)
        start, codec = start + ahead.position, _codec(header, chunk)
        require(stored_size <= end - start and size <= chunk.total_uncompressed_size)
        # Cells must outlast whatever happens to the file, so only what is about to be decompressed is borrowed.
        fetch = read_range if codec == _UNCOMPRESSED else borrow_range
        yield _page(header, fetch(file, start, stored_size), codec, has_levels)
        start += stored_size


def _codec(header: dict[int, Any], chunk: Any) -> str:
    details = header.get(_DETAILS[_DATA_V2])
    is_exempt = isinstance(details, dict) and details.get(_V2_IS_COMPRESSED) is False
    return _UNCOMPRESSED if is_exempt else str(chunk.compression)


def _page(header: dict[int, Any], stored: memoryview, codec: str, has_levels: bool) -> _Page:
    kind, size = _first_numbers(header, 2)
    require(kind in _DETAILS and header.keys() - {1, 2, 3, _CHECKSUM} == {_DETAILS[kind]})
    details = header[_DETAILS[kind]]
    if _CHECKSUM in header:
        require(header[_CHECKSUM] == (zlib.crc32(stored) ^ 2**31) - 2**31)  # stored as a signed number
    if kind == _DATA_V2:
        return _data_page_v2(details, Cursor(stored), size, codec, has_levels)
    content = _decompressed(stored, size, codec)
    if kind == _DICTIONARY:
        cells, encoding = _first_numbers(details, 2)
        return _Page(cells, encoding, content, is_dictionary=True)
    cells, encoding, level_encoding, _ = _first_numbers(details, 4)
    require(level_encoding == _RLE or not has_levels)
    return _Page(cells, encoding, content, Cursor(content.byte_string()) if has_levels else None)


def _data_page_v2(details: Any, stored: Cursor, size: int, codec: str, has_levels: bool) -> _Page:
    """Here the levels stand before the compressed part, and not inside it."""
    cells, nulls, rows, encoding, levels_size, repetitions_size = _first_numbers(details, 6)
    require(nulls <= cells == rows and not repetitions_size and has_levels == bool(levels_size))
    levels = Cursor(memoryview(bytes(stored.take(levels_size)))) if has_levels else None  # outlasts a borrowed page
    return _Page(cells, encoding, _decompressed(stored.take(stored.left), size - levels_size, codec), levels)


def _first_numbers(struct: Any, count: int) -> list[int]:
    """Each header starts with the fields that it must have, and all of those are sizes, counts or codes."""
    require(isinstance(struct, dict))
    numbers = [struct.get(field) for field in range(1, count + 1)]
    require(all(type(number) is int and number >= 0 for number in numbers))
    return numbers


def _decompressed(stored: memoryview, size: int, codec: str) -> Cursor:
    if codec == _UNCOMPRESSED or not stored:
        require(size == len(stored))
        return Cursor(stored)
    require(size >= 0)
    try:
        return Cursor(memoryview(pa.decompress(stored, size, codec)).cast("B"))
    except (OSError, pa.ArrowInvalid) as error:
        raise UnusualPage from error


def _cells(page: _Page, full_level: int, dictionary: list[memoryview]) -> list[Cell]:
    """A cell whose definition level is not the full one is null, or its struct is, and has no value stored."""
    levels = page.levels.runs(page.cells, full_level.bit_length()) if page.levels else [0] * page.cells
    require(max(levels, default=0) <= full_level)
    present = levels.count(full_level)
    if page.encoding == _PLAIN:
        values = iter(_plain_values(page.values, present))
    else:
        require(page.encoding in (_PLAIN_DICTIONARY, _RLE_DICTIONARY))
        indices = page.values.runs(present, bits=page.values.integer(1))
        require(max(indices, default=-1) < len(dictionary))
        values = (dictionary[index] for index in indices)
    return [next(values) if level == full_level else None for level in levels]


def _plain_values(content: Cursor, count: int) -> list[memoryview]:
    values = [content.byte_string() for _ in range(count)]
    require(not content.left)
    return values
