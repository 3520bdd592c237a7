"""Between files and 16 kHz mono samples."""

import io
from typing import Literal

import numpy as np

from kencorpus.audio import wav
from kencorpus.audio.decoding import decode
from kencorpus.audio.payloads import file_payload
from kencorpus.audio.sound import MAX_CLIP_SECONDS, MAX_RECORDING_SECONDS, SAMPLE_RATE, AudioFault, Floats, Samples
from kencorpus.errors import InputError
from kencorpus.files import PathLike

AudioFormat = Literal["wav", "flac"]


def encode(samples: Samples, audio_format: AudioFormat) -> bytes:
    if audio_format == "wav":
        return wav.header(samples.nbytes, SAMPLE_RATE) + samples.data
    import soundfile

    output = io.BytesIO()
    soundfile.write(output, samples, SAMPLE_RATE, format="FLAC", subtype="PCM_16")
    return output.getvalue()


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


def as_floats(samples: Samples) -> Floats:
    return samples.astype(np.float32) / np.float32(32768)
