"""Reads a corpus whose transcripts are in no table: beside each clip, in lists of ids, or aligned in time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import polars as pl

from kencorpus.errors import InputError, name_some
from kencorpus.ledgers.split_names import split_of_folders, split_of_path
from kencorpus.sources.inference.splits import with_side_lists
from kencorpus.sources.layouts.lhotse import lhotse_utterances
from kencorpus.sources.layouts.list_folders import HOW_TO_ADD_TEXT
from kencorpus.sources.layouts.lists import unlisted_notices
from kencorpus.sources.layouts.transcript_files import (
    TranscriptFile,
    as_listing,
    chosen,
    how_to_choose,
    pick_tiers,
    with_audio,
)
from kencorpus.sources.layouts.transcript_kinds import BESIDE, Kind
from kencorpus.sources.listing import Listing, Reading, ReadOptions, Utterance
from kencorpus.sources.paths import AUDIO_FOLDER, Recordings, files_under

_FOLDER = "folder"
_EVERY_TIER = "*"
_TIERED = (".textgrid", ".eaf")
_PLAIN = (".txt", ".lab")
_SPEAKER_IN_LIBRISPEECH = r"(\d+)[/\\]\d+[/\\]\d+[-_]\d+[-_]\d+\.\w+$"


def read_transcripts(
    kinds: list[Kind], files: Sequence[str], options: ReadOptions, *, whole_folder: bool = True
) -> Listing:
    """`files` are all those in the folder, among which lists of splits and speakers may be."""
    recordings = kinds[0].recordings
    _refuse_other_columns(recordings, options)
    picked, tier = _pick_kinds(kinds, options.columns.get("text"))
    transcripts = [each for kind in picked for each in kind.transcripts]
    prefix = f"{picked[0].name}:" if len(kinds) > len(picked) else ""
    transcripts, tiers = pick_tiers(recordings.root, transcripts, tier, prefix)
    if whole_folder and all(kind.format == BESIDE for kind in picked):
        transcripts = [*transcripts, *_untranscribed(picked, recordings)]
    listing = as_listing(transcripts)
    listing = replace(listing, readings=tuple(_reading(kind, tiers, listing.rows) for kind in picked))
    for kind in kinds:
        if kind.name == ".json" and kind not in picked:
            listing = _with_json_fields(listing, kind)
    read = {each.name for each in transcripts}
    listing = with_side_lists(listing, [name for name in files if name not in read], recordings)
    unlisted = unlisted_notices(listing.rows, recordings.root, list(files)) if whole_folder else []
    return _with_folder_speakers(replace(listing, notices=(*listing.notices, *unlisted)), options)


def _reading(kind: Kind, tiers: list[str], rows: pl.DataFrame) -> Reading:
    text = kind.files[0].name if len(kind.files) == 1 else f"the {kind.name} files"
    if kind.name.endswith(_TIERED):
        text = f"the tier{'s' * (len(tiers) > 1)} {name_some(map(repr, tiers), 3)}"
    return Reading(kind.format, text, **_told(rows, "the same files"))


def _told(rows: pl.DataFrame, where: str) -> dict[str, str]:
    """For a Reading, which of speakers and splits these rows give."""
    return {f"{name}s": where for name in ("speaker", "split") if rows[name].count()}


def read_lhotse(root: Path, names: list[str], options: ReadOptions) -> Listing:
    if options.columns:
        raise InputError(f"{root} holds Lhotse's manifests, with no columns to name. Leave out --column.")
    recordings = Recordings(root, files_under(root))
    files = [with_audio(name, list(lhotse_utterances(root / name)), None, recordings) for name in names]
    return replace(as_listing(files), readings=(Reading("Lhotse manifests", "the supervisions", "the supervisions"),))


def _refuse_other_columns(recordings: Recordings, options: ReadOptions) -> None:
    for name, value in options.columns.items():
        if name != "text" and (name, value) != ("speaker", _FOLDER):
            raise InputError(
                f"The transcripts in {recordings.root} are in no table, so there is no column {value!r}. "
                "Leave that option out. Where each speaker has a folder, give --column speaker=folder."
            )


def _pick_kinds(kinds: list[Kind], choice: str | None) -> tuple[list[Kind], str | None]:
    """The kinds to read, and the user's choice of tier. `choice` is a kind, a tier or `KIND:TIER`."""
    root = kinds[0].recordings.root
    if choice not in (None, _EVERY_TIER):
        wanted, _, tier = str(choice).partition(":")
        names = [kind.name for kind in kinds]
        if named := chosen(names, wanted) or chosen(names, f".{wanted}") or chosen(names, f"*/{wanted}"):
            return [kind for kind in kinds if kind.name in named], tier or None
    usable = [kind for kind in kinds if kind.sample]
    usable = [kind for kind in usable if kind.audio] or usable
    if not usable:
        raise InputError(
            f"The files tried in {root} ({name_some(kind.name for kind in kinds)}) hold no words in UTF-8, "
            f"only numbers, markup or other data. {HOW_TO_ADD_TEXT}"
        )
    samples = {kind.name: kind.sample for kind in usable}
    if choice is not None and not (usable := [kind for kind in usable if kind.name.endswith(_TIERED)]):
        raise InputError(f"{root} has no transcripts of the kind {choice!r}. It has: {how_to_choose(samples)}.")
    _refuse_rivals(usable)
    return usable, choice


