"""To 16 kHz mono 16-bit, with soxr at high quality."""

import io
from collections.abc import Iterator
from typing import Literal

import numpy as np
import soxr

from kencorpus.audio import wav
from kencorpus.audio.decoding import decode
from kencorpus.audio.payloads import file_payload
from kencorpus.audio.sound import LARGEST_BLOCK, AudioFault, Floats, Samples, Sound, quantize
from kencorpus.errors import InputError
from kencorpus.files import PathLike

SAMPLE_RATE = 16_000

AudioFormat = Literal["wav", "flac"]


def to_16_khz(sound: Sound, blocks: Iterator[Floats] | None = None) -> Samples:
    """`blocks` are the sound's float blocks, where something else is making them anyway."""
    if sound.rate == SAMPLE_RATE or not len(sound.samples):
        return sound.samples
    # Floats, because soxr's 16-bit path is slower and adds dither.
    blocks = blocks or sound.float_blocks()
    if len(sound.samples) <= LARGEST_BLOCK:
        return quantize(soxr.resample(next(blocks), sound.rate, SAMPLE_RATE, "HQ"))
    stream = soxr.ResampleStream(sound.rate, SAMPLE_RATE, 1, dtype="float32", quality="HQ")
    converted = [quantize(stream.resample_chunk(block)) for block in blocks]
    return np.concatenate([*converted, quantize(stream.resample_chunk(np.empty(0, np.float32), last=True))])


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
        sound = decode(file_payload(str(path)))
        if offset or duration is not None:
            sound = sound.span(offset, None if duration is None else offset + duration)
    except AudioFault as fault:
        raise InputError(f"Cannot use {path}: {fault.note}.") from fault
    return to_16_khz(sound).astype(np.float32) / np.float32(32768)
