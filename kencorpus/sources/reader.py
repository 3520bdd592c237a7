"""Reads one or more sources into rows with their final languages, splits, traits and ids, and previews them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
from rich.console import Group

from kencorpus.base.files import PathLike, user_path
from kencorpus.errors import CheckFailed, InputError, name_some
from kencorpus.languages import language_in
from kencorpus.ledgers.schema import TRAITS, held_out_rank
from kencorpus.ledgers.traits import unify_traits
from kencorpus.reports import Finding
from kencorpus.reports.findings import format_findings
from kencorpus.reports.terminal import Printable, frame_table, plain
from kencorpus.sources.discovery import read_source
from kencorpus.sources.in_memory import TableSource, Tabular, as_sources, read_table_source
from kencorpus.sources.inference.languages import checked_languages, pick_languages, with_folder_languages
from kencorpus.sources.inference.speaker_tags import TAG_CHOICES, with_tagged_speakers
from kencorpus.sources.inference.speakers import with_restored_speakers
from kencorpus.sources.inference.splits import marking_blank_splits, noting_splits, settle_splits, with_split_claims
from kencorpus.sources.inference.structure import with_structure_faults
from kencorpus.sources.inference.texts import with_plain_texts
from kencorpus.sources.layouts.common_voice import without_unofficial_splits
from kencorpus.sources.listing import WORKING_COLUMNS, Listing, ReadOptions, combine
from kencorpus.sources.split_lists import with_remote_split_lists, with_split_lists
from kencorpus.sources.tables.headers import fields_with, file_stem

Sources = PathLike | Tabular | Sequence[PathLike | Tabular]

_OPTIONAL_FIELDS = ("language", "split", *TRAITS)

_PREVIEW_ROWS_PER_SPLIT = 3
_PREVIEW_ROWS = 12
_PREVIEW_CHARACTERS = 100


def read_sources(
    sources: Sources,
    language: str | Sequence[str] | None = None,
    columns: Mapping[str, str] | None = None,
    *,
    as_splits: bool = False,
    is_preview: bool = False,
) -> Listing:
    """List every row in the languages named, or in all.

    A field whose name in `columns` is blank is not read. With `as_splits`, each of several files is one split, as it is
    for a trainer. With `is_preview`, only a few of many shards are opened.
    """
    options = _options(language, columns or {}, is_preview)
    paths = each_source(sources)
    named = set(map(_absolute, paths))
    listings = [_read_one(path, options, named) for path in paths]
    if len(paths) > 1:
        listings = _named_by_source(listings, _distinct_names(paths), as_splits, options)
    listing = combine(listings)
    if listing.rows.is_empty() and not listing.unreadable:
        raise InputError(f"{name_some(paths) or 'The source'} has no rows.")
    listing = pick_languages(listing, options.languages)
    listing = _split_by_file(listing) if as_splits and listing.is_manifest else settle_splits(listing)
    rows = with_restored_speakers(unify_traits(listing.rows))
    listing = noting_splits(replace(listing, rows=with_unique_ids(rows)))
    return replace(listing, rows=listing.rows.drop(WORKING_COLUMNS))


def each_source(sources: Sources) -> list[PathLike]:
    """The result must be kept for as long as the audio of a table in memory is needed."""
    return as_sources(sources)


def with_unique_ids(rows: pl.DataFrame) -> pl.DataFrame:
    """Of rows that share an id, the preferred one keeps it and the others get `~2`, `~3` and so on."""
    unnamed = pl.format("{}-{}", file_stem(pl.col("source_file").str.strip_suffix(".parquet")), "source_row")
    rows = rows.with_columns(
        id=pl.coalesce(pl.col("id").str.strip_chars().str.slice(0, 500).replace("", None), unnamed)
    )
    clashing = rows.with_row_index("_place").filter(pl.col("id").is_duplicated())
    if clashing.is_empty():
        return rows
    ids = rows["id"].to_list()
    taken = set(ids)
    last_number: dict[str, int] = {}
    for place, shared in clashing.sort(*preferred_first(), "_place").select("_place", "id").iter_rows():
        number = last_number.get(shared, 0) + 1
        while number > 1 and f"{shared}~{number}" in taken:
            number += 1
        last_number[shared] = number
        ids[place] = shared if number == 1 else f"{shared}~{number}"
    return rows.with_columns(id=pl.Series(ids))


def preferred_first() -> list[pl.Expr]:
    """Sort keys for copies of a row: the most held-out first, and then the one whose file names its own split."""
    return [-held_out_rank(pl.col("split")), pl.col("split"), pl.col("file_split").ne_missing(pl.col("split"))]


@dataclass(frozen=True, eq=False, repr=False)
class Preview(Printable):
    """The result of a dry run. `splits` counts the source's rows in each split, and `sample` has a few rows of each."""

    understanding: str
    splits: pl.DataFrame
    sample: pl.DataFrame
    notices: tuple[Finding, ...]

    @classmethod
    def of(cls, listing: Listing) -> "Preview":
        """@private The preview of a source's rows."""
        if listing.unreadable:
            raise CheckFailed("\n".join(listing.unreadable))
        rows = listing.rows.sort(held_out_rank(pl.col("split")), "split", maintain_order=True)
        splits = rows.group_by("split", "language", maintain_order=True).agg(
            rows=pl.len(),
            speakers=pl.col("speaker").drop_nulls().n_unique(),
            no_text=pl.col("raw_text").null_count(),
            no_audio=(pl.col("audio_fault") == "missing_audio").sum(),
            malformed=(pl.col("audio_fault") == "malformed_row").sum(),
        )
        usable_first = rows.sort(pl.col("audio_fault").is_not_null(), maintain_order=True)
        firsts = usable_first.filter(pl.int_range(pl.len()).over("split", "language") < _PREVIEW_ROWS_PER_SPLIT)
        sample = firsts.head(_PREVIEW_ROWS).select(
            "id",
            "split",
            "speaker",
            audio=pl.col("audio_file").str.extract(r"[^/\\]*$", 0),
            start="span_start",
            end="span_end",
            text="raw_text",
            fault="audio_note",
        )
        return cls(" ".join(listing.understanding), splits, sample, listing.notices)

    @property
    def record(self) -> dict[str, Any]:
        """The preview as a dict. This is what `--json` prints."""
        return {
            "understanding": self.understanding,
            "splits": self.splits.to_dicts(),
            "sample": self.sample.to_dicts(),
            "findings": [notice.to_dict() for notice in self.notices],
        }

    def __rich__(self) -> Group:
        sample = self.sample.with_columns(pl.col("text").str.head(_PREVIEW_CHARACTERS))
        tables = [frame.select(each for each in frame if each.count()) for frame in (self.splits, sample)]
        return Group(
            plain(self.understanding, "bold"),
            *(part for table in tables for part in ("", frame_table(table))),
            "",
            format_findings([], self.notices),
            plain("This was a dry run: no audio was checked, and nothing was written."),
        )


