"""Adds splits and speakers from lists without text, such as a `test.txt` of ids or a table of files and speakers."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from kencorpus.errors import InputError, name_some
from kencorpus.ledgers.schema import held_out_rank
from kencorpus.ledgers.split_names import split_name, split_of_path
from kencorpus.sources.inference.columns import kind_of
from kencorpus.sources.listing import Listing
from kencorpus.sources.paths import Recordings
from kencorpus.sources.tables.headers import FIELDS
from kencorpus.sources.tables.tabular import NoHeader, read_lines, read_table

_TRAITS = ("speaker", "gender", "dialect", "language")
_TABLE_SUFFIXES = (".csv", ".tsv", ".psv", ".jsonl", ".xlsx")
_LIKELY_NAME = re.compile(r".*(split|speaker|utt2spk|meta).*", re.IGNORECASE)
_MOST_TRIED = 500


def with_side_lists(
    listing: Listing, names: Sequence[str], recordings: Recordings, traits: Sequence[str] = _TRAITS
) -> Listing:
    """Add the splits and `traits` that any such lists among `names` give to the recordings."""
    fields = ("split", *traits)
    likely = [name for name in names if _may_be_a_list(name, recordings)]
    said = {
        name: _read_side_list(name, recordings)
        for name in sorted(likely, key=lambda name: name.count("/"))[:_MOST_TRIED]
    }
    said = {name: frame for name, frame in said.items() if frame.height}
    if not said:
        return listing
    known = pl.concat(said.values())
    names_of_splits = {spelling: split_name(spelling) for spelling in known["split"].drop_nulls().unique()}
    rank = held_out_rank(pl.col("split").replace(names_of_splits))
    known = known.sort(rank, descending=True, nulls_last=True, maintain_order=True)
    known = known.group_by("audio_file").agg(pl.all().drop_nulls().first())
    joined = listing.rows.select("audio_file").join(known, on="audio_file", how="left", maintain_order="left")

    def lists_giving(field: str) -> str | None:
        giving = [name for name, frame in said.items() if field in fields and frame[field].count()]
        return name_some(giving, 3) or None

    readings = tuple(
        replace(each, speakers=each.speakers or lists_giving("speaker"), splits=each.splits or lists_giving("split"))
        for each in listing.readings
    )
    listing = listing.with_columns(pl.coalesce(field, joined[field]) for field in fields)
    return replace(listing, readings=readings)


def _may_be_a_list(name: str, recordings: Recordings) -> bool:
    base = name.rpartition("/")[2]
    if base in recordings or base.partition(".")[0] in recordings or base.lower().endswith(("-metadata.json", ".md")):
        return False
    return base.lower().endswith(_TABLE_SUFFIXES) or bool(_LIKELY_NAME.fullmatch(base) or _split_of_list(name))


def _split_of_list(name: str) -> str | None:
    return split_of_path(f"{name}.list".split("/"))


def _read_side_list(name: str, recordings: Recordings) -> pl.DataFrame:
    """`audio_file`, `split` and the traits, for each recording about which the list says something."""
    frame, columns = _columns(recordings.root / name)
    keys = [frame[columns[field]].fill_null("").to_list() for field in ("audio", "id") if field in columns]
    found = max((recordings.find(key, name) for key in keys), key=lambda paths: sum(map(bool, paths)), default=[])
    known = pl.DataFrame({"audio_file": found}, schema={"audio_file": pl.String})
    if not any(found):
        return pl.DataFrame()
    splits = next((values for values in frame if kind_of(values) == "split"), None)
    known = known.with_columns(
        split=pl.coalesce(pl.lit(splits, pl.String), pl.lit(_split_of_list(name), pl.String)),
        **{field: pl.lit(frame[columns[field]] if field in columns else None, pl.String) for field in _TRAITS},
    )
    return known.drop_nulls("audio_file").filter(pl.any_horizontal(pl.exclude("audio_file").is_not_null()))


def _columns(path: Path) -> tuple[pl.DataFrame, dict[str, str]]:
    """The file as a table with headers, or else as each line's first word and the rest of that line."""
    with suppress(InputError):
        for key in ("audio", "id"):
            with suppress(NoHeader):
                table = read_table(path, FIELDS, [key])
                return table.frame, table.columns
        lines = pl.Series(read_lines(path)[0], dtype=pl.String).str.strip_chars()
        frame = lines.str.extract_groups(r'^"?(?<first>[^\s,;|"]+)[\s,;|"]*(?<rest>.+)?').struct.unnest()
        # In Kaldi, an utterance whose speaker is unknown is listed as its own speaker.
        has_speakers = "utt2spk" in path.name and (frame["first"] != frame["rest"]).any()
        return frame, {"id": "first", "speaker": "rest"} if has_speakers else {"id": "first"}
    return pl.DataFrame(), {}
