"""Each row's split, from all that speaks of it: its column, its list's name, its audio's folder and its audio's name.

Where they disagree the most held-out wins, since a test clip in train costs more than a training clip in test.

Splits and speakers from lists that hold no text, such as a `test.txt` of ids or a table of files and speakers.
"""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import polars as pl

from kencorpus.audio import is_audio_name
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers import decide
from kencorpus.ledgers.schema import TEST, TRAIN, held_out_rank
from kencorpus.ledgers.split_names import (
    MAY_NAME_A_SPLIT,
    split_in,
    split_name,
    split_of_folders,
    split_of_name,
    split_of_path,
)
from kencorpus.ledgers.traits import NOT_GIVEN
from kencorpus.sources.inference.columns import kind_of
from kencorpus.sources.listing import Listing, ReadOptions
from kencorpus.sources.paths import Recordings
from kencorpus.sources.tables.headers import FIELDS, file_stem
from kencorpus.sources.tables.tabular import NoHeader, read_lines, read_table

_TRAITS = ("speaker", "gender", "dialect", "language")
_TABLES = (".csv", ".tsv", ".psv", ".jsonl", ".xlsx")
_LISTS = re.compile(r".*(split|speaker|utt2spk|meta).*", re.IGNORECASE)
_MOST_TRIED = 500


def with_side_splits(listing: Listing, root: Path, files: Sequence[str]) -> Listing:
    """For a table that names no splits, those that a `test.txt` or `splits.csv` among the folder's files gives."""
    if listing.rows["split"].count() or listing.rows["file_split"].count():
        return listing
    read = set(listing.rows["source_file"].unique())
    others = [name for name in files if name not in read and not is_audio_name(name)]
    return with_side_lists(listing, others, Recordings(root, files), traits=()) if others else listing


def with_side_lists(
    listing: Listing, names: Sequence[str], recordings: Recordings, traits: Sequence[str] = _TRAITS
) -> Listing:
    """With the splits and `traits` that any such lists among `names` give the recordings."""
    fields = ("split", *traits)
    likely = [name for name in names if _may_be_a_list(name, recordings)]
    said = {name: _read(name, recordings) for name in sorted(likely, key=lambda name: name.count("/"))[:_MOST_TRIED]}
    said = {name: frame for name, frame in said.items() if frame.height}
    if not said:
        return listing
    known = pl.concat(said.values())
    names_of_splits = {spelling: split_name(spelling) for spelling in known["split"].drop_nulls().unique()}
    rank = held_out_rank(pl.col("split").replace(names_of_splits))
    known = known.sort(rank, descending=True, nulls_last=True, maintain_order=True)
    known = known.group_by("audio_file").agg(pl.all().drop_nulls().first())
    joined = listing.rows.select("audio_file").join(known, on="audio_file", how="left", maintain_order="left")

    def telling(field: str) -> str | None:
        tellers = [name for name, frame in said.items() if field in fields and frame[field].count()]
        return name_some(tellers, 3) or None

    readings = tuple(
        replace(each, speakers=each.speakers or telling("speaker"), splits=each.splits or telling("split"))
        for each in listing.readings
    )
    listing = listing.with_columns(pl.coalesce(field, joined[field]) for field in fields)
    return replace(listing, readings=readings)


def _may_be_a_list(name: str, recordings: Recordings) -> bool:
    base = name.rpartition("/")[2]
    if base in recordings or base.partition(".")[0] in recordings or base.lower().endswith(("-metadata.json", ".md")):
        return False
    return base.lower().endswith(_TABLES) or bool(_LISTS.fullmatch(base) or _split_in(name))


def _split_in(name: str) -> str | None:
    return split_of_path(f"{name}.list".split("/"))