def _options(language: str | Sequence[str] | None, columns: Mapping[str, str], is_preview: bool) -> ReadOptions:
    fields_with(columns)  # refuses an unknown field
    ignored = tuple(field for field, header in columns.items() if not header)
    if needed := {"audio", "text"}.intersection(ignored):
        raise InputError(f"--column {min(needed)}= names no column. Write the column's name after the = sign.")
    named = {field: header for field, header in columns.items() if header}
    are_tags_names = TAG_CHOICES.get(named.get("speaker", ""))
    if are_tags_names is not None:
        del named["speaker"]
    return ReadOptions(checked_languages(language), named, ignored, is_preview, are_tags_names)


def _absolute(source: PathLike) -> Path:
    return Path(os.path.abspath(user_path(source)))  # noqa: PTH100 - links are not followed, as in read_source


def _folder_of(path: Path) -> Path:
    return path if os.path.isdir(path) else path.parent  # noqa: PTH112 - Path raises on over-long names


def _read_one(source: PathLike, options: ReadOptions, named: set[Path]) -> Listing:
    root: Path | None
    if isinstance(source, TableSource):
        listing, root = read_table_source(source, options)
    else:
        listing = read_source(source, options)
        root = None if listing.origins else _folder_of(_absolute(source))
    listing = with_structure_faults(with_plain_texts(listing))
    listing = with_tagged_speakers(listing, options.are_tags_names)
    listing = listing.with_columns(
        pl.lit(None, pl.String).alias(name) for name in options.ignored if name in _OPTIONAL_FIELDS
    )
    listing = without_unofficial_splits(with_folder_languages(listing, root, options))
    listing = with_split_claims(listing, root, options, set(map(_folder_of, named)) - {_folder_of(_absolute(source))})
    if root and (not isinstance(source, TableSource) or source.is_on_disk):
        listing = with_split_lists(listing, _absolute(source), options, named)
    elif listing.remote:
        listing = with_remote_split_lists(listing, listing.remote, options)
    listing = marking_blank_splits(listing)
    if listing.rows["speaker"].is_null().all():
        listing = listing.with_readings(speakers=None)
    return replace(listing, origins=listing.origins or (user_path(source).resolve().name,))


def _named_by_source(
    listings: list[Listing], names: list[Path], as_splits: bool, options: ReadOptions
) -> list[Listing]:
    languages = [language_in(name.as_posix()) for name in names]
    if len(set(languages) - {None}) > 1 and "language" not in options.ignored:
        pairs = zip(listings, languages, strict=True)
        listings = [each.with_columns(language=pl.coalesce("language", pl.lit(language))) for each, language in pairs]
    return [_with_source_name(listing, name, as_splits) for listing, name in zip(listings, names, strict=True)]


def _with_source_name(listing: Listing, name: Path, as_splits: bool) -> Listing:
    file = pl.col("source_file")
    source_file = pl.when(file == name.name).then(pl.lit(name.as_posix())).otherwise(f"{name.as_posix()}/" + file)
    own_split = pl.when(as_splits).then(
        pl.coalesce("folder_split", "name_split", pl.lit(name.with_suffix("").as_posix()))
    )
    may_be_its_own_split = pl.col("split").is_null() | listing.is_manifest
    return listing.with_columns(
        pl.col("file_split").fill_null(pl.when(may_be_its_own_split).then(own_split)), source_file=source_file
    )


def _distinct_names(paths: Sequence[PathLike]) -> list[Path]:
    """The shortest ends of the sources' paths that are all different."""
    parts = [user_path(path).absolute().parts for path in paths]
    depth = next(depth for depth in range(1, 100) if len({each[-depth:] for each in parts}) == len(set(parts)))
    return [Path(*each[-depth:]) for each in parts]


def _split_by_file(listing: Listing) -> Listing:
    """A trainer takes each file as one split, whatever its rows say. The rows' own split becomes `source_split`."""
    file = pl.col("source_file")
    is_of_the_file = (file.n_unique() > 1) & (pl.col("file_split").n_unique().over(file) == 1)
    stated = listing.rows.select(pl.coalesce("source_split", "split", "folder_split")).to_series()
    return settle_splits(listing).with_columns(
        split=pl.coalesce(pl.when(is_of_the_file).then("file_split"), "split"),
        split_conflict=pl.when(~is_of_the_file).then("split_conflict"),
        source_split=pl.when(stated.is_not_null().any()).then(stated.fill_null(listing.rows["file_split"])),
    )
