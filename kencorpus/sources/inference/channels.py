"""Turns the names that transcripts give to channels, such as `B` or `2`, into positions in the audio file."""

import re
from collections.abc import Collection
from string import ascii_lowercase

import polars as pl

from kencorpus.audio.conversion import shape_of
from kencorpus.sources.tables.headers import file_stem

_LETTERS = {"l": 0, "left": 0, "r": 1, "right": 1} | {letter: place for place, letter in enumerate(ascii_lowercase[:8])}
_CHANNEL = re.compile(r"(?:ch(?:annel)?[ _-]?)?(\d{1,3}|[a-z]+)")


def channel_positions(names: Collection[str]) -> dict[str, int]:
    """The position of each name that is a channel's. Numbers count from 1, as NIST's do, unless one of them is 0.

    >>> channel_positions(["B", "2", "mic"]), channel_positions(["ch_0", "ch_1"])
    ({'B': 1, '2': 1}, {'ch_0': 0, 'ch_1': 1})
    """
    keys = {name: found[1] for name in names if (found := _CHANNEL.fullmatch(name.lower()))}
    numbers = {key: int(key) for key in keys.values() if key.isdigit()}
    first = 0 if 0 in numbers.values() else 1
    positions = _LETTERS | {key: number - first for key, number in numbers.items()}
    return {name: positions[key] for name, key in keys.items() if key in positions}


def channels_of(files: pl.Series, names: pl.Series) -> pl.DataFrame:
    """Each row's `audio_channel`, and a `channel_note` if its channel cannot be taken from its file.

    A mono file is read whatever its channel is called, unless the rows name several.
    """
    rows = pl.DataFrame({"file": files, "name": names}, {"file": pl.String, "name": pl.String})
    mono = [file for file in rows.drop_nulls()["file"].unique() if shape_of(file).channels == 1]
    positions = channel_positions(rows["name"].drop_nulls().unique().to_list())
    name = pl.col("name")
    position = name.replace_strict(positions, default=None, return_dtype=pl.Int64)
    channel = pl.when(~pl.col("file").is_in(pl.Series(mono, dtype=pl.String).implode())).then(position)
    is_one_of_several = name.drop_nulls().n_unique().over("file") > 1
    advice = "its channel was not found in the audio file; save channel {} alone as {}-{}.wav"
    note = pl.format(advice, name, file_stem(pl.col("file")), name)
    return rows.select(audio_channel=channel, channel_note=pl.when(is_one_of_several, channel.is_null()).then(note))


def are_channels(files: pl.Series, names: pl.Series) -> bool:
    """Whether a column called `channel` names sides of a recording. It may hold a station, or a count of channels."""
    rows = pl.DataFrame({"file": files, "name": names}, {"file": pl.String, "name": pl.String}).drop_nulls()
    distinct = rows["name"].unique().to_list()
    if len(channel_positions(distinct)) < len(distinct):
        return False
    return not any(map(str.isdigit, distinct)) or rows.n_unique() > rows["file"].n_unique()
