"""Takes data frames, Arrow tables, lists of dicts and Hugging Face datasets apart into columns, and copies no audio.

pandas and `datasets` are not dependencies, so their objects are recognised only if the caller has imported them.
"""

import json
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from kencorpus.base.files import read_bytes, without_surrogates
from kencorpus.errors import InputError
from kencorpus.ledgers.split_names import split_in, split_of_name
from kencorpus.normalizers.containers import is_missing
from kencorpus.sources.tables import parquet_columns

_SAVED_DATASET = "state.json"
_SAVED_SPLITS = "dataset_dict.json"
_ARROW_REFUSES = (pa.ArrowException, UnicodeError, OverflowError, TypeError)


@dataclass(frozen=True)
class Frame:
    """One table. Each column is an Arrow chunked array, or a list of Python objects."""

    columns: dict[str, Any]
    split: str | None = None
    metadata: Mapping[bytes, bytes] | None = None  # Hugging Face keeps the names of a ClassLabel here
    order: Any = None  # the rows that a filtered or shuffled dataset shows, as an Arrow array
    files: Sequence[str] = field(default_factory=tuple)  # Arrow files that the columns may be mapped from

    @property
    def rows(self) -> Sequence[int]:
        """The place in the columns of each row."""
        if self.order is None:
            return range(len(next(iter(self.columns.values()), ())))
        return list(self.order.to_pylist())

    def plain_columns(self, *left_out: str) -> Any:
        """An Arrow table of the columns that can be read as text, with its rows in order."""
        columns = {name: as_arrow(values) for name, values in self.columns.items() if name not in left_out}
        table = pa.table({name: values for name, values in columns.items() if values is not None})
        nested = parquet_columns.nested_split_columns(table.schema)
        plain = [
            column.name
            for column in table.schema
            if parquet_columns.is_scalar(column.type) or parquet_columns.is_list_of_texts(column.type)
        ]
        table = table.flatten().select([*plain, *nested])
        return (table if self.order is None else table.take(self.order)).replace_schema_metadata(self.metadata)


def is_one_table(value: object) -> bool:
    """Whether this is a table, or several by split, and not a path or a list of sources."""
    if isinstance(value, Sequence):
        return any(isinstance(row, Mapping) and not _is_by_split(row) for row in value[:1])
    is_frame = isinstance(value, pl.LazyFrame) or _is_from("pandas", "DataFrame", value)
    is_arrow = hasattr(type(value), "__arrow_c_stream__") and hasattr(type(value), "columns")
    return is_frame or is_arrow or isinstance(value, Mapping) or _is_from("datasets", "Dataset", value)


def frames_of(table: Any) -> list[Frame]:
    if isinstance(table, Mapping) and _is_by_split(table):
        return [replace(_frame(each), split=str(split)) for split, each in table.items()]
    return [_frame(table)]


def saved_datasets(folder: Path) -> list[Path]:
    """The folders that `save_to_disk` wrote: this one, or one inside it for each split."""
    if _is_saved_dataset(folder):
        return [folder]
    if (folder / _SAVED_SPLITS).is_file():
        return [folder / split for split in _saved_value(folder / _SAVED_SPLITS, "splits")]
    saved = sorted(path.parent for path in folder.glob(f"*/{_SAVED_DATASET}") if _is_saved_dataset(path.parent))
    if not saved or not all(split_of_name(path.name) for path in saved):
        return []
    return saved if all(path in saved for path in folder.glob("[!.]*/")) else []


def saved_frame(folder: Path, is_a_split: bool) -> Frame:
    """A saved dataset, mapped and not read into memory."""
    state = folder / _SAVED_DATASET
    files = [str(folder / each["filename"]) for each in _saved_value(state, "_data_files")]
    table = pa.concat_tables(list(map(_mapped_table, files)) or [pa.table({})])
    # After `train_test_split`, both halves are saved as the split that they came from.
    split = folder.name if is_a_split or split_of_name(folder.name) else split_in(_saved_value(state, "_split") or "")
    return replace(_of_arrow(table), split=split, files=files)


def as_arrow(values: Any) -> Any:
    """A column as Arrow. Python values of several types become text. None if they are bytes, arrays or the like."""
    if not isinstance(values, list):
        return values
    first: Any = next((value for value in values if not is_missing(value)), None)
    if isinstance(first, Mapping):
        rows = [value if isinstance(value, Mapping) else {} for value in values]
        inner = {key: as_arrow([row.get(key) for row in rows]) for key in first if isinstance(first[key], str)}
        return pa.StructArray.from_arrays(list(inner.values()), list(map(str, inner))) if inner else None
    has_parts = isinstance(first, bytes | bytearray | memoryview | list | tuple) or getattr(first, "shape", ()) != ()
    if has_parts and not all(isinstance(each, str) for each in first):
        return None
    try:
        return pa.array(values, from_pandas=True)
    except _ARROW_REFUSES:
        return pa.array([None if is_missing(value) else without_surrogates(str(value)) for value in values])