def _refuse_rivals(kinds: list[Kind]) -> None:
    """Several kinds are read together only where each plainly has its own part of the corpus."""
    claims = Counter(path for kind in kinds for path in kind.audio)
    overlap = max(claims.values(), default=0) > 1
    lists = [kind.files[0].name.split("/") for kind in kinds if kind.is_list]
    places = {(*parts[:-1], split_of_path(parts)) for parts in lists}
    are_unknown = any(kind.format == BESIDE and kind.name not in _PLAIN for kind in kinds)
    if len(kinds) > 1 and (overlap or are_unknown or len(places) < len(lists)):
        choices = how_to_choose({kind.name: kind.sample for kind in kinds})
        several = "" if overlap else " To read several, name them all, with commas between."
        raise InputError(f"{kinds[0].recordings.root} has several kinds of transcript: {choices}.{several}")


def _untranscribed(kinds: list[Kind], recordings: Recordings) -> list[TranscriptFile]:
    """Where each clip should have its text, one that has none is a row."""
    covered = set().union(*(kind.audio for kind in kinds))
    paths = {name: recordings.path(name) for name in recordings.names}
    return [TranscriptFile(name, [Utterance(None)], [path]) for name, path in paths.items() if path not in covered]


def _with_json_fields(listing: Listing, kind: Kind) -> Listing:
    """`u1.json` beside `u1.txt` may give the speaker, the split and the language."""
    known = as_listing(kind.transcripts).rows.drop_nulls("audio_file").unique("audio_file")
    joined = listing.rows.select("audio_file").join(known, on="audio_file", how="left", maintain_order="left")
    fields = ("speaker", "gender", "language", "split")
    listing = listing.with_columns(pl.coalesce(name, joined[name]) for name in fields)
    told = _told(joined, "the .json files")
    return replace(listing, readings=tuple(replace(each, **told) for each in listing.readings))


def _speakers_folders(files: pl.Series) -> dict[str, str | None]:
    """For each file, its outermost folder that is no split, no folder for audio, and not every file's."""
    folders = {file: Path(file).parts[:-1] for file in files.drop_nulls().unique()}
    paths = set(folders.values())
    shared = {name for parts in islice(paths, 1) for name in parts}.intersection(*paths)
    names = {name for parts in paths for name in parts} - shared
    people = {name for name in names if not (split_of_folders([name]) or AUDIO_FOLDER.fullmatch(name))}
    return {file: next((name for name in parts if name in people), None) for file, parts in folders.items()}


def _with_folder_speakers(listing: Listing, options: ReadOptions) -> Listing:
    files = listing.rows["audio_file"]
    if "speaker" in options.columns:
        speakers = files.replace_strict(_speakers_folders(files), default=None, return_dtype=pl.String)
    else:
        # LibriSpeech's `19/198/19-198-0000.flac` names its speaker twice.
        speakers = files.str.extract(_SPEAKER_IN_LIBRISPEECH)
        is_certain = (speakers == listing.rows["id"].str.extract(r"^(\d+)")).all() and speakers.count() == files.count()
        if not is_certain or listing.rows["speaker"].count():
            return listing
    readings = tuple(replace(each, speakers="the audio's folders") for each in listing.readings)
    return replace(listing.with_columns(speaker=speakers), readings=readings)
