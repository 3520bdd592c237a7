"""A folder of audio with a CSV, TSV or JSON-lines list. NeMo manifests are such lists."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from kencorpus.audio import is_audio_name
from kencorpus.errors import InputError, counted, name_some
from kencorpus.reports import Finding
from kencorpus.sources.listing import Listing, ReadOptions, as_rows, encoding_notices, first_fault, notice
from kencorpus.sources.paths import absent_files, locate
from kencorpus.sources.spans import read_spans
from kencorpus.tables.columns import (
    HOW_TO_NAME,
    field_values,
    fields_with,
    file_stem,
    header_key,
    match_columns,
    plain_fields,
)
from kencorpus.tables.splits import split_of_folders, split_of_path, standard_split
from kencorpus.tables.tabular import NoHeader, Table, read_table

_MANIFEST_ONLY = ("lang", "target_lang", "prompt_mode", "label_policy", "audio_filepath")


class NoTextColumn(InputError):
    """A list with no header names audio files, and has no column that is clearly their text."""


def read_list(path: Path, root: Path, options: ReadOptions, *, quoted: bool = True) -> Listing:
    table, notices = _read_columns(path, options.columns, quoted)
    table, files = _choose_audio_column(table, options.columns)
    name = path.relative_to(root).as_posix()
    values = field_values(table.frame, table.columns, options.columns)
    spans = read_spans(values, files)
    rows = pl.DataFrame([*plain_fields(values), table.lines.alias("source_row"), values["audio"], *spans])
    is_manifest = table.is_json and "audiofilepath" in map(header_key, table.frame.columns)
    label = values["text"] if "text" in options.columns else table.frame.get_column("text", default=values["text"])
    rows = rows.with_columns(
        id=pl.coalesce("id", file_stem(pl.col("audio"))),
        text=label.fill_null("") if is_manifest else None,
        audio_file=pl.Series(files, dtype=pl.String),
        absent_file=absent_files(values["audio"].to_list(), files, path.parent),
    )
    faults = first_fault(
        (_marked_to_skip(table), "skipped_by_source", None),
        (pl.col("is_bad"), "malformed_row", "its times are not a span in seconds"),
        (pl.col("audio").is_null(), "missing_audio", "the row names no file"),
        (pl.col("audio_file").is_null(), "missing_audio", "the file " + pl.col("audio").str.head(300) + " is absent"),
    )
    rows = rows.with_columns(*faults, file_split=_file_splits(values["audio"], path, root))
    extras = table.frame.select(table.frame[header] for header in _unused(table))
    rows = pl.concat([as_rows(rows, extras), _malformed_rows(table, path, root)], how="diagonal")
    rows = rows.sort("source_row").with_columns(source_file=pl.lit(name))
    return Listing(rows, (*notices, *encoding_notices(table.encoding, name)), is_manifest=is_manifest)


def _read_columns(path: Path, named: Mapping[str, str], quoted: bool) -> tuple[Table, list[Finding]]:
    fields = fields_with(named)
    try:
        table = read_table(path, fields, ["audio", "text", *named], quoted=quoted)
    except NoHeader as error:
        with suppress(NoHeader):
            if guessed := _headerless(read_table(path, fields, quoted=quoted, headerless=True), named):
                return guessed
        raise NoHeader(f"{error} {HOW_TO_NAME}") from error
    if "audio_filepath" in table.frame.columns and table.columns.get("language") == "lang" and "language" not in named:
        # In a NeMo manifest `lang` is the prompt, which is sw-KE whatever is spoken.
        table = replace(table, columns={field: header for field, header in table.columns.items() if header != "lang"})
    return table, []


def _headerless(table: Table, named: Mapping[str, str]) -> tuple[Table, list[Finding]] | None:
    """Tell the columns of a list like `path|text|speaker` apart by what they hold."""
    if any(header not in table.frame.columns for header in named.values()):
        return None
    columns = dict(named)
    unnamed = {
        values.name: values.drop_nulls().head(1000) for values in table.frame if values.name not in named.values()
    }
    kinds = {header: _kind_of_values(values, table.path) for header, values in unnamed.items() if len(values)}
    if "audio" not in {*kinds.values(), *named}:
        return None
    for field in ("audio", "split", "duration", "text", "speaker"):
        headers = [header for header, kind in kinds.items() if kind == field]
        if field in ("text", "speaker") and not headers and not (field == "speaker" and "text" not in columns):
            headers = [header for header, kind in kinds.items() if kind == "word" and header not in columns.values()]
        if headers and field not in columns and (len(headers) == 1 or field == "text" == kinds[headers[0]]):
            columns[field] = headers[0]
    if "text" not in columns:
        raise NoTextColumn(
            f"{table.path} has no header, and which column is the text is not clear. "
            "Add a header, or name columns by number: --column text=2 --column speaker=3."
        )
    reading = ", ".join(f"{header} as {field}" for field, header in sorted(columns.items(), key=lambda pair: pair[1]))
    message = f"{table.path.name} has no header, so its columns were read: {reading}."
    guessed = [notice("no_header", 1, message, "If that is wrong, name them by number, as in --column text=2.")]
    return replace(table, columns=columns), guessed if columns != named else []


def _kind_of_values(values: pl.Series, path: Path) -> str:
    texts = values.to_list()
    if sum(map(is_audio_name, texts)) > len(texts) / 2:
        return "audio"
    if all(map(standard_split, texts)):
        return "split"
    if all(re.fullmatch(r"\d+[.,]\d+", text) for text in texts):
        return "duration"
    if values.name == "1" and values.is_unique().all() and sum(map(bool, locate(texts, path.parent))) > len(texts) / 2:
        return "audio"
    return "text" if sum(" " in text for text in texts) > len(texts) / 2 else "word"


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


def _list_split(path: Path, root: Path) -> str | None:
    return split_of_path((root.name, *path.relative_to(root).parts))


def _file_splits(listed: pl.Series, path: Path, root: Path) -> pl.Series:
    """The list's own name decides, or failing that a folder such as `test/` in a row's relative path."""
    if split := _list_split(path, root):
        return pl.Series([split] * len(listed), dtype=pl.String)
    folders = listed.str.extract(r"^([^/\\:][^:]*)[/\\]")
    splits = {name: split_of_folders(re.split(r"[/\\]", name)) for name in folders.drop_nulls().unique()}
    return folders.replace_strict(splits, default=None, return_dtype=pl.String)


def _unused(table: Table) -> list[str]:
    used = {*map(header_key, table.columns.values()), *map(header_key, _MANIFEST_ONLY)}
    return [header for header in table.frame.columns if header_key(header) not in used]


def _malformed_rows(table: Table, path: Path, root: Path) -> pl.DataFrame:
    """The line's text is left out, since it may hold personal columns that never leave the source."""
    faults = [(line, fault) for line, fault, _ in table.malformed]
    rows = pl.DataFrame(faults, schema={"source_row": pl.Int64, "audio_note": pl.String}, orient="row")
    names = [next(filter(is_audio_name, re.split(r'[\t,;|"]', text)), None) for _, _, text in table.malformed]
    known = {"audio_fault": pl.lit("malformed_row"), "file_split": pl.lit(_list_split(path, root), pl.String)}
    return as_rows(rows.with_columns(id=file_stem(pl.lit(pl.Series(names, dtype=pl.String))), **known))


def unlisted_notices(rows: pl.DataFrame, root: Path, files: list[str]) -> list[Finding]:
    listed = set(rows["audio_file"].drop_nulls())
    unlisted = [name for name in files if is_audio_name(name) and str(root / name) not in listed]
    message = f"No list names {counted(len(unlisted), 'audio file')} in the folder: {name_some(unlisted, 3)}."
    evidence = pl.DataFrame({"file": unlisted}, schema={"file": pl.String})
    return (
        [notice("unlisted_audio", len(unlisted), message, "List them to include them.", evidence)] if unlisted else []
    )
