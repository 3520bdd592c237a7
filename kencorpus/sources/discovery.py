"""Recognises a source's layout from its files, and chooses the files to read.

Archives are not read. They are refused, with the commands that unpack them and keep their splits.
"""

import os
import re
import tarfile
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePosixPath

import polars as pl

from kencorpus.audio import is_audio_name
from kencorpus.base.files import PathLike, user_path
from kencorpus.errors import InputError, counted, name_some, shell_quote
from kencorpus.ledgers.built import StoredBuild, is_build
from kencorpus.ledgers.schema import TRAIN
from kencorpus.ledgers.split_names import split_name, split_of_folders, split_of_path
from kencorpus.sources.inference.columns import NoTextColumn, kind_of
from kencorpus.sources.inference.splits import distinctive_folders, with_loose_splits
from kencorpus.sources.inference.structure import HOW_TO_ADD_TEXT
from kencorpus.sources.layouts.anv import is_side_file
from kencorpus.sources.layouts.common_voice import is_common_voice, read_clips, read_releases, release_lists
from kencorpus.sources.layouts.kaldi import KALDI_FILES, is_kaldi, kaldi_folders, read_kaldi
from kencorpus.sources.layouts.label_studio import label_studio_exports
from kencorpus.sources.layouts.lhotse import lhotse_manifests, read_lhotse
from kencorpus.sources.layouts.lists import noting_unlisted_audio, read_list
from kencorpus.sources.layouts.shards import holds_audio, is_shard, read_shard_tree
from kencorpus.sources.layouts.transcript_choice import with_named_columns
from kencorpus.sources.layouts.transcript_files import BESIDE, is_timed, label_studio_kinds, transcript_kinds
from kencorpus.sources.layouts.transcripts import read_transcripts
from kencorpus.sources.listing import Listing, ReadOptions, combine, remedy_to_read
from kencorpus.sources.paths import Recordings, files_under
from kencorpus.sources.tables.headers import FIELDS, naming
from kencorpus.sources.tables.tabular import LIST_SUFFIXES, NoHeader, read_lines, read_table
from kencorpus.sources.tables.workbooks import WORKBOOK_SUFFIXES

_ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_COMMANDS_SHOWN = 12
# pathlib turns `hf://` into `hf:/`, so any number of slashes is accepted.
_HUB_ADDRESS = re.compile(r"hf:[/\\]+(?P<rest>.*)|https://(huggingface|hf)\.co/")

_LIST_SUFFIXES = (*LIST_SUFFIXES, *WORKBOOK_SUFFIXES, ".txt")
_USUAL_LIST_NAMES = ("metadata", "manifest")
_MOST_NOTES_TRIED = 200


class _NoList(InputError):
    """The folder has no table that is clearly its list of clips."""


class _SeveralLists(_NoList):
    def __init__(self, root: Path, names: list[str]) -> None:
        super().__init__(
            f"{root} has several lists of clips: {name_some(names)}. "
            "Name the lists that you want as the source, in place of the folder."
        )
        self.names = names


_NO_TABLE_ERRORS = (NoHeader, NoTextColumn, _NoList)


def read_source(source: PathLike, options: ReadOptions) -> Listing:
    if hub := _HUB_ADDRESS.match(str(source)):
        from kencorpus.sources.layouts.hub_datasets import read_hub

        return read_hub("hf://" + hub["rest"].replace("\\", "/") if hub["rest"] else str(source), options)
    # Links are not followed: in a Hugging Face cache they lead to files that are named by their hashes.
    path = Path(os.path.abspath(user_path(source)))  # noqa: PTH100
    if not path.exists():
        raise InputError(
            f"{source} does not exist. Name a corpus folder, a list of clips, a manifest or hf://datasets/OWNER/NAME."
        )
    if path.is_file():
        return _read_file(path, options)
    if is_build(path):
        return _read_build(path, options)
    files = files_under(path)
    return replace(_read_folder(path, files, options), files=files)


