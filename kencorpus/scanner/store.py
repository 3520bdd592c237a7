"""Converted audio, kept under the hash of the recording it was made from."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from kencorpus.audio.conversion import AudioFormat, encode
from kencorpus.audio.sound import Samples
from kencorpus.base.files import PARTIAL_SUFFIX
from kencorpus.base.journal import Journal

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
    def receipts(self) -> Journal:
        """The size, time and checksum of each file as written. A file is trusted only if it matches one."""
        return Journal(self.cache / f"receipts-v{_CONVERTER_VERSION}")

    def name(self, audio_hash: str) -> str:
        return f"{audio_hash[:2]}/{audio_hash}.{self.audio_format}"

    def holds(self, audio_hash: str) -> bool:
        name = self.name(audio_hash)
        in_cache = os.path.exists(f"{self.cache}/audio/{name}")
        return in_cache or (self.published is not None and os.path.exists(f"{self.published}/{name}"))

    def put(self, audio_hash: str, samples: Samples) -> Receipt:
        name, content = self.name(audio_hash), encode(samples, self.audio_format)
        # Plain strings and no check for the folder: on 6 s clips, Path objects cost as much as the writing.
        path = f"{self.cache}/audio/{name}"
        try:
            written = _write(path, content)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            written = _write(path, content)
        return {"name": name, "size": len(content), "modified": written, "checksum": checksum(content)}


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


def checksum(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)
