"""Finds the column of a parquet file that holds audio, and reads the other columns as text."""

import json
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from kencorpus.audio.payloads import open_shard
from kencorpus.base.parquet_footers import column_chunks
from kencorpus.errors import InputError
from kencorpus.sources.tables.headers import FIELDS

_LONGEST_MEAN_PATH = 1000


def audio_columns(shard: Any, named: str | None) -> tuple[str, str] | None:
    """The name of the field that holds the audio itself, and of the column inside it to read."""
    for field in sorted(shard.schema_arrow, key=lambda field: field.name != "audio"):
        if named and field.name != named:
            continue
        inner = {part.name: part.type for part in field.type} if pa.types.is_struct(field.type) else {}
        if "bytes" in inner and (_is_binary(inner["bytes"]) or _is_string(inner["bytes"])):
            return field.name, f"{field.name}.bytes"
        is_samples = "sampling_rate" in inner and "array" in inner and _is_list_of_numbers(inner["array"])
        if is_samples:
            numbers = inner["array"].value_type
            refuse_unknown_scale(str(getattr(numbers, "value_type", numbers)), field.name)
        is_base64 = field.name in ("audio", named) and _is_string(field.type) and _is_bulky(shard.metadata, field.name)
        if is_samples or is_base64 or _is_binary(field.type):
            return field.name, field.name
    return None


def refuse_unknown_scale(sample_type: str, column: str) -> None:
    """On the 16-bit scale, as other integers are read, these would be very quiet or far from zero."""
    if sample_type.startswith(("uint", "int8")):
        raise InputError(
            f"The samples in the column {column!r} are {sample_type}, whose scale is not known. "
            "Convert them to floats between -1 and 1, or to int16."
        )


def read_scalars(path: Path) -> pl.DataFrame:
    """A parquet table as text, without the columns that may hold the audio itself."""
    with open_shard(str(path)) as file:
        return as_text(file.read(columns=[field.name for field in file.schema_arrow if is_scalar(field.type)]))


def as_text(table: Any) -> pl.DataFrame:
    frame = pl.DataFrame([_column_as_text(name, table[name]) for name in table.column_names])
    # Hugging Face stores a ClassLabel as a number, with the names in the file's metadata.
    features = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
    labelled = {name: spec["names"] for name, spec in features.items() if name in frame.columns and "names" in spec}
    return frame.with_columns(
        frame[name].replace_strict({str(number): label for number, label in enumerate(labels)}, default=None)
        for name, labels in labelled.items()
    )


def is_scalar(dtype: Any) -> bool:
    """Whether a column can be read as text. Times with a zone cannot be on Windows, which has no zone database."""
    is_special = isinstance(dtype, pa.BaseExtensionType) or pa.types.is_timestamp(dtype)
    return not (pa.types.is_nested(dtype) or _is_binary(dtype) or is_special)


def is_list_of_texts(dtype: Any) -> bool:
    return bool(pa.types.is_nested(dtype) and hasattr(dtype, "value_type") and _is_string(dtype.value_type))


def nested_split_columns(schema: Any) -> list[str]:
    """Nested columns that may hold splits, such as `metadata.split`."""
    return [
        f"{field.name}.{inner.name}"
        for field in schema
        if pa.types.is_struct(field.type)
        for inner in field.type
        if is_scalar(inner.type) and inner.name.lower().rpartition("_")[2] in FIELDS["split"]
    ]


def _is_binary(dtype: Any) -> bool:
    return bool(pa.types.is_binary(dtype) or pa.types.is_large_binary(dtype) or pa.types.is_binary_view(dtype))


def _is_string(dtype: Any) -> bool:
    return bool(pa.types.is_string(dtype) or pa.types.is_large_string(dtype) or pa.types.is_string_view(dtype))


def _is_list_of_numbers(dtype: Any) -> bool:
    inner = getattr(dtype, "value_type", None)
    if inner is None:
        return False
    return bool(pa.types.is_floating(inner) or pa.types.is_integer(inner) or _is_list_of_numbers(inner))


def _is_bulky(footer: Any, name: str) -> bool:
    chunks = (chunk for group in range(footer.num_row_groups) for chunk in column_chunks(footer, group, name))
    size = sum(chunk.total_uncompressed_size for chunk in chunks)
    return bool(size > _LONGEST_MEAN_PATH * footer.num_rows)


def _column_as_text(name: str, column: Any) -> pl.Series:
    """Parquet does not check its strings, so bytes that are not UTF-8 become U+FFFD and spoil only their row."""
    if is_list_of_texts(column.type):
        return pl.Series(name, [json.dumps(cell) if cell else None for cell in column.to_pylist()], pl.String)
    cells = column.cast(pa.large_string()).cast(pa.large_binary()).to_pylist()
    if pa.types.is_floating(column.type):
        cells = [None if cell == b"nan" else cell for cell in cells]
    return pl.Series(name, [None if cell is None else cell.decode(errors="replace") for cell in cells], pl.String)
