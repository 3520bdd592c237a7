"""Reads tables that are Python objects, and folders that `save_to_disk` wrote, with the readers of lists and shards.

A table that names files is read as a list, and one with the audio inside as a shard. The audio stays where it is.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from kencorpus.audio.held import HeldAudio
from kencorpus.audio.payloads import file_version
from kencorpus.base.files import PathLike, user_path
from kencorpus.errors import InputError
from kencorpus.ledgers.split_names import split_name, split_of_path
from kencorpus.sources.layouts.lists import read_list
from kencorpus.sources.layouts.shards import shard_rows
from kencorpus.sources.listing import Listing, ReadOptions, combine
from kencorpus.sources.paths import files_under
from kencorpus.sources.tables import parquet_columns
from kencorpus.sources.tables.audio_cells import AudioCells, find_audio, path_columns
from kencorpus.sources.tables.frames import Frame, frames_of, is_one_table, saved_datasets, saved_frame
from kencorpus.sources.tables.headers import fields_with, match_columns

_NO_FOLDER = "in memory"
_NOT_SPLITS_OF_COMMON_VOICE = ("validated", "invalidated", "other")


class _Shaped(Protocol):
    """A Polars, pandas or Arrow table, or a Hugging Face dataset."""

    @property
    def shape(self) -> Any: ...


Tabular = _Shaped | pl.LazyFrame | Mapping[str, Any] | Sequence[Mapping[str, Any]]


@dataclass(eq=False)
class TableSource:
    """A source that is a table and not a path. Clips that are only in memory can be read while this object exists."""

    table: Any  # or the folder of a saved dataset
    name: str
    held: list[HeldAudio] = field(default_factory=list)

    @property
    def is_on_disk(self) -> bool:
        return isinstance(self.table, Path)

    def __fspath__(self) -> str:
        return str(self.table) if self.is_on_disk else f"{_NO_FOLDER}/{self.name}"

    def __str__(self) -> str:
        return str(self.table) if self.is_on_disk else f"The {self.name}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TableSource) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    @property
    def _identity(self) -> object:
        return self.table if self.is_on_disk else id(self.table)

    def frames(self) -> list[Frame]:
        if not self.is_on_disk:
            return frames_of(self.table)
        return [saved_frame(folder, is_a_split=folder != self.table) for folder in saved_datasets(self.table)]


def as_sources(given: Any) -> list[PathLike]:
    """One source or several, with a `TableSource` for each table."""
    is_several = isinstance(given, Sequence) and not isinstance(given, str | bytes) and not is_one_table(given)
    if not is_several:
        return [_as_source(given, "table")]
    return [_as_source(each, f"table{number}" if len(given) > 1 else "table") for number, each in enumerate(given, 1)]


def _as_source(given: Any, name: str) -> PathLike:
    if isinstance(given, TableSource):
        return given
    if isinstance(given, str | os.PathLike):
        folder = Path(os.path.abspath(user_path(given)))  # noqa: PTH100 - links are not followed, as in read_source
        is_saved = os.path.isdir(folder) and saved_datasets(folder)  # noqa: PTH112 - Path raises on over-long names
        return TableSource(folder, folder.name) if is_saved else given
    if is_one_table(given):
        return TableSource(given, name)
    raise InputError(
        f"A source cannot be of the type {type(given).__name__}. Give a path, a Polars, pandas or Arrow table, a list "
        "of dicts, or a Hugging Face Dataset or DatasetDict. For a streamed dataset, name hf://datasets/OWNER/NAME."
    )


def read_table_source(source: TableSource, options: ReadOptions) -> tuple[Listing, Path]:
    """The rows, and the folder that a list of them would be in."""
    frames = [frame for frame in source.frames() if len(frame.rows)]
    if not frames:
        raise InputError(f"{source} has no rows.")
    audio = [find_audio(frame, options.columns.get("audio")) for frame in frames]
    frames = [
        frame if cells else replace(frame, columns=frame.columns | path_columns(frame))
        for frame, cells in zip(frames, audio, strict=True)
    ]
    root = source.table if source.is_on_disk else _common_folder(frames, options)
    listing = combine([_read_frame(source, *each, root, options) for each in zip(frames, audio, strict=True)])
    files = files_under(root) if source.is_on_disk else []
    return replace(listing, origins=(source.name,), files=files), root


def lists_of(source: PathLike) -> list[tuple[Path, pl.DataFrame | None]]:
    """A file's path, or a name and the cells for each frame of a table."""
    if not isinstance(source, TableSource):
        return [(user_path(source), None)]
    return [(Path(frame.split or source.name), _text_cells(frame)) for frame in source.frames()]


