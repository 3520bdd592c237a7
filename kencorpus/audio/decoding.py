"""From a payload of bytes to a Sound, going by its content and never by its name."""

import base64
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from kencorpus.audio import joins, wav
from kencorpus.audio.isolation import decode_in_child
from kencorpus.audio.sound import MAX_CLIP_SECONDS, SAMPLE_RATE, WAV_HEADER, WAV_TAIL, AudioFault, Sound, check_length

_LFS_POINTER = b"version https://git-lfs"
LFS_NOTE = "the file is a Git LFS pointer; run `git lfs pull` to fetch it"

_MAX_PAYLOAD_BYTES = 2**32 - 1
_BASE64_START = re.compile(rb"""\s{0,8}(?:b?["'])?(?:data:[\w/+.;=-]{0,60};base64,)?(?=[\w+/-]{32})""")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_NOT_BASE64 = bytes(byte for byte in range(256) if not re.match(rb"[\w+/-]", bytes([byte])))


def decode(payload: bytes | memoryview | None, limit: float = MAX_CLIP_SECONDS) -> Sound:
    """Decode up to `limit` seconds, or raise the AudioFault that says why not."""
    if not payload:
        raise AudioFault("missing_audio", "the audio is null or has no bytes")
    data = memoryview(payload).cast("B")
    if len(data) > _MAX_PAYLOAD_BYTES:
        raise AudioFault("over_limit", "the audio is over the limit of 4 GB")
    if bytes(data[: len(_LFS_POINTER)]) == _LFS_POINTER:
        raise AudioFault("missing_audio", LFS_NOTE)
    if start := _BASE64_START.match(data):
        sound = _decode_files(memoryview(_from_base64(data[start.end() :])), limit)
        return replace(sound, repairs=("base64_audio", *sound.repairs))
    return _decode_files(data, limit)


def _from_base64(text: memoryview) -> bytes:
    digits = bytes(text).translate(_URL_SAFE, _NOT_BASE64)
    # Text cut at any point still decodes, so that the fault is reported as the truncation it is.
    whole = digits[:-1] if len(digits) % 4 == 1 else digits
    return base64.b64decode(whole + b"=" * (-len(whole) % 4), validate=True)


def _decode_files(data: memoryview, limit: float) -> Sound:
    if wav.is_wav(data):
        return _joined((_decode_wav(file, limit) for file in wav.joined_files(data)), limit)
    return _decode_other(data, limit)


def _decode_other(data: memoryview, limit: float) -> Sound:
    return _joined((decode_in_child(file, limit) for file in joins.joined_files(bytes(data))), limit)


def _joined(sounds: Iterable[Sound], limit: float) -> Sound:
    parts = []
    seconds = 0.0
    for sound in sounds:
        parts.append(sound)
        seconds += sound.seconds
        check_length(seconds, limit)
    if len(parts) == 1:
        return parts[0]
    repairs = dict.fromkeys(["joined_files", *(repair for part in parts for repair in part.repairs)])
    if len({part.rate for part in parts}) > 1:
        parts = [replace(part, samples=part.at_16_khz, rate=SAMPLE_RATE) for part in parts]
    return Sound(np.concatenate([part.samples for part in parts]), parts[0].rate, parts[0].channels, tuple(repairs))


def _decode_wav(data: memoryview, limit: float) -> Sound:
    layout = wav.read_layout(data)
    sound = _wav_samples(data, layout, limit)
    if layout.ending is wav.Ending.CUT:
        bytes_per_second = layout.bytes_per_second or layout.size / max(sound.seconds, 0.01)
        return sound.check_ending(sound.seconds + (layout.declared_size - layout.size) / bytes_per_second)
    if layout.ending is wav.Ending.UNFINISHED:
        return sound.noting(WAV_HEADER)
    if layout.ending is wav.Ending.TAIL:
        sound = sound.noting(WAV_TAIL)
        with suppress(AudioFault):
            whole = _wav_samples(data, replace(layout, size=len(data) - layout.start), limit)
            return replace(sound, with_tail=whole.samples)
    return sound


def _wav_samples(data: memoryview, layout: wav.WavLayout, limit: float) -> Sound:
    if layout.encoding in wav.MPEG:
        return _decode_other(data[layout.start : layout.start + layout.size], limit)
    check_length(layout.size / layout.bytes_per_second, limit)
    if not layout.is_16_bit:
        return decode_in_child(wav.with_true_sizes(data, layout), limit)
    count = layout.size // (2 * layout.channels) * layout.channels
    frames = np.frombuffer(data, "<i2", count, layout.start).reshape(-1, layout.channels)
    return Sound.of_frames(frames, layout.rate)
