"""The CSV files beside African Next Voices (ANV) shards. They add dialect, gender and duration, but never a label."""

from dataclasses import replace
from pathlib import Path, PurePosixPath

import polars as pl

from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers.schema import TRAIN
from kencorpus.ledgers.split_names import split_name, split_of_folders
from kencorpus.ledgers.traits import unify_dialects, unify_genders
from kencorpus.reports import Finding
from kencorpus.sources.listing import THEN_BUILD, Listing, ReadOptions, encoding_notices, first_fault, notice, rejection
from kencorpus.sources.tables.headers import Fields, file_stem, seconds
from kencorpus.sources.tables.tabular import read_table

_TRANSCRIPTS, _SPEAKERS = "transcripts.csv", "meta.csv"

_TRANSCRIPT_FIELDS: Fields = {
    "key": ("mediaPathId", "filename"),
    "dialect": ("sentenceDialect",),
    "duration": ("duration",),
    "decision": ("decision",),
}
# meta.csv also holds age, county and education, which are never read.
_SPEAKER_FIELDS: Fields = {"key": ("recorder_uuid",), "dialect": ("dialect",), "gender": ("gender",)}


def is_side_file(name: str) -> bool:
    return PurePosixPath(name).name.lower() in (_TRANSCRIPTS, _SPEAKERS)


def join_side_files(listing: Listing, side_files: dict[str, Path], options: ReadOptions) -> Listing:
    """Add what the CSVs say to the shards' rows. No row is added, lost or repeated, whatever the CSVs hold."""
    if not side_files:
        return listing
    notices = list(listing.notices)
    clips = _read_all(side_files, _TRANSCRIPTS, _TRANSCRIPT_FIELDS, notices).with_columns(file_stem(pl.col("key")))
    speakers = _read_all(side_files, _SPEAKERS, _SPEAKER_FIELDS, notices).with_columns(pl.col("key").str.to_lowercase())
    by_clip = _one_row_per_key(
        clips.with_columns(unify_dialects(clips["dialect"]), duration=seconds(clips["duration"]))
    )
    speakers = speakers.with_columns(unify_dialects(speakers["dialect"]), unify_genders(speakers["gender"]))
    by_speaker = _one_row_per_key(speakers)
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
    listing = replace(listing, rows=rows, notices=tuple(notices))
    if clips.height:
        listing = listing.with_readings(format="African Next Voices shards")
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
            message = f"{name} cannot be used, so its clips have only the details that the shards give. {error}"
            remedy = f"Fix the file, or download it again. {THEN_BUILD}"
            notices.append(notice("unjoinable_csv", 1, message.replace(str(path), "It"), remedy))
            continue
        notices += encoding_notices(table.encoding, name)
        if lines := [line for line, _, _ in table.malformed]:
            message = (
                f"{name} does not match its header on line {name_some(lines)}, so those details were not used. "
                "The clips are still read from the shards."
            )
            evidence = pl.DataFrame({"file": name, "line": lines})
            remedy = f"Fix those lines. A text that has a comma needs quotes around it. {THEN_BUILD}"
            notices.append(notice("malformed_csv_line", len(lines), message, remedy, evidence))
        frames.append(pl.DataFrame([*map(table.field, fields), table.lines]).with_columns(file=pl.lit(name)))
    return pl.concat(frames).drop_nulls("key")


def _one_row_per_key(rows: pl.DataFrame) -> pl.DataFrame:
    """One row for each key. If a key's rows disagree on a value, that value is null."""
    values = [pl.col(name).drop_nulls() for name in rows.columns if name not in ("key", "line", "file")]
    return rows.group_by("key").agg(pl.when(value.n_unique() == 1).then(value.first()) for value in values)


def _noting_strays(listing: Listing, strays: pl.DataFrame) -> Listing:
    splits = {name: split_name(split_of_folders(name.split("/")) or TRAIN) for name in strays["file"].unique()}
    rows = strays.select(id="key", split=pl.col("file").replace(splits), source_file="file", source_row="line")
    listing = listing.with_strays(rows, "csv_row_without_clip", "no shard holds this clip")
    message = f"No shard has a clip for {counted(rows.height, 'row')} of transcripts.csv: {name_some(rows['id'], 3)}."
    remedy = f"If there are many such rows, some shards are probably missing, so download them. {THEN_BUILD}"
    return listing.noting("csv_row_without_clip", rows.height, message, remedy, strays.select("file", "line", id="key"))


def _noting_conflicts(listing: Listing, speakers: pl.DataFrame) -> Listing:
    disagrees = [pl.col(name).drop_nulls().n_unique().over("key") > 1 for name in ("dialect", "gender")]
    conflicts = speakers.filter(pl.any_horizontal(disagrees)).rename({"key": "speaker"})
    count = conflicts["speaker"].n_unique()
    message = f"meta.csv gives two dialects or genders for {counted(count, 'speaker')}, so neither was used."
    remedy = f"In meta.csv, keep only the correct row for each of these speakers. {THEN_BUILD}"
    return listing.noting("speaker_conflict", count, message, remedy, conflicts)
