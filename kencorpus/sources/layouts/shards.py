"""Reads parquet shards with the audio inside: the African Next Voices tree, and Hugging Face datasets."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import polars as pl
import pyarrow as pa

from kencorpus.audio.payloads import UnreadableFile, file_version, open_shard
from kencorpus.errors import InputError, counted, name_some
from kencorpus.languages import is_code, language_in
from kencorpus.ledgers.split_names import split_of_path
from kencorpus.sources.inference.columns import kind_of, with_found_columns
from kencorpus.sources.inference.languages import languages_of_paths
from kencorpus.sources.layouts.anv import is_side_file, join_side_files
from kencorpus.sources.listing import (
    THEN_BUILD,
    Listing,
    Reading,
    ReadOptions,
    as_rows,
    combine,
    first_fault,
    rejection,
)
from kencorpus.sources.paths import files_under
from kencorpus.sources.tables import parquet_columns
from kencorpus.sources.tables.headers import field_values, fields_with, file_stem, match_columns, naming, plain_fields

_TYPES = ("scripted", "unscripted")

_ONE_OF_SEVERAL = re.compile(r"(.*)-\d{5}-of-(\d{5})\b")
_MOST_SHARDS_PREVIEWED = 24


def is_shard(name: str) -> bool:
    return name.lower().endswith(".parquet")


def holds_audio(location: str, options: ReadOptions) -> bool:
    """Whether a parquet file has audio inside. An unreadable one counts, so that it is reported as a broken shard."""
    try:
        with open_shard(location) as shard:
            return parquet_columns.audio_columns(shard, options.columns.get("audio")) is not None
    except UnreadableFile:
        return True


@dataclass(frozen=True)
class ChosenFiles:
    """The shards and ANV CSV files to read. `in_language` also has the shards that a preview does not open."""

    shards: list[str]
    side_files: list[str]
    in_language: list[str]
    other_languages: Counter[str]

    def noting_unread(self, listing: Listing) -> Listing:
        count = self.other_languages.total()
        languages = name_some(sorted(self.other_languages))
        message = f"kencorpus skipped {counted(count, 'shard')} in other languages: {languages}."
        listing = _noting_missing_shards(listing.noting("other_languages", count, message), self.in_language)
        unopened = len(self.in_language) - len(self.shards)
        message = f"The dry run opened {len(self.shards):,} of {len(self.in_language):,} shards, and no CSV file."
        return listing.noting("shards_sampled", unopened, message)


def choose_files(source: object, files: list[str], options: ReadOptions) -> ChosenFiles:
    wanted = () if "language" in options.ignored else options.languages
    languages = languages_of_paths(list(filter(is_shard, files)), wanted, may_be_codes=True) if wanted else {}
    # A folder that is merely beside a language's folder is opened, since its rows may state their language.
    certain = {language for language in languages.values() if language_in(language) or is_code(language)}
    others = {name: language for name, language in languages.items() if language in certain.difference(wanted)}
    if not (shards := [name for name in files if is_shard(name) and name not in others]):
        raise InputError(
            f"{source} has no {' or '.join(wanted)} shards, only {name_some(sorted(set(others.values())), 10)}. "
            "Check --language. If its folders are not languages, "
            "add --column language= (with nothing after the = sign)."
        )
    # CSV files are in `files/`, beside the `audios/` that holds their shards.
    beside_others = {name.rpartition("audios/")[0] for name in others}
    beside_others -= {name.rpartition("audios/")[0] for name in shards}
    side_files = [name for name in files if is_side_file(name) and name.rpartition("files/")[0] not in beside_others]
    choice = ChosenFiles(shards, side_files, shards, Counter(others.values()))
    if not options.is_preview or len(shards) <= _MOST_SHARDS_PREVIEWED:
        return choice
    first_of_each = {re.sub(r"\d+", "", name): name for name in reversed(shards)}
    return replace(choice, shards=sorted(first_of_each.values())[:_MOST_SHARDS_PREVIEWED], side_files=[])


def read_shard_tree(root: Path, files: list[str], options: ReadOptions) -> Listing:
    choice = choose_files(root, files, options)
    side_files = {name: root / name for name in choice.side_files}
    # If the user names `audios/`, or a shard in it, the CSV files are in the folder beside it.
    if root.name == "audios" and choice.shards == choice.in_language and (beside := root.parent / "files").is_dir():
        side_files |= {f"../files/{name}": beside / name for name in files_under(beside) if is_side_file(name)}
    listing = combine([read_shard(name, str(root / name), options) for name in choice.shards])
    return choice.noting_unread(join_side_files(listing, side_files, options))


def read_shard(name: str, location: str, options: ReadOptions) -> Listing:
    """`name` is the shard's path inside the source, and `location` where it can be opened."""
    versions = {location: file_version(location)}
    try:
        with open_shard(location) as shard:
            rows, reading = shard_rows(shard, location, options)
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


def _noting_missing_shards(listing: Listing, names: Collection[str]) -> Listing:
    """Names such as `train-00000-of-00013` say how many shards there should be."""
    series = Counter((found[1], int(found[2])) for name in names if (found := _ONE_OF_SEVERAL.match(name)))
    short = {
        f"{count} of {total} for {start}": total - count for (start, total), count in series.items() if count < total
    }
    message = f"Some shards are missing. The source has only {name_some(short)}."
    remedy = f"Download the missing shards. {THEN_BUILD}"
    return listing.noting("missing_shards", sum(short.values()), message, remedy)


def shard_rows(shard: Any, location: str, options: ReadOptions) -> tuple[pl.DataFrame, Reading]:
    schema = shard.schema_arrow
    if not (found := parquet_columns.audio_columns(shard, options.columns.get("audio"))):
        raise _no_column("audio", location, schema)
    audio, audio_column = found
    if unused := [field for field in ("start", "end", "offset", "channel") if field in options.columns]:
        raise InputError(f"Each row of {location} is read as a whole clip. Remove the option --column {unused[0]}.")
    scalars = [field.name for field in schema if field.name != audio and parquet_columns.is_scalar(field.type)]
    named = {field: header for field, header in options.named.items() if field != "audio"}
    wrapped = [field.name for field in schema if parquet_columns.is_list_of_texts(field.type)]
    columns = match_columns(scalars, fields_with(named))
    if "text" not in columns:
        columns |= match_columns(wrapped, {"text": fields_with(named)["text"]})
        scalars += [name for name in wrapped if name == columns.get("text")]
    has_path = pa.types.is_struct(schema.field(audio).type) and "path" in schema.field(audio).type.names
    inner = [f"{audio}.path"] * has_path + parquet_columns.nested_split_columns(schema)
    table = shard.read(columns=[*scalars, *inner], use_threads=False).flatten()
    frame = parquet_columns.as_text(table.replace_schema_metadata(schema.metadata))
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
    used = [header for field, header in columns.items() if field not in ("decision", "channel")]
    extras = frame.select(frame[name] for name in scalars if name not in used)
    return as_rows(rows, extras), Reading.of_columns("parquet shards", columns)


def _no_column(field: str, location: str, schema: Any, *likely: str) -> InputError:
    advice = naming(**{field: likely[0] if likely else "NAME"})
    return InputError(
        f"{location} has no column for {field}. Its columns are: {', '.join(schema.names)}. "
        f"Name the right column, as in {advice}, or with columns={{...}} in Python."
    )
