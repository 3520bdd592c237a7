"""Reads files that hold transcripts and name no audio: a table with a text column, or a file with one text a line."""

import codecs
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from kencorpus.base.files import read_bytes
from kencorpus.errors import InputError
from kencorpus.ledgers.schema import TRAIN
from kencorpus.ledgers.split_names import split_name, split_of_path
from kencorpus.ledgers.traits import unify_traits
from kencorpus.sources.in_memory import lists_of
from kencorpus.sources.inference.columns import kind_of
from kencorpus.sources.inference.languages import checked_languages, pick_languages
from kencorpus.sources.inference.texts import with_plain_texts
from kencorpus.sources.listing import Listing, as_rows, combine, encoding_notices
from kencorpus.sources.reader import Sources, each_source, with_unique_ids
from kencorpus.sources.tables.headers import field_values, fields_with, match_columns, plain_fields
from kencorpus.sources.tables.line_ids import leading_id_pattern
from kencorpus.sources.tables.parsing import AUDIO_NAME, split_line
from kencorpus.sources.tables.tabular import LIST_SUFFIXES, NoHeader, read_lines, read_table
from kencorpus.sources.tables.workbooks import WORKBOOK_SUFFIXES

_LINES_LOOKED_AT = 50
_MOST_BYTES_HELD = 32_000_000
_BYTES_IN_A_BATCH = 4_000_000


def read_without_audio(
    sources: Sources, language: str | Sequence[str] | None, columns: Mapping[str, str], refusal: NoHeader, option: str
) -> Listing:
    """The texts of files for which `read_sources` raised `refusal`. That is raised again if they do seem to list audio.

    `option` is how the user names the text column.
    """
    lists = [each for source in each_source(sources) for each in lists_of(source)]
    if "audio" in columns or not all(_has_only_texts(*each) for each in lists):
        raise refusal
    try:
        listing = combine([_read_file(path, columns, cells) for path, cells in lists])
    except NoHeader as error:
        raise InputError(f"{refusal} If the file has only transcripts, name their column with {option}.") from error
    if listing.rows["raw_text"].is_null().all():
        raise InputError(f"{lists[0][0]} holds no text. Name a file with one transcript on each line.")
    listing = with_plain_texts(pick_languages(listing, checked_languages(language)))
    names = {spelling: split_name(spelling) for spelling in listing.rows["split"].drop_nulls().unique()}
    rows = listing.rows.with_columns(split=pl.coalesce(pl.col("split").replace(names), "file_split", pl.lit(TRAIN)))
    return replace(listing, rows=with_unique_ids(unify_traits(rows)))


def _has_only_texts(path: Path, cells: pl.DataFrame | None) -> bool:
    if cells is not None:
        return all(kind_of(values) != "audio" for values in cells)
    return path.is_file() and not _names_audio(path)


def text_batches(path: Path, column: str | None) -> Iterator[tuple[pl.Series, float]]:
    """A file's texts in batches, each with its share of the file. A large file of plain lines is never held whole."""
    is_table = path.suffix.lower() in (*LIST_SUFFIXES, *WORKBOOK_SUFFIXES)
    opening = read_bytes(path, _BYTES_IN_A_BATCH)
    if not is_table and b"\0" in opening[:1000] and not opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path} is not plain text. If it is compressed, unpack it. Otherwise save it as UTF-8.")
    size = path.stat().st_size
    if is_table or size <= _MOST_BYTES_HELD or _starts_with_a_header(opening.decode(errors="replace").splitlines()):
        try:
            yield _read_file(path, {"text": column} if column and is_table else {}, None).rows["raw_text"], 1
        except NoHeader as error:
            raise InputError(f"{error} Name its text column with --column NAME.") from error
        return
    pattern = None
    for number, (lines, bytes_read) in enumerate(_line_batches(path)):
        if number == 0:
            pattern = leading_id_pattern(path, lines)
        yield _ids_and_texts(lines, pattern)["raw_text"] if pattern else lines, bytes_read / size


def _line_batches(path: Path) -> Iterator[tuple[pl.Series, int]]:
    """Lines that are not blank, and about how many bytes they took."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            while batch := file.read(_BYTES_IN_A_BATCH):
                lines = pl.Series((batch + file.readline()).split("\n")).str.strip_chars()
                yield lines.filter(lines != ""), len(batch.encode())
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not valid UTF-8. A file of over 32 MB must be saved as UTF-8.") from error


def _names_audio(path: Path) -> bool:
    lines = [] if path.suffix.lower() == ".parquet" else read_lines(path)[0]
    lines = list(filter(str.strip, lines))[:_LINES_LOOKED_AT]
    return sum(bool(AUDIO_NAME.search(line)) for line in lines) >= max(len(lines) / 2, 1)


def _read_file(path: Path, columns: Mapping[str, str], cells: pl.DataFrame | None) -> Listing:
    is_table = cells is not None or bool(columns) or path.suffix.lower() in (*LIST_SUFFIXES, *WORKBOOK_SUFFIXES)
    lines, encoding = ([], "") if is_table else read_lines(path)
    if is_table or _starts_with_a_header(lines):
        rows, encoding = _table_rows(path, columns, cells)
    else:
        rows = pl.DataFrame({"raw_text": pl.Series(lines, dtype=pl.String).str.strip_chars()})
        rows = rows.with_row_index("source_row", 1).filter(pl.col("raw_text") != "")
        if pattern := leading_id_pattern(path, rows["raw_text"]):
            rows = rows.with_columns(_ids_and_texts(rows["raw_text"], pattern))
    rows = as_rows(rows).with_columns(
        id=pl.coalesce("id", pl.format("{}-{}", pl.lit(path.stem), "source_row")),
        source_file=pl.lit(path.name),
        file_split=pl.lit(split_of_path([f"{path.stem}.csv"]), pl.String),
    )
    return Listing(rows, tuple(encoding_notices(encoding, path.name)), origins=(path.name,))


def _starts_with_a_header(lines: list[str]) -> bool:
    """A sentence has commas and semicolons too, so with those a header must name a second column."""
    first = next(filter(str.strip, lines), "")
    named = {delimiter: match_columns(split_line(first, delimiter), fields_with({})) for delimiter in "\t|,;"}
    return any("text" in found and (delimiter in "\t|" or len(found) > 1) for delimiter, found in named.items())


def _ids_and_texts(lines: pl.Series, pattern: str) -> pl.DataFrame:
    parts = lines.str.extract_groups(pattern).struct.unnest()
    return pl.DataFrame(
        {"id": parts["id"].replace("", None), "raw_text": parts["text"].fill_null(lines).str.strip_chars()}
    )


def _table_rows(path: Path, columns: Mapping[str, str], cells: pl.DataFrame | None) -> tuple[pl.DataFrame, str]:
    required = ["text", *(field for field, name in columns.items() if name)]
    table = read_table(path, fields_with(columns), required, cells=cells)
    fields = plain_fields(field_values(table.frame, table.columns, columns))
    rows = pl.DataFrame([*fields, table.lines.alias("source_row")])
    faults = [(line, "malformed_row", fault) for line, fault, _ in table.malformed]
    schema = {"source_row": pl.Int64, "audio_fault": pl.String, "audio_note": pl.String}
    malformed = pl.DataFrame(faults, schema=schema, orient="row")
    return pl.concat([rows, malformed], how="diagonal").sort("source_row"), table.encoding
