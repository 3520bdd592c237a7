"""Decides each row's split. Its column, its list's name, its audio's folder and name, and other lists may claim one.

If the claims disagree, test wins over validation, and any held-out split wins over train. A test clip in train does
more harm than a training clip in test.
"""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import polars as pl

from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers import decide
from kencorpus.ledgers.schema import TEST, TRAIN, held_out_rank
from kencorpus.ledgers.split_names import MAY_NAME_A_SPLIT, split_in, split_name, split_of_folders, split_of_name
from kencorpus.ledgers.traits import NOT_GIVEN
from kencorpus.sources.listing import THEN_BUILD, Listing, ReadOptions
from kencorpus.sources.tables.headers import file_stem

_MAX_SPLITS = 50
_MOST_SIBLINGS = 1000
# The columns that hold a row's claims, in the order that breaks a tie, and how messages describe each.
_CLAIMS = {
    "split": "its column",
    "file_split": "its list or shard",
    "folder_split": "its audio's folder",
    "name_split": "its name",
    "list_split": "a list beside the source",
}
# The split that the source itself gives a row, without the lists beside it.
OWN_SPLIT = pl.coalesce("split", "file_split", "folder_split", "name_split")
_DECISION_COLUMNS = {"winner": pl.String, "conflict": pl.String}
_INFERRED_FROM = {
    "file_split": "the names of files and folders",
    "folder_split": "the audio's folders",
    "name_split": "the clips' names",
}


def with_split_claims(
    listing: Listing, root: Path | None, options: ReadOptions, other_roots: Collection[Path]
) -> Listing:
    """Add the splits that the folders and names of one source's audio claim. `root` is its folder, if it is local."""
    own = pl.col("split").str.strip_chars()
    given = pl.when(~own.str.to_lowercase().is_in(NOT_GIVEN)).then(own)
    rows = listing.rows.with_columns(split=given, list_split=pl.lit(None, pl.String))
    own_file = pl.when(pl.col("audio_column").is_null()).then("audio_file")
    names = rows.select(file_stem(pl.coalesce("listed_path", own_file)), "id").get_columns()
    rows = rows.with_columns(pl.col("file_split").fill_null(_splits_of_lists_folders(rows)))
    rows = rows.with_columns(folder_split=_folder_splits(rows, root), name_split=pl.coalesce(map(_name_splits, names)))
    stated = {split_name(spelling) for name in _CLAIMS for spelling in rows[name].drop_nulls().unique()}
    if root and len(stated) < 2:
        rows = rows.with_columns(pl.col("file_split").fill_null(pl.lit(_split_of_root(root, other_roots), pl.String)))
    if "split" in options.columns:
        # A column that the user named overrides all other claims.
        rows = rows.with_columns(pl.when(pl.col("split").is_null()).then(name) for name in _INFERRED_FROM)
    sources = [phrase for name, phrase in _INFERRED_FROM.items() if rows[name].is_not_null().any()]
    if not (stated or sources) and rows["source_split"].is_not_null().any():
        rows = rows.with_columns(split="source_split")
        sources = ["the column 'source_split'"]
    readings = [replace(each, splits=" and ".join(filter(None, [each.splits, *sources]))) for each in listing.readings]
    return replace(listing, rows=rows, readings=tuple(readings))


def marking_blank_splits(listing: Listing) -> Listing:
    """Set `lacks_split` on the rows of one source that have no split, although their list gives splits to others.

    If folders, names or the lists beside the source say only what is held out, the other rows are for training.
    """
    rows = listing.rows
    is_blank = pl.coalesce(*_CLAIMS).is_null() & pl.col("audio_fault").is_null()
    spellings = {spelling for name in _CLAIMS for spelling in rows[name].drop_nulls().unique()}
    if not spellings or not rows.select(is_blank.any()).item():
        return listing.with_columns(lacks_split=False)
    training = [spelling for spelling in spellings if split_name(spelling) == TRAIN]
    file = pl.col("source_file")
    is_in_shard = pl.col("audio_column").is_not_null()
    # The shards in a folder are one list, and so are transcript files that each describe one recording.
    is_of_one_recording = pl.col("listed_path").is_null().all() & (pl.col("audio_file").n_unique() == 1)
    own_list = pl.when(is_in_shard).then(_folder(file)).when(~is_of_one_recording.over(file)).then(file)
    gives_splits = pl.col("split").is_not_null() | (~is_in_shard & OWN_SPLIT.is_in(training))
    others_have_one = gives_splits.any().over("_list") | pl.col("list_split").is_in(training).any()
    lacking = rows.with_columns(_list=own_list).select(is_blank & others_have_one).to_series()
    return listing.with_columns(lacks_split=lacking)