def _read(name: str, recordings: Recordings) -> pl.DataFrame:
    """`audio_file`, `split` and the traits, for each recording of which the list says something."""
    frame, columns = _columns(recordings.root / name)
    keys = [frame[columns[field]].fill_null("").to_list() for field in ("audio", "id") if field in columns]
    found = max((recordings.find(key, name) for key in keys), key=lambda paths: sum(map(bool, paths)), default=[])
    known = pl.DataFrame({"audio_file": found}, schema={"audio_file": pl.String})
    if not any(found):
        return pl.DataFrame()
    splits = next((values for values in frame if kind_of(values) == "split"), None)
    known = known.with_columns(
        split=pl.coalesce(pl.lit(splits, pl.String), pl.lit(_split_in(name), pl.String)),
        **{field: pl.lit(frame[columns[field]] if field in columns else None, pl.String) for field in _TRAITS},
    )
    return known.drop_nulls("audio_file").filter(pl.any_horizontal(pl.exclude("audio_file").is_not_null()))


def _columns(path: Path) -> tuple[pl.DataFrame, dict[str, str]]:
    """A table under its headers, or else each line's first word and the rest of it."""
    with suppress(InputError):
        for key in ("audio", "id"):
            with suppress(NoHeader):
                table = read_table(path, FIELDS, [key])
                return table.frame, table.columns
        lines = pl.Series(read_lines(path)[0], dtype=pl.String).str.strip_chars()
        frame = lines.str.extract_groups(r'^"?(?<first>[^\s,;|"]+)[\s,;|"]*(?<rest>.+)?').struct.unnest()
        # In Kaldi, an utterance that is its own speaker has none that is known.
        has_speakers = "utt2spk" in path.name and (frame["first"] != frame["rest"]).any()
        return frame, {"id": "first", "speaker": "rest"} if has_speakers else {"id": "first"}
    return pl.DataFrame(), {}


_MAX_SPLITS = 50
_MOST_SIBLINGS = 1000
# The columns that hold a row's claims, in the order that settles a tie, and what each is to a user.
_CLAIMS = {
    "split": "its column",
    "file_split": "its list or shard",
    "folder_split": "its audio's folder",
    "name_split": "its name",
}
_VERDICT = {"winner": pl.String, "conflict": pl.String}
_IN_A_READING = {
    "file_split": "the names of files and folders",
    "folder_split": "the audio's folders",
    "name_split": "the clips' names",
}


def with_claims(listing: Listing, root: Path | None, options: ReadOptions, other_roots: Collection[Path]) -> Listing:
    """What the folders and names of one source's audio say of each row. `root` is its folder, if local."""
    own = pl.col("split").str.strip_chars()
    rows = listing.rows.with_columns(split=pl.when(~own.str.to_lowercase().is_in(NOT_GIVEN)).then(own))
    own_file = pl.when(pl.col("audio_column").is_null()).then("audio_file")
    names = rows.select(file_stem(pl.coalesce("listed_path", own_file)), "id").get_columns()
    rows = rows.with_columns(pl.col("file_split").fill_null(_splits_of_lists_folders(rows)))
    rows = rows.with_columns(folder_split=_folder_splits(rows, root), name_split=pl.coalesce(map(_name_splits, names)))
    said = {split_name(spelling) for name in _CLAIMS for spelling in rows[name].drop_nulls().unique()}
    if root and len(said) < 2:
        rows = rows.with_columns(pl.col("file_split").fill_null(pl.lit(_split_of_root(root, other_roots), pl.String)))
    if "split" in options.columns:
        # A column that the user named has the only word.
        rows = rows.with_columns(pl.when(pl.col("split").is_null()).then(name) for name in _IN_A_READING)
    sources = [phrase for name, phrase in _IN_A_READING.items() if rows[name].is_not_null().any()]
    if not (said or sources) and rows["source_split"].is_not_null().any():
        rows = rows.with_columns(split="source_split")
        sources = ["the column 'source_split'"]
    readings = [replace(each, splits=" and ".join(filter(None, [each.splits, *sources]))) for each in listing.readings]
    return replace(listing, rows=rows, readings=tuple(readings))