def _read_file(path: Path, options: ReadOptions) -> Listing:
    if is_shard(path.name) and holds_audio(str(path), options):
        return read_shard_tree(path.parent, [path.name], options)
    if path.name in KALDI_FILES and is_kaldi(path.parent):
        return read_kaldi(path.parent, [path.parent], options)
    if _is_archive(path.name):
        raise _archive_error(path.parent, [path.name])
    if lhotse_manifests(path.parent, [path.name]):
        return read_lhotse(path.parent, [path.name], options)
    if label_studio_exports(path.parent, [path.name]):
        return _read_label_studio(path.parent, [path.name], files_under(path.parent), options)
    refusal = None
    try:
        if not is_timed(path.name):
            return _read_any_list(path, path.parent, options)
    except NoHeader as error:
        refusal = error
    files = files_under(path.parent)
    kinds = with_named_columns(transcript_kinds([path.name], Recordings(path.parent, files)), options)
    if refusal and not any(kind.format != BESIDE or kind.audio for kind in kinds):
        raise refusal
    return read_transcripts(kinds, files, options, whole_folder=False)


def _read_label_studio(root: Path, exports: list[str], files: list[str], options: ReadOptions) -> Listing:
    kinds = with_named_columns(label_studio_kinds(exports, Recordings(root, files)), options)
    return read_transcripts(kinds, files, options)


def _is_archive(name: str) -> bool:
    return name.lower().endswith(_ARCHIVE_SUFFIXES)


def _archive_error(root: Path, names: list[str]) -> InputError:
    """The error for a folder whose audio can only be inside these archives."""
    what = "WebDataset shard" if _is_webdataset(root / names[0]) else "archive"
    commands = [_unpack_command(root, name) for name in names[:_COMMANDS_SHOWN]]
    rest = "\nUnpack the other files in the same way." if len(names) > len(commands) else ""
    return InputError(
        f"{root} holds {counted(len(names), what)}, and kencorpus cannot read audio inside such files. "
        f"Unpack them with these commands, and then use {root} as the source.\n" + "\n".join(commands) + rest
    )


def _is_webdataset(path: Path) -> bool:
    """In WebDataset, a clip and its text are consecutive members with the same name."""
    with suppress(tarfile.TarError, OSError, EOFError), tarfile.open(path) as archive:
        names = [member.name for member in islice(archive, 10) if member.isfile()][:2]
        return len({name.partition(".")[0] for name in names}) == 1 and sum(map(is_audio_name, names)) == 1 < len(names)
    return False


def _unpack_command(root: Path, name: str) -> str:
    path = root / name
    stem = path.name.partition(".")[0]
    split = "" if split_of_folders([stem]) else split_of_path([path.name]) or ""
    # Two shards may hold clips of one name, so each gets a folder.
    folder = path.parent / split / stem
    module = "zipfile" if name.lower().endswith(".zip") else "tarfile"
    return "  " + shell_quote("python", "-m", module, "-e", path, folder)


def _read_any_list(path: Path, root: Path, options: ReadOptions) -> Listing:
    return (read_clips if is_common_voice(path) else read_list)(path, root, options)


def _read_build(out: Path, options: ReadOptions) -> Listing:
    if not (manifests := StoredBuild.read(out).manifests):
        raise InputError(f"The build in {out} was refused, so it has no manifests. Name its source instead.")
    splits = {out / name: pl.lit(about.split) for name, about in manifests.items()}
    return combine([read_list(path, out, options).with_columns(file_split=split) for path, split in splits.items()])


def _read_folder(root: Path, files: list[str], options: ReadOptions) -> Listing:
    releases = release_lists(root, files)
    kaldi = kaldi_folders(root, files)
    texts = [(folder / "text").relative_to(root).as_posix() for folder in kaldi]
    lists = sorted(set(filter(_has_usual_name, files)) - set(releases))
    tables = {name for name in filter(is_shard, files) if not holds_audio(str(root / name), options)}
    if any(map(is_shard, not_tables := [name for name in files if name not in tables])):
        unread = sorted({*releases, *texts, *lists, *tables})
        return _noting_unread(read_shard_tree(root, not_tables, options), "the parquet shards", unread)
    if releases:
        return _noting_unread(read_releases(root, releases, options), "Common Voice's lists", texts + lists)
    if kaldi and not _ids_name_the_audio(kaldi, files):
        return _noting_unread(read_kaldi(root, kaldi, options), "Kaldi's files", lists)
    manifests = lhotse_manifests(root, files)
    if manifests and set(manifests).issuperset(lists):
        return read_lhotse(root, manifests, options)
    exports = label_studio_exports(root, files)
    if exports and set(exports).issuperset(lists):
        return _read_label_studio(root, exports, files, options)
    archives = [] if any(map(is_audio_name, files)) else list(filter(_is_archive, files))
    try:
        listing = _read_table_or_transcripts(root, [name for name in files if name not in manifests], options)
    except _NO_TABLE_ERRORS:
        if not archives:
            raise
        raise _archive_error(root, archives) from None
    if archives and listing.rows["audio_file"].is_null().all():
        raise _archive_error(root, archives)
    return listing


