"""Reads a spreadsheet as the lines of a CSV file, with its cells as the user sees them."""

import csv
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from kencorpus.base.files import read_bytes
from kencorpus.errors import InputError, name_some
from kencorpus.ledgers.split_names import split_of_folders
from kencorpus.sources.tables.headers import FIELDS, match_columns
from kencorpus.sources.tables.parsing import AUDIO_NAME, LINES_BEFORE_HEADER

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_Sheet = list[list[str]]
# A format such as `000` or `"S"000`, which shows the number 7 as 007 or S007.
_ID_FORMAT = re.compile(r'(?P<prefix>(?:"[^"]*"|\\.)*)(?P<zeros>0+)')

# Calamine holds every cell from A1 to the last one with a value, so one stray cell can cost several GB.
_MOST_EMPTY_CELLS = 2_000_000
_LEAST_SHARE_FILLED = 0.05
_FILLED_XLSX_CELL = re.compile(rb'<(?:\w+:)?c\s[^<>]*?\br="([A-Z]{1,3})(\d+)"[^<>]*(?<!/)><(?!/)')
_ODS_ROW_OR_CELL = re.compile(rb"<table:(table|table-row|table-cell|covered-table-cell)(\s[^<>]*)?/?>")
_ODS_REPEATS = re.compile(rb'-repeated="(\d+)"')


def workbook_lines(path: Path) -> list[str]:
    """A spreadsheet as CSV lines: the one sheet that is a list, or the sheets named for splits, joined."""
    sheets = {name: rows for name, rows in _sheets(path).items() if any(map(any, rows))}
    lists = {name: rows for name, rows in sheets.items() if _is_list(rows)} or sheets
    rows = _joined_sheets(path, lists) if len(lists) > 1 else next(iter(lists.values()), [])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().split("\n")


def _sheets(path: Path) -> dict[str, _Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        content = read_bytes(path)
        for filled, rows, columns in _extents(content):
            _refuse_stray_cells(path, filled, rows, columns)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=True) for name in book.sheet_names}
        formats = _id_formats(content)
        return {name: _sheet_rows(sheet, formats.get(name, {})) for name, sheet in sheets.items()}
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a spreadsheet ({error}). Save the list as CSV in UTF-8.") from error


def _extents(content: bytes) -> Iterator[tuple[int, int, int]]:
    """For each sheet of an .xlsx or .ods file: its number of filled cells, and their last row and last column."""
    with suppress(zipfile.BadZipFile, zlib.error), zipfile.ZipFile(io.BytesIO(content)) as book:
        for name in book.namelist():
            if name == "content.xml":
                yield from _ods_extents(book.read(name))
            elif name.startswith("xl/worksheets/") and (cells := _FILLED_XLSX_CELL.findall(book.read(name))):
                last = max((letters for letters, _ in cells), key=lambda letters: (len(letters), letters))
                yield len(cells), max(int(row) for _, row in cells), _cell_place(f"{last.decode()}1")[1] + 1


def _ods_extents(content: bytes) -> Iterator[tuple[int, int, int]]:
    filled = row = column = last_row = last_column = 0
    for found in _ODS_ROW_OR_CELL.finditer(content):
        attributes = found[2] or b""
        count = int(repeats[1]) if (repeats := _ODS_REPEATS.search(attributes)) else 1
        if found[1] == b"table":
            yield filled, last_row, last_column
            filled = row = last_row = last_column = 0
        elif found[1] == b"table-row":
            row += count
            column = 0
        else:
            column += count
            if b"value-type" in attributes:
                filled += 1
                last_row = row
                last_column = max(last_column, column)
    yield filled, last_row, last_column


def _refuse_stray_cells(path: Path, filled: int, rows: int, columns: int) -> None:
    if rows * columns - filled > _MOST_EMPTY_CELLS and filled < _LEAST_SHARE_FILLED * rows * columns:
        raise InputError(
            f"{path} has a sheet whose cells reach row {rows:,} and column {columns:,}, though only {filled:,} are "
            "filled. Press Ctrl+End to find the last cell and delete it, or copy the list to a new file."
        )


