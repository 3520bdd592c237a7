"""Loads audio files as 16 kHz mono samples, and encodes such samples as files."""

import io
from typing import Literal

import numpy as np

from kencorpus.audio import wav
from kencorpus.audio.decoding import decode
from kencorpus.audio.payloads import file_payload
from kencorpus.audio.sound import MAX_CLIP_SECONDS, MAX_RECORDING_SECONDS, SAMPLE_RATE, AudioFault, Floats, Samples
from kencorpus.base.files import PathLike
from kencorpus.errors import InputError

# These files are taken for audio when nothing lists them. A listed file is decoded whatever its name.
# fmt: off
AUDIO_SUFFIXES = (
    "wav", "flac", "mp3", "ogg", "oga", "opus", "m4a", "mp4", "aac", "webm", "aif", "aiff", "sph", "amr",
    "3gp", "3gpp", "aifc", "au", "awb", "caf", "mka", "nist", "rf64", "w64", "weba", "wma",
)
# fmt: on

_ENDINGS = tuple(f".{suffix}" for suffix in AUDIO_SUFFIXES)

AudioFormat = Literal["wav", "flac"]


def load(path: PathLike, offset: float = 0.0, duration: float | None = None) -> Floats:
    """Any audio file, or a span of it, as 16 kHz mono samples between -1 and 1."""
    try:
        is_span = bool(offset) or duration is not None
        sound = decode(file_payload(str(path)), MAX_RECORDING_SECONDS if is_span else MAX_CLIP_SECONDS)
        if is_span:
            sound = sound.span(offset, None if duration is None else offset + duration)
    except AudioFault as fault:
        raise InputError(f"Cannot use {path}: {fault.note}.") from fault
    return as_floats(sound.at_16_khz)


def encode(samples: Samples, audio_format: AudioFormat) -> bytes:
    if audio_format == "wav":
        return wav.header(samples.nbytes, SAMPLE_RATE) + samples.data
    import soundfile

    output = io.BytesIO()
    soundfile.write(output, samples, SAMPLE_RATE, format="FLAC", subtype="PCM_16")
    return output.getvalue()


def as_floats(samples: Samples) -> Floats:
    return samples.astype(np.float32) / np.float32(32768)


def is_audio_name(name: str) -> bool:
    """Whether a file's name or path says that it holds audio of a kind that kencorpus decodes.

    >>> is_audio_name("clips/U1.SPH"), is_audio_name("u1.wav.txt")
    (True, False)
    """
    return name.lower().endswith(_ENDINGS)
