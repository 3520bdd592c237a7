"""Where finished work is kept, and where new work runs."""

import atexit
import shutil
import tempfile
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from kencorpus.audio.conversion import AudioFormat
from kencorpus.base.engine import Engine
from kencorpus.base.files import FOLDER_MARKER
from kencorpus.errors import InputError
from kencorpus.scanner.fingerprints import FINGERPRINT_VERSION, FingerprintStore
from kencorpus.scanner.store import AudioStore

AUDIO_FOLDER = "audio"


@dataclass(frozen=True)
class Workspace:
    """The cache is `shared_cache` if one is named, else inside `out`. A notebook's scan has neither."""

    engine: Engine = field(default_factory=Engine)
    shared_cache: Path | None = None
    out: Path | None = None
    audio_format: AudioFormat = "wav"
    opened_builds: tuple[Path, ...] = ()  # builds that were opened, whose audio serves where their source is gone

    @property
    def lasting_cache(self) -> Path | None:
        return self.shared_cache or (self.out / FOLDER_MARKER / "cache" if self.out else None)

    @property
    def cache(self) -> Path:
        if self.lasting_cache is None and self.engine.scheduler is not None:
            raise InputError("On a cluster this step needs a folder that all workers see. Pass cache= to scan.")
        return self.lasting_cache or _temporary_cache()

    @property
    def store(self) -> AudioStore:
        published = self.out / AUDIO_FOLDER if self.out and not self.shared_cache else None
        return AudioStore(self.cache, self.audio_format, published)

    @property
    def fingerprints(self) -> FingerprintStore:
        return FingerprintStore((self.lasting_cache or _temporary_cache()) / f"fingerprints-v{FINGERPRINT_VERSION}")


@cache
def _temporary_cache() -> Path:
    folder = tempfile.mkdtemp(prefix="kencorpus-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
