"""Parquet shards with the audio inside: those of the ANV tree, and flat Hugging Face copies."""

from pathlib import PurePosixPath
from typing import Any

import polars as pl
import pyarrow as pa

from kencorpus.audio.payloads import UnreadableFile, file_version, open_shard
from kencorpus.errors import InputError
from kencorpus.sources.listing import Listing, Reading, ReadOptions, as_rows, first_fault, rejection
from kencorpus.tables.columns import (
    FIELDS,
    field_values,
    fields_with,
    file_stem,
    match_columns,
    naming,
    plain_fields,
)
from kencorpus.tables.contents import kind_of, with_found_columns
from kencorpus.tables.parquet_columns import as_text, audio_columns, is_list_of_texts, is_scalar
from kencorpus.tables.splits import split_of_path

_TYPES = ("scripted", "unscripted")


def read_shard(name: str, location: str, options: ReadOptions) -> Listing:
    """`name` is the shard's path inside the source, and `location` where it can be opened."""
    versions = {location: file_version(location)}
    try:
        with open_shard(location) as shard:
            rows, reading = _read_rows(shard, location, options)
    except UnreadableFile as error:
        return Listing(as_rows(pl.DataFrame()), unreadable=(str(error),))
    parts = PurePosixPath(name).parts
    from_path = {
        "type": next((part.lower() for part in parts if part.lower() in _TYPES), None),
        "file_split": split_of_path(parts),
        "source_file": name,
        "audio_file": location,
    }
    rows = rows.with_columns(pl.coalesce(key, pl.lit(value, pl.String)) for key, value in from_path.items())
    return Listing(rows, shard_versions=versions, readings=(reading,))


def _read_rows(shard: Any, location: str, options: ReadOptions) -> tuple[pl.DataFrame, Reading]:
    schema = shard.schema_arrow
    if not (found := audio_columns(shard, options.columns.get("audio"))):
        raise _no_column("audio", location, schema)
    audio, audio_column = found
    scalars = [field.name for field in schema if field.name != audio and is_scalar(field.type)]
    named = {field: header for field, header in options.named.items() if field != "audio"}
    wrapped = [field.name for field in schema if is_list_of_texts(field.type)]
    columns = match_columns(scalars, fields_with(named))
    if "text" not in columns:
        columns |= match_columns(wrapped, {"text": fields_with(named)["text"]})
        scalars += [name for name in wrapped if name == columns.get("text")]
    has_path = pa.types.is_struct(schema.field(audio).type) and "path" in schema.field(audio).type.names
    inner = [f"{audio}.path"] * has_path + _nested_splits(schema)
    table = shard.read(columns=[*scalars, *inner], use_threads=False).flatten()
    frame = as_text(table.replace_schema_metadata(schema.metadata))
    if missing := [field for field in ("text", *options.columns) if field not in (*columns, "audio")]:
        wordy = [values.name for values in frame if missing[0] == "text" == kind_of(values)]
        raise _no_column(missing[0], location, schema, *wordy)
    frame, columns = with_found_columns(frame, columns, named, location)
    values = field_values(frame, columns, named)
    file_name = values["audio"].fill_null(frame[f"{audio}.path"]) if has_path else values["audio"]
    group_sizes = [shard.metadata.row_group(index).num_rows for index in range(shard.num_row_groups)]
    rows = pl.DataFrame(plain_fields(values)).with_columns(
        *first_fault(rejection(values["decision"])),
        id=pl.coalesce("id", file_stem(pl.lit(file_name))),
        listed_path=file_name,
        source_row=pl.int_range(pl.len()),
        audio_column=pl.lit(audio_column),
        row_group=pl.Series([group for group, size in enumerate(group_sizes) for _ in range(size)], dtype=pl.Int64),
        row_in_group=pl.Series([row for size in group_sizes for row in range(size)], dtype=pl.Int64),
    )
    used = [header for field, header in columns.items() if field != "decision"]
    extras = frame.select(frame[name] for name in scalars if name not in used)
    return as_rows(rows, extras), Reading.of_columns("parquet shards", columns)


def _nested_splits(schema: Any) -> list[str]:
    """Such as `split` inside a column of `metadata`."""
    return [
        f"{field.name}.{inner.name}"
        for field in schema
        if pa.types.is_struct(field.type)
        for inner in field.type
        if is_scalar(inner.type) and inner.name.lower().rpartition("_")[2] in FIELDS["split"]
    ]


def holds_audio(location: str, options: ReadOptions) -> bool:
    """Whether a parquet file is a shard and not a mere table. One that cannot be read must be reported as a shard."""
    try:
        with open_shard(location) as shard:
            return audio_columns(shard, options.columns.get("audio")) is not None
    except UnreadableFile:
        return True


def _no_column(field: str, location: str, schema: Any, *likely: str) -> InputError:
    advice = naming(**{field: likely[0] if likely else "NAME"})
    return InputError(
        f"{location} has no column for {field}. Its columns are: {', '.join(schema.names)}. "
        f"Name the right one, as in {advice}, or with columns={{...}} in Python."
    )
