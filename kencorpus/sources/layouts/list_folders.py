"""Which of the tables in a folder are its lists of clips."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

from kencorpus.audio import is_audio_name
from kencorpus.errors import InputError, name_some
from kencorpus.ledgers.schema import TRAIN
from kencorpus.ledgers.split_names import split_name, split_of_path
from kencorpus.sources.inference.columns import NoTextColumn
from kencorpus.sources.inference.splits import distinctive_folders, with_loose_splits
from kencorpus.sources.layouts.common_voice import is_common_voice, read_clips
from kencorpus.sources.layouts.lists import read_list, unlisted_notices
from kencorpus.sources.layouts.shards import is_shard, is_side_file
from kencorpus.sources.listing import Listing, ReadOptions, combine
from kencorpus.sources.tables.tabular import LIST_SUFFIXES, NoHeader
from kencorpus.sources.tables.workbooks import WORKBOOK_SUFFIXES

_LIST_SUFFIXES = (*LIST_SUFFIXES, *WORKBOOK_SUFFIXES, ".txt")
_USUAL_LIST_NAMES = ("metadata", "manifest")
_MOST_NOTES_TRIED = 200

HOW_TO_ADD_TEXT = (
    "Put each clip's words in a .txt file of its name, or list them in a metadata.csv with the columns audio and "
    "text, and start and end for a long recording."
)


class NoList(InputError):
    """The folder has no table that is clearly its list of clips."""


class SeveralLists(NoList):
    def __init__(self, root: Path, names: list[str]) -> None:
        super().__init__(f"{root} holds several lists of clips: {name_some(names)}. Name the ones to read.")
        self.names = names


def read_any_list(path: Path, root: Path, options: ReadOptions) -> Listing:
    return (read_clips if is_common_voice(path) else read_list)(path, root, options)


def has_usual_name(name: str) -> bool:
    if is_shard(name) or not name.lower().endswith(_LIST_SUFFIXES):
        return False
    return PurePosixPath(name).stem.lower() in _USUAL_LIST_NAMES or _must_be_read(name)


def noting_unread(listing: Listing, read: str, unread: list[str]) -> Listing:
    message = f"Read {read}, and not {name_some(unread)}."
    return listing.noting("other_lists", len(unread), message, "Name a list itself to read that one.")


def read_lists(root: Path, files: list[str], options: ReadOptions) -> Listing:
    transcripts = {f"{name.rpartition('.')[0]}.txt" for name in files if is_audio_name(name)}
    candidates = [name for name in files if name.lower().endswith(_LIST_SUFFIXES) and name not in transcripts]
    if candidates and all(PurePosixPath(name).parent.name == "files" and is_side_file(name) for name in candidates):
        raise InputError(f"{root} holds only the CSV files of an ANV corpus. Download its audios/ folders too.")
    unusual = [name for name in candidates if not has_usual_name(name)]
    # Tables are always tried. Notes and JSON files can be as many as the clips.
    notes = [name for name in unusual if name.lower().endswith((".txt", ".json"))]
    untried = set(notes) if len(notes) > _MOST_NOTES_TRIED else set()
    candidates = [name for name in candidates if name not in untried]
    listings: dict[str, Listing] = {}
    has_usual = any(map(has_usual_name, candidates))
    # A spreadsheet is often what the other lists were saved from.
    stems = {name.rpartition(".")[0] for name in candidates if not _is_workbook(name)}
    for name in sorted(candidates, key=_is_workbook):
        is_spare = name.rpartition(".")[0] in stems or not (_must_be_read(name) or all(map(_is_workbook, listings)))
        if _is_workbook(name) and listings and is_spare:
            continue
        # Notes and licences lie about in corpora. A table that names a split is never passed over like them.
        with suppress(*() if len(candidates) == 1 or _must_be_read(name) else _faults_of_a_note(name, has_usual)):
            listings[name] = read_any_list(root / name, root, options)
    if not listings:
        tried = f" None of these has columns for audio and text: {name_some(candidates)}." if candidates else ""
        itself = " If one of them is the list, name it to see what it lacks." if candidates else ""
        raise NoList(f"{root} holds no transcripts that can be read.{tried}{itself} {HOW_TO_ADD_TEXT}")
    chosen = _choose_lists(root, list(listings))
    listing = combine([listings[name] for name in chosen])
    listing = replace(listing, notices=(*listing.notices, *unlisted_notices(listing.rows, root, files)))
    return noting_unread(listing, name_some(chosen), [name for name in listings if name not in chosen])


def _faults_of_a_note(name: str, has_usual: bool) -> tuple[type[InputError], ...]:
    """Beside a list of the usual name, no fault of a table that names no split stops the folder."""
    is_aside = has_usual and not has_usual_name(name) and not split_of_path(name.split("/"))
    return (InputError,) if is_aside else (NoHeader, NoTextColumn)


def _is_workbook(name: str) -> bool:
    return name.lower().endswith(WORKBOOK_SUFFIXES)


def _must_be_read(name: str) -> bool:
    path = PurePosixPath(name)
    return (
        path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".xlsx") and split_of_path([path.name]) == path.stem.lower()
    )


def _choose_lists(root: Path, names: list[str]) -> list[str]:
    """One list per split if they are named so, else the only list or the one with the usual name, in each folder."""
    folders = distinctive_folders([name.rpartition("/")[0] for name in names])
    plain = [split_of_path(name.split("/")) for name in names]
    splits = dict(zip(names, with_loose_splits(plain, folders), strict=True))
    by_split = list(filter(splits.get, names))
    # `test_predictions.csv` beside `metadata.csv` is not the corpus.
    if not any(map(has_usual_name, by_split)) and any(map(has_usual_name, names)):
        by_split = []
    if by_split and TRAIN not in {split_name(splits[name] or "") for name in by_split}:
        # Beside `test.csv` alone, `metadata.csv` has the training rows.
        homes = {PurePosixPath(name).parent for name in by_split}
        usual = [name for name in names if has_usual_name(name) and not splits[name]]
        by_split += [name for name in usual if PurePosixPath(name).parent in homes]
    groups: dict[tuple[str, str | None], list[str]] = {}
    for name in by_split or names:
        split = splits[name] if by_split else None
        groups.setdefault((str(PurePosixPath(name).parent), split), []).append(name)
    chosen = []
    for (_, split), group in groups.items():
        usual = [name for name in group if PurePosixPath(name).stem.lower() in (*_USUAL_LIST_NAMES, split)]
        if len(usual or group) > 1 and (usual or not split):
            raise SeveralLists(root, group)
        chosen += usual or group
    return sorted(chosen)
