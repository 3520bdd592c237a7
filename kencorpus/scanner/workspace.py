"""Where finished work is kept, and where new work runs. Converted audio is kept under the hash of its source."""

import atexit
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl
import xxhash

from kencorpus.audio.conversion import AudioFormat, encode
from kencorpus.audio.sound import Samples
from kencorpus.base.engine import Engine
from kencorpus.base.files import FOLDER_MARKER, PARTIAL_SUFFIX
from kencorpus.base.journal import Journal
from kencorpus.errors import InputError
from kencorpus.scanner.fingerprints import FingerprintStore

AUDIO_FOLDER = "audio"
_CACHE_IN_A_BUILD = f"{FOLDER_MARKER}/cache"

# Raise this when conversion would give other bytes. Files with no receipt of this version are made again.
_CONVERTER_VERSION = 1

Receipt = dict[str, Any]


@dataclass(frozen=True)
class AudioStore:
    """The audio of a cache folder. `published` is a build's audio folder, to which the files it uses are moved."""

    cache: Path
    audio_format: AudioFormat = "wav"
    published: Path | None = None

    @property
    def folder(self) -> Path:
        return self.cache / "audio"

    @property
    def folders(self) -> list[Path]:
        return [self.folder, self.published] if self.published else [self.folder]

    @property
    def receipts(self) -> Journal:
        """The size, time and checksum of each file as written. A file is trusted only if it matches one."""
        return Journal(self.cache / f"receipts-v{_CONVERTER_VERSION}")

    @property
    def pieces(self) -> Journal:
        """The `audio_hash` and `parent_hash` of each piece that was written, so that a withdrawal finds them all."""
        return Journal(self.cache / "pieces-v1")

    def name(self, audio_hash: str) -> str:
        return f"{audio_hash[:2]}/{audio_hash}.{self.audio_format}"

    def names(self, audio_hashes: pl.Series) -> pl.Series:
        return pl.Series("name", map(self.name, audio_hashes), pl.String)

    def holds(self, audio_hash: str) -> bool:
        name = self.name(audio_hash)
        in_cache = os.path.exists(f"{self.cache}/audio/{name}")
        return in_cache or (self.published is not None and os.path.exists(f"{self.published}/{name}"))

    def put(self, audio_hash: str, samples: Samples) -> Receipt:
        name = self.name(audio_hash)
        content = encode(samples, self.audio_format)
        # Plain strings and no check for the folder: on 6 s clips, Path objects cost as much as the writing.
        path = f"{self.cache}/audio/{name}"
        try:
            written = _write(path, content)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            written = _write(path, content)
        return {"name": name, "size": len(content), "modified": written, "checksum": checksum(content)}


@dataclass(frozen=True)
class Workspace:
    """The cache is `shared_cache` if one is named, else inside `out`. A notebook's scan has neither."""

    engine: Engine = field(default_factory=Engine)
    shared_cache: Path | None = None
    out: Path | None = None
    audio_format: AudioFormat = "wav"
    opened_builds: tuple[Path, ...] = ()  # their audio and caches are read, and never written
    earlier_builds: tuple[Path, ...] = ()  # named for their history; they have the audio of its held-out voices
    voice_model: Path | None = None
    audio_cache: Path | None = None  # for converted audio that must not stay in the cache

    @property
    def lasting_cache(self) -> Path | None:
        return self.shared_cache or (self.out / _CACHE_IN_A_BUILD if self.out else None)

    @property
    def opened_caches(self) -> list[Path]:
        return [out / _CACHE_IN_A_BUILD for out in self.opened_builds]

    @property
    def workers_see_cache(self) -> bool:
        """A cluster's workers cannot see this machine's temporary folder."""
        return self.lasting_cache is not None or self.engine.scheduler is None

    @property
    def cache(self) -> Path:
        if not self.workers_see_cache:
            raise InputError(
                "On a cluster, this step needs a cache folder that all the workers can use. "
                "Name one with kc.scan(..., cache=FOLDER)."
            )
        return self.lasting_cache or _temporary_cache()

    @property
    def store(self) -> AudioStore:
        published = self.out / AUDIO_FOLDER if self.out and not self.shared_cache else None
        return AudioStore(self.audio_cache or self.cache, self.audio_format, published)

    @property
    def fingerprints(self) -> FingerprintStore:
        return FingerprintStore(self.lasting_cache or _temporary_cache())


def checksum(content: bytes | memoryview) -> str:
    return xxhash.xxh3_64_hexdigest(content)


@cache
def _temporary_cache() -> Path:
    folder = tempfile.mkdtemp(prefix="kencorpus-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def _write(path: str, content: bytes) -> int:
    """Write the file whole or not at all, and return its time of modification."""
    partial = f"{path}.{os.urandom(4).hex()}{PARTIAL_SUFFIX}"
    try:
        with open(partial, "wb") as file:
            file.write(content)
        written = os.stat(partial).st_mtime_ns
        os.replace(partial, path)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(partial)
        raise
    return written
