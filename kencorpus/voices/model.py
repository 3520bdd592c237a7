"""Finds the voice model: a local file, or else CAM++ from the Hugging Face hub."""

import os
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from kencorpus.base.files import PathLike, read_bytes, sha256_of, user_path
from kencorpus.errors import InputError

VARIABLE = "KENCORPUS_VOICE_MODEL"

REPOSITORY = "csukuangfj/speaker-embedding-models"
FILE = "3dspeaker_speech_campplus_sv_zh_en_16k-common_advanced.onnx"
REVISION = "0743f301363dec56491a490f6d6cbc9d67f9a3bf"
SHA256 = "aa3cfc16963a10586a9393f5035d6d6b57e98d358b347f80c2a30bf4f00ceba2"

# sherpa-onnx ends the whole process if a model's metadata lacks one of these.
_METADATA_KEYS = (b"framework", b"output_dim", b"sample_rate", b"normalize_samples")


class NoVoiceModel(InputError):
    """The voice model cannot be downloaded or read."""


class VoiceModel(NamedTuple):
    named: Path | None  # None for the hub's, which each machine of a cluster fetches for itself
    sha256: str

    def extractor(self) -> Any:
        return _load(self)


def find_model(named: PathLike | None = None) -> VoiceModel:
    """The file that is named, or else the one in `KENCORPUS_VOICE_MODEL`, or else the hub's."""
    named = named or os.environ.get(VARIABLE)
    if not named:
        _download()
        return VoiceModel(None, SHA256)
    path = user_path(named).absolute()
    if not path.is_file():
        raise NoVoiceModel(f"There is no voice model at {named}. {_how_to_name_one()}")
    return _local_model(path, path.stat().st_mtime_ns)


@cache
def _local_model(path: Path, modified: int) -> VoiceModel:
    content = read_bytes(path)
    if not all(key in content for key in _METADATA_KEYS):
        raise NoVoiceModel(
            f"{path} is incomplete, or is not a speaker embedding model for sherpa-onnx. {_how_to_name_one()}"
        )
    return VoiceModel(path, sha256_of(path))


def _download() -> Path:
    from huggingface_hub import hf_hub_download

    from kencorpus.base.hub import httpx

    try:
        path = Path(hf_hub_download(REPOSITORY, FILE, revision=REVISION))
    except (OSError, httpx.HTTPError) as error:
        cause = type(error).__name__
        raise NoVoiceModel(f"The voice model could not be downloaded ({cause}). {_how_to_name_one()}") from None
    if sha256_of(path) != SHA256:
        raise NoVoiceModel(
            f"{path} is not the voice model that kencorpus expects, because its SHA-256 differs. "
            f"Delete {path.resolve()} and try again. {_how_to_name_one()}"
        )
    return path


@cache
def _load(model: VoiceModel) -> Any:
    import sherpa_onnx

    path = model.named or _download()
    try:
        # With one thread, a clip has the same embedding for any number of workers.
        return sherpa_onnx.SpeakerEmbeddingExtractor(
            sherpa_onnx.SpeakerEmbeddingExtractorConfig(model=str(path), num_threads=1)
        )
    except (RuntimeError, ValueError) as error:
        raise NoVoiceModel(f"The voice model {path} cannot be loaded. {_how_to_name_one()}") from error


def _how_to_name_one() -> str:
    address = f"https://huggingface.co/{REPOSITORY}/resolve/{REVISION}/{FILE}"
    return f"Download {address} and give its path with --voice-model FILE, or in the environment variable {VARIABLE}."