def _has_usual_name(name: str) -> bool:
    if is_shard(name) or not name.lower().endswith(_LIST_SUFFIXES):
        return False
    return PurePosixPath(name).stem.lower() in _USUAL_LIST_NAMES or _is_split_table(name)


def _is_split_table(name: str) -> bool:
    path = PurePosixPath(name)
    is_table = path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".xlsx")
    return is_table and split_of_path([path.name]) == path.stem.lower()


def _noting_unread(listing: Listing, read: str, unread: list[str]) -> Listing:
    if not unread:
        return listing
    message = f"kencorpus read {read}. It did not read {name_some(unread)}."
    return listing.noting("other_lists", len(unread), message, remedy_to_read(unread[0]))


def _ids_name_the_audio(kaldi: list[Path], files: list[str]) -> bool:
    """Whether `text` can be read as a plain list of ids. Only Kaldi's reader holds out folders such as `truetest/`."""
    has_scp = any((folder / name).exists() for folder in kaldi for name in ("wav.scp", "segments"))
    are_splits = len(kaldi) == 1 or all(split_of_folders([folder.name]) for folder in kaldi)
    return not has_scp and are_splits and any(map(is_audio_name, files))


def _read_table_or_transcripts(root: Path, files: list[str], options: ReadOptions) -> Listing:
    """Prefer a table, since it can give the most fields. If there is none, look for transcript files."""
    refusal: InputError = _NoList(
        f"No audio file in {root} has a transcript file with the same name. Remove the option --column text."
    )
    try:
        if not options.columns.get("text", "").startswith((".", "*")):
            return _read_tables(root, files, options)
    except _NO_TABLE_ERRORS as error:
        refusal = error
    kinds = with_named_columns(transcript_kinds(files, Recordings(root, files)), options)
    transcripts = {file.name for kind in kinds for file in kind.files}
    if not kinds or (isinstance(refusal, _SeveralLists) and not transcripts.issuperset(refusal.names)):
        raise refusal
    # If a table was refused because its text column is in doubt, it must not be read as a list of ids instead.
    is_doubtful = isinstance(refusal, NoTextColumn) and len(transcripts) == 1 and kinds[0].is_list
    # A table that has its recording's name needs no column for audio, so the advice for a list would be wrong.
    is_beside_audio = isinstance(refusal, NoHeader) and any(
        kind.audio for kind in kinds if kind.name.endswith(_LIST_SUFFIXES)
    )
    if is_doubtful or not (isinstance(refusal, _NoList) or is_beside_audio or any(kind.sample for kind in kinds)):
        raise refusal
    return read_transcripts(kinds, files, options)


def _read_tables(root: Path, files: list[str], options: ReadOptions) -> Listing:
    listing = _read_lists(root, files, options)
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
            choices = f"add {naming(text=beside[0].name)} to read those files, or name the list itself as the source"
            raise InputError(
                f"{name_some(sorted(read))} has no header and one word in each row, and the clips in {root} also have "
                f"{beside[0].name} files. It is not clear which are the transcripts, so either {choices}."
            )
    return _noting_unread(listing, name_some(sorted(read)), list(filter(is_timed, files)))


