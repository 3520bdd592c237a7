"""Reads Kaldi data folders. A command in `wav.scp` is never run."""

import os
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import polars as pl

from kencorpus.audio.conversion import shape_of
from kencorpus.audio.sound import SPAN_OVERSHOOT_SECONDS
from kencorpus.errors import InputError, counted
from kencorpus.ledgers.split_names import split_of_path
from kencorpus.reports import Finding
from kencorpus.sources.inference.channels import channels_of
from kencorpus.sources.listing import (
    THEN_BUILD,
    Listing,
    Reading,
    ReadOptions,
    as_rows,
    combine,
    encoding_notices,
    first_fault,
)
from kencorpus.sources.paths import absent_files, locate
from kencorpus.sources.tables.headers import seconds
from kencorpus.sources.tables.tabular import read_lines

KALDI_FILES = ("wav.scp", "text", "segments", "utt2spk", "spk2utt")

_RECIPE_DEPTH = 3  # paths start at the recipe's folder, as in recipe/data/train
_OVERSHOOT_SECONDS = 0.5  # the default of Kaldi's extract-segments
_NOT_RUN = "wav.scp gives a command, which is never run: "
_NOT_READ = "wav.scp points into an archive, which is not read: "
_SEGMENT = r"^(?<recording>\S+)(?:\s+(?<start>\S+)\s+(?<end>\S+)(?:\s+(?<channel>[0-9]{1,3}))?$)?"
_IS_COMMAND = pl.col("wav.scp").str.contains(r"\|$|^\||^-$")
_IS_IN_ARCHIVE = pl.col("wav.scp").str.contains(r"\.ark:\d+")


def is_kaldi(folder: Path) -> bool:
    return (folder / "wav.scp").is_file() or ((folder / "text").is_file() and (folder / "utt2spk").is_file())


def kaldi_folders(root: Path, files: list[str]) -> list[Path]:
    """The data folders, without the copies that Kaldi's scripts leave inside them and in `local/`."""
    marked = {root / PurePosixPath(name).parent for name in files if name.rpartition("/")[2] in ("wav.scp", "utt2spk")}
    folders = set(filter(is_kaldi, marked))
    outermost = sorted(folder for folder in folders if folders.isdisjoint(folder.parents))
    return [folder for folder in outermost if "local" not in folder.relative_to(root).parts] or outermost


def read_kaldi(root: Path, folders: list[Path], options: ReadOptions) -> Listing:
    if options.columns:
        raise InputError(f"{root} is in Kaldi's layout, which has no columns to name. Remove the option --column.")
    splits = _splits(root, folders)
    return _noting_commands(combine([_read_folder(_Folder(path, root), splits[path], folders) for path in folders]))


def _splits(root: Path, folders: list[Path]) -> dict[Path, str | None]:
    """The split of each folder. One with an unusual name is held out under that name, unless it is the only one."""

    def named(*parts: str) -> str | None:
        # `dev_clean` is validation, and keeps its whole name as its `source_split`.
        return split_of_path([*parts[:-1], f"{parts[-1]}.folder"])

    splits = {folder: named(*(folder.relative_to(root).parts or [root.name])) for folder in folders}
    if len(folders) > 1 or root not in folders:
        above = None if any(splits.values()) else named(root.name)
        return {each: splits[each] or above or (each.name if len(folders) > 1 else None) for each in folders}
    beside_a_split = any(named(path.parent.name) for path in root.parent.glob("*/wav.scp"))
    return {root: splits[root] or (root.name if beside_a_split else None)}


def _noting_commands(listing: Listing) -> Listing:
    note = pl.col("audio_note")
    unread = listing.rows.filter(note.str.starts_with(_NOT_RUN) | note.str.starts_with(_NOT_READ))
    message = (
        f"For {counted(unread.height, 'row')}, wav.scp gives a command or an archive in place of a file. "
        "kencorpus does not run commands or read Kaldi archives, so those rows have no audio."
    )
    remedy = f"In wav.scp, write the path of each audio file. It may be FLAC, MP3, Opus or another format. {THEN_BUILD}"
    evidence = unread.select("id", "source_file", "source_row", "audio_note")
    return listing.noting("kaldi_pipeline", unread.height, message, remedy, evidence)


