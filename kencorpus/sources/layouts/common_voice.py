"""Reads Common Voice releases, scripted and spontaneous. In their TSV files a quote is an ordinary character."""

import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

import polars as pl

from kencorpus.base.files import read_text
from kencorpus.errors import InputError, counted, name_some
from kencorpus.languages import language_name
from kencorpus.ledgers.schema import conform
from kencorpus.ledgers.split_names import standard_split
from kencorpus.sources.layouts.lists import read_list
from kencorpus.sources.listing import Listing, ReadOptions, build_from, combine, remedy_to_read
from kencorpus.sources.tables.headers import Fields, file_stem, header_key, seconds
from kencorpus.sources.tables.tabular import NoHeader, read_table

_VALIDATED, _DURATIONS = "validated.tsv", "clip_durations.tsv"
_SPONTANEOUS = re.compile(r"ss-corpus-.+\.tsv")
_LOCALE_IN_NAME = r"(?:common_voice_|spontaneous-speech-)([a-z]{2,3}(?:-[A-Za-z]+)*)[_-]\d"
_HEADERS = ({"clientid", "path", "sentence"}, {"clientid", "audiofile", "transcription"})
_CLIP_FIELD: Fields = {"clip": ("path",)}
_DURATION_FIELDS: Fields = {"clip": ("clip", "filename"), "milliseconds": ("duration[ms]",)}
_PART_IN_NAME = r"(?:^|[^a-z])((?:in)?validated|other)(?:[-_]?\d[^/]*\.|\.|/[^a-z/]*\.)parquet$"
_UNASSIGNED = "unassigned"


def is_common_voice(path: Path) -> bool:
    """Whether this file is a list of Common Voice clips, whatever it has been renamed to."""
    # If the header is in quotes, another tool rewrote the file, and it is read as an ordinary list.
    lines = (line.split("\t") for line in _opening(path).splitlines() if "\t" in line and '"' not in line)
    return any(header <= set(map(header_key, cells)) for cells in lines for header in _HEADERS)


def release_lists(root: Path, files: list[str]) -> list[str]:
    """The lists of clips in those folders that are releases."""
    lists = [PurePosixPath(name) for name in files if name.lower().endswith(".tsv") and is_common_voice(root / name)]
    folders = {path.parent for path in lists if _is_official(path.name.lower())}
    return [str(path) for path in lists if path.parent in folders]


def read_releases(root: Path, lists: list[str], options: ReadOptions) -> Listing:
    """Read the official splits of each release, and report the clips that are in none."""
    folders: dict[Path, dict[str, Path]] = {}
    for path in (root / name for name in lists):
        folders.setdefault(path.parent, {})[path.name.lower()] = path
    listings = []
    for paths in _in_language(root, list(folders.values()), options.languages):
        listings += [_read_spontaneous(paths[name], root, options) for name in paths if _SPONTANEOUS.fullmatch(name)]
        if scripted := {name: path for name, path in paths.items() if not _SPONTANEOUS.fullmatch(name)}:
            listings.append(_read_scripted(scripted, root, options))
    return combine(listings)


def read_clips(path: Path, root: Path, options: ReadOptions) -> Listing:
    """Every row of one list."""
    return _with_traits(read_list(path, root, options, quoted=False), path.parent, options)


def without_unofficial_splits(listing: Listing) -> Listing:
    """Leave out `validated`, `other` and `invalidated`, which copies of Common Voice keep as if they were splits."""
    in_name = pl.col("source_file").str.to_lowercase().str.extract(_PART_IN_NAME)
    part = pl.coalesce(pl.col("split").str.to_lowercase(), pl.when(pl.col("audio_column").is_not_null()).then(in_name))
    parts = listing.rows.select(part).to_series()
    is_marked = "up_votes" in listing.rows or listing.rows["id"].str.starts_with("common_voice").any()
    if not (parts.is_in(["validated", "invalidated"]).any() or (is_marked and "other" in parts)):
        return listing
    is_outside = part.is_in(["validated", "other", "invalidated"]).fill_null(False)
    is_validated = (part == "validated").fill_null(False)
    has_splits = (~is_outside).any().over("language")
    is_left = is_outside & (has_splits | (is_validated.any().over("language") & ~is_validated))
    rows = listing.rows.filter(~is_left).with_columns(
        split=pl.when(~is_outside).then("split"), file_split=pl.when(in_name.is_null() & ~is_outside).then("file_split")
    )
    left = listing.rows.filter(is_left).join(rows, on="id", how="anti", maintain_order="left")
    left = left.filter(pl.col("id").is_null() | pl.col("id").is_first_distinct())
    validated = listing.rows.filter(is_left, in_name == "validated")["source_file"].unique().sort()
    if listing.remote:
        # A shard's name is its path in the whole dataset, and the source may be only one folder of that.
        validated = validated.str.strip_prefix(f"{listing.remote.part}/")
    remedy = _remedy_for_validated(*validated) if len(validated) else ""
    return _noting_left_out(replace(listing, rows=rows), left, remedy)


def _remedy_for_validated(*names: str) -> str:
    return f"To use every validated clip, run {build_from(*names)}. The speakers of dev and test stay held out."


def _opening(path: Path) -> str:
    return read_text(path, 8192)


def _is_official(name: str) -> bool:
    return _is_split(name) or name == _VALIDATED or bool(_SPONTANEOUS.fullmatch(name))