def _text_cells(frame: Frame) -> pl.DataFrame:
    """The columns that a parquet file of these rows would give as text."""
    table = frame.plain_columns()
    scalars = [column.name for column in table.schema if parquet_columns.is_scalar(column.type)]
    return parquet_columns.as_text(table.select(scalars))


def _read_frame(
    source: TableSource, frame: Frame, audio: AudioCells | None, root: Path, options: ReadOptions
) -> Listing:
    name = frame.split or source.name
    path = root / split_name(name)
    try:
        if audio:
            listing = _read_as_shard(source, frame, audio, path, options)
        else:
            listing = read_list(path, root, options, cells=_text_cells(frame))
    except InputError as error:
        described = f"{source} ({frame.split})" if frame.split else str(source)
        message = str(error).replace(f" {path}", " " + described.replace("The ", "the ", 1))
        error.args = (message.replace(str(path), described),)
        raise
    # A split's name means what it would in the name of a shard on the hub.
    split = frame.split and split_of_path([f"{frame.split}-00000-of-00001.parquet"])
    own_split = pl.lit(split if split in _NOT_SPLITS_OF_COMMON_VOICE else None, pl.String)
    listing = listing.with_columns(
        pl.col("split").fill_null(own_split), source_file=pl.lit(name), file_split=pl.lit(split, pl.String)
    )
    return listing.with_readings(format="a saved dataset" if source.is_on_disk else "a table")


def _read_as_shard(source: TableSource, frame: Frame, audio: AudioCells, path: Path, options: ReadOptions) -> Listing:
    """The reader gets a shard in memory with no audio in it. Each row is then pointed at its own audio."""
    rows = frame.rows
    paths = audio.paths()
    names = pa.array([paths[row] for row in rows], pa.string())
    no_audio = pa.StructArray.from_arrays([pa.nulls(len(rows), pa.binary()), names], ["bytes", "path"])
    table = frame.plain_columns(audio.name)
    table = table.append_column(audio.name, no_audio) if table.num_columns else pa.table({audio.name: no_audio})
    content = pa.BufferOutputStream()
    pq.write_table(table, content, compression="none")
    listed, reading = shard_rows(pq.ParquetFile(content.getvalue()), str(path), options)
    places = [None] * len(rows) if options.is_preview else _places_of(source, frame, audio)
    listing = Listing(listed, readings=(reading,)).with_columns(
        audio_file=pl.Series(places, dtype=pl.String),
        row_group=pl.lit(None, pl.Int64),
        row_in_group=pl.lit(None, pl.Int64),
    )
    return listing if options.is_preview else _with_named_files(listing, path.parent)


def _places_of(source: TableSource, frame: Frame, audio: AudioCells) -> list[Any]:
    """Where each row's audio is: in a part of a file if the column is mapped from one, or else in memory."""
    held = HeldAudio(audio.content)
    source.held.append(held)
    on_disk = audio.places_in(frame.files)

    def in_memory(row: int) -> str | None:
        content = audio.content(row)
        return held.add(row, content) if content else None

    return [on_disk[row] or in_memory(row) for row in frame.rows]


def _with_named_files(listing: Listing, folder: Path) -> Listing:
    """A row with no audio inside may name a file. If it does not, its audio is missing."""
    is_empty = pl.col("audio_file").is_null()
    names = listing.rows.select(pl.when(is_empty).then("listed_path")).to_series().to_list()
    # Such a path is often the bare name of a lost clip, so files elsewhere with that name are not searched for.
    files = [str(folder / name) if name and file_version(str(folder / name)) else None for name in names]
    listing = listing.with_columns(
        pl.when(~is_empty).then("audio_column"), pl.col("audio_file").fill_null(pl.Series(files, dtype=pl.String))
    )
    is_missing = is_empty & pl.col("audio_fault").is_null()
    return listing.with_columns(
        audio_fault=pl.when(is_missing).then(pl.lit("missing_audio")).otherwise("audio_fault"),
        audio_note=pl.when(is_missing).then(pl.lit("the audio is null or has no bytes")).otherwise("audio_note"),
    )


def _common_folder(frames: Sequence[Frame], options: ReadOptions) -> Path:
    """The folder that holds all the files, if their paths are absolute. Other paths start at the working folder."""
    folders = set()
    for frame in frames:
        if header := match_columns(list(frame.columns), fields_with(options.named)).get("audio"):
            paths = _text_cells(replace(frame, columns={header: frame.columns[header]}))
            folders |= {folder for each in paths for folder in each.drop_nulls().str.replace(r"[^/\\]*$", "").unique()}
    try:
        common = Path(os.path.commonpath(list(folders)))
    except ValueError:  # there are none, or they are on several drives, or only some are absolute
        return Path.cwd()
    return common if common.is_absolute() and common != common.parent and common.is_dir() else Path.cwd()