@dataclass(frozen=True)
class _Folder:
    path: Path
    root: Path
    notices: list[Finding] = field(default_factory=list)

    def name(self, file: str) -> str:
        return (self.path / file).relative_to(self.root).as_posix()

    def lines(self, file: str) -> pl.DataFrame:
        """Each line's `key`, the `value` after it, and its file and number. A missing file has no lines."""
        lines, encoding = read_lines(self.path / file) if (self.path / file).is_file() else ([], "utf-8")
        self.notices.extend(encoding_notices(encoding, self.name(file)))
        fields = pl.Series(lines, dtype=pl.String).str.strip_chars().str.extract_groups(r"^(?<key>\S+)\s*(?<value>.+)?")
        place = {"file": pl.lit(self.name(file)), "line": pl.int_range(1, pl.len() + 1)}
        return fields.struct.unnest().with_columns(**place).drop_nulls("key")


def _read_folder(folder: _Folder, split: str | None, all_folders: list[Path]) -> Listing:
    recordings = folder.lines("wav.scp")
    has_segments = (folder.path / "segments").is_file()
    # With no segments, each recording is one utterance of the same name.
    segments = folder.lines("segments") if has_segments else recordings.with_columns(value="key")
    rows = _utterances(folder.lines("text"), segments)
    rows = _look_up(rows.with_columns(_spans(rows["segments"])), "recording", recordings, "wav.scp")
    rows = _with_speakers(rows, folder)
    paths = rows.select(pl.when(~_IS_COMMAND, ~_IS_IN_ARCHIVE).then("wav.scp")).to_series().to_list()
    files = _locate(paths, folder, all_folders)
    rows = _with_sides(rows.with_columns(audio_file=pl.Series(files, dtype=pl.String)), folder)
    rows = _with_ends_inside(rows)
    rows = rows.with_columns(
        *_faults(has_segments),
        absent_file=absent_files(paths, files, folder.path),
        file_split=pl.lit(split, pl.String),
        source_split=pl.lit(folder.path.name if split and split in folder.path.name.lower() else split, pl.String),
        listed_duration=pl.coalesce(pl.col("span_end") - pl.col("span_start"), seconds(rows["utt2dur"])),
    )
    speakers_from = "utt2spk" if (folder.path / "utt2spk").is_file() else "spk2utt"
    reading = Reading("Kaldi data folders", "the file `text`", speakers_from)
    return Listing(as_rows(rows), tuple(folder.notices), readings=(reading,))


def _utterances(texts: pl.DataFrame, segments: pl.DataFrame) -> pl.DataFrame:
    """A row for each line of `text`, and for each segment that has none."""
    untranscribed = segments.filter(pl.col("key").is_first_distinct(), ~pl.col("key").is_in(texts["key"].implode()))
    rows = pl.concat([texts, untranscribed.drop("value")], how="diagonal")
    rows = rows.select(id="key", raw_text="value", source_file="file", source_row="line", fault=pl.lit(None, pl.String))
    return _look_up(_look_up(rows, "id", texts, "text"), "id", segments, "segments")


def _look_up(rows: pl.DataFrame, by: str, lines: pl.DataFrame, file: str) -> pl.DataFrame:
    """Add a column named `file` with each row's value there. Two different values make the row a `fault`."""
    values = lines.group_by("key").agg(pl.col("value").first().alias(file), _clash=pl.col("value").n_unique() > 1)
    rows = rows.join(values, left_on=by, right_on="key", how="left", maintain_order="left")
    clash = pl.when("_clash").then(pl.format(f"{file} has different lines for {{}}", by))
    return rows.with_columns(fault=pl.coalesce("fault", clash)).drop("_clash")


def _spans(segments: pl.Series) -> list[pl.Series]:
    """Parse `recording start end channel`. An end of -1 is the recording's. The optional channel counts from 0."""
    fields = segments.str.extract_groups(_SEGMENT).struct.unnest()
    start, end = seconds(fields["start"]), seconds(fields["end"])
    is_open_ended = start.is_not_null() & (fields["end"].cast(pl.Float64, strict=False) == -1)
    is_span = ((start < end) | is_open_ended).fill_null(False)
    channel = fields["channel"].cast(pl.Int64).alias("audio_channel")
    return [fields["recording"], channel, start.alias("span_start"), end.alias("span_end"), is_span.alias("is_span")]


