"""Splits and speakers from lists that hold no text, such as a `test.txt` of ids or a table of files and speakers."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from kencorpus.audio import is_audio_name
from kencorpus.errors import InputError, name_some
from kencorpus.schema import held_out_rank
from kencorpus.sources.listing import Listing
from kencorpus.sources.recordings import Recordings
from kencorpus.tables.columns import FIELDS
from kencorpus.tables.contents import kind_of
from kencorpus.tables.splits import split_name, split_of_path
from kencorpus.tables.tabular import NoHeader, read_lines, read_table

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