def _split_of_root(root: Path, other_roots: Collection[Path]) -> str | None:
    """A corpus's own folder says nothing, whatever it is called. One beside another split is a part of a corpus."""
    for folder in (root, root.parent):
        split = split_of_name(folder.name)
        is_one_part = any(not other.is_relative_to(folder) for other in other_roots)
        if split and (is_one_part or _lies_beside_another_split(folder)):
            return split
    return None


def _lies_beside_another_split(folder: Path) -> bool:
    own = split_name(split_of_name(folder.name) or "")
    siblings = next(os.walk(folder.parent), ("", [], []))[1][:_MOST_SIBLINGS]
    return any(split_name(split) != own for split in map(split_of_name, siblings) if split)


def _folder_splits(rows: pl.DataFrame, root: Path | None) -> pl.Series:
    """By the folder in which the file was found, or else by the one that the list gives."""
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
    places = places.with_columns(split=pl.Series(splits, dtype=pl.String))
    return paths.join(places, on=paths.columns, how="left", nulls_equal=True, maintain_order="left")["split"]


def _splits_of_lists_folders(rows: pl.DataFrame) -> pl.Series:
    """For lists, shards and transcripts that lie in folders such as `sw_train/` and `sw_test/`."""
    paths = rows.select("file_split", folder=_folder(pl.col("source_file")).fill_null(""))
    places = paths.unique()
    splits = with_loose_splits(places["file_split"].to_list(), distinctive_folders(places["folder"].to_list()))
    places = places.with_columns(split=pl.Series(splits, dtype=pl.String))
    return paths.join(places, on=paths.columns, how="left", nulls_equal=True, maintain_order="left")["split"]


def distinctive_folders(folders: Collection[str]) -> list[list[str]]:
    """Each folder's parts, below those that all share."""
    shared = _shared_folders(folders)
    return [_parts(folder)[shared:] for folder in folders]


def with_loose_splits(splits: list[str | None], folders: list[list[str]]) -> list[str | None]:
    """`sw_train` may be anything, until there is a `sw_dev` too. A `sw_test` beside other folders is held out."""
    loose = [
        split or next(filter(None, map(split_in, parts[::-1])), None)
        for split, parts in zip(splits, folders, strict=True)
    ]
    are_splits = any(splits) or _are_a_partition(loose) or {None, TEST} <= set(loose)
    return loose if are_splits else splits


def _found_folders(places: Collection[tuple[str, str]], root: Path) -> dict[tuple[str, str], list[str]]:
    """The folders above each file that are not above its list too, nor a far-off home of all the audio."""
    shared = _shared_folders(folder for _, folder in places)
    folders = {}
    for list_folder, folder in places:
        parts = _parts(folder)
        start = _shared_folders([f"{root}/{list_folder}", folder])
        if start < len(_parts(str(root.parent))) and start < shared:
            home = Path(folder).parents[len(parts) - shared - 1] if shared < len(parts) else Path(folder)
            homes = [
                each.name
                for each in (home.parent, home)
                if split_of_name(each.name) and _lies_beside_another_split(each)
            ]
            folders[list_folder, folder] = homes + parts[shared:]
        else:
            folders[list_folder, folder] = parts[start:]
    return folders


def _folder(path: pl.Expr) -> pl.Expr:
    return path.str.replace(r"[^/\\]*$", "")


