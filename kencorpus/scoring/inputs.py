"""Reads references or hypotheses from a file, a frame, a list or a dict, into one kind of table.

The lines of a text file may carry ids, which must never be scored as words.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import polars as pl

from kencorpus.base.files import PathLike, user_path
from kencorpus.errors import InputError, name_some
from kencorpus.ledgers.built import is_build
from kencorpus.ledgers.schema import TEST, TRAITS
from kencorpus.scoring.sclite import one_wording, segment_table, stm_segments, timed_format, word_table
from kencorpus.sources.layouts.timed_text import Segment
from kencorpus.sources.tables.headers import FIELDS, Fields, header_key, in_seconds, match_columns
from kencorpus.sources.tables.line_ids import AUDIO_FILE, are_ids, leading_id_pattern, most, split_lines
from kencorpus.sources.tables.parsing import is_json
from kencorpus.sources.tables.tabular import LIST_SUFFIXES, Table, read_lines, read_table, refuse_malformed

_ID_LAST = r"^(?<text>.*)\((?<id>[^\s()]+)\)\s*$"  # as sclite writes it

Texts = PathLike | pl.DataFrame | pl.LazyFrame | pl.Series | Mapping[Any, str | None] | Iterable[Any]
_Role = Literal["reference", "hypothesis"]

KEYS = ("id", "audio_filepath")
_FIELDS: Fields = {
    "reference": ("reference", "ref", "ground_truth", "text", "transcript", "transcription", "sentence", "target"),
    "hypothesis": ("pred_text", "hypothesis", "hyp", "prediction", "pred", "predicted", "predicted_text"),
    "id": (*FIELDS["id"], "utt", "key"),
    "audio_filepath": ("audio_filepath", *FIELDS["audio"]),
    **{name: FIELDS[name] for name in (*TRAITS, "duration", "offset")},
    **{name: (name,) for name in ("raw_text", "label_policy", "language")},
}
_JSON_VALUE = r'^(?:\[+(?:\{"|").*\]|\{"[^"]*": .*\})$'
_SCLITE_SUFFIXES = (".stm", ".ctm", ".trn")
_FOOTER = re.compile(r"```|(grand )?totals?:?|sum", re.IGNORECASE)


@dataclass(frozen=True)
class Side:
    """The references or the hypotheses, as strings. Known columns get standard names, and others keep their own."""

    name: str
    table: pl.DataFrame
    headers: Mapping[str, str]  # our name, and what the source calls it
    file: Path | None = None
    is_lines: bool = False
    skipped_rows: bool = False
    has_wordings: bool = False  # it is in a format of sclite's, whose texts may offer choices
    segments: Sequence[Segment] = ()

    @property
    def column_names(self) -> str:
        return name_some((self.headers.get(name, name) for name in self.table.columns), 12)

    def column(self, role: _Role) -> pl.Series:
        if role not in self.table and self.is_lines:
            raise InputError(f"{self.name} has only references. Name the file of hypotheses as a second argument.")
        if role not in self.table:
            usual = "text" if role == "reference" else "pred_text"
            raise InputError(
                f"{self.name} has no {role} column, such as {usual}. Its columns are: {self.column_names}. "
                f"Name the right one with --{role}-column."
            )
        texts = self.table[role]
        if len(nested := texts.str.contains(_JSON_VALUE).arg_true()):
            raise InputError(
                f"Row {nested[0] + 1} of {self.name} has a list or an object as its {role}: {texts[nested[0]]:.60}. "
                "Give the text alone."
            )
        return texts


def read_side(source: Texts, role: _Role, named: Mapping[str, str | None], references: Side | None = None) -> Side:
    """`named` holds the columns that the user chose for the `reference` and the `hypothesis`, if any."""
    chosen = {field: column for field, column in named.items() if column}
    fields = {**_FIELDS, **{field: (column,) for field, column in chosen.items()}}
    if isinstance(source, str | os.PathLike):
        side = _read_file(_input_file(source), role, fields, references.segments if references else ())
    else:
        name = "the references" if role == "reference" else "the hypotheses"
        side = _side(_as_frame(source, role, fields), name, fields)
    for field, column in chosen.items():
        if field not in side.table:
            raise InputError(f"{side.name} has no column '{column}'. Its columns are: {side.column_names}.")
    if side.has_wordings and role == "hypothesis":
        texts = pl.Series(role, [one_wording(text, side.name) for text in side.table[role]])
        return replace(side, table=side.table.with_columns(texts))
    return side


def with_ids_in_lines(side: Side, other: Side | None = None) -> Side:
    """A text file as a table, if its lines carry ids. The `other` side's ids help to tell."""
    if not (side.is_lines and side.file):
        return side
    known_ids = other.table.get_column("id", default=None) if other else None
    keyed = _keyed_table(side.file, side.table.to_series(), known_ids)
    return side if keyed is None else replace(side, table=keyed, is_lines=False)


