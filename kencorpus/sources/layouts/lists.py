"""Reads one list of clips, such as a CSV file or a NeMo manifest, into rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from kencorpus.audio import is_audio_name
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers.built import REMOVED_EARLIER, StoredBuild
from kencorpus.ledgers.schema import TRAIN
from kencorpus.ledgers.split_names import split_of_path
from kencorpus.sources.inference.channels import are_channels, channels_of
from kencorpus.sources.inference.columns import TEXT_FILE, with_found_columns
from kencorpus.sources.layouts import list_columns
from kencorpus.sources.listing import (
    LINE_BREAK,
    THEN_BUILD,
    Listing,
    Reading,
    ReadOptions,
    as_rows,
    encoding_notices,
    first_fault,
    rejection,
)
from kencorpus.sources.paths import absent_files, locate
from kencorpus.sources.tables.headers import field_values, file_stem, header_key, plain_fields
from kencorpus.sources.tables.tabular import Table, read_lines

_MANIFEST_ONLY = ("lang", "target_lang", "prompt_mode", "label_policy", "audio_filepath")


def read_list(
    path: Path, root: Path, options: ReadOptions, *, quoted: bool = True, cells: pl.DataFrame | None = None
) -> Listing:
    """`cells` are used in place of the file's content, if the list is a table in memory."""
    named = options.named
    listed, files = list_columns.choose_audio_column(list_columns.read_columns(path, named, quoted, cells), named)
    table = _with_texts_of_files(listed)
    frame, columns = with_found_columns(table.frame, table.columns, named, path)
    table = replace(table, frame=frame, columns=columns)
    values = field_values(frame, columns, named)
    spans, span_notices = list_columns.read_spans(table, values, files, named)
    rows = pl.DataFrame([*plain_fields(values), table.lines.alias("source_row"), values["audio"], *spans])
    rows = rows.with_columns(_channels(values["channel"], pl.Series(files, dtype=pl.String), named))
    is_manifest = table.is_json and "audiofilepath" in map(header_key, frame.columns)
    label = values["text"] if "text" in named else frame.get_column("text", default=values["text"])
    rows = rows.with_columns(
        id=pl.coalesce("id", file_stem(pl.col("audio"))),
        text=label.fill_null("") if is_manifest else None,
        listed_path="audio",
        audio_file=pl.Series(files, dtype=pl.String),
        absent_file=absent_files(values["audio"].to_list(), files, path.parent),
    )
    if is_manifest and "text" not in named:
        rows = _with_edited_labels(rows, path)
    faults = first_fault(
        (_marked_to_skip(table), "skipped_by_source", None),
        rejection(values["decision"]),
        (pl.col("is_bad"), "malformed_row", "its start and end must be times in seconds, with the start first"),
        (pl.col("audio").is_null(), "missing_audio", "the row names no file"),
        (
            pl.col("audio_file").is_null(),
            "missing_audio",
            "the file " + pl.col("audio").str.head(300) + " was not found",
        ),
        (pl.col("channel_note").is_not_null(), "missing_audio", pl.col("channel_note")),
    )
    rows = as_rows(rows.with_columns(faults), frame.select(frame[header] for header in _unused_columns(table)))
    name = path.relative_to(root).as_posix()
    rows = pl.concat([rows, _malformed_rows(table)], how="diagonal").sort("source_row")
    rows = rows.with_columns(source_file=pl.lit(name), file_split=pl.lit(split_of_path(name.split("/")), pl.String))
    reading = _reading(table, is_manifest, has_text_files=_names_text_files(listed))
    notices = (*list_columns.header_notices(table, named), *span_notices, *encoding_notices(table.encoding, name))
    listing = Listing(rows, notices, is_manifest=is_manifest, readings=(reading,))
    return _with_earlier_removals(listing, path) if is_manifest else listing


def noting_unlisted_audio(listing: Listing, root: Path, files: Sequence[str]) -> Listing:
    listed = set(listing.rows["audio_file"].drop_nulls())
    unlisted = [name for name in files if is_audio_name(name) and str(root / name) not in listed]
    message = f"The folder has {counted(len(unlisted), 'audio file')} that no row names: {name_some(unlisted, 3)}."
    remedy = f"To use such a file, add a transcript for it to the source. {THEN_BUILD}"
    evidence = pl.DataFrame({"file": unlisted}, schema={"file": pl.String})
    return listing.noting("unlisted_audio", len(unlisted), message, remedy, evidence)


