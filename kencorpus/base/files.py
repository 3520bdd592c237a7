"""Paths, text files and digests, and writing so that no reader ever sees half of a file."""

import hashlib
import io
import json
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kencorpus.errors import FolderBusy, InputError

if TYPE_CHECKING:
    import polars as pl

PathLike = str | os.PathLike[str]

PARTIAL_SUFFIX = ".partial"
FOLDER_MARKER = ".kencorpus"
MAX_TEXT_CHARACTERS = 100_000  # in one transcript
MAX_TEXT_FILE_BYTES = 2 * 1024**3
SYSTEM_FILES = (".DS_Store", "Thumbs.db", "desktop.ini")
_PART_OF_A_CACHE = re.compile(r"audio/[0-9a-f]{2}|[a-z_]+-v\d+[\w-]*/.*")


def user_path(path: PathLike) -> Path:
    """A path as a person typed it, in which `~` is their home folder."""
    expanded = Path(os.path.expanduser(path))  # noqa: PTH111 - Path.expanduser raises on an unknown user
    whole = str(expanded.absolute())
    if without_surrogates(whole) != whole:
        raise InputError(
            f"{without_surrogates(whole)} has a name that is not UTF-8. Rename the file or folder that shows \ufffd."
        )
    return expanded


def read_text_and_encoding(path: PathLike, first_bytes: int | None = None) -> tuple[str, str]:
    """A text file that a person saved, and the name of the encoding it was in."""
    import ftfy

    try:
        text, encoding = ftfy.guess_bytes(read_bytes(path, first_bytes))
    except UnicodeDecodeError as error:
        raise InputError(f"{path} starts as UTF-16, but is cut short or damaged. Save it again as UTF-8.") from error
    return text.removeprefix("\ufeff"), encoding


def without_surrogates(text: str) -> str:
    """Half of a UTF-16 pair is no character, and no table or file can hold it."""
    return text if text.isascii() or text.isprintable() else re.sub(r"[\ud800-\udfff]", "\ufffd", text)


def read_bytes(path: PathLike, first_bytes: int | None = None) -> bytes:
    """The bytes of a text file, refusing one too large to be a list or a transcript."""
    try:
        if first_bytes is None and user_path(path).stat().st_size > MAX_TEXT_FILE_BYTES:
            raise InputError(f"{path} is over the 2 GB limit for a text file. Split it into several files.")
        with user_path(path).open("rb") as file:
            return file.read(first_bytes)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_text(path: PathLike, first_bytes: int | None = None) -> str:
    """A text file that a person saved, or its start, in any common encoding."""
    return read_text_and_encoding(path, first_bytes)[0]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        yield partial
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_atomically(path: PathLike, content: bytes | str) -> None:
    """Write the whole file, flushed to disk, or leave what was there. Text is UTF-8 with LF line ends."""
    with replacing(user_path(path)) as partial, partial.open("wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())


def write_json(path: PathLike, value: Any) -> None:
    write_atomically(path, json.dumps(value, ensure_ascii=False, indent=2, allow_nan=False) + "\n")


def claim_folder(folder: PathLike, kind: str) -> Path:
    """Make `folder` ours for output of this `kind`, refusing one that holds anything else."""
    path = user_path(folder)
    marker = path / FOLDER_MARKER
    if path.exists() and not path.is_dir():
        raise InputError(f"{path} is a file. Name a new or empty folder for the {kind}.")
    if path.exists() and not (marker / kind).exists() and not _holds_nothing_else(path, kind):
        raise InputError(
            f"{path} holds files that are not a kencorpus {kind}, so it will not be overwritten. "
            "Name a new or empty folder."
        )
    marker.mkdir(parents=True, exist_ok=True)
    (marker / kind).touch()
    return path


def _holds_nothing_else(folder: Path, kind: str) -> bool:
    entries = [entry for entry in folder.iterdir() if entry.name not in SYSTEM_FILES]
    if not all(entry.is_dir() for entry in entries):
        return False
    inner = (f"{entry.name}/{part.name}" for entry in entries for part in entry.iterdir())
    # A cache that is deleted during a build comes back without its marker.
    if kind == "cache" and any(entry.name != FOLDER_MARKER for entry in entries):
        return all(map(_PART_OF_A_CACHE.fullmatch, inner))
    return all(entry.name == FOLDER_MARKER for entry in entries) and not any(inner)


def fingerprint(value: Any) -> str:
    """Sixteen hex digits of the SHA-256 of a JSON value, whatever the order of its keys.

    >>> fingerprint({"a": 1, "b": 2}) == fingerprint({"b": 2, "a": 1})
    True
    """
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()[:16]


def sha256_of(path: PathLike) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def parquet_bytes(table: "pl.DataFrame") -> bytes:
    """For `write_atomically`. When Polars writes a file itself, a full disk is not an `OSError`."""
    content = io.BytesIO()
    table.rechunk().write_parquet(content)
    return content.getvalue()


def check_format_version(source: PathLike, version: int, newest: int) -> None:
    """Refuse a stored file or folder that a later release wrote."""
    if version > newest:
        raise InputError(
            f"{source} has format version {version}, from a newer kencorpus. This one reads up to version {newest}. "
            "Upgrade kencorpus."
        )


@contextmanager
def locked(folder: Path, busy: str | None = None, *, reentrant: bool = False) -> Iterator[None]:
    """Keep other processes from writing to a claimed folder. The system frees the lock if this process dies.

    If another has the folder, this raises the message `busy`. With no message, it waits.
    A `reentrant` lock can be taken again by the thread that holds it.
    """
    from filelock import FileLock, Timeout

    lock = FileLock(folder / FOLDER_MARKER / "lock", is_singleton=reentrant)
    try:
        lock.acquire(timeout=0 if busy else -1)
    except Timeout as error:
        raise FolderBusy(busy) from error
    try:
        yield
    finally:
        lock.release()