def _input_file(source: PathLike) -> Path:
    path = user_path(source)
    if os.path.isdir(path):  # noqa: PTH112 (Path raises on over-long names)
        inside = path / (f"{TEST}.jsonl" if is_build(path) else "hypotheses.jsonl")
        if not inside.is_file():
            raise InputError(f"{path} is a folder with no {inside.name}. Name the file to score.")
        return inside
    if not os.path.exists(path):  # noqa: PTH110
        hint = " To score a text instead of a file, put it in a list." if not path.suffix else ""
        raise InputError(f"There is no file {str(source)[:200]}. Check the path.{hint}")
    return path


def _read_file(path: Path, role: _Role, fields: Fields, segments: Sequence[Segment]) -> Side:
    suffix = path.suffix.lower()
    if suffix == ".json" or suffix not in LIST_SUFFIXES:
        lines, _ = read_lines(path)
        if suffix in _SCLITE_SUFFIXES or (suffix != ".json" and not _starts_like_a_table(lines, fields)):
            return _read_lines(path, lines, role, segments)
        if (rows := _texts_in_json("\n".join(lines), role)) is not None:
            return _side(_as_frame(rows, role, fields), str(path), fields, path)
    table = read_table(path, fields)
    refuse_malformed(path, table.malformed)
    return replace(_side(_without_footer(table), str(path), fields, path), skipped_rows=_has_gaps(table))


def _read_lines(path: Path, lines: list[str], role: _Role, segments: Sequence[Segment]) -> Side:
    def side_of(table: pl.DataFrame, **facts: Any) -> Side:
        return replace(_side(table, str(path), _FIELDS, path), **facts)

    kind = timed_format(path, lines)
    if kind == "ctm":
        return side_of(word_table(path, segments, role))
    if kind == "stm":
        own = stm_segments(path, lines)
        return side_of(segment_table(own, role), has_wordings=True, segments=own)
    # A blank line is a row, so that the lines after it stay paired. The final line break adds no row.
    texts = pl.Series(role, lines if lines[-1] else lines[:-1], pl.String)
    if (table := _sclite_table(path, texts)) is not None:
        return side_of(table, has_wordings=True)
    is_trn = path.suffix.lower() == ".trn"
    return with_ids_in_lines(side_of(texts.to_frame(), headers={}, is_lines=True, has_wordings=is_trn))


def _without_footer(table: Table) -> pl.DataFrame:
    """A spreadsheet's total, or the fence that closes a pasted block, would count as one more silent clip."""
    if table.frame.is_empty():
        return table.frame
    first_cell = next(filter(None, table.frame.row(-1)), "")
    has_text = any(table.field(role)[-1] for role in ("reference", "hypothesis"))
    return table.frame.head(-1) if _FOOTER.fullmatch(first_cell) and not has_text else table.frame


def _side(frame: pl.DataFrame, name: str, fields: Fields, file: Path | None = None) -> Side:
    if frame.is_empty():
        raise InputError(f"There are no rows in {name}.")
    readable = [
        column for column in frame if not column.dtype.is_nested() and column.dtype not in (pl.Binary, pl.Object)
    ]
    strings = {column.name: _as_strings(column) for column in readable}
    headers = match_columns(list(strings), fields)
    # A trait's column keeps its own name as well, so that `by="accent"` works.
    taken = {header_key(name) for name in (*_FIELDS, *(headers[ours] for ours in headers if ours not in TRAITS))}
    others = {header: column for header, column in strings.items() if header_key(header) not in taken}
    table = pl.DataFrame({ours: strings[theirs] for ours, theirs in headers.items()} | others)
    times = (in_seconds(table[field], headers[field]) for field in ("duration", "offset") if field in headers)
    return Side(name, table.with_columns(times), headers, file)


def _as_strings(column: pl.Series) -> pl.Series:
    return (column.fill_nan(None) if column.dtype.is_float() else column).cast(pl.String)


def _as_frame(source: Any, role: _Role, fields: Fields) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy().collect()
    if isinstance(source, Mapping):
        return pl.DataFrame({"id": _strings(map(str, source), role), role: _strings(source.values(), role)})
    if isinstance(source, bytes | set | frozenset) or not isinstance(source, Iterable):
        raise InputError(f"Cannot score a {type(source).__name__}. Give a file, a frame, a list or a dict of texts.")
    rows = _rows(source)
    if not (rows and all(isinstance(row, Mapping) for row in rows)):
        return pl.DataFrame({role: _strings(rows, role)})
    keys = dict.fromkeys(key for row in rows for key in row)
    headers = match_columns(list(map(str, keys)), fields)
    roles: dict[Any, _Role] = {headers.get("hypothesis"): "hypothesis", headers.get("reference"): "reference"}
    columns = {}
    for key in keys:
        read = _text_cell if key in roles else _cell
        columns[str(key)] = _strings((read(row.get(key)) for row in rows), roles.get(key, role))
    return pl.DataFrame(columns)


