"""A spreadsheet's cells as the lines of a CSV file, so that it is read as any other list is."""

import csv
import io
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any

from kencorpus.base.files import read_bytes
from kencorpus.errors import InputError, name_some
from kencorpus.ledgers.split_names import split_of_folders
from kencorpus.sources.tables.headers import FIELDS, match_columns
from kencorpus.sources.tables.rows import AUDIO_NAME

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

_OPENING_ROWS = 50
Sheet = list[list[str]]


def workbook_lines(path: Path) -> list[str]:
    """The one sheet that is a list, or the sheets named for splits, with a `split` column added."""
    sheets = {name: rows for name, rows in _sheets(path).items() if any(map(any, rows))}
    lists = {name: rows for name, rows in sheets.items() if _is_list(rows)} or sheets
    rows = _joined(path, lists) if len(lists) > 1 else next(iter(lists.values()), [])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().split("\n")


def _sheets(path: Path) -> dict[str, Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(read_bytes(path)))
        return {name: _cells(book.get_sheet_by_name(name, load_merged_cells=True)) for name in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a spreadsheet ({error}). Save the list as CSV in UTF-8.") from error


def _cells(sheet: Any) -> Sheet:
    """A cell merged over several rows, as a speaker or a split often is, counts in each."""
    from python_calamine import MergedCellsNotSupported

    rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
    with suppress(MergedCellsNotSupported):
        for (top, column), (bottom, _) in sheet.merged_cell_ranges:
            for row in rows[top + 1 : bottom + 1]:
                row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _text(cell: object) -> str:
    """A spreadsheet holds the speaker 7 as 7.0. A line break in a cell would put the rows' numbers out."""
    if isinstance(cell, timedelta):
        cell = cell.total_seconds()
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return " ".join(str(cell).splitlines())


def _header_place(rows: Sheet) -> int | None:
    places = (place for place, row in enumerate(rows[:_OPENING_ROWS]) if "text" in match_columns(row, FIELDS))
    return next((place for place in places if sum(map(bool, rows[place])) > 1), None)


def _is_list(rows: Sheet) -> bool:
    return _header_place(rows) is not None or any(AUDIO_NAME.search(" ".join(row)) for row in rows[:_OPENING_ROWS])


def _joined(path: Path, sheets: dict[str, Sheet]) -> Sheet:
    tables = {name: rows[_header_place(rows) or 0 :] for name, rows in sheets.items()}
    header = next(iter(tables.values()))[0]
    are_splits = all(split_of_folders([name]) and rows[0] == header for name, rows in tables.items())
    if not are_splits or "split" in match_columns(header, FIELDS):
        raise InputError(
            f"{path} has several sheets: {name_some(sheets)}. Save each that is wanted as CSV in UTF-8, "
            "and name those files."
        )
    return [[*header, "split"], *([*row, name] for name, rows in tables.items() for row in rows[1:] if any(row))]
