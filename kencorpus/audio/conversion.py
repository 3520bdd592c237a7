"""Loads audio files as 16 kHz mono samples, and encodes such samples as files."""

import io
from contextlib import suppress
from typing import Literal, NamedTuple

import numpy as np

from kencorpus.audio import wav
from kencorpus.audio.decoding import decode
from kencorpus.audio.gathering import Selection
from kencorpus.audio.joins import length_tag
from kencorpus.audio.payloads import file_payload
from kencorpus.audio.sound import MAX_RECORDING_SECONDS, SAMPLE_RATE, AudioFault, Floats, Samples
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
        payload = file_payload(str(path))
        if offset or duration is not None:
            span = (offset, None if duration is None else offset + duration)
            sound = decode(payload, MAX_RECORDING_SECONDS, Selection(spans=[span])).span(*span)
        else:
            sound = decode(payload)
    except AudioFault as fault:
        raise InputError(f"Cannot use {path}: {fault.note}.") from fault
    return as_floats(sound.at_16_khz)


class Shape(NamedTuple):
    seconds: float
    channels: int


def shape_of(file: str) -> Shape:
    """From the file's header, or else by decoding it. Both values are 0 if it cannot be decoded."""
    import soundfile

    with suppress(soundfile.SoundFileError):
        header = soundfile.info(file)
        # Without a length tag, the length of an MP3 is only a guess.
        if header.format != "MP3" or length_tag(file_payload(file) or b""):
            return Shape(header.duration, header.channels)
    with suppress(AudioFault):
        sound = decode(file_payload(file), MAX_RECORDING_SECONDS, Selection(spans=()))
        return Shape(sound.seconds, sound.channels)
    return Shape(0.0, 0)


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
