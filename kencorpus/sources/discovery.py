"""Recognises a source's format from what is there.

Archives are not read. This says what one holds, and gives the commands that unpack it with its split kept.
"""

import os
import re
import shlex
import tarfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

import polars as pl

from kencorpus.audio import is_audio_name
from kencorpus.base.files import PathLike, user_path
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers.built import StoredBuild, is_build
from kencorpus.ledgers.split_names import split_of_folders, split_of_path
from kencorpus.sources.inference.columns import NoTextColumn, kind_of
from kencorpus.sources.inference.splits import with_side_splits
from kencorpus.sources.layouts.common_voice import read_releases, release_lists
from kencorpus.sources.layouts.kaldi import KALDI_FILES, is_kaldi, kaldi_folders, read_kaldi
from kencorpus.sources.layouts.lhotse import lhotse_manifests
from kencorpus.sources.layouts.list_folders import (
    NoList,
    SeveralLists,
    has_usual_name,
    noting_unread,
    read_any_list,
    read_lists,
)
from kencorpus.sources.layouts.lists import read_list
from kencorpus.sources.layouts.shards import holds_audio, is_shard, read_shard_tree
from kencorpus.sources.layouts.transcript_kinds import BESIDE, is_timed, transcript_kinds
from kencorpus.sources.layouts.transcripts import read_lhotse, read_transcripts
from kencorpus.sources.listing import Listing, ReadOptions, combine
from kencorpus.sources.paths import Recordings, files_under
from kencorpus.sources.tables.headers import naming
from kencorpus.sources.tables.tabular import NoHeader

_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_COMMANDS_SHOWN = 12