def _with_ends_inside(rows: pl.DataFrame) -> pl.DataFrame:
    """Kaldi shortens a segment that ends a little after its recording. Only these formats give a length cheaply."""
    file, end = pl.col("audio_file"), pl.col("span_end")
    files = rows.filter(end.is_not_null(), file.str.contains(r"(?i)\.(?:wav|flac|sph)$"))["audio_file"].unique()
    lengths = {each: shape_of(each).seconds for each in files}
    length = file.replace_strict(lengths, default=None, return_dtype=pl.Float64)
    overshoots = (end - length).is_between(SPAN_OVERSHOOT_SECONDS, _OVERSHOOT_SECONDS, "right")
    return rows.with_columns(span_end=pl.when(overshoots, pl.col("span_start") < length).then(length).otherwise(end))


def _with_sides(rows: pl.DataFrame, folder: _Folder) -> pl.DataFrame:
    """`reco2file_and_channel` says which side of a call each recording is. That matters if its file has both."""
    rows = _look_up(rows, "recording", folder.lines("reco2file_and_channel"), "reco2file_and_channel")
    sides = channels_of(rows["audio_file"], rows["reco2file_and_channel"].str.extract(r"\s(\S+)$"))
    return rows.with_columns(pl.coalesce("audio_channel", sides["audio_channel"]), sides["channel_note"])


def _with_speakers(rows: pl.DataFrame, folder: _Folder) -> pl.DataFrame:
    speakers = folder.lines("utt2spk")
    if speakers.is_empty():
        utterances = pl.col("value").str.extract_all(r"\S+")
        speakers = folder.lines("spk2utt").select(key=utterances, value="key").explode("key")
    rows = _look_up(rows, "id", speakers, "utt2spk")
    # If speakers are unknown, Kaldi makes each utterance its own speaker. That must not pass the overlap check.
    are_unknown = (speakers["key"] == speakers["value"]).all()
    rows = rows.with_columns(speaker=pl.lit(None, pl.String) if are_unknown else "utt2spk")
    for by, file in (("utt2spk", "spk2gender"), ("id", "utt2dur"), ("id", "utt2lang")):
        rows = _look_up(rows, by, folder.lines(file), file)
    return rows.rename({"spk2gender": "gender", "utt2lang": "language"})


def _locate(listed: list[str | None], folder: _Folder, all_folders: list[Path]) -> list[str | None]:
    names = [name for name in dict.fromkeys(listed) if name and not Path(name).is_absolute()]
    sample = names[:: len(names) // 200 + 1]
    for base in (folder.path, *folder.path.parents[:_RECIPE_DEPTH]):
        if any(os.path.isfile(base / name) for name in sample):  # noqa: PTH113 - Path.is_file raises for a long name
            return locate(listed, base)
    if any(found := locate(listed, folder.path)) or folder.path == folder.root:
        return found
    # The paths come from another machine. A file of the same name in another split's folder is a different one.
    others = tuple(f"{other}{os.sep}" for other in all_folders)
    return [None if path and path.startswith(others) else path for path in locate(listed, folder.root)]


def _faults(has_segments: bool) -> list[pl.Expr]:
    no_segment = pl.lit(has_segments) & pl.col("segments").is_null()
    bad_span = pl.lit(has_segments) & ~no_segment & ~pl.col("is_span")
    entry = pl.col("wav.scp").str.slice(0, 300)
    return first_fault(
        (pl.col("fault").is_not_null(), "malformed_row", pl.col("fault")),
        (bad_span, "malformed_row", "its line in segments must give a recording, a start and a later end"),
        (no_segment, "missing_audio", "segments has no line for it"),
        (entry.is_null(), "missing_audio", "wav.scp names no file for it"),
        (_IS_COMMAND, "missing_audio", _NOT_RUN + entry),
        (_IS_IN_ARCHIVE, "missing_audio", _NOT_READ + entry),
        (pl.col("audio_file").is_null(), "missing_audio", pl.format("the file {} was not found", entry)),
        (pl.col("channel_note").is_not_null(), "missing_audio", pl.col("channel_note")),
    )
