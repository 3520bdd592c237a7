"""From a payload of bytes to a Sound, going by its content and never by its name."""

import base64
import re
from dataclasses import replace

import numpy as np

from kencorpus.audio import wav
from kencorpus.audio.isolation import decode_in_child
from kencorpus.audio.sound import MAX_CLIP_SECONDS, AudioFault, Sound, check_length, cut_short, downmix

LFS_POINTER = b"version https://git-lfs"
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
    if bytes(data[: len(LFS_POINTER)]) == LFS_POINTER:
        raise AudioFault("missing_audio", LFS_NOTE)
    if start := _BASE64_START.match(data):
        sound = _decode_binary(memoryview(_from_base64(data[start.end() :])), limit)
        return replace(sound, repairs=("base64_audio", *sound.repairs))
    return _decode_binary(data, limit)


def _from_base64(text: memoryview) -> bytes:
    digits = bytes(text).translate(_URL_SAFE, _NOT_BASE64)
    # Text cut at any point still decodes, so that the fault is reported as the truncation it is.
    whole = digits[:-1] if len(digits) % 4 == 1 else digits
    return base64.b64decode(whole + b"=" * (-len(whole) % 4), validate=True)


def _decode_binary(data: memoryview, limit: float) -> Sound:
    if not wav.is_wav(data):
        return decode_in_child(data, limit)
    layout = wav.read_layout(data)
    seconds = layout.size / layout.bytes_per_second
    if layout.is_cut_short:
        raise cut_short(seconds, layout.declared_size / layout.bytes_per_second)
    check_length(seconds, limit)
    repairs = ("wav_header",) if layout.repaired else ()
    if not layout.is_16_bit:
        mended = wav.with_true_sizes(data, layout) if layout.repaired else data
        return replace(decode_in_child(mended, limit), repairs=repairs)
    count = layout.size // (2 * layout.channels) * layout.channels
    frames = np.frombuffer(data, "<i2", count, layout.start).reshape(-1, layout.channels)
    return Sound(downmix(frames), layout.rate, layout.channels, repairs)