def settle_splits(listing: Listing) -> Listing:
    """Give each row its `split`. If its claims disagree, `split_conflict` says how."""
    rows = listing.rows
    names = {spelling: split_name(spelling) for name in _CLAIMS for spelling in rows[name].drop_nulls().unique()}
    if len(set(names.values())) > _MAX_SPLITS:
        raise InputError(
            f"The source has over {_MAX_SPLITS} splits, such as {name_some(sorted(names), 3)}. "
            "Name the column of splits with --column split=NAME. "
            "To read no such column, add --column split= (with nothing after the = sign)."
        )
    claims = rows.select(*_CLAIMS).unique(maintain_order=True)
    decisions = pl.DataFrame(list(map(_decide_split, claims.iter_rows(named=True))), _DECISION_COLUMNS, orient="row")
    settled = _look_up(rows.select(*_CLAIMS), claims.hstack(decisions))
    filed_under = pl.coalesce("file_split", "folder_split")
    return listing.with_columns(
        split=settled["winner"].replace_strict(names, default=TRAIN, return_dtype=pl.String),
        file_split=filed_under.replace_strict(names, default=None, return_dtype=pl.String),
        source_split=pl.coalesce("source_split", settled["winner"], pl.lit(TRAIN)),
        split_conflict=settled["conflict"],
        lacks_split=pl.col("lacks_split") & settled["winner"].is_null(),
    )


def noting_splits(listing: Listing) -> Listing:
    """Flag each row that has no split, or several. The rows must already have their ids."""
    blank = listing.rows.filter("lacks_split").select("id", "source_file", "source_row")
    message = (
        f"The source gives no split for {counted(blank.height, 'row')}, although other rows have one. "
        "A build drops such a row, unless its speaker is in train."
    )
    remedy = (
        f"Write each row's split in the source. {THEN_BUILD} "
        "Or, to let kencorpus choose the splits in place of the source's, "
        "run `kencorpus build SOURCE -o OUT --resplit`."
    )
    listing = listing.noting("rows_without_split", blank.height, message, remedy, blank)
    conflicts = listing.rows.drop_nulls("split_conflict")
    evidence = conflicts.select("id", "split", "source_file", "source_row", detail="split_conflict")
    flags = [decide(evidence, "flag", "split_conflict", detail=pl.col("detail")), decide(blank, "flag", "no_split")]
    listing = replace(listing, flags=pl.concat(flags))
    if conflicts.is_empty():
        return listing
    message = (
        f"The source puts {counted(conflicts.height, 'row')} in two splits. For example, for "
        f"{evidence['id'][0]}, {evidence['detail'][0]}. In such cases kencorpus prefers test to validation, and any "
        "held-out split to train."
    )
    remedy = (
        "To choose the splits yourself, write each row's split in a column called split. "
        "Then run `kencorpus build SOURCE -o OUT --column split=split`. "
        "A clip that was held out in an earlier build in the same folder stays held out."
    )
    return listing.noting("split_against_file", conflicts.height, message, remedy, evidence)


def distinctive_folders(folders: Collection[str]) -> list[list[str]]:
    """The parts of each folder's path, without the leading parts that all of them share."""
    shared = _shared_folders(folders)
    return [_parts(folder)[shared:] for folder in folders]


def with_loose_splits(splits: list[str | None], folders: list[list[str]]) -> list[str | None]:
    """Add splits from names such as `sw_train`, if there is also a `sw_dev`, or a `sw_test` beside other folders."""
    loose = [
        split or next(filter(None, map(split_in, parts[::-1])), None)
        for split, parts in zip(splits, folders, strict=True)
    ]
    are_splits = any(splits) or _name_several_splits(loose) or {None, TEST} <= set(loose)
    return loose if are_splits else splits


def _splits_of_lists_folders(rows: pl.DataFrame) -> pl.Series:
    """The splits of lists, shards and transcripts that are in folders such as `sw_train/` and `sw_test/`."""
    paths = rows.select("file_split", folder=_folder(pl.col("source_file")).fill_null(""))
    places = paths.unique()
    splits = with_loose_splits(places["file_split"].to_list(), distinctive_folders(places["folder"].to_list()))
    return _look_up(paths, places.with_columns(split=pl.Series(splits, dtype=pl.String)))["split"]


def _folder(path: pl.Expr) -> pl.Expr:
    return path.str.replace(r"[^/\\]*$", "")


