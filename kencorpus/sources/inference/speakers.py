"""Recognises a speaker whose id a spreadsheet changed in one list, as it changes `007` to `7` and `MAR1` to `1-Mar`."""

import re
from collections import defaultdict
from collections.abc import Collection
from decimal import Decimal
from itertools import combinations

import polars as pl

from kencorpus.errors import InputError, name_some
from kencorpus.sources.tables.workbooks import WORKBOOK_SUFFIXES

_SAVED_BY_SPREADSHEETS = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
_NUMBER = re.compile(r"\+?\d{1,40}([.,]\d+)?(e\+?\d{1,3})?", re.IGNORECASE | re.ASCII)
_SAVED_NUMBER = re.compile(r"[1-9]\d*([.,](\d*[1-9]|00?))?|0|\d([.,]\d+)?e\+\d+", re.IGNORECASE)
_DIGITS_KEPT = 15
_LONGEST_PADDED_ID = 20
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?:{'|'.join(_MONTHS)}|march|april|june|july|sept)"
_LIKE_A_DATE = re.compile(rf"(?i)\d\d?[-/]\d\d?|{_MONTH}[-/ ]?\d\d?|\d\d?[-/ ]?{_MONTH}")
_SAVED_DATE = re.compile(rf"(?i)\d{{1,4}}([-/.])\d\d?\1\d{{2,4}}( 00:00:00)?|\d\d?-{_MONTH}|{_MONTH}-\d\d")


def with_restored_speakers(rows: pl.DataFrame) -> pl.DataFrame:
    """Give such a speaker the id that the other lists have. Two ids that share a list are always two people."""
    pairs = rows.select("speaker", "source_file").filter(pl.col("speaker").str.contains(r"\d")).drop_nulls().unique()
    lists: dict[str, set[str]] = defaultdict(set)
    for speaker, file in pairs.iter_rows() if pairs["source_file"].n_unique() > 1 else ():
        lists[speaker].add(file)
    saved = {name: keys for name in lists if (keys := _saved_keys(name))}
    precisions = {key[0] for keys in saved.values() for key in keys}
    originals = defaultdict(set)
    for name in lists:
        for key in _original_keys(name, precisions):
            originals[key].add(name)
    restored: dict[str, str] = {}
    # Of `1E+05` and `100000`, the first is the changed one.
    for name in sorted(saved, key=lambda name: ("+" not in name, name.isdigit(), name)):
        if not all(file.lower().endswith(_SAVED_BY_SPREADSHEETS) for file in lists[name]):
            continue
        alike = set().union(*(originals[key] for key in saved[name])) - restored.keys()
        others = sorted(other for other in alike if lists[other].isdisjoint(lists[name]))
        if len(others) > 1:
            raise InputError(
                f"The speaker {name} in {name_some(sorted(lists[name]), 3)} may be {name_some(others, 3)} of another "
                "list, because spreadsheets change such ids. Write the id exactly as it is in the other list, in a "
                "cell that is formatted as text. If this is a different person, put a letter before the id."
            )
        if others:
            restored = {old: others[0] if new == name else new for old, new in restored.items()} | {name: others[0]}
    return rows.with_columns(pl.col("speaker").replace(restored)) if restored else rows


def zero_spellings(name: str) -> list[str]:
    """What a numeric id was before a spreadsheet dropped its zeros, or else what it is afterwards.

    >>> zero_spellings("7")[:2], zero_spellings("007"), zero_spellings("s7")
    (['07', '007'], ['7'], [])
    """
    if not (name.isascii() and name.isdigit()):
        return []
    plain = name.lstrip("0") or "0"
    return [name.zfill(width) for width in range(len(name) + 1, _LONGEST_PADDED_ID + 1)] if plain == name else [plain]


def _saved_keys(name: str) -> set[tuple[int, object]]:
    """What is left of an id that looks saved by a spreadsheet: a count of digits and a number, or 0 and a date."""
    if _SAVED_DATE.fullmatch(name):
        return {(0, pair) for pair in combinations(_date_parts(name.removesuffix(" 00:00:00")), 2)}
    if not (_SAVED_NUMBER.fullmatch(name) and _NUMBER.fullmatch(name)):
        return set()
    number = Decimal(name.replace(",", "."))
    # `1.23457E+11` was rounded, and `1E+05` was not.
    digits = len(number.as_tuple().digits)
    kept = digits if "+" in name and digits > 2 else _DIGITS_KEPT
    is_exact = "+" not in name and digits > _DIGITS_KEPT and name[_DIGITS_KEPT:].strip("0")
    return set() if is_exact else {(kept, number)}


def _original_keys(name: str, precisions: Collection[int]) -> set[tuple[int, object]]:
    """Each thing that a spreadsheet could make of an id."""
    if _LIKE_A_DATE.fullmatch(name):
        return {(0, _date_parts(name))}
    if not _NUMBER.fullmatch(name):
        return set()
    number = Decimal(name.replace(",", "."))
    keys: set[tuple[int, object]] = {(kept, Decimal(f"{number:.{kept - 1}E}")) for kept in precisions if kept}
    if name.isdigit() and len(name) > _DIGITS_KEPT:
        keys.add((_DIGITS_KEPT, Decimal(name[:_DIGITS_KEPT].ljust(len(name), "0"))))
    return keys


def _date_parts(name: str) -> tuple[int, ...]:
    """Sorted, because the order of day and month depends on the country."""
    parts = re.findall(r"\d+|[a-z]+", name.lower())
    return tuple(sorted(int(part) % 100 if part.isdigit() else _MONTHS.index(part[:3]) + 1 for part in parts))
