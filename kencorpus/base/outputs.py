"""The rule for every output: kencorpus replaces or deletes only files that it wrote and that nobody has changed."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from kencorpus.base import files
from kencorpus.base.files import FOLDER_MARKER, PathLike, sha256_of, user_path, write_atomically, write_json
from kencorpus.errors import InputError, name_some

# For each file of a folder, the SHA-256 of what kencorpus wrote. One with none is made again whatever it holds.
Receipts = dict[str, list[str]]

UNKNOWN = "unknown"  # in place of a digest, for a file of ours whose content was not recorded

_COPYING_SECONDS = 2  # by which the times of files may differ once their folder has been copied
_RECEIPTS_FILE = f"{FOLDER_MARKER}/written.json"
_PLAN_FILE = f"{FOLDER_MARKER}/swap.json"
_STAGING_FOLDER = f"{FOLDER_MARKER}/staging"
_FORMAT_VERSION = 1
_PAGE_SUFFIXES = (".html", ".htm")


def check_output(path: PathLike) -> Path:
    """Refuse a file that `write_output` could not write, so that this shows before the work."""
    file = user_path(path)
    if file.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if os.path.lexists(file) and not (file.is_file() and _is_sealed(file)):
        raise InputError(
            f"{path} already exists and will not be overwritten, because it may have been written or changed by you "
            "or by another program. Name another file, or delete this one."
        )
    return file


def write_output(path: PathLike, content: str | bytes) -> None:
    """Write a file that the user named. Its digest goes at the end of a page, or else in a hidden file beside it."""
    file = check_output(path)
    data = content.encode() if isinstance(content, str) else content
    if file.suffix.lower() in _PAGE_SUFFIXES:
        write_atomically(file, data + _seal(data))
        return
    write_atomically(file, data)
    write_atomically(_sidecar(file), hashlib.sha256(data).hexdigest())


@contextmanager
def writing_output(path: PathLike) -> Iterator[BinaryIO]:
    """As `write_output`, for a file that is too large to hold in memory and is not a page."""
    file = check_output(path)
    with files.replacing(file) as partial, partial.open("wb") as stream:
        yield stream
    write_atomically(_sidecar(file), sha256_of(file))


def _seal(page: bytes) -> bytes:
    return f"\n<!-- kencorpus sha256 {hashlib.sha256(page).hexdigest()} -->\n".encode()


def _sidecar(file: Path) -> Path:
    return file.with_name(f".{file.name}.sha256")


def _is_sealed(file: Path) -> bool:
    if not file.stat().st_size:
        return True  # as `mktemp` leaves it
    if file.suffix.lower() in _PAGE_SUFFIXES:
        content = file.read_bytes()
        page = content[: -len(_seal(b""))]
        return content == page + _seal(page)
    return _sidecar(file).is_file() and _sidecar(file).read_bytes() == sha256_of(file).encode()


def read_receipts(folder: Path) -> Receipts:
    path = folder / _RECEIPTS_FILE
    try:
        record = json.loads(path.read_bytes())
        receipts: Receipts = record["files"]
        version = int(record["format_version"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return {}  # Then nothing there is known to be ours.
    files.check_format_version(folder, version, _FORMAT_VERSION)
    # The list is only a file, and may have come with a download.
    return {name: digests for name, digests in receipts.items() if _stays_inside(name)}


def _stays_inside(name: str) -> bool:
    return not name.startswith(("/", "\\")) and ":" not in name and ".." not in re.split(r"[/\\]", name)


def write_receipts(folder: Path, receipts: Receipts) -> None:
    write_json(folder / _RECEIPTS_FILE, {"format_version": _FORMAT_VERSION, "files": dict(sorted(receipts.items()))})


def adopt(folder: Path, names: Collection[str], written_last: str) -> None:
    """Make receipts for a folder of release 0.1.0, which kept none. A file newer than its last has been changed."""
    if (folder / _RECEIPTS_FILE).exists() or not (folder / written_last).is_file():
        return
    finished = (folder / written_last).stat().st_mtime + _COPYING_SECONDS
    paths = {name: folder / name for name in (*names, written_last) if (folder / name).is_file()}
    digests = {name: sha256_of(file) if file.stat().st_mtime <= finished else UNKNOWN for name, file in paths.items()}
    write_receipts(folder, {name: [digest] for name, digest in digests.items()})


def changed_files(folder: Path) -> list[str]:
    """The files that kencorpus wrote in `folder` and that now hold something else."""
    checked = ((name, digests) for name, digests in read_receipts(folder).items() if digests)
    return [name for name, digests in checked if (folder / name).is_file() and sha256_of(folder / name) not in digests]


def refuse_changes(folder: Path, changed: Collection[str] | None = None, way_on: str = "") -> None:
    """Refuse a folder in which somebody's changes would be lost. `changed` names them, if they are known."""
    if names := changed_files(folder) if changed is None else changed:
        raise InputError(
            "These files were changed after kencorpus wrote them, and the changes would be lost: "
            f"{name_some(folder / name for name in names)}.\n"
            f"{way_on}To keep a file, rename it or use another output folder. If you do not need it, delete it. "
            "Then run the command again."
        )


