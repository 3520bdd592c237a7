"""Parquet shards with the audio inside: those of the ANV tree, and flat Hugging Face copies."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath
from typing import Any

import polars as pl
import pyarrow as pa

from kencorpus.audio.payloads import UnreadableFile, file_version, open_shard
from kencorpus.errors import InputError, name_some
from kencorpus.languages import known_language
from kencorpus.sources.listing import Listing, ReadOptions, as_rows, combine
from kencorpus.tables.columns import HOW_TO_NAME, field_values, fields_with, file_stem, match_columns, plain_fields
from kencorpus.tables.parquet_columns import as_text, audio_columns, is_scalar
from kencorpus.tables.splits import split_of_path

_ONE_OF_SEVERAL = re.compile(r"(.*)-\d{5}-of-(\d{5})\b")
_TYPES = ("scripted", "unscripted")


def read_shards(locations: Mapping[str, str], root_name: str, options: ReadOptions) -> Listing:
    """`locations` maps each shard's path inside the source to where it can be opened."""
    listing = combine([read_shard(name, location, root_name, options) for name, location in locations.items()])
    return _noting_missing_shards(listing, locations)


def read_shard(name: str, location: str, root_name: str, options: ReadOptions) -> Listing:
    versions = {location: file_version(location)}
    try:
        with open_shard(location) as shard:
            rows = _read_rows(shard, location, options)
    except UnreadableFile as error:
        return Listing(as_rows(pl.DataFrame()), unreadable=(str(error),))
    parts = PurePosixPath(name).parts
    from_path = {
        "language": language_of_path(name),
        "type": next((part.lower() for part in parts if part.lower() in _TYPES), None),
        "file_split": split_of_path((root_name, *parts)),
        "source_file": name,
        "audio_file": location,
    }
    rows = rows.with_columns(pl.coalesce(key, pl.lit(value, pl.String)) for key, value in from_path.items())
    return Listing(rows, shard_versions=versions)


def language_of_path(name: str) -> str | None:
    return next(filter(None, map(known_language, PurePosixPath(name).parts[:-1])), None)


def _read_rows(shard: Any, location: str, options: ReadOptions) -> pl.DataFrame:
    schema = shard.schema_arrow
    if not (found := audio_columns(shard, options.columns.get("audio"))):
        raise _no_column("audio", location, schema)
    audio, audio_column = found
    scalars = [field.name for field in schema if field.name != audio and is_scalar(field.type)]
    named = {field: header for field, header in options.columns.items() if field != "audio"}
    columns = match_columns(scalars, fields_with(named))
    if missing := [field for field in ("text", *named) if field not in columns]:
        raise _no_column(missing[0], location, schema)
    has_path = pa.types.is_struct(schema.field(audio).type) and "path" in schema.field(audio).type.names
    table = shard.read(columns=[*scalars, f"{audio}.path"] if has_path else scalars, use_threads=False).flatten()
    frame = as_text(table.replace_schema_metadata(schema.metadata))
    values = field_values(frame, columns, named)
    file_name = values["audio"].fill_null(frame[f"{audio}.path"]) if has_path else values["audio"]
    group_sizes = [shard.metadata.row_group(index).num_rows for index in range(shard.num_row_groups)]
    rows = pl.DataFrame(plain_fields(values)).with_columns(
        id=pl.coalesce("id", file_stem(pl.lit(file_name))),
        source_row=pl.int_range(pl.len()),
        audio_column=pl.lit(audio_column),
        row_group=pl.Series([group for group, size in enumerate(group_sizes) for _ in range(size)], dtype=pl.Int64),
        row_in_group=pl.Series([row for size in group_sizes for row in range(size)], dtype=pl.Int64),
    )
    return as_rows(rows, frame.select(frame[name] for name in scalars if name not in columns.values()))


def holds_audio(location: str, options: ReadOptions) -> bool:
    """Whether a parquet file is a shard and not a mere table. One that cannot be read must be reported as a shard."""
    try:
        with open_shard(location) as shard:
            return audio_columns(shard, options.columns.get("audio")) is not None
    except UnreadableFile:
        return True


def _no_column(field: str, location: str, schema: Any) -> InputError:
    return InputError(
        f"{location} has no column for {field}. Its columns are: {', '.join(schema.names)}. {HOW_TO_NAME}"
    )


def _noting_missing_shards(listing: Listing, names: Collection[str]) -> Listing:
    """Shards named as on the hub say how many there should be."""
    series = Counter((found[1], int(found[2])) for name in names if (found := _ONE_OF_SEVERAL.match(name)))
    short = {
        f"{count} of {total} for {start}": total - count for (start, total), count in series.items() if count < total
    }
    message, remedy = f"Some shards are not here: there are {name_some(short)}.", "Download the rest to include them."
    return listing.noting("missing_shards", sum(short.values()), message, remedy)