def _channels(names: pl.Series, files: pl.Series, named: Mapping[str, str]) -> pl.DataFrame:
    if names.count() and ("channel" in named or are_channels(files, names)):
        return channels_of(files, names)
    return pl.DataFrame(schema={"audio_channel": pl.Int64, "channel_note": pl.String}).clear(len(names))


def _with_texts_of_files(table: Table) -> Table:
    """If the text column names text files, read them. A missing file's row keeps its path, and is dropped later."""
    if not _names_text_files(table):
        return table
    names = table.field("text")
    files = locate(names.to_list(), table.path.parent, is_wanted=re.compile(TEXT_FILE).search)
    if sum(map(bool, files)) <= names.count() / 2:
        absent = next(name for name, file in zip(names, files, strict=True) if name and not file)
        raise InputError(
            f"{table.path} names text files that were not found, such as {absent:.200}. "
            "Put the files at those paths, starting from the list's folder, or write the transcripts in the list."
        )
    texts = [_words_in(Path(file)) if file else name for name, file in zip(names, files, strict=True)]
    return replace(table, frame=table.frame.with_columns(pl.Series(table.columns["text"], texts, pl.String)))


def _names_text_files(table: Table) -> bool:
    texts = table.field("text")
    return texts.str.contains(TEXT_FILE).sum() > texts.count() / 2


def _words_in(file: Path) -> str | None:
    return LINE_BREAK.join(" ".join(line.split()) for line in read_lines(file)[0] if line.strip()) or None


def _with_edited_labels(rows: pl.DataFrame, manifest: Path) -> pl.DataFrame:
    """If a row's `text` was edited since the build beside the manifest wrote it, use it as the row's `raw_text`."""
    build = StoredBuild.find(manifest.parent)
    if not (build and build.has_ledger):
        return rows
    clips = build.clip_columns("id", "text")
    written = rows.select("id").join(clips, on="id", how="left", maintain_order="left")
    is_edited = pl.col("text") != written["text"]
    return rows.with_columns(raw_text=pl.when(is_edited).then("text").otherwise("raw_text"))


def _marked_to_skip(table: Table) -> pl.Series:
    """The rows of a NeMo manifest that NeMo itself would never load."""
    skip = ~pl.col("_skipme").str.to_lowercase().is_in(["false", "0"]) if "_skipme" in table.frame else pl.lit(False)
    is_manifest = "audio_filepath" in table.frame and "validation_status" in table.frame
    invalid = pl.col("validation_status") != "pass" if is_manifest else pl.lit(False)
    return table.frame.with_columns(_skip=(skip | invalid).fill_null(False))["_skip"]


def _unused_columns(table: Table) -> list[str]:
    headers = [header for field, header in table.columns.items() if field not in ("decision", "channel")]
    used = set(map(header_key, [*headers, *_MANIFEST_ONLY]))
    return [header for header in table.frame.columns if header_key(header) not in used]


def _malformed_rows(table: Table) -> pl.DataFrame:
    """Rows for unreadable lines. Their text is left out, because it may hold personal data."""
    faults = [(line, fault) for line, fault, _ in table.malformed]
    rows = pl.DataFrame(faults, schema={"source_row": pl.Int64, "audio_note": pl.String}, orient="row")
    names = [next(filter(is_audio_name, re.split(r'[\t,;|"]', text)), None) for _, _, text in table.malformed]
    rows = rows.with_columns(listed_path=pl.Series(names, dtype=pl.String), audio_fault=pl.lit("malformed_row"))
    return as_rows(rows.with_columns(id=file_stem(pl.col("listed_path"))))


def _reading(table: Table, is_manifest: bool, has_text_files: bool) -> Reading:
    text = table.columns["text"]
    if text.endswith(list_columns.WORD_FILES):
        return Reading("fairseq lists", f"the {Path(text).suffix} files")
    reading = Reading.of_columns("a NeMo manifest" if is_manifest else "a list of clips", table.columns)
    return replace(reading, text=f"the files named in {reading.text}") if has_text_files else reading


def _with_earlier_removals(listing: Listing, manifest: Path) -> Listing:
    """Record the rows that the manifest's build removed from this held-out split, so that scores can report them."""
    build = StoredBuild.find(manifest.parent)
    about = build.manifests.get(manifest.name) if build and build.has_ledger else None
    if not build or not about or about.split == TRAIN:
        return listing
    rows = build.removals(about.split).with_columns(split=pl.lit(about.split), before="reason")
    return listing.with_strays(rows, REMOVED_EARLIER, "it was dropped from the build that is this build's source")