def _is_by_split(mapping: Mapping[Any, Any]) -> bool:
    """As a DatasetDict is. A mapping of lists of dicts may instead be columns, with one of them for the audio."""
    return bool(mapping) and all(is_one_table(value) and not _is_a_cell(value) for value in mapping.values())


def _is_a_cell(value: Any) -> bool:
    return isinstance(value, Mapping) and not all(isinstance(column, list) for column in value.values())


def _frame(table: Any) -> Frame:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        return Frame({series.name: _of_polars(series) for series in table.lazy().collect()})
    if _is_from("pandas", "DataFrame", table):
        return _of_pandas(table)
    if _is_from("datasets", "Dataset", table):
        return _of_dataset(table)
    if isinstance(table, Mapping):
        return _of_columns(table)
    if isinstance(table, Sequence):
        return _of_rows(list(table))
    return _of_arrow(pa.table(table))


def _of_arrow(table: Any) -> Frame:
    return Frame(_named(table.column_names, table.columns), metadata=table.schema.metadata)


def _of_polars(series: pl.Series) -> Any:
    if series.dtype == pl.Object:
        return series.to_list()
    # Only the newest Arrow types share Polars's bytes. The older ones would copy all the audio.
    level = pl.CompatLevel.newest() if "Binary" in str(series.dtype) else None
    return pa.chunked_array([chunk.to_arrow(compat_level=level) for chunk in series.get_chunks()])


def _of_pandas(table: Any) -> Frame:
    """An index counts as a column if it has a name."""
    named = [(name, table.index.get_level_values(level)) for level, name in enumerate(table.index.names)]
    pairs = [*table.items(), *(pair for pair in named if pair[0] is not None and pair[0] not in table.columns)]
    columns = [values.tolist() if values.dtype == object else _chunked(pa.array(values)) for _, values in pairs]
    return Frame(_named([name for name, _ in pairs], columns))


def _of_dataset(dataset: Any) -> Frame:
    if dataset.format["type"] == "custom":
        raise InputError(
            "The dataset has a transform, and kencorpus does not apply transforms. "
            "Apply it first with dataset.map(...), or remove it with dataset.with_format(None)."
        )
    # `datasets` has no public name for the indices. Its public ways to apply them copy the audio.
    indices = dataset._indices
    return replace(
        _of_arrow(dataset.data.table),
        split=split_in(str(dataset.split)),
        metadata=dataset.features.arrow_schema.metadata,
        order=None if indices is None else indices.column(0),
        files=[each["filename"] for each in dataset.cache_files],
    )


def _of_rows(rows: Sequence[Any]) -> Frame:
    for place, row in enumerate(rows):
        if not isinstance(row, Mapping):
            raise InputError(f"Row {place} of the list is {row!r:.60}, but every row must be a dict. Remove it.")
    keys = list(dict.fromkeys(key for row in rows for key in row))
    return Frame(_named(keys, [[row.get(key) for row in rows] for key in keys]))


def _of_columns(columns: Mapping[Any, Any]) -> Frame:
    are_columns = all(hasattr(each, "__len__") and not isinstance(each, str | Mapping) for each in columns.values())
    if not are_columns or len(set(map(len, columns.values()))) > 1:
        raise InputError(
            "A dict must hold a table for each split, or columns of equal length. If it is a single row, put it in a "
            "list. For a streamed dataset, name it as hf://datasets/OWNER/NAME."
        )
    return Frame(_named(list(columns), [list(values) for values in columns.values()]))


def _named(names: Sequence[object], columns: Sequence[Any]) -> dict[str, Any]:
    headers = [without_surrogates(str(name)) for name in names]
    if repeated := [header for header, count in Counter(headers).items() if count > 1]:
        raise InputError(f"The table has two columns named {repeated[0]!r}. Rename or drop one.")
    return dict(zip(headers, columns, strict=True))


def _chunked(array: Any) -> Any:
    return array if isinstance(array, pa.ChunkedArray) else pa.chunked_array([array])


def _is_from(module: str, name: str, value: object) -> bool:
    """The user's own package may be called `datasets` too."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _is_saved_dataset(folder: Path) -> bool:
    state = folder / _SAVED_DATASET
    return state.is_file() and b'"_data_files"' in read_bytes(state, 4096)


def _saved_value(file: Path, key: str) -> Any:
    try:
        return json.loads(read_bytes(file))[key]
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged. Save or copy the dataset again.") from error


def _mapped_table(file: str) -> Any:
    try:
        with pa.memory_map(file) as mapped:
            return pa.ipc.open_stream(mapped).read_all()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file} is missing, cut short or damaged. Save or copy the dataset again.") from error