def _rows(source: Any) -> list[Any]:
    is_pandas_frame = hasattr(source, "iloc") and hasattr(source, "columns")
    return list(source.to_dict("records") if is_pandas_frame else source)


def _text_cell(value: Any) -> Any:
    """A spreadsheet reader makes a number of `2008`. A list or a decoder's object is left, to be refused."""
    return _cell(value) if isinstance(value, int | float) else value


def _cell(value: Any) -> str | None:
    if isinstance(value, Mapping):
        value = value.get("path")  # the audio field of a Hugging Face data set
    is_blank = value is None or (isinstance(value, float) and value != value) or type(value).__name__ == "NAType"
    return None if is_blank or isinstance(value, bytes | Mapping | list) else str(value)


def _strings(values: Iterable[Any], role: _Role) -> pl.Series:
    texts = [value if isinstance(value, str) else _blank(value, role) for value in values]
    try:
        return pl.Series(texts, dtype=pl.String)
    except (UnicodeEncodeError, TypeError) as error:
        raise InputError(f"A {role} is not valid Unicode text ({error}). Check how it was decoded.") from error


def _blank(value: Any, role: _Role) -> str | None:
    if _cell(value) is not None or isinstance(value, bytes | Mapping | list):
        raise InputError(f"Each {role} must be a string, not {value!r:.60}.")
    return None


def _starts_like_a_table(lines: list[str], fields: Fields) -> bool:
    cells = re.split(r"[\t,;|]", next(filter(str.strip, lines), "")[:4000])
    return is_json(lines) or len(match_columns(cells, fields)) > 1


def _has_gaps(table: Table) -> bool:
    """Whether some rows follow a blank line, which may be a row with no text. Even spacing is only a layout."""
    if table.columns.keys() & set(KEYS) or table.is_json or table.path.suffix.lower() == ".parquet":
        return False
    lines, _ = read_lines(table.path)
    return len({not lines[line - 2].strip(' \t,;|"') for line in table.lines}) > 1


def _texts_in_json(text: str, role: _Role) -> Any:
    """A JSON list of texts, an object from id to text, or the one list of rows in {"model": ..., "rows": [...]}."""
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if isinstance(whole, list):
        return whole if all(isinstance(value, str | None) for value in whole) else None
    if not isinstance(whole, dict) or set(map(header_key, whole)) & {"text", "predtext", "reference", "hypothesis"}:
        return None
    lists = [value for value in whole.values() if isinstance(value, list) and value and isinstance(value[0], dict)]
    if len(lists) == 1:
        return lists[0]
    if all(isinstance(value, str | None) for value in whole.values()):
        # As pairs, since a dict would hide an id that is there twice.
        return [{"id": key, role: value} for key, value in json.loads(text, object_pairs_hook=list)]
    return None


def _sclite_table(path: Path, lines: pl.Series) -> pl.DataFrame | None:
    """The ids and texts of lines that end in an id, as in `words (id)`."""
    filled = lines.filter(lines.str.contains(r"\S") & ~lines.str.starts_with(";;"))
    is_trn = path.suffix.lower() == ".trn"
    table = split_lines(filled, _ID_LAST)
    if is_trn and table is None and most(has_id := filled.str.contains(_ID_LAST)):
        raise InputError(f"{path} has a line with no id at its end: {filled.filter(~has_id)[0]!r:.80}. Add its (id).")
    return _with_key_column(table, lines.name) if table is not None and (is_trn or are_ids(table["id"])) else None


def _keyed_table(path: Path, lines: pl.Series, known_ids: pl.Series | None = None) -> pl.DataFrame | None:
    """The ids and texts of lines that start with an id. The other side's `known_ids` help to recognize them."""
    filled = lines.filter(lines.str.contains(r"\S"))
    pattern = leading_id_pattern(path, filled, known_ids)
    return _with_key_column(filled.str.extract_groups(pattern).struct.unnest(), lines.name) if pattern else None


def _with_key_column(table: pl.DataFrame, text_column: str) -> pl.DataFrame:
    key = "audio_filepath" if table["id"].str.contains(AUDIO_FILE).all() else "id"
    return pl.DataFrame({key: table["id"], text_column: table["text"]})
