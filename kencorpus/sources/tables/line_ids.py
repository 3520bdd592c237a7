"""Tells whether the lines of a text file carry ids, as in Kaldi's `text`, so that no id is taken for a word."""

from pathlib import Path

import polars as pl

from kencorpus.errors import InputError
from kencorpus.sources.tables.parsing import AUDIO_NAME

AUDIO_FILE = f"(?i){AUDIO_NAME.pattern}$"

_ID_FIRST = r"^\s*(?<id>[^\s|,;]*)(?<separator>[|,;]|\s*)(?<text>.*)$"
_FESTIVAL = r'^\s*\(\s*(?<id>\S+)\s+"(?<text>.*)"\s*\)\s*$'
_ID_AND_COLON = r"^\s*(?<id>[^\s:]+):(?<text>\D.*|)$"
_ID_LIKE = rf"\pL.*\d|\d.*\pL|_|{AUDIO_FILE}"
_FEWEST_NUMBERED_LINES = 10


def leading_id_pattern(path: Path, lines: pl.Series, known_ids: pl.Series | None = None) -> str | None:
    """A pattern with the groups `id` and `text`, if these lines start with ids. None of them may be blank.

    `known_ids`, from another file of the same clips, help to recognize them.
    """
    if split_lines(lines, _FESTIVAL) is not None:
        return _FESTIVAL
    if (table := split_lines(lines, _ID_AND_COLON)) is not None and are_ids(table["id"]):
        return _ID_AND_COLON
    if (table := split_lines(lines, _ID_FIRST)) is None:
        return None
    is_known = known_ids is not None and most(table["id"].is_in(known_ids.implode())) and _are_distinctive(known_ids)
    if not (is_known or are_ids(table["id"]) or _is_numbered(table) or _is_two_columns(table)):
        return None
    _refuse_further_columns(path, table)
    return _ID_FIRST


def split_lines(lines: pl.Series, pattern: str) -> pl.DataFrame | None:
    """The pattern's groups, if every line has them."""
    if lines.is_empty() or not lines.str.contains(pattern).all():
        return None
    return lines.str.extract_groups(pattern).struct.unnest()


def most(holds: pl.Series) -> bool:
    return holds.sum() > len(holds) / 2


def are_ids(ids: pl.Series) -> bool:
    return len(ids) > 1 and most(ids.is_first_distinct() & ids.str.contains(_ID_LIKE))


def _are_distinctive(ids: pl.Series) -> bool:
    """False for a few ids such as `a` or `7`, with which sentences could start by chance."""
    return len(ids) >= _FEWEST_NUMBERED_LINES or most(ids.str.contains(_ID_LIKE))


def _is_numbered(table: pl.DataFrame) -> bool:
    """Sentences can start with numbers too, but not ten in a row with a different one each, nor 001, nor 1, 2, 3."""
    ids = table["id"]
    if len(ids) < 2 or not (ids.str.contains(r"\d").all() and most(table["text"] != "")):
        return False
    counts_up = len(ids) > 2 and any(set(ids) == set(map(str, range(start, start + len(ids)))) for start in (0, 1))
    distinct = ids.n_unique()
    return distinct > len(ids) / 2 and (
        distinct >= _FEWEST_NUMBERED_LINES or counts_up or ids.str.contains(r"^0\d").any()
    )


def _is_two_columns(table: pl.DataFrame) -> bool:
    return most(table["separator"].str.contains(r"[\t|]") & table["id"].is_first_distinct()) and table.height > 1


def _refuse_further_columns(path: Path, table: pl.DataFrame) -> None:
    for separator in "\t|":
        has_third = table["text"].str.strip_chars().str.contains(separator, literal=True)
        if most((table["separator"] == separator) & has_third):
            raise InputError(
                f"{path} has more than two columns and no header. "
                "Add a first line that names the columns: id or path for the clips, and text or pred_text for the text."
            )
