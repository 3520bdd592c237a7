"""Which files of a tree of parquet shards to read, on disk or on the hub.

Parquet shards with the audio inside: those of the ANV tree, and flat Hugging Face copies.

The CSV files beside African Next Voices shards. They add dialect, gender and listed durations, and never a label.
"""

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
from kencorpus.languages.names import is_code, language_in
from kencorpus.ledgers.schema import TRAIN
from kencorpus.ledgers.split_names import split_name, split_of_folders, split_of_path
from kencorpus.ledgers.traits import unify_dialects, unify_genders
from kencorpus.reports import Finding
from kencorpus.sources.inference.columns import kind_of, with_found_columns
from kencorpus.sources.inference.languages import languages_of_paths
from kencorpus.sources.listing import (
    Listing,
    Reading,
    ReadOptions,
    as_rows,
    combine,
    encoding_notices,
    first_fault,
    notice,
    rejection,
)
from kencorpus.sources.paths import files_under
from kencorpus.sources.tables.headers import (
    FIELDS,
    Fields,
    field_values,
    fields_with,
    file_stem,
    match_columns,
    naming,
    plain_fields,
    seconds,
)
from kencorpus.sources.tables.parquet_columns import as_text, audio_columns, is_list_of_texts, is_scalar
from kencorpus.sources.tables.tabular import read_table

TRANSCRIPTS, SPEAKERS = "transcripts.csv", "meta.csv"

_TRANSCRIPT_FIELDS: Fields = {
    "key": ("mediaPathId", "filename"),
    "dialect": ("sentenceDialect",),
    "duration": ("duration",),
    "decision": ("decision",),
}
# meta.csv also holds age, county and education, which are never read.
_SPEAKER_FIELDS: Fields = {"key": ("recorder_uuid",), "dialect": ("dialect",), "gender": ("gender",)}


def is_side_file(name: str) -> bool:
    return PurePosixPath(name).name.lower() in (TRANSCRIPTS, SPEAKERS)


def join_side_files(listing: Listing, side_files: dict[str, Path], options: ReadOptions) -> Listing:
    """Add what the CSVs say to the shards' rows. No row is added, lost or repeated, whatever the CSVs hold."""
    if not side_files:
        return listing
    notices = list(listing.notices)
    clips = _read_all(side_files, TRANSCRIPTS, _TRANSCRIPT_FIELDS, notices).with_columns(file_stem(pl.col("key")))
    speakers = _read_all(side_files, SPEAKERS, _SPEAKER_FIELDS, notices).with_columns(pl.col("key").str.to_lowercase())
    by_clip = _agreed(clips.with_columns(unify_dialects(clips["dialect"]), duration=seconds(clips["duration"])))
    speakers = speakers.with_columns(unify_dialects(speakers["dialect"]), unify_genders(speakers["gender"]))
    by_speaker = _agreed(speakers)
    rows = listing.rows
    of_clip = rows.select(key="id").join(by_clip, on="key", how="left", maintain_order="left")
    speaker_keys = rows.select(key=pl.col("speaker").str.strip_chars().str.to_lowercase())
    of_speaker = speaker_keys.join(by_speaker, on="key", how="left", maintain_order="left")
    rows = rows.with_columns(
        dialect=pl.coalesce(of_speaker["dialect"], "dialect", of_clip["dialect"]),
        gender=pl.coalesce(of_speaker["gender"], "gender"),
        listed_duration=pl.coalesce("listed_duration", of_clip["duration"]),
    )
    if of_clip["decision"].is_not_null().any():
        rows = rows.with_columns(of_clip["decision"])
    if "decision" not in options.ignored:
        rows = rows.update(of_clip.select(first_fault(rejection(of_clip["decision"]))))
    strays = clips.filter(~pl.col("key").is_in(rows["id"].drop_nulls().implode()))
    # The clips of an unreadable shard would all look absent.
    strays = strays.clear() if listing.unreadable else strays
    readings = tuple(replace(reading, format="African Next Voices shards") for reading in listing.readings)
    listing = replace(
        listing, rows=rows, notices=tuple(notices), readings=readings if clips.height else listing.readings
    )
    return _noting_strays(_noting_conflicts(listing, speakers), strays)


def _read_all(side_files: dict[str, Path], kind: str, fields: Fields, notices: list[Finding]) -> pl.DataFrame:
    schema = {**dict.fromkeys(fields, pl.String), "line": pl.Int64, "file": pl.String}
    frames = [pl.DataFrame(schema=schema)]
    for name, path in side_files.items():
        if path.name.lower() != kind:
            continue
        try:
            table = read_table(path, fields, ["key"])
        except InputError as error:
            message = f"{name} is unjoinable, so its clips come from the shards alone. {error}"
            notices.append(notice("unjoinable_csv", 1, message.replace(str(path), "It")))
            continue
        notices += encoding_notices(table.encoding, name)
        if lines := [line for line, _, _ in table.malformed]:
            message = f"{name} has more fields than its header on line {name_some(lines)}, which was not used."
            evidence = pl.DataFrame({"file": name, "line": lines})
            remedy = "The shard still gives its clip."
            notices.append(notice("malformed_csv_line", len(lines), message, remedy, evidence))
        frames.append(pl.DataFrame([*map(table.field, fields), table.lines]).with_columns(file=pl.lit(name)))
    return pl.concat(frames).drop_nulls("key")


