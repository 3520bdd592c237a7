"""A model's SentencePiece tokenizer, read without NeMo, and the characters that it cannot write."""

import gzip
import shutil
import tarfile
import tempfile
import weakref
import zlib
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath

from sentencepiece import SentencePieceProcessor

from kencorpus.base.files import PathLike, locked
from kencorpus.errors import FolderBusy, InputError

_MAX_MEMBER_BYTES = 512 * 1024**2  # far above any tokenizer, configuration or lineage
_UNZIPPED = "kencorpus-unzipped-"


def load_tokenizer(path: PathLike) -> SentencePieceProcessor:
    """The tokenizer in a SentencePiece `.model` file, or in a `.nemo` archive, plain or gzipped."""
    if not Path(path).is_file():
        raise InputError(f"{path} is not a file. Name a .nemo archive or a SentencePiece .model file.")
    if tarfile.is_tarfile(path):
        return parse_tokenizer(read_archive(path, ".model"), path)
    with Path(path).open("rb") as file:
        return parse_tokenizer({Path(path).name: file.read(_MAX_MEMBER_BYTES)}, path)


def read_archive(path: PathLike, *endings: str) -> dict[str, bytes]:
    """The members of a `.nemo` archive whose names end in one of `endings`, by name. Nothing is written to disk."""
    found = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                wanted = member.isfile() and member.name.endswith(endings) and member.size <= _MAX_MEMBER_BYTES
                if wanted and (file := archive.extractfile(member)):
                    found[PurePosixPath(member.name).name] = file.read()
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a complete .nemo archive. Download or copy it again.") from error
    return found


def unzipped(archive: Path) -> Path:
    """A `.nemo` file as a plain tar. Each pass over NVIDIA's gzipped one takes 14 s, so it is unzipped only once."""
    with archive.open("rb") as file:
        if file.read(2) != b"\x1f\x8b":
            return archive
    status = archive.stat()
    return _unzipped_copy(archive.absolute(), (status.st_size, status.st_ctime_ns)).path


def delete_unzipped() -> None:
    """Give back the disk space of the copy that `unzipped` made."""
    _unzipped_copy.cache_clear()


class _UnzippedCopy:
    """Its folder is locked for as long as it is in use, and deleted with this object or at exit."""

    def __init__(self, archive: Path, version: object) -> None:
        # A process that was killed leaves its copy behind, and no lock.
        for old in Path(tempfile.gettempdir()).glob(f"{_UNZIPPED}*/*.nemo"):
            with suppress(FolderBusy, OSError), locked(old.parent, busy="in use"):
                shutil.rmtree(old.parent, ignore_errors=True)
        stack = ExitStack()
        weakref.finalize(self, stack.close)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=_UNZIPPED)))
        stack.enter_context(locked(folder))
        self.path = folder / f"{archive.stem}.nemo"
        try:
            with gzip.open(archive) as zipped, self.path.open("wb") as plain:
                shutil.copyfileobj(zipped, plain)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{archive} is not a complete .nemo archive. Download or copy it again.") from error


_unzipped_copy = lru_cache(maxsize=1)(_UnzippedCopy)


def parse_tokenizer(files: dict[str, bytes], source: PathLike) -> SentencePieceProcessor:
    """The one `.model` file among `files`, which came from `source`."""
    models = [content for name, content in files.items() if name.endswith(".model") or len(files) == 1]
    if len(set(models)) != 1:
        raise InputError(f"{source} holds {len(models)} SentencePiece tokenizers, not one. Name a .model file.")
    tokenizer = SentencePieceProcessor()
    try:
        tokenizer.load_from_serialized_proto(models[0])
    except RuntimeError as error:
        raise InputError(f"{source} is neither a .nemo archive nor a SentencePiece .model file.") from error
    return tokenizer


def missing_by_text(tokenizer: SentencePieceProcessor, texts: Iterable[str]) -> list[list[str]]:
    """For each text, the characters that would become the unknown piece, as the tokenizer's normalizer spells them."""
    texts, unknown = list(texts), tokenizer.unk_id()
    missing = []
    for text, ids in zip(texts, tokenizer.encode(texts) if texts else [], strict=True):
        pieces = zip(ids, tokenizer.encode_as_pieces(text), strict=True) if unknown in ids else ()
        missing.append(sorted({character for number, piece in pieces if number == unknown for character in piece}))
    return missing