def _read_lists(root: Path, files: list[str], options: ReadOptions) -> Listing:
    transcripts = {f"{name.rpartition('.')[0]}.txt" for name in files if is_audio_name(name)}
    candidates = [name for name in files if name.lower().endswith(_LIST_SUFFIXES) and name not in transcripts]
    if candidates and all(PurePosixPath(name).parent.name == "files" and is_side_file(name) for name in candidates):
        raise InputError(
            f"{root} holds only the CSV files of an African Next Voices corpus. Download its audios/ folders too."
        )
    unusual = [name for name in candidates if not _has_usual_name(name)]
    # Tables are always tried. Text and JSON files are not, if there may be one for every clip.
    notes = [name for name in unusual if name.lower().endswith((".txt", ".json"))]
    untried = set(notes) if len(notes) > _MOST_NOTES_TRIED else set()
    candidates = [name for name in candidates if name not in untried]
    listings: dict[str, Listing] = {}
    has_usual = any(map(_has_usual_name, candidates))
    # Spreadsheets are tried last, since the other lists were often saved from them.
    stems = {name.rpartition(".")[0] for name in candidates if not _is_workbook(name)}
    for name in sorted(candidates, key=_is_workbook):
        is_extra = name.rpartition(".")[0] in stems or not (_is_split_table(name) or all(map(_is_workbook, listings)))
        if _is_workbook(name) and listings and is_extra:
            continue
        # Files that are not lists, such as notes and licences, are skipped. A table named for a split is
        # skipped only if it just names clips, since it is then applied to the other lists' rows.
        try:
            listings[name] = _read_any_list(root / name, root, options)
        except _errors_to_ignore(name, has_usual):
            if len(candidates) == 1 or (_is_split_table(name) and not _has_only_names(root / name)):
                raise
    if not listings:
        tried = f" None of these has columns for audio and text: {name_some(candidates)}." if candidates else ""
        itself = " To see what is missing from one of them, name that file as the source." if candidates else ""
        raise _NoList(f"{root} holds no transcripts that can be read.{tried}{itself} {HOW_TO_ADD_TEXT}")
    chosen = _choose_lists(root, list(listings))
    listing = noting_unlisted_audio(combine([listings[name] for name in chosen]), root, files)
    return _noting_unread(listing, name_some(chosen), [name for name in listings if name not in chosen])


def _has_only_names(path: Path) -> bool:
    """Whether a table has no column that could be transcripts."""
    fields = {name: FIELDS[name] for name in ("audio", "id", "speaker", "split")}
    with suppress(NoHeader):
        table = read_table(path, fields)
        others = table.frame.drop(table.columns.values())
        return not any(kind_of(values) in ("text", "word") for values in others)
    rows = [re.split(r"[\t,;|]", line) for line in read_lines(path)[0][1:]]
    return all(re.fullmatch(r"\s*(\S*\d\S*)?\s*", cell) for cells in rows if len(cells) > 1 for cell in cells)


def _is_workbook(name: str) -> bool:
    return name.lower().endswith(WORKBOOK_SUFFIXES)


def _errors_to_ignore(name: str, has_usual: bool) -> tuple[type[InputError], ...]:
    """Beside a list with a usual name, any fault is ignored in a table that names no split."""
    is_unrelated = has_usual and not _has_usual_name(name) and not split_of_path(name.split("/"))
    return (InputError,) if is_unrelated else (NoHeader, NoTextColumn)


def _choose_lists(root: Path, names: list[str]) -> list[str]:
    """In each folder, one list for each split if they are named so, or else the only list or the usual one."""
    folders = distinctive_folders([name.rpartition("/")[0] for name in names])
    plain = [split_of_path(name.split("/")) for name in names]
    splits = dict(zip(names, with_loose_splits(plain, folders), strict=True))
    by_split = list(filter(splits.get, names))
    # A `test_predictions.csv` beside `metadata.csv` is not part of the corpus.
    if not any(map(_has_usual_name, by_split)) and any(map(_has_usual_name, names)):
        by_split = []
    if by_split and TRAIN not in {split_name(splits[name] or "") for name in by_split}:
        # If there is a `test.csv` but no list for train, `metadata.csv` has the training rows.
        split_folders = {PurePosixPath(name).parent for name in by_split}
        usual = [name for name in names if _has_usual_name(name) and not splits[name]]
        by_split += [name for name in usual if PurePosixPath(name).parent in split_folders]
    groups: dict[tuple[str, str | None], list[str]] = {}
    for name in by_split or names:
        split = splits[name] if by_split else None
        groups.setdefault((str(PurePosixPath(name).parent), split), []).append(name)
    chosen = []
    for (_, split), group in groups.items():
        usual = [name for name in group if PurePosixPath(name).stem.lower() in (*_USUAL_LIST_NAMES, split)]
        if len(usual or group) > 1 and (usual or not split):
            raise _SeveralLists(root, group)
        chosen += usual or group
    return sorted(chosen)


def _may_be_a_list_of_names(listing: Listing) -> bool:
    has_no_header = any(notice.code == "no_header" for notice in listing.notices)
    return has_no_header and kind_of(listing.rows["raw_text"]) == "word"