def _name_several_splits(spellings: Iterable[str | None]) -> bool:
    return len({split_name(spelling) for spelling in set(spellings) if spelling}) > 1


def _shared_folders(folders: Iterable[str]) -> int:
    levels = zip(*map(_parts, folders), strict=False)
    return len(list(takewhile(lambda level: len(set(level)) == 1, levels)))


def _parts(folder: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", folder) if part not in ("", ".")]


def _look_up(keys: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    return keys.join(known, on=keys.columns, how="left", nulls_equal=True, maintain_order="left")


def _folder_splits(rows: pl.DataFrame, root: Path | None) -> pl.Series:
    """The split of the folder in which each file was found, or else of the folder that the list gives."""
    paths = rows.select(
        list=_folder(pl.col("source_file")),
        found=pl.when(pl.col("audio_column").is_null()).then(_folder(pl.col("audio_file"))),
        listed=_folder(pl.col("listed_path")),
    )
    places = paths.unique()
    found = _found_folders(places.select("list", "found").drop_nulls().rows(), root) if root else {}
    shared = _shared_folders(places["listed"].drop_nulls())
    folders = [
        [*_parts(listed or "")[shared:], *found.get((list_folder, folder), [])]
        for list_folder, folder, listed in places.iter_rows()
    ]
    splits = with_loose_splits(list(map(split_of_folders, folders)), folders)
    return _look_up(paths, places.with_columns(split=pl.Series(splits, dtype=pl.String)))["split"]


def _found_folders(places: Collection[tuple[str, str]], root: Path) -> dict[tuple[str, str], list[str]]:
    """The folders above each audio file, except those above its list too, or above all audio kept elsewhere."""
    shared = _shared_folders(folder for _, folder in places)
    folders = {}
    for list_folder, folder in places:
        parts = _parts(folder)
        start = _shared_folders([f"{root}/{list_folder}", folder])
        if start < len(_parts(str(root.parent))) and start < shared:
            top = Path(folder).parents[len(parts) - shared - 1] if shared < len(parts) else Path(folder)
            splits = [each for each in (top.parent, top) if split_of_name(each.name) and _has_sibling_split(each)]
            folders[list_folder, folder] = [each.name for each in splits] + parts[shared:]
        else:
            folders[list_folder, folder] = parts[start:]
    return folders


def _has_sibling_split(folder: Path) -> bool:
    own = split_name(split_of_name(folder.name) or "")
    siblings = next(os.walk(folder.parent), ("", [], []))[1][:_MOST_SIBLINGS]
    return any(split_name(split) != own for split in map(split_of_name, siblings) if split)


def _name_splits(names: pl.Series) -> pl.Series:
    """Splits from names such as `test_001.wav`, if nearly all names have one. A lone `train.wav` is just a word."""
    names = names.str.replace_all(r"\d+", "0")
    if names.str.contains(MAY_NAME_A_SPLIT.pattern).sum() <= 0.9 * names.count():
        return names.clear(len(names))
    splits = {name: split_in(name) for name in names.drop_nulls().unique()}
    if not _name_several_splits(splits.values()):
        return names.clear(len(names))
    return names.replace_strict(splits, default=None, return_dtype=pl.String)


def _split_of_root(root: Path, other_roots: Collection[Path]) -> str | None:
    """The split that the source's folder names. It counts only beside another split's folder or another source."""
    for folder in (root, root.parent):
        split = split_of_name(folder.name)
        is_one_part = any(not other.is_relative_to(folder) for other in other_roots)
        if split and (is_one_part or _has_sibling_split(folder)):
            return split
    return None


def _decide_split(row: dict[str, str | None]) -> tuple[str | None, str | None]:
    """The spelling of the split that wins, and the disagreement in words if there is one."""
    claims = {name: spelling for name, spelling in row.items() if spelling}
    if len(claims) > 1 and not MAY_NAME_A_SPLIT.search(claims.get("file_split", TRAIN)):
        del claims["file_split"]  # any other claim overrides a shard called `full` or `clean`
    # A column's `test-clean` agrees with a folder's `test`.
    if len({split_name(split_in(spelling) or spelling) for spelling in claims.values()}) < 2:
        return next(iter(claims.values()), None), None
    ranks = pl.select(held_out_rank(pl.lit(pl.Series(map(split_name, claims.values()))))).to_series()
    winner = list(claims.values())[ranks.to_list().index(ranks.max())]
    return winner, ", and ".join(f"{_CLAIMS[name]} says {spelling}" for name, spelling in claims.items())
