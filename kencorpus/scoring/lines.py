"""Text files with one clip a line, and the ids that such lines may carry. An id must never be scored as a word."""

from pathlib import Path

import polars as pl

from kencorpus.errors import InputError
from kencorpus.tables.delimited import AUDIO_NAME

_ID_FIRST = r"^\s*(?<id>[^\s|,;]*)(?<separator>[|,;]|\s*)(?<text>.*)$"
_ID_LAST = r"^(?<text>.*)\((?<id>[^\s()]+)\)\s*$"  # as sclite writes it
_FESTIVAL = r'^\s*\(\s*(?<id>\S+)\s+"(?<text>.*)"\s*\)\s*$'
_ID_AND_COLON = r"^\s*(?<id>[^\s:]+):(?<text>\D.*|)$"
_AUDIO_FILE = f"(?i){AUDIO_NAME.pattern}$"
_ID_LIKE = rf"\pL.*\d|\d.*\pL|_|{_AUDIO_FILE}"
_FEWEST_NUMBERED_LINES = 10


def sclite_table(path: Path, lines: pl.Series) -> pl.DataFrame | None:
    """The ids and texts of lines that end in an id, as in `words (id)`."""
    filled = lines.filter(lines.str.contains(r"\S") & ~lines.str.starts_with(";;"))
    is_trn = path.suffix.lower() == ".trn"
    table = _parted(filled, _ID_LAST)
    if is_trn and table is None and _most(has_id := filled.str.contains(_ID_LAST)):
        raise InputError(f"{path} has a line with no id at its end: {filled.filter(~has_id)[0]!r:.80}. Add its (id).")
    return _named(table, lines.name) if table is not None and (is_trn or _are_ids(table["id"])) else None


def keyed_table(path: Path, lines: pl.Series, known_ids: pl.Series | None = None) -> pl.DataFrame | None:
    """The ids and texts of lines that start with an id. Lines that start with the other side's `known_ids` do."""
    filled = lines.filter(lines.str.contains(r"\S"))
    if (table := _parted(filled, _FESTIVAL)) is not None:
        return _named(table, lines.name)
    if (table := _parted(filled, _ID_AND_COLON)) is not None and _are_ids(table["id"]):
        return _named(table, lines.name)
    if (table := _parted(filled, _ID_FIRST)) is None:
        return None
    is_known = known_ids is not None and _most(table["id"].is_in(known_ids.implode())) and _are_names(known_ids)
    if not (is_known or _are_ids(table["id"]) or _is_numbered(table) or _is_two_columns(table)):
        return None
    _refuse_further_columns(path, table)
    return _named(table, lines.name)


def _parted(lines: pl.Series, pattern: str) -> pl.DataFrame | None:
    """The pattern's groups, if every line has them."""
    if lines.is_empty() or not lines.str.contains(pattern).all():
        return None
    return lines.str.extract_groups(pattern).struct.unnest()


def _named(table: pl.DataFrame, text_column: str) -> pl.DataFrame:
    key = "audio_filepath" if table["id"].str.contains(_AUDIO_FILE).all() else "id"
    return pl.DataFrame({key: table["id"], text_column: table["text"]})


def _most(holds: pl.Series) -> bool:
    return holds.sum() > len(holds) / 2


def _are_ids(ids: pl.Series) -> bool:
    return len(ids) > 1 and _most(ids.is_first_distinct() & ids.str.contains(_ID_LIKE))


def _are_names(ids: pl.Series) -> bool:
    """Not ids such as `a` or `7`, with which a few sentences could start by chance."""
    return len(ids) >= _FEWEST_NUMBERED_LINES or _most(ids.str.contains(_ID_LIKE))


def _is_numbered(table: pl.DataFrame) -> bool:
    """Sentences can start with numbers too, but not ten in a row with a different one each, nor 001, nor 1, 2, 3."""
    ids = table["id"]
    if len(ids) < 2 or not (ids.str.contains(r"\d").all() and _most(table["text"] != "")):
        return False
    counts_up = len(ids) > 2 and any(set(ids) == set(map(str, range(start, start + len(ids)))) for start in (0, 1))
    distinct = ids.n_unique()
    return distinct > len(ids) / 2 and (
        distinct >= _FEWEST_NUMBERED_LINES or counts_up or ids.str.contains(r"^0\d").any()
    )


def _is_two_columns(table: pl.DataFrame) -> bool:
    return _most(table["separator"].str.contains(r"[\t|]") & table["id"].is_first_distinct()) and table.height > 1


def _refuse_further_columns(path: Path, table: pl.DataFrame) -> None:
    for separator in "\t|":
        has_third = table["text"].str.strip_chars().str.contains(separator, literal=True)
        if _most((table["separator"] == separator) & has_third):
            raise InputError(
                f"{path} has more than two columns and no header. "
                "Name them in a first line, with id or path for the clips and text or pred_text for the words."
            )
