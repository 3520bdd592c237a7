"""Everything but 16-bit WAV, through libsndfile or else FFmpeg. Runs only in the child of `isolation.py`."""

import io
import math
import re
from contextlib import suppress
from typing import Any

import soundfile

from kencorpus.audio import ffmpeg, wav
from kencorpus.audio.endings import LOSSY_SLACK_SECONDS, OPEN_ENDING, check_ending, noting
from kencorpus.audio.frames import Frames
from kencorpus.audio.joins import length_tag
from kencorpus.audio.sound import BLOCK, AudioFault, Sound, check_length, check_rate

_UNKNOWN_LENGTH = 2**62
_NIST_LENGTH = re.compile(rb"NIST_1A.*?sample_count -i (\d{1,15})", re.DOTALL)
_SHORT_CHUNK = re.compile(r"(?:SSND|data|Data Size) *: (\d+) \(should be (\d+)\)")
_LAST_OGG_PAGE = 4


def check_decoders() -> None:
    """Raise or crash now if a library cannot decode sound audio, so that no clip is blamed for that."""
    probe = wav.header(3200, 16_000) + bytes(3200)
    decode(probe, math.inf)
    ffmpeg.decode(probe, math.inf)


def decode(data: bytes, limit: float) -> Sound:
    sound = _decode(data, limit)
    return _check_last_ogg_page(data, sound) if data.startswith(b"OggS") else sound


def _decode(data: bytes, limit: float) -> Sound:
    try:
        file = soundfile.SoundFile(io.BytesIO(data))
    except soundfile.SoundFileError:
        return ffmpeg.decode(data, limit)
    with file:
        # For an MP3 with no length tag, libsndfile guesses the length and stops reading there.
        guessed = file.format == "MP3" and not length_tag(data)
        if guessed or file.frames >= _UNKNOWN_LENGTH:
            return ffmpeg.decode(data, limit)
        return _decode_with_libsndfile(file, data, limit)


def _decode_with_libsndfile(file: Any, data: bytes, limit: float) -> Sound:
    check_rate(file.samplerate)
    declared = _stated_frames(file, data) / file.samplerate
    check_length(declared, limit)
    frames = Frames(is_lossy=file.subtype not in ("FLOAT", "DOUBLE"))
    with suppress(soundfile.SoundFileError):  # The checks below see that samples are missing.
        while len(block := file.read(BLOCK, "float32", always_2d=True)):
            frames.add(block)
    sound = frames.sound(file.samplerate)
    if file.format == "OGG" and frames.count < file.frames:
        # libsndfile gives up at a last page that is trimmed but not marked as the last.
        with suppress(AudioFault):
            sound = ffmpeg.decode(data, limit)
    if file.format in ("MP3", "OGG") and sound.seconds >= declared - LOSSY_SLACK_SECONDS:
        return sound
    return check_ending(sound, declared)


def _stated_frames(file: Any, data: bytes) -> float:
    """The length in the header, which libsndfile quietly corrects to the bytes that are there."""
    if nist := _NIST_LENGTH.match(data[:1024]):
        return int(nist[1])
    size_field = {"RF64": data[20:28], "W64": data[16:24]}.get(file.format, b"")
    missing_bytes = int.from_bytes(size_field, "little", signed=True) - len(data)
    if chunk := _SHORT_CHUNK.search(file.extra_info):
        missing_bytes = max(missing_bytes, int(chunk[1]) - int(chunk[2]) - 1)
    if missing_bytes > len(data):
        raise AudioFault("truncated_audio", "over half of the file is missing", file.frames / file.samplerate)
    return float(file.frames * (1 + max(missing_bytes, 0) / len(data)))


def _check_last_ogg_page(data: bytes, sound: Sound) -> Sound:
    """Ogg states no length, but each page states its own, and the last says that it is."""
    page = data[data.rfind(b"OggS\0") :]
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise AudioFault("truncated_audio", "the Ogg stream ends in the middle of a page", sound.seconds)
    return sound if page[5] & _LAST_OGG_PAGE else noting(sound, OPEN_ENDING)
