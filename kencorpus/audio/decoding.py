"""From a payload of bytes to a Sound, going by its content and never by its name."""

import base64
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from kencorpus.audio import joins, wav
from kencorpus.audio.gathering import EVERYTHING, Gatherer, Selection, gathered
from kencorpus.audio.isolation import decode_in_child
from kencorpus.audio.payloads import release_pages
from kencorpus.audio.sound import (
    BLOCK,
    MAX_CLIP_SECONDS,
    SAMPLE_RATE,
    WAV_HEADER,
    WAV_TAIL,
    AudioFault,
    Floats,
    Sound,
    check_length,
)

_LFS_POINTER = b"version https://git-lfs"
LFS_NOTE = "the file is a Git LFS pointer; run `git lfs pull` to fetch it"

_MAX_PAYLOAD_BYTES = 2**32 - 1
_BASE64_START = re.compile(rb"""\s{0,8}(?:b?["'])?(?:data:[\w/+.;=-]{0,60};base64,)?(?=[\w+/-]{32})""")
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
_NOT_BASE64 = bytes(byte for byte in range(256) if not re.match(rb"[\w+/-]", bytes([byte])))

_Decoder = Callable[[memoryview, float, Selection], Sound]


def decode(
    payload: bytes | memoryview | None, limit: float = MAX_CLIP_SECONDS, selection: Selection = EVERYTHING
) -> Sound:
    """Decode up to `limit` seconds, or raise the AudioFault that says why not."""
    if not payload:
        raise AudioFault("missing_audio", "the audio is null or has no bytes")
    data = memoryview(payload).cast("B")
    if len(data) > _MAX_PAYLOAD_BYTES:
        raise AudioFault("over_limit", "the audio is over the limit of 4 GB")
    if bytes(data[: len(_LFS_POINTER)]) == _LFS_POINTER:
        raise AudioFault("missing_audio", LFS_NOTE)
    if start := _BASE64_START.match(data):
        sound = _decode_files(memoryview(_from_base64(data[start.end() :])), limit, selection)
        return replace(sound, repairs=("base64_audio", *sound.repairs))
    return _decode_files(data, limit, selection)


def _from_base64(text: memoryview) -> bytes:
    digits = bytes(text).translate(_URL_SAFE, _NOT_BASE64)
    # Text cut at any point still decodes, so that the fault is reported as the truncation it is.
    whole = digits[:-1] if len(digits) % 4 == 1 else digits
    return base64.b64decode(whole + b"=" * (-len(whole) % 4), validate=True)


def _decode_files(data: memoryview, limit: float, selection: Selection) -> Sound:
    if wav.is_wav(data):
        return _joined(_decode_wav, wav.joined_files(data), limit, selection)
    return _decode_other(data, limit, selection)


def _decode_other(data: memoryview, limit: float, selection: Selection) -> Sound:
    return _joined(decode_in_child, joins.joined_files(data), limit, selection)


def _joined(decode_one: _Decoder, files: Sequence[memoryview], limit: float, selection: Selection) -> Sound:
    """Files that were joined end to end are decoded whole, since they may differ in rate."""
    parts = []
    seconds = 0.0
    for file in files:
        parts.append(decode_one(file, limit, selection if len(files) == 1 else Selection(selection.channel)))
        seconds += parts[-1].seconds
        check_length(seconds, limit)
    if len(parts) == 1:
        return parts[0]
    repairs = dict.fromkeys(["joined_files", *(repair for part in parts for repair in part.repairs)])
    if len({part.rate for part in parts}) > 1:
        parts = [replace(part, samples=part.at_16_khz, rate=SAMPLE_RATE) for part in parts]
    return Sound(np.concatenate([part.samples for part in parts]), parts[0].rate, parts[0].channels, tuple(repairs))


def _decode_wav(data: memoryview, limit: float, selection: Selection) -> Sound:
    layout = wav.read_layout(data)
    sound = _wav_samples(data, layout, limit, selection)
    if layout.ending is wav.Ending.CUT:
        bytes_per_second = layout.bytes_per_second or layout.size / max(sound.seconds, 0.01)
        return sound.check_ending(sound.seconds + (layout.declared_size - layout.size) / bytes_per_second)
    if layout.ending is wav.Ending.UNFINISHED:
        return sound.noting(WAV_HEADER)
    if layout.ending is wav.Ending.TAIL:
        sound = sound.noting(WAV_TAIL)
        with suppress(AudioFault):
            whole = _wav_samples(data, replace(layout, size=len(data) - layout.start), limit, selection)
            return replace(sound, with_tail=whole)
    return sound


def _wav_samples(data: memoryview, layout: wav.WavLayout, limit: float, selection: Selection) -> Sound:
    samples = data[layout.start : layout.start + layout.size]
    if layout.encoding in wav.MPEG:
        return _decode_other(samples, limit, selection)
    check_length(layout.size / layout.bytes_per_second, limit)
    if not (layout.is_16_bit or layout.is_from_a_field_recorder):
        return decode_in_child(wav.with_true_sizes(data, layout), limit, selection)
    if layout.is_16_bit and layout.channels == 1 and selection == EVERYTHING:
        return Sound(np.frombuffer(samples, "<i2", layout.size // 2), layout.rate)
    return gathered(partial(_gather_wav, samples, layout), selection)


def _gather_wav(samples: memoryview, layout: wav.WavLayout, selection: Selection) -> Sound:
    """These files can be of several GB, so they are read in place and not sent to the child process."""
    frames = Gatherer(selection, layout.rate)
    frame_bytes = layout.channels * layout.bits // 8
    samples = samples[: len(samples) // frame_bytes * frame_bytes]
    for start in range(0, len(samples), BLOCK * frame_bytes):
        block = samples[start : start + BLOCK * frame_bytes]
        if layout.is_16_bit:
            frames.add(np.frombuffer(block, "<i2").reshape(-1, layout.channels))
        else:
            frames.add_floats(_wav_floats(block, layout).reshape(-1, layout.channels))
        release_pages(samples)
    return frames.sound()


def _wav_floats(block: memoryview, layout: wav.WavLayout) -> Floats:
    if layout.encoding == wav.FLOAT:
        return np.frombuffer(block, "<f4")
    widened = np.zeros((len(block) // 3, 4), np.uint8)
    widened[:, 1:] = np.frombuffer(block, np.uint8).reshape(-1, 3)
    return widened.view("<i4").astype(np.float32) / np.float32(2**31)
