"""Reads the parquet shards of `hf://datasets/OWNER/NAME[@REVISION][/FOLDER]` without downloading them."""

import re
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from kencorpus.base.hub import HubFile, find_commit, list_files, stream_range
from kencorpus.base.progress import progress
from kencorpus.errors import InputError
from kencorpus.sources.layouts.anv import join_side_files
from kencorpus.sources.layouts.shards import choose_files, is_shard, read_shard
from kencorpus.sources.listing import Listing, ReadOptions, RemoteFiles, combine

_SHARDS_AT_ONCE = 8
_ADDRESS = re.compile(
    r"hf://datasets/(?P<dataset>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?"
    r"(?:/(?P<part>.*?)/*)?"
)
# Some files are copied to disk under their own paths, so none may lead out of a folder.
_HIDDEN_OR_OUTSIDE = re.compile(r"(^|[/\\])\.|^([/\\]|\w:)")
_FORM = "Write it as hf://datasets/OWNER/NAME. You can add @REVISION and /FOLDER at the end."


def read_hub(address: str, options: ReadOptions) -> Listing:
    """List every row, at one commit, without fetching any audio."""
    parsed = _ADDRESS.fullmatch(address)
    if not parsed:
        raise InputError(f"{address} is not the address of a dataset. {_FORM}")
    dataset, revision, part = parsed.groups(default="")
    commit = find_commit(dataset, unquote(revision))
    nearby = _list_files(dataset, commit, PurePosixPath(part))
    files = _in_source(nearby, PurePosixPath(part))
    if not any(map(is_shard, files)):
        if not is_shard(part):
            list_files(dataset, commit, part)  # refuses a folder that does not exist
        raise InputError(
            f"{address} holds no parquet shards, and only those are read from the hub. "
            "Check the path, or download the dataset with `hf download` and name its folder as the source."
        )
    choice = choose_files(address, list(files), options)
    listing = _read_shards([files[name] for name in choice.shards], options)
    with tempfile.TemporaryDirectory(prefix="kencorpus-") as folder:
        copies = {name: _download(files[name], Path(folder, str(at))) for at, name in enumerate(choice.side_files)}
        listing = choice.noting_unread(join_side_files(listing, copies, options))

    def stream(name: str, first_bytes: int | None) -> Iterable[bytes]:
        file = nearby[name]
        return stream_range(file, 0, min(first_bytes or file.size, file.size))

    remote = RemoteFiles(f"hf://datasets/{dataset}", part, list(nearby), stream)
    return replace(listing, origins=(f"hf://datasets/{dataset}@{commit}/{part}".rstrip("/"),), remote=remote)


def _list_files(dataset: str, commit: str, named: PurePosixPath) -> dict[str, HubFile]:
    """The files by their full paths in the dataset, since a folder above `named` may give the split or language."""
    # Lists of splits, and ANV's CSV files, may be beside the named folder.
    top = named.parent.parent if is_shard(named.name) and named.parent.name == "audios" else named.parent
    files = list_files(dataset, commit, "/".join(top.parts))
    return {file.path: file for file in files if not _HIDDEN_OR_OUTSIDE.search(file.path)}


def _in_source(files: dict[str, HubFile], named: PurePosixPath) -> dict[str, HubFile]:
    folder = named.parent if is_shard(named.name) else named
    # If the user names `audios/`, or a shard in it, the CSV files are in the folder beside it.
    wanted = (named, folder.with_name("files")) if folder.name == "audios" else (named,)
    return {name: file for name, file in files.items() if any(map(PurePosixPath(name).is_relative_to, wanted))}


def _read_shards(shards: list[HubFile], options: ReadOptions) -> Listing:
    def read(file: HubFile) -> Listing:
        return read_shard(file.path, file.location, options)

    with progress("Listing shards", len(shards)) as advance, ThreadPoolExecutor(_SHARDS_AT_ONCE) as pool:
        # The first shard is read alone, so that a refusal costs only one request.
        listings = [read(shards[0])]
        advance(1)
        for listing in pool.map(read, shards[1:]):
            listings.append(listing)
            advance(1)
    return combine(listings)


def _download(file: HubFile, folder: Path) -> Path:
    folder.mkdir()
    path = folder / PurePosixPath(file.path).name
    with path.open("wb") as copy:
        copy.writelines(stream_range(file, 0, file.size))
    return path
