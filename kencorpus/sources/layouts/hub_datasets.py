"""Reads the parquet shards of `hf://datasets/OWNER/NAME[@REVISION][/FOLDER]` without downloading them."""

import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from kencorpus.base.hub import HubFile, find_commit, list_files, stream_range
from kencorpus.base.progress import progress
from kencorpus.errors import InputError
from kencorpus.sources.layouts.anv import join_side_files
from kencorpus.sources.layouts.shards import choose_files, is_shard, read_shard
from kencorpus.sources.listing import Listing, ReadOptions, combine

_SHARDS_AT_ONCE = 8
_ADDRESS = re.compile(
    r"hf://datasets/(?P<dataset>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?"
    r"(?:/(?P<part>.*?)/*)?"
)
_FORM = "Write it as hf://datasets/OWNER/NAME, then @REVISION and /FOLDER if wanted."


def read_hub(address: str, options: ReadOptions) -> Listing:
    """List every row, at one commit, without fetching any audio."""
    parsed = _ADDRESS.fullmatch(address)
    if not parsed:
        raise InputError(f"{address} is not the address of a dataset. {_FORM}")
    dataset, revision, part = parsed.groups(default="")
    commit = find_commit(dataset, unquote(revision))
    files = _list_files(dataset, commit, PurePosixPath(part))
    if not any(map(is_shard, files)):
        raise InputError(
            f"{address} holds no parquet shards, and only those are read from the hub. "
            "Check the path, or fetch the dataset with `hf download` and name its folder."
        )
    choice = choose_files(address, list(files), options)
    listing = _read_shards([files[name] for name in choice.shards], options)
    with tempfile.TemporaryDirectory(prefix="kencorpus-") as folder:
        copies = {name: _download(files[name], Path(folder, str(at))) for at, name in enumerate(choice.side_files)}
        listing = choice.noting_unread(join_side_files(listing, copies, options))
    return replace(listing, origins=(f"hf://datasets/{dataset}@{commit}/{part}".rstrip("/"),))


def _list_files(dataset: str, commit: str, named: PurePosixPath) -> dict[str, HubFile]:
    """The files by their full paths in the dataset, since a folder above `named` may give the split or language."""
    folder = named.parent if is_shard(named.name) else named
    # If the user names `audios/`, or a shard in it, the CSV files are in the folder beside it.
    wanted = (named, folder.with_name("files")) if folder.name == "audios" else (named,)
    top = folder.parent if folder.name == "audios" else folder
    return {
        file.path: file
        for file in list_files(dataset, commit, "/".join(top.parts))
        if any(map(PurePosixPath(file.path).is_relative_to, wanted)) and "/." not in f"/{file.path}"
    }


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