def _parts(folder: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", folder) if part not in ("", ".")]


def _shared_folders(folders: Iterable[str]) -> int:
    levels = zip(*map(_parts, folders), strict=False)
    return len(list(takewhile(lambda level: len(set(level)) == 1, levels)))


def _name_splits(names: pl.Series) -> pl.Series:
    """Names such as `test_001.wav`, if nearly all are so: one `train.wav` is a word that was said."""
    names = names.str.replace_all(r"\d+", "0")
    if names.str.contains(MAY_NAME_A_SPLIT.pattern).sum() <= 0.9 * names.count():
        return names.clear(len(names))
    splits = {name: split_in(name) for name in names.drop_nulls().unique()}
    if not _are_a_partition(splits.values()):
        return names.clear(len(names))
    return names.replace_strict(splits, default=None, return_dtype=pl.String)


def _are_a_partition(spellings: Iterable[str | None]) -> bool:
    return len({split_name(spelling) for spelling in set(spellings) if spelling}) > 1


def settle_splits(listing: Listing) -> Listing:
    """Gives each row its `split`, and a `split_conflict` in words where its claims disagree."""
    rows = listing.rows
    names = {spelling: split_name(spelling) for name in _CLAIMS for spelling in rows[name].drop_nulls().unique()}
    if len(set(names.values())) > _MAX_SPLITS:
        raise InputError(
            f"The source has over {_MAX_SPLITS} splits, such as {name_some(sorted(names), 3)}. "
            "Name the right column with --column split=NAME, or use none with --column split=."
        )
    claims = rows.select(*_CLAIMS).unique(maintain_order=True)
    verdicts = pl.DataFrame([_verdict(row) for row in claims.iter_rows(named=True)], _VERDICT, orient="row")
    claims = claims.hstack(verdicts)
    settled = rows.select(*_CLAIMS).join(claims, on=list(_CLAIMS), how="left", nulls_equal=True, maintain_order="left")
    is_blank = settled["winner"].is_null() & rows["audio_fault"].is_null()
    blank = rows.filter(is_blank).select("source_file", "source_row")
    message = f"{counted(blank.height, 'row')} named no split while others do, and went to train."
    listing = listing.noting("rows_without_split", blank.height if names else 0, message, evidence=blank)
    filed_under = pl.coalesce("file_split", "folder_split")
    return listing.with_columns(
        split=settled["winner"].replace_strict(names, default=TRAIN, return_dtype=pl.String),
        file_split=filed_under.replace_strict(names, default=None, return_dtype=pl.String),
        source_split=pl.coalesce("source_split", settled["winner"], pl.lit(TRAIN)),
        split_conflict=settled["conflict"],
    )


def _verdict(row: dict[str, str | None]) -> tuple[str | None, str | None]:
    """The spelling of the split that wins, and the disagreement in words if there is one."""
    claims = {name: spelling for name, spelling in row.items() if spelling}
    if len(claims) > 1 and not MAY_NAME_A_SPLIT.search(claims.get("file_split", TRAIN)):
        del claims["file_split"]  # a shard called `full` or `clean` yields to any other claim
    # A column's `test-clean` agrees with a folder's `test`.
    if len({split_name(split_in(spelling) or spelling) for spelling in claims.values()}) < 2:
        return next(iter(claims.values()), None), None
    ranks = pl.select(held_out_rank(pl.lit(pl.Series(map(split_name, claims.values()))))).to_series()
    winner = list(claims.values())[ranks.to_list().index(ranks.max())]
    return winner, ", and ".join(f"{_CLAIMS[name]} says {spelling}" for name, spelling in claims.items())


def noting_conflicts(listing: Listing) -> Listing:
    """Puts each disagreement on record, once the rows have their ids."""
    conflicts = listing.rows.drop_nulls("split_conflict")
    evidence = conflicts.select("id", "split", "source_file", "source_row", detail="split_conflict")
    listing = replace(listing, flags=decide(evidence, "flag", "split_conflict", detail=pl.col("detail")))
    if conflicts.is_empty():
        return listing
    message = (
        f"The source puts {counted(conflicts.height, 'row')} in two splits, so the more held-out was taken. "
        f"For {evidence['id'][0]}, {evidence['detail'][0]}."
    )
    remedy = "To decide it yourself, put each row's split in a column and name that with --column split=NAME."
    return listing.noting("split_against_file", conflicts.height, message, remedy, evidence)