def _is_split(name: str) -> bool:
    return bool(standard_split(name.removesuffix(".tsv")))


def _in_language(root: Path, releases: list[dict[str, Path]], wanted: tuple[str, ...]) -> list[dict[str, Path]]:
    """The releases in the wanted languages. There may be hundreds, so only their first clips' names are read."""
    found = [re.search(_LOCALE_IN_NAME, "".join(map(_opening, paths.values()))) for paths in releases]
    languages = [match and language_name(match[1]) for match in found]
    present = sorted(set(filter(None, languages)))
    if len(present) < 2 or not wanted:
        return releases
    if not set(wanted) <= set(present):
        raise InputError(f"{root} holds Common Voice in {name_some(present, 10)}. Choose one of those with --language.")
    return [paths for paths, language in zip(releases, languages, strict=True) if language in (*wanted, None)]


def _read_spontaneous(path: Path, root: Path, options: ReadOptions) -> Listing:
    """Only a recording whose transcript was validated is given a split."""
    listing = read_clips(path, root, options)
    rows = listing.rows
    is_left = rows["split"].is_null() & rows["audio_fault"].ne_missing("malformed_row")
    if rows["split"].is_null().all():
        message = f"{path.name} puts no clip in a split, so its transcripts may not have been validated."
        return listing.noting("unvalidated_clips", rows.height, message)
    command = build_from(path.relative_to(root).as_posix(), options="--resplit")
    remedy = f"Their transcripts are missing or not validated. To use them anyway, with new splits, run {command}."
    return _noting_left_out(replace(listing, rows=rows.filter(~is_left)), rows.filter(is_left), remedy)


def _with_traits(listing: Listing, folder: Path, options: ReadOptions) -> Listing:
    rows = conform(listing.rows, dict.fromkeys(("variant", "sentence_domain"), pl.String))
    is_spontaneous = "prompt" in rows.columns
    locale = pl.col("audio_file").str.extract(rf"{_LOCALE_IN_NAME}[^/\\]*$")
    # Variants come from a short list of dialects. Accents are free text, so they are used only without variants.
    has_variants = rows["variant"].is_not_null().any() and "dialect" not in options.columns
    rows = rows.with_columns(
        pl.col("split").replace(_UNASSIGNED, None),
        pl.col("gender").replace("do_not_wish_to_say", None),
        dialect="variant" if has_variants else "dialect",
        domain=pl.coalesce("domain", "sentence_domain"),
        type=pl.coalesce("type", pl.lit("unscripted" if is_spontaneous else "scripted")),
        language=pl.coalesce("language", locale),
        listed_duration=pl.coalesce("listed_duration", _listed_seconds(rows["id"], folder)),
    )
    return replace(listing, rows=rows.select(listing.rows.columns)).with_readings(format="Common Voice")


def _listed_seconds(ids: pl.Series, folder: Path) -> pl.Series:
    listed = {}
    with suppress(NoHeader):
        if (folder / _DURATIONS).is_file():
            table = read_table(folder / _DURATIONS, _DURATION_FIELDS, _DURATION_FIELDS, quoted=False)
            clips = pl.select(file_stem(pl.lit(table.field("clip")))).to_series()
            listed = dict(zip(clips, seconds(table.field("milliseconds")) / 1000, strict=True))
    return pl.Series([listed.get(clip) for clip in ids], dtype=pl.Float64)


def _clip_ids(path: Path, root: Path) -> pl.DataFrame:
    table = read_table(path, _CLIP_FIELD, ["clip"], quoted=False)
    rows = pl.DataFrame({"id": table.field("clip"), "source_row": table.lines}).drop_nulls()
    return rows.with_columns(file_stem(pl.col("id")), source_file=pl.lit(path.relative_to(root).as_posix()))


def _noting_left_out(listing: Listing, left: pl.DataFrame, remedy: str) -> Listing:
    counts = left.group_by("source_file", maintain_order=True).len("rows")
    where = name_some(f"{rows:,} in {PurePosixPath(name).name}" for name, rows in counts.rows())
    entries = left.drop_nulls("id").select("id", "source_file", "source_row", split=pl.lit(_UNASSIGNED))
    listing = listing.with_strays(entries, "outside_splits", "the release puts this clip in no split")
    message = f"kencorpus skipped {counted(left.height, 'clip')} that Common Voice puts in no split: {where}."
    return listing.noting("outside_splits", left.height, message, remedy, counts)


def _read_scripted(paths: dict[str, Path], root: Path, options: ReadOptions) -> Listing:
    folder = next(iter(paths.values())).parent
    names = list(filter(_is_split, paths))
    listing = combine([read_list(paths[name], root, options, quoted=False) for name in names])
    if _VALIDATED in paths and listing.rows.is_empty():
        names, listing = [_VALIDATED], read_list(paths[_VALIDATED], root, options, quoted=False)
    listing = _with_traits(listing, folder, options)
    if not (unread := sorted(paths.keys() - names, key=lambda name: (name != _VALIDATED, name))):
        return listing
    left = pl.concat(_clip_ids(paths[name], root) for name in unread).unique("id", keep="first", maintain_order=True)
    first = paths[unread[0]].relative_to(root).as_posix()
    remedy = _remedy_for_validated(first) if _VALIDATED in unread else remedy_to_read(first)
    left = left.join(listing.rows, on="id", how="anti", maintain_order="left")
    return _noting_left_out(listing, left, remedy)
