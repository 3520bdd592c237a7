"""The files of a source folder, less what operating systems, downloaders and earlier builds leave in it."""

import os
from pathlib import Path

from kencorpus.errors import InputError
from kencorpus.files import FOLDER_MARKER, user_path

_MAX_FILES = 10_000_000


def files_under(root: Path) -> list[str]:
    """Paths relative to `root`, with forward slashes, sorted."""
    found: list[str] = []
    visited: set[str] = set()
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_refuse):
        real, relative = os.path.realpath(folder), Path(folder).relative_to(root).as_posix()
        if real in visited or (relative != "." and FOLDER_MARKER in subfolders):
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if _is_content(name))
        found += [name if relative == "." else f"{relative}/{name}" for name in names if _is_content(name)]
        if len(found) > _MAX_FILES:
            raise InputError(f"{root} holds over {_MAX_FILES:,} files. Name the corpus's own folder.")
    for name in found:
        if not name.isascii():
            user_path(root / name)  # refuses a name that is not UTF-8, which no table could hold
    return sorted(found)


def _is_content(name: str) -> bool:
    return not name.startswith((".", "~$")) and name not in ("__MACOSX", "lost+found", "System Volume Information")


def _refuse(error: OSError) -> None:
    raise InputError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.") from error