def _id_formats(content: bytes) -> dict[str, dict[tuple[int, int], re.Match[str]]]:
    """For each sheet of an .xlsx file, the cells that have an `_ID_FORMAT`. Calamine gives only their numbers."""
    sheets: dict[str, dict[tuple[int, int], re.Match[str]]] = {}
    with suppress(zipfile.BadZipFile, KeyError, ElementTree.ParseError), zipfile.ZipFile(io.BytesIO(content)) as book:

        def elements(part: str, path: str) -> list[dict[str, str]]:
            return [each.attrib for each in ElementTree.fromstring(book.read(f"xl/{part}")).iterfind(path)]

        codes = {each["numFmtId"]: each["formatCode"] for each in elements("styles.xml", "{*}numFmts/*")}
        used = [codes.get(each.get("numFmtId", ""), "") for each in elements("styles.xml", "{*}cellXfs/*")]
        styles = {str(place): found for place, code in enumerate(used) if (found := _ID_FORMAT.fullmatch(code))}
        parts = {each["Id"]: each["Target"].removeprefix("/xl/") for each in elements("_rels/workbook.xml.rels", "*")}
        for sheet in elements("workbook.xml", "{*}sheets/*") if styles else ():
            part = next(parts[value] for key, value in sheet.items() if key.endswith("}id"))
            cells = [cell for cell in elements(part, "{*}sheetData/*/*") if cell.get("s") in styles]
            sheets[sheet["name"]] = {_cell_place(cell["r"]): styles[cell["s"]] for cell in cells}
    return sheets


def _cell_place(name: str) -> tuple[int, int]:
    """
    >>> _cell_place("AB3")
    (2, 27)
    """
    letters = name.rstrip("0123456789")
    column = sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters)))
    return int(name[len(letters) :]) - 1, column - 1


def _sheet_rows(sheet: Any, formats: dict[tuple[int, int], re.Match[str]]) -> _Sheet:
    """A cell that is merged over several rows, as a speaker or a split often is, is copied to each."""
    from python_calamine import MergedCellsNotSupported

    rows = [
        [_cell_text(cell, formats.get((top, left))) for left, cell in enumerate(row)]
        for top, row in enumerate(sheet.to_python(skip_empty_area=False))
    ]
    with suppress(MergedCellsNotSupported):
        for (top, column), (bottom, _) in sheet.merged_cell_ranges:
            for row in rows[top + 1 : bottom + 1]:
                row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _cell_text(cell: object, format: re.Match[str] | None) -> str:
    """A spreadsheet stores the speaker 7 as 7.0. A line break in a cell would shift the rows' numbers."""
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    if format and isinstance(cell, int):
        return re.sub(r'["\\]', "", format["prefix"]) + str(cell).zfill(len(format["zeros"]))
    return " ".join(str(cell).splitlines())


def _is_list(rows: _Sheet) -> bool:
    return _header_place(rows) is not None or any(
        AUDIO_NAME.search(" ".join(row)) for row in rows[:LINES_BEFORE_HEADER]
    )


def _header_place(rows: _Sheet) -> int | None:
    places = (place for place, row in enumerate(rows[:LINES_BEFORE_HEADER]) if "text" in match_columns(row, FIELDS))
    return next((place for place in places if sum(map(bool, rows[place])) > 1), None)


def _joined_sheets(path: Path, sheets: dict[str, _Sheet]) -> _Sheet:
    tables = {name: rows[_header_place(rows) or 0 :] for name, rows in sheets.items()}
    header = next(iter(tables.values()))[0]
    are_splits = all(split_of_folders([name]) and rows[0] == header for name, rows in tables.items())
    if not are_splits or "split" in match_columns(header, FIELDS):
        raise InputError(
            f"{path} has several sheets: {name_some(sheets)}. Save each sheet that you need as CSV in UTF-8, "
            "and name those files as the source."
        )
    return [[*header, "split"], *([*row, name] for name, rows in tables.items() for row in rows[1:] if any(row))]