def _agreed(rows: pl.DataFrame) -> pl.DataFrame:
    """One row a key. A value on which a key's rows disagree is unknown."""
    values = [pl.col(name).drop_nulls() for name in rows.columns if name not in ("key", "line", "file")]
    return rows.group_by("key").agg(pl.when(value.n_unique() == 1).then(value.first()) for value in values)


def _noting_conflicts(listing: Listing, speakers: pl.DataFrame) -> Listing:
    disagrees = [pl.col(name).drop_nulls().n_unique().over("key") > 1 for name in ("dialect", "gender")]
    conflicts = speakers.filter(pl.any_horizontal(disagrees)).rename({"key": "speaker"})
    count = conflicts["speaker"].n_unique()
    message = f"meta.csv gives two dialects or genders for {counted(count, 'speaker')}, so neither was used."
    return listing.noting("speaker_conflict", count, message, "Keep one row for each.", conflicts)


def _noting_strays(listing: Listing, strays: pl.DataFrame) -> Listing:
    splits = {name: split_name(split_of_folders(name.split("/")) or TRAIN) for name in strays["file"].unique()}
    rows = strays.select(id="key", split=pl.col("file").replace(splits), source_file="file", source_row="line")
    listing = listing.with_strays(rows, "csv_row_without_clip", "no shard holds this clip")
    message = f"{counted(rows.height, 'row')} of transcripts.csv had no clip in any shard: {name_some(rows['id'], 3)}."
    remedy = "If many, the download is not complete."
    return listing.noting("csv_row_without_clip", rows.height, message, remedy, strays.select("file", "line", id="key"))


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


_ONE_OF_SEVERAL = re.compile(r"(.*)-\d{5}-of-(\d{5})\b")
_MOST_SHARDS_PREVIEWED = 24


def is_shard(name: str) -> bool:
    return name.lower().endswith(".parquet")


@dataclass(frozen=True)
class Choice:
    """The shards and the ANV CSV files to read, and what was passed over."""

    shards: list[str]
    side_files: list[str]
    in_language: list[str]
    other_languages: Counter[str]

    def account(self, listing: Listing) -> Listing:
        count = self.other_languages.total()
        message = (
            f"{counted(count, 'shard')} of other languages went unread: {name_some(sorted(self.other_languages))}."
        )
        listing = _noting_missing_shards(listing.noting("other_languages", count, message), self.in_language)
        unopened = len(self.in_language) - len(self.shards)
        message = f"Only {len(self.shards):,} of the {len(self.in_language):,} shards were opened, and no CSV file."
        return listing.noting("shards_sampled", unopened, message)


def choose_files(source: object, files: list[str], options: ReadOptions) -> Choice:
    wanted = () if "language" in options.ignored else options.languages
    languages = languages_of_paths(list(filter(is_shard, files)), wanted, may_be_codes=True) if wanted else {}
    # A folder that only lies beside a language is opened, since its rows may say what they are.
    certain = {language for language in languages.values() if language_in(language) or is_code(language)}
    others = {name: language for name, language in languages.items() if language in certain.difference(wanted)}
    if not (shards := [name for name in files if is_shard(name) and name not in others]):
        raise InputError(
            f"{source} has no {' or '.join(wanted)} shards, only {name_some(sorted(set(others.values())), 10)}. "
            "Check --language. If its folders are not languages, add --column language=."
        )
    # Each CSV file lies beside the folder of its shards.
    beside_others = {name.rpartition("audios/")[0] for name in others} - {
        name.rpartition("audios/")[0] for name in shards
    }
    side_files = [name for name in files if is_side_file(name) and name.rpartition("files/")[0] not in beside_others]
    choice = Choice(shards, side_files, shards, Counter(others.values()))
    if not options.is_preview or len(shards) <= _MOST_SHARDS_PREVIEWED:
        return choice
    first_of_each = {re.sub(r"\d+", "", name): name for name in reversed(shards)}
    return replace(choice, shards=sorted(first_of_each.values())[:_MOST_SHARDS_PREVIEWED], side_files=[])


def read_shard_tree(root: Path, files: list[str], options: ReadOptions) -> Listing:
    choice = choose_files(root, files, options)
    side_files = {name: root / name for name in choice.side_files}
    # Someone who names `audios/`, or a shard in it, has the CSVs next door.
    if root.name == "audios" and choice.shards == choice.in_language and (beside := root.parent / "files").is_dir():
        side_files |= {f"../files/{name}": beside / name for name in files_under(beside) if is_side_file(name)}
    listing = combine([read_shard(name, str(root / name), options) for name in choice.shards])
    return choice.account(join_side_files(listing, side_files, options))


def _noting_missing_shards(listing: Listing, names: Collection[str]) -> Listing:
    """Shards named as on the hub say how many there should be."""
    series = Counter((found[1], int(found[2])) for name in names if (found := _ONE_OF_SEVERAL.match(name)))
    short = {
        f"{count} of {total} for {start}": total - count for (start, total), count in series.items() if count < total
    }
    message, remedy = f"Some shards are not here: there are {name_some(short)}.", "Download the rest to include them."
    return listing.noting("missing_shards", sum(short.values()), message, remedy)
