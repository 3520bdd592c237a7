"""From one or more sources to rows with one language, settled splits, unified traits and unique ids."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

import polars as pl

from kencorpus.errors import InputError, counted, name_some
from kencorpus.files import PathLike, user_path
from kencorpus.languages import LANGUAGES, language_name
from kencorpus.schema import TRAIN, UNKNOWN_LANGUAGE, held_out_rank
from kencorpus.sources.discovery import read_source
from kencorpus.sources.listing import Listing, ReadOptions, combine
from kencorpus.tables.columns import file_stem
from kencorpus.tables.splits import split_name
from kencorpus.tables.traits import unify_traits

Sources = PathLike | Sequence[PathLike]

_MAX_SPLITS = 50


def each_source(sources: Sources) -> list[PathLike]:
    return list(sources) if isinstance(sources, Sequence) and not isinstance(sources, str) else [sources]


def read_sources(
    sources: Sources, language: str | None = None, columns: Mapping[str, str] | None = None, *, as_splits: bool = False
) -> Listing:
    """List every row. With `as_splits`, each of several files is a split, as it is to a trainer."""
    options, paths = ReadOptions(_checked_language(language), columns or {}), each_source(sources)
    listings = [_with_origin(read_source(path, options), path) for path in paths]
    if len(paths) > 1:
        listings = [_one_of_several(*pair, as_splits) for pair in zip(listings, _distinct_names(paths), strict=True)]
    listing = combine(listings)
    if listing.rows.is_empty() and not listing.unreadable:
        raise InputError(f"{name_some(paths) or 'The source'} has no rows.")
    listing = _pick_language(listing, options.language)
    listing = _as_trained(listing) if as_splits and listing.is_manifest else _settle_splits(listing)
    return replace(listing, rows=with_unique_ids(unify_traits(listing.rows)))


def _with_origin(listing: Listing, source: PathLike) -> Listing:
    return replace(listing, origins=listing.origins or (user_path(source).resolve().name,))


def _checked_language(language: str | None) -> str | None:
    name = language_name(language) if language and language.strip() else None
    if name and name not in LANGUAGES and (close := get_close_matches(name, LANGUAGES, 1, 0.8)):
        raise InputError(f"There is no language {language!r}. Did you mean {close[0]}?")
    return name


def _distinct_names(paths: Sequence[PathLike]) -> list[Path]:
    """The shortest endings that tell the sources apart."""
    parts = [user_path(path).absolute().parts for path in paths]
    depth = next(depth for depth in range(1, 100) if len({each[-depth:] for each in parts}) == len(set(parts)))
    return [Path(*each[-depth:]) for each in parts]


def _one_of_several(listing: Listing, name: Path, as_splits: bool) -> Listing:
    file = pl.col("source_file")
    source_file = pl.when(file == name.name).then(pl.lit(name.as_posix())).otherwise(f"{name.as_posix()}/" + file)
    own_split = pl.lit(name.with_suffix("").as_posix() if as_splits else None, pl.String)
    return listing.with_columns(pl.coalesce("file_split", own_split), source_file=source_file)


def _pick_language(listing: Listing, wanted: str | None) -> Listing:
    spelt = listing.rows["language"]
    names = {value: language_name(value) for value in spelt.drop_nulls().unique()}
    names = {value: name for value, name in names.items() if name not in ("", "und", UNKNOWN_LANGUAGE)}
    rows = listing.rows.with_columns(spelt.replace_strict(names, default=None, return_dtype=pl.String))
    language = pl.col("language")
    of_its_file = pl.when(language.drop_nulls().n_unique() == 1).then(language.drop_nulls().first()).over("source_file")
    rows = rows.with_columns(pl.coalesce(language, of_its_file))
    present = rows["language"].drop_nulls().unique().sort().to_list()
    if wanted is None and len(present) > 1:
        raise InputError(f"The source holds several languages: {name_some(present, 10)}. Pick one with --language.")
    if (
        wanted
        and wanted not in present
        and (len(present) > 1 or (wanted in LANGUAGES and set(present) & set(LANGUAGES)))
    ):
        raise InputError(f"The source holds no {wanted}, only {name_some(present, 10)}. Check --language.")
    is_other = (language != wanted).fill_null(False) if wanted in present else pl.lit(False)
    others = rows.filter(is_other).group_by("language").len("rows").sort("language")
    count = int(others["rows"].sum())
    message = f"{counted(count, 'row')} in {name_some(others['language'])} were left out, as the language is {wanted}."
    rows = rows.filter(~is_other).with_columns(language=pl.lit(wanted or next(iter(present), None), pl.String))
    return replace(listing, rows=rows).noting("other_languages", count, message, evidence=others)


def _as_trained(listing: Listing) -> Listing:
    """A trainer goes by the file, whatever its rows say. What they say is then the source's split."""
    file = pl.col("source_file")
    is_of_the_file = (file.n_unique() > 1) & (pl.col("file_split").n_unique().over(file) == 1)
    said = listing.rows.select(pl.coalesce("source_split", "split")).to_series()
    return _settle_splits(listing).with_columns(
        split=pl.coalesce(pl.when(is_of_the_file).then("file_split"), "split"),
        source_split=pl.when(said.is_not_null().any()).then("source_split"),
    )


def _settle_splits(listing: Listing) -> Listing:
    own = pl.col("split").str.strip_chars().replace("", None)
    rows = listing.rows.with_columns(split=pl.coalesce(own, "file_split"))
    spellings = pl.concat([rows["split"], rows["file_split"].alias("split")]).drop_nulls().unique()
    names = {spelling: split_name(spelling) for spelling in spellings}
    if len(set(names.values())) > _MAX_SPLITS:
        raise InputError(f"The source has over {_MAX_SPLITS} splits. Name the right column with --column split=NAME.")
    blank = rows.filter(pl.col("split").is_null() & pl.col("audio_fault").is_null()).select("source_file", "source_row")
    message = f"{counted(blank.height, 'row')} named no split while others do, and went to train."
    listing = listing.noting("rows_without_split", blank.height if names else 0, message, evidence=blank)
    rows = rows.with_columns(
        pl.col("split").replace_strict(names, default=TRAIN, return_dtype=pl.String),
        pl.col("file_split").replace_strict(names, default=None, return_dtype=pl.String),
        source_split=pl.coalesce("source_split", "split", pl.lit(TRAIN)),
    )
    demoted = rows.filter(pl.col("split") == TRAIN, pl.col("file_split") != TRAIN).select("source_file", "source_row")
    message = f"{counted(demoted.height, 'row')} in a held-out file name train as their split, and went to train."
    remedy = "If the files are right, remove that column."
    return replace(listing, rows=rows).noting("split_against_file", demoted.height, message, remedy, demoted)


def preferred_first() -> list[pl.Expr]:
    """Sort keys for rows that are copies: the most held-out first, and then the one filed under its own split."""
    return [-held_out_rank(pl.col("split")), pl.col("split"), pl.col("file_split").ne_missing(pl.col("split"))]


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
    taken, last_number = set(ids), dict[str, int]()
    for place, shared in clashing.sort(*preferred_first(), "_place").select("_place", "id").iter_rows():
        number = last_number.get(shared, 0) + 1
        while number > 1 and f"{shared}~{number}" in taken:
            number += 1
        last_number[shared] = number
        ids[place] = shared if number == 1 else f"{shared}~{number}"
    return rows.with_columns(id=pl.Series(ids))
