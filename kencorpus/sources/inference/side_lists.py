"""Adds speakers and their traits to transcript files, from lists such as `utt2spk` or a table of files."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import polars as pl

from kencorpus.errors import InputError, name_some
from kencorpus.sources.listing import Listing
from kencorpus.sources.paths import Recordings
from kencorpus.sources.tables.headers import FIELDS
from kencorpus.sources.tables.tabular import NoHeader, read_lines, read_table

_TRAITS = ("speaker", "gender", "dialect", "language")
_TABLE_SUFFIXES = (".csv", ".tsv", ".psv", ".jsonl", ".xlsx")
_LIKELY_NAME = re.compile(r".*(speaker|utt2spk|meta).*", re.IGNORECASE)
_MOST_TRIED = 500


def with_side_lists(listing: Listing, names: Sequence[str], recordings: Recordings) -> Listing:
    """Add the traits that any such lists among `names` give to the recordings."""
    likely = [name for name in names if _may_be_a_list(name, recordings)]
    tables = {
        name: _read_side_list(name, recordings)
        for name in sorted(likely, key=lambda name: name.count("/"))[:_MOST_TRIED]
    }
    tables = {name: frame for name, frame in tables.items() if frame.height}
    if not tables:
        return listing
    known = pl.concat(tables.values()).group_by("audio_file").agg(pl.all().drop_nulls().first())
    joined = listing.rows.select("audio_file").join(known, on="audio_file", how="left", maintain_order="left")
    giving = name_some([name for name, frame in tables.items() if frame["speaker"].count()], 3) or None
    readings = tuple(replace(each, speakers=each.speakers or giving) for each in listing.readings)
    listing = listing.with_columns(pl.coalesce(field, joined[field]) for field in _TRAITS)
    return replace(listing, readings=readings)


def _may_be_a_list(name: str, recordings: Recordings) -> bool:
    base = name.rpartition("/")[2]
    if base in recordings or base.partition(".")[0] in recordings or base.lower().endswith(("-metadata.json", ".md")):
        return False
    return base.lower().endswith(_TABLE_SUFFIXES) or bool(_LIKELY_NAME.fullmatch(base))


def _read_side_list(name: str, recordings: Recordings) -> pl.DataFrame:
    """`audio_file` and the traits, for each recording about which the list says something."""
    frame, columns = _columns(recordings.root / name)
    keys = [frame[columns[field]].fill_null("").to_list() for field in ("audio", "id") if field in columns]
    found = max((recordings.find(key, name) for key in keys), key=lambda paths: sum(map(bool, paths)), default=[])
    known = pl.DataFrame({"audio_file": found}, schema={"audio_file": pl.String})
    if not any(found):
        return pl.DataFrame()
    known = known.with_columns(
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
