"""A folder of audio with a CSV, TSV or JSON-lines list. NeMo manifests are such lists."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import polars as pl

from kencorpus.audio import is_audio_name
from kencorpus.errors import InputError, counted, name_some
from kencorpus.reports import Finding
from kencorpus.sources.built_manifests import with_earlier_removals, with_edited_labels
from kencorpus.sources.fairseq import WORD_FILES
from kencorpus.sources.list_columns import has_header, read_columns
from kencorpus.sources.listing import (
    Listing,
    Reading,
    ReadOptions,
    as_rows,
    encoding_notices,
    first_fault,
    notice,
    rejection,
)
from kencorpus.sources.paths import absent_files, locate
from kencorpus.sources.spans import read_spans
from kencorpus.tables.columns import field_values, fields_with, file_stem, header_key, match_columns, plain_fields
from kencorpus.tables.contents import TEXT_FILE, with_found_columns
from kencorpus.tables.splits import split_of_path
from kencorpus.tables.tabular import Table, read_lines

_MANIFEST_ONLY = ("lang", "target_lang", "prompt_mode", "label_policy", "audio_filepath")


def read_list(path: Path, root: Path, options: ReadOptions, *, quoted: bool = True) -> Listing:
    named = options.named
    listed, files = _choose_audio_column(read_columns(path, named, quoted), named)
    table = _with_texts_of_files(listed)
    frame, columns = with_found_columns(table.frame, table.columns, named, path)
    table = replace(table, frame=frame, columns=columns)
    values = field_values(frame, columns, named)
    spans, span_notices = read_spans(table, values, files, named)
    rows = pl.DataFrame([*plain_fields(values), table.lines.alias("source_row"), values["audio"], *spans])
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
        rows = with_edited_labels(rows, path)
    faults = first_fault(
        (_marked_to_skip(table), "skipped_by_source", None),
        rejection(values["decision"]),
        (pl.col("is_bad"), "malformed_row", "its times are not a span in seconds"),
        (pl.col("audio").is_null(), "missing_audio", "the row names no file"),
        (pl.col("audio_file").is_null(), "missing_audio", "the file " + pl.col("audio").str.head(300) + " is absent"),
    )
    rows = as_rows(rows.with_columns(faults), frame.select(frame[header] for header in _unused(table)))
    name = path.relative_to(root).as_posix()
    rows = pl.concat([rows, _malformed_rows(table)], how="diagonal").sort("source_row")
    rows = rows.with_columns(source_file=pl.lit(name), file_split=pl.lit(split_of_path(name.split("/")), pl.String))
    reading = _reading(table, is_manifest, has_text_files=_names_text_files(listed))
    notices = (*_header_notices(table, named), *span_notices, *encoding_notices(table.encoding, name))
    listing = Listing(rows, notices, is_manifest=is_manifest, readings=(reading,))
    return with_earlier_removals(listing, path) if is_manifest else listing


def _reading(table: Table, is_manifest: bool, has_text_files: bool) -> Reading:
    text = table.columns["text"]
    if text.endswith(WORD_FILES):
        return Reading("fairseq lists", f"the {Path(text).suffix} files")
    reading = Reading.of_columns("a NeMo manifest" if is_manifest else "a list of clips", table.columns)
    return replace(reading, text=f"the files named in {reading.text}") if has_text_files else reading


def _header_notices(table: Table, named: Mapping[str, str]) -> list[Finding]:
    if has_header(table) or table.columns == named or table.columns["text"].endswith(WORD_FILES):
        return []
    in_order = sorted(table.columns.items(), key=lambda pair: pair[1])
    reading = ", ".join(f"{header} as {field}" for field, header in in_order)
    message = f"{table.path.name} has no header, so its columns were read: {reading}."
    return [notice("no_header", 1, message, "If that is wrong, name them by number, as in --column text=2.")]


def _names_text_files(table: Table) -> bool:
    texts = table.field("text")
    return texts.str.contains(TEXT_FILE).sum() > texts.count() / 2


def _with_texts_of_files(table: Table) -> Table:
    """Where the text column names text files, their words. A row whose file is absent keeps its path, to be dropped."""
    if not _names_text_files(table):
        return table
    names = table.field("text")
    files = locate(names.to_list(), table.path.parent, is_wanted=re.compile(TEXT_FILE).search)
    if sum(map(bool, files)) <= names.count() / 2:
        absent = next(name for name, file in zip(names, files, strict=True) if name and not file)
        raise InputError(
            f"{table.path} names text files that are not here, such as {absent:.200}. "
            "Put them where it says, from its own folder, or write each clip's words in their place."
        )
    texts = [_words_in(Path(file)) if file else name for name, file in zip(names, files, strict=True)]
    return replace(table, frame=table.frame.with_columns(pl.Series(table.columns["text"], texts, pl.String)))


def _words_in(file: Path) -> str | None:
    return " ".join(" ".join(read_lines(file)[0]).split()) or None


def _choose_audio_column(table: Table, named: Mapping[str, str]) -> tuple[Table, list[str | None]]:
    """Of several columns that could name the audio, take the one that leads to the most files."""
    aliases = fields_with(named)["audio"]
    matches = [match_columns(table.frame.columns, {"audio": [alias]}).get("audio") for alias in aliases]
    best: tuple[str, list[str | None]] | None = None
    for header in dict.fromkeys([table.columns["audio"], *filter(None, matches)]):
        files = locate(table.frame[header].to_list(), table.path.parent, table.path.stem)
        if best is None or files.count(None) < best[1].count(None):
            best = header, files
        if None not in files:
            break
    header, files = best or (table.columns["audio"], [])
    return replace(table, columns={**table.columns, "audio": header}), files


def _marked_to_skip(table: Table) -> pl.Series:
    """The rows of a NeMo manifest that NeMo itself would never load."""
    skip = ~pl.col("_skipme").str.to_lowercase().is_in(["false", "0"]) if "_skipme" in table.frame else pl.lit(False)
    is_manifest = "audio_filepath" in table.frame and "validation_status" in table.frame
    invalid = pl.col("validation_status") != "pass" if is_manifest else pl.lit(False)
    return table.frame.with_columns(_skip=(skip | invalid).fill_null(False))["_skip"]


def _unused(table: Table) -> list[str]:
    headers = [header for field, header in table.columns.items() if field != "decision"]
    used = set(map(header_key, [*headers, *_MANIFEST_ONLY]))
    return [header for header in table.frame.columns if header_key(header) not in used]


def _malformed_rows(table: Table) -> pl.DataFrame:
    """The line's text is left out, since it may hold personal columns that never leave the source."""
    faults = [(line, fault) for line, fault, _ in table.malformed]
    rows = pl.DataFrame(faults, schema={"source_row": pl.Int64, "audio_note": pl.String}, orient="row")
    names = [next(filter(is_audio_name, re.split(r'[\t,;|"]', text)), None) for _, _, text in table.malformed]
    rows = rows.with_columns(listed_path=pl.Series(names, dtype=pl.String), audio_fault=pl.lit("malformed_row"))
    return as_rows(rows.with_columns(id=file_stem(pl.col("listed_path"))))


def unlisted_notices(rows: pl.DataFrame, root: Path, files: list[str]) -> list[Finding]:
    listed = set(rows["audio_file"].drop_nulls())
    unlisted = [name for name in files if is_audio_name(name) and str(root / name) not in listed]
    message = f"No list names {counted(len(unlisted), 'audio file')} in the folder: {name_some(unlisted, 3)}."
    evidence = pl.DataFrame({"file": unlisted}, schema={"file": pl.String})
    remedy = "List them to include them."
    return [notice("unlisted_audio", len(unlisted), message, remedy, evidence)] if unlisted else []
