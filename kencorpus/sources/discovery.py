"""Recognises a source's format from what is there."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

import polars as pl

from kencorpus.audio import is_audio_name
from kencorpus.errors import InputError, name_some
from kencorpus.files import PathLike, user_path
from kencorpus.ledgers.record import is_build, read_build
from kencorpus.sources.anv import is_side_file
from kencorpus.sources.common_voice import is_common_voice, read_clips, read_releases, release_lists
from kencorpus.sources.kaldi import KALDI_FILES, is_kaldi, kaldi_folders, read_kaldi
from kencorpus.sources.listing import Listing, ReadOptions, combine, notice
from kencorpus.sources.lists import NoTextColumn, read_list, unlisted_notices
from kencorpus.sources.shard_trees import is_shard, read_shard_tree
from kencorpus.sources.shards import holds_audio
from kencorpus.sources.walk import files_under
from kencorpus.tables.splits import split_of_path
from kencorpus.tables.tabular import LIST_SUFFIXES, NoHeader

_LIST_SUFFIXES = (*LIST_SUFFIXES, ".txt")
_USUAL_LIST_NAMES = ("metadata", "manifest")
_MOST_NOTES_TRIED = 200
# An address that went through pathlib has lost a slash.
_HUB_ADDRESS = re.compile(r"hf:[/\\]+(?P<rest>.*)|https://(huggingface|hf)\.co/")


def read_source(source: PathLike, options: ReadOptions) -> Listing:
    if hub := _HUB_ADDRESS.match(str(source)):
        from kencorpus.sources.hub import read_hub

        return read_hub("hf://" + hub["rest"].replace("\\", "/") if hub["rest"] else str(source), options)
    # Not resolve(): in a Hugging Face cache, the names are links to files that are called by their hashes.
    path = Path(os.path.abspath(user_path(source)))  # noqa: PTH100
    if not path.exists():
        raise InputError(
            f"{source} does not exist. Name a corpus folder, a list of clips, a manifest or hf://datasets/OWNER/NAME."
        )
    if path.is_file():
        return _read_file(path, options)
    return _read_build(path, options) if is_build(path) else _read_folder(path, options)


def _read_file(path: Path, options: ReadOptions) -> Listing:
    if is_shard(path.name) and holds_audio(str(path), options):
        return read_shard_tree(path.parent, [path.name], options)
    if path.name in KALDI_FILES and is_kaldi(path.parent):
        return read_kaldi(path.parent, [path.parent], options)
    return _read_list(path, path.parent, options)


def _read_folder(root: Path, options: ReadOptions) -> Listing:
    files = files_under(root)
    releases, kaldi = release_lists(root, files), kaldi_folders(root, files)
    texts = [(folder / "text").relative_to(root).as_posix() for folder in kaldi]
    lists = sorted(set(filter(_has_usual_name, files)) - set(releases))
    tables = {name for name in filter(is_shard, files) if not holds_audio(str(root / name), options)}
    if any(map(is_shard, not_tables := [name for name in files if name not in tables])):
        unread = sorted({*releases, *texts, *lists, *tables})
        return _noting_unread(read_shard_tree(root, not_tables, options), "the parquet shards", unread)
    if releases:
        return _noting_unread(read_releases(root, releases, options), "Common Voice's lists", texts + lists)
    if kaldi:
        return _noting_unread(read_kaldi(root, kaldi, options), "Kaldi's files", lists)
    return _read_lists(root, files, options)


def _read_list(path: Path, root: Path, options: ReadOptions) -> Listing:
    return (read_clips if is_common_voice(path) else read_list)(path, root, options)


def _has_usual_name(name: str) -> bool:
    if is_shard(name) or not name.lower().endswith(_LIST_SUFFIXES):
        return False
    return PurePosixPath(name).stem.lower() in _USUAL_LIST_NAMES or _must_be_read(name)


def _noting_unread(listing: Listing, read: str, unread: list[str]) -> Listing:
    if not unread:
        return listing
    message, remedy = f"Read {read}, and not {name_some(unread)}.", "Name a list itself to read that one."
    return replace(listing, notices=(*listing.notices, notice("other_lists", len(unread), message, remedy)))


def _read_build(out: Path, options: ReadOptions) -> Listing:
    if not (manifests := read_build(out)["manifests"]):
        raise InputError(f"The build in {out} was refused, so it has no manifests. Name its source instead.")
    return combine(
        [_as_split(read_list(out / name, out, options), about["split"]) for name, about in manifests.items()]
    )


def _as_split(listing: Listing, split: str) -> Listing:
    return replace(listing, rows=listing.rows.with_columns(file_split=pl.lit(split)))


def _read_lists(root: Path, files: list[str], options: ReadOptions) -> Listing:
    transcripts = {f"{name.rpartition('.')[0]}.txt" for name in files if is_audio_name(name)}
    candidates = [name for name in files if name.lower().endswith(_LIST_SUFFIXES) and name not in transcripts]
    if candidates and all(PurePosixPath(name).parent.name == "files" and is_side_file(name) for name in candidates):
        raise InputError(f"{root} holds only the CSV files of an ANV corpus. Download its audios/ folders too.")
    unusual = [name for name in candidates if not _has_usual_name(name)]
    # Tables are always tried. Notes and JSON files can be as many as the clips.
    notes = [name for name in unusual if name.lower().endswith((".txt", ".json"))]
    untried = set(notes) if len(notes) > _MOST_NOTES_TRIED else set()
    candidates = [name for name in candidates if name not in untried]
    listings: dict[str, Listing] = {}
    for name in candidates:
        # Notes and licences lie about in corpora. A table that names a split is never passed over like them.
        with suppress(*() if len(candidates) == 1 or _must_be_read(name) else (NoHeader, NoTextColumn)):
            listings[name] = _read_list(root / name, root, options)
    if not listings:
        tried = f" None of these has columns for audio and text: {name_some(candidates)}." if candidates else ""
        raise InputError(f"{root} holds no parquet shards and no list of clips.{tried} Name the list itself.")
    chosen = _choose_lists(root, list(listings))
    listing = combine([listings[name] for name in chosen])
    listing = replace(listing, notices=(*listing.notices, *unlisted_notices(listing.rows, root, files)))
    return _noting_unread(listing, name_some(chosen), [name for name in listings if name not in chosen])


def _must_be_read(name: str) -> bool:
    path = PurePosixPath(name)
    return path.suffix.lower() in (".csv", ".tsv", ".jsonl") and split_of_path([path.name]) == path.stem.lower()


def _choose_lists(root: Path, names: list[str]) -> list[str]:
    """One list per split if they are named so, else the only list or the one with the usual name, in each folder."""
    by_split = [name for name in names if split_of_path(name.split("/"))]
    # `test_predictions.csv` beside `metadata.csv` is not the corpus.
    if not any(map(_has_usual_name, by_split)) and any(map(_has_usual_name, names)):
        by_split = []
    groups: dict[tuple[str, str | None], list[str]] = {}
    for name in by_split or names:
        split = split_of_path(name.split("/")) if by_split else None
        groups.setdefault((str(PurePosixPath(name).parent), split), []).append(name)
    chosen = []
    for (_, split), group in groups.items():
        usual = [name for name in group if PurePosixPath(name).stem.lower() in (*_USUAL_LIST_NAMES, split)]
        if len(usual or group) > 1 and (usual or not split):
            raise InputError(f"{root} holds several lists of clips: {name_some(group)}. Name the ones to read.")
        chosen += usual or group
    return sorted(chosen)