def is_archive(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def packed(root: Path, names: list[str]) -> InputError:
    """The refusal for a folder whose audio can only be in these archives."""
    what = "WebDataset shard" if _is_webdataset(root / names[0]) else "archive"
    commands = [_command(root, name) for name in names[:_COMMANDS_SHOWN]]
    rest = "\nand so on for the rest." if len(names) > len(commands) else ""
    return InputError(
        f"{root} holds {counted(len(names), what)}, and audio is not read from inside one. "
        f"Unpack each as below, and then name {root}.\n" + "\n".join(commands) + rest
    )


def _is_webdataset(path: Path) -> bool:
    """In WebDataset a clip and its text follow one another under one name."""
    with suppress(tarfile.TarError, OSError, EOFError), tarfile.open(path) as archive:
        names = [member.name for member in islice(archive, 10) if member.isfile()][:2]
        return len({name.partition(".")[0] for name in names}) == 1 and sum(map(is_audio_name, names)) == 1 < len(names)
    return False


def _command(root: Path, name: str) -> str:
    path = root / name
    stem = path.name.partition(".")[0]
    split = "" if split_of_folders([stem]) else split_of_path([path.name]) or ""
    # Two shards may hold clips of one name, so each gets a folder.
    folder = path.parent / split / stem
    module = "zipfile" if name.lower().endswith(".zip") else "tarfile"
    return "  " + shlex.join(["python", "-m", module, "-e", str(path), str(folder)])


_NO_TABLE = (NoHeader, NoTextColumn, NoList)
# An address that went through pathlib has lost a slash.
_HUB_ADDRESS = re.compile(r"hf:[/\\]+(?P<rest>.*)|https://(huggingface|hf)\.co/")


def read_source(source: PathLike, options: ReadOptions) -> Listing:
    if hub := _HUB_ADDRESS.match(str(source)):
        from kencorpus.sources.layouts.hub_datasets import read_hub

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
    if is_archive(path.name):
        raise packed(path.parent, [path.name])
    if lhotse_manifests(path.parent, [path.name]):
        return read_lhotse(path.parent, [path.name], options)
    refusal = None
    try:
        if not is_timed(path.name):
            return read_any_list(path, path.parent, options)
    except NoHeader as error:
        refusal = error
    files = files_under(path.parent)
    kinds = transcript_kinds([path.name], Recordings(path.parent, files))
    if refusal and not any(kind.format != BESIDE or kind.sample for kind in kinds):
        raise refusal
    return read_transcripts(kinds, files, options, whole_folder=False)


def _read_folder(root: Path, options: ReadOptions) -> Listing:
    files = files_under(root)
    releases, kaldi = release_lists(root, files), kaldi_folders(root, files)
    texts = [(folder / "text").relative_to(root).as_posix() for folder in kaldi]
    lists = sorted(set(filter(has_usual_name, files)) - set(releases))
    tables = {name for name in filter(is_shard, files) if not holds_audio(str(root / name), options)}
    if any(map(is_shard, not_tables := [name for name in files if name not in tables])):
        unread = sorted({*releases, *texts, *lists, *tables})
        return noting_unread(read_shard_tree(root, not_tables, options), "the parquet shards", unread)
    if releases:
        return noting_unread(read_releases(root, releases, options), "Common Voice's lists", texts + lists)
    if kaldi and not _ids_name_the_audio(kaldi, files):
        return noting_unread(read_kaldi(root, kaldi, options), "Kaldi's files", lists)
    manifests = lhotse_manifests(root, files)
    if manifests and set(manifests).issuperset(lists):
        return read_lhotse(root, manifests, options)
    archives = [] if any(map(is_audio_name, files)) else list(filter(is_archive, files))
    try:
        listing = _read_table_or_transcripts(root, [name for name in files if name not in manifests], options)
    except _NO_TABLE:
        if not archives:
            raise
        raise packed(root, archives) from None
    if archives and listing.rows["audio_file"].is_null().all():
        raise packed(root, archives)
    return listing


def _ids_name_the_audio(kaldi: list[Path], files: list[str]) -> bool:
    """With no `wav.scp`, Kaldi's `text` is a list of ids like any other. Only Kaldi's reader holds out `truetest/`."""
    has_scp = any((folder / name).exists() for folder in kaldi for name in ("wav.scp", "segments"))
    are_splits = len(kaldi) == 1 or all(split_of_folders([folder.name]) for folder in kaldi)
    return not has_scp and are_splits and any(map(is_audio_name, files))


def _read_build(out: Path, options: ReadOptions) -> Listing:
    if not (manifests := StoredBuild.read(out).manifests):
        raise InputError(f"The build in {out} was refused, so it has no manifests. Name its source instead.")
    return combine([_as_split(read_list(out / name, out, options), about.split) for name, about in manifests.items()])


def _as_split(listing: Listing, split: str) -> Listing:
    return listing.with_columns(file_split=pl.lit(split))


def _read_table_or_transcripts(root: Path, files: list[str], options: ReadOptions) -> Listing:
    """A table if there is one, since it can say the most."""
    refusal: InputError = NoList(f"No recording in {root} has a file of its name beside it. Leave out --column text.")
    try:
        if not options.columns.get("text", "").startswith((".", "*")):
            return _read_tables(root, files, options)
    except _NO_TABLE as error:
        refusal = error
    kinds = transcript_kinds(files, Recordings(root, files))
    transcripts = {file.name for kind in kinds for file in kind.files}
    if not kinds or (isinstance(refusal, SeveralLists) and not transcripts.issuperset(refusal.names)):
        raise refusal
    # A table that was refused for a doubtful column is no more certain as a list of ids.
    is_doubtful = isinstance(refusal, NoTextColumn) and len(transcripts) == 1 and kinds[0].is_list
    if is_doubtful or not (isinstance(refusal, NoList) or any(kind.sample for kind in kinds)):
        raise refusal
    return read_transcripts(kinds, files, options)


def _read_tables(root: Path, files: list[str], options: ReadOptions) -> Listing:
    listing = read_lists(root, files, options)
    read = set(listing.rows["source_file"].unique())
    if all(name.lower().endswith(".txt") for name in read):
        # A `train.txt` with tabs must not hide a `test.txt` with spaces.
        kinds = transcript_kinds(files, Recordings(root, files))
        alike = [kind for kind in kinds if read < {file.name for file in kind.files}]
        if alike and not options.columns:
            return read_transcripts(alike, files, options)
    if _may_be_a_list_of_names(listing):
        kinds = transcript_kinds(files, Recordings(root, files))
        beside = [kind for kind in kinds if kind.format == BESIDE and kind.sample]
        if beside and "text" not in options.columns:
            choices = f"{naming(text=beside[0].name)} for those files, or name the list itself as the source"
            raise InputError(
                f"{name_some(sorted(read))} has no header and one word a row, and the clips in {root} have "
                f"{beside[0].name} files too. Choose which is the text: add {choices}."
            )
    if "split" not in options.columns:
        listing = with_side_splits(listing, root, files)
    return noting_unread(listing, name_some(sorted(read)), list(filter(is_timed, files)))


def _may_be_a_list_of_names(listing: Listing) -> bool:
    has_no_header = any(notice.code == "no_header" for notice in listing.notices)
    return has_no_header and kind_of(listing.rows["raw_text"]) == "word"