def new_staging_folder(folder: Path) -> Path:
    """An empty folder in which the next files of `folder` are made, where no reader looks."""
    finish_swap(folder)
    staging = folder / _STAGING_FOLDER
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    return staging


def swap_in(
    staging: Path,
    folder: Path,
    *,
    order: Callable[[str], Any] = str,
    mended: tuple[str, ...] = (),
    given_up: Collection[str] = (),
    within: str = "",
) -> None:
    """Replace our files in `folder` with the staged ones, and leave all others where they are.

    All old files are deleted before any new one is moved in, so a killed run never leaves a mix of old and new.
    The next run finishes the swap.

    Args:
        order: A sort key of names. Files are moved in in this order, and deleted in the reverse order.
        mended: Suffixes of files that nobody edits, and that are replaced even if they have changed.
        given_up: Changed files that may be replaced anyway.
        within: A subfolder, with its slash, outside which nothing is touched.
    """
    new = {name: [] if name.endswith(mended) else [sha256_of(staging / name)] for name in _files_in(staging)}
    receipts = read_receipts(folder)
    old = {name for name in receipts if name.startswith(within)}
    refuse_changes(folder, [name for name in changed_files(folder) if name in old and name not in given_up])
    same = {name for name in new if new[name] and (folder / name).is_file() and [sha256_of(folder / name)] == new[name]}
    _refuse_foreign(folder, new.keys() - old - same)
    ours = {name: digests for name, digests in new.items() if name in old or name not in same}
    write_receipts(folder, receipts | {name: receipts.get(name, []) + digests for name, digests in ours.items()})
    plan = {
        "leaving": sorted(old - same, key=order, reverse=True),
        "arriving": sorted(new.keys() - same, key=order),
        "given_up": list(given_up),
        "receipts": {name: digests for name, digests in receipts.items() if name not in old} | ours,
    }
    write_json(folder / _PLAN_FILE, plan)
    _carry_out(plan, folder)


def is_half_swapped(folder: Path) -> bool:
    return (folder / _PLAN_FILE).exists()


def finish_swap(folder: Path) -> None:
    """Complete a swap that was interrupted, so that what reads the folder next finds it whole."""
    if is_half_swapped(folder):
        plan = json.loads((folder / _PLAN_FILE).read_bytes())
        moving = set(plan["leaving"] + plan["arriving"]) - set(plan["given_up"])
        refuse_changes(folder, [name for name in changed_files(folder) if name in moving])
        _carry_out(plan, folder)


def _carry_out(plan: dict[str, Any], folder: Path) -> None:
    """Safe to run again from the start, wherever it stopped."""
    staging = folder / _STAGING_FOLDER
    staged = set(_files_in(staging))
    arrived = set(plan["arriving"]) - staged
    leaving = [name for name in plan["leaving"] if name not in arrived and _stays_inside(name)]
    for name in leaving:
        (folder / name).unlink(missing_ok=True)
    for parent in _parents(staged):
        (folder / parent).mkdir(exist_ok=True)
    for name in filter(staged.__contains__, plan["arriving"]):
        shutil.move(staging / name, folder / name)  # a rename, unless a subfolder links to another disk
    for parent in reversed(_parents(leaving)):
        with suppress(OSError):
            (folder / parent).rmdir()
    write_receipts(folder, plan["receipts"])
    (folder / _PLAN_FILE).unlink()
    shutil.rmtree(staging, ignore_errors=True)


def _files_in(folder: Path) -> list[str]:
    found = []
    for parent, _, names in os.walk(folder):
        prefix = Path(parent).relative_to(folder).as_posix()
        found += [name if prefix == "." else f"{prefix}/{name}" for name in names]
    return found


def _parents(names: Collection[str]) -> list[Path]:
    """Each folder before those inside it."""
    direct = {Path(parent) for parent in {name.rpartition("/")[0] for name in names}}
    return sorted({folder for parent in direct for folder in (parent, *parent.parents)} - {Path()})


def _refuse_foreign(folder: Path, names: Collection[str]) -> None:
    theirs = [folder / name for name in sorted(names) if os.path.lexists(folder / name)]
    theirs += [path for parent in _parents(names) if os.path.lexists(path := folder / parent) and not path.is_dir()]
    if theirs:
        raise InputError(
            f"kencorpus has no record of writing {name_some(theirs)}, and will not replace it. "
            "Move it or use another output folder, and run the command again."
        )
