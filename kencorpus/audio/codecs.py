"""Decodes everything but 16-bit WAV. Runs only in the child process of `isolation.py`.

libsndfile is tried first. WebM, M4A, AMR and whatever else it cannot read whole go to FFmpeg, through PyAV.
"""

import io
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import av
import numpy as np
import soundfile

from kencorpus.audio import wav
from kencorpus.audio.gathering import EVERYTHING, Gatherer, Selection, gathered
from kencorpus.audio.joins import length_tag
from kencorpus.audio.sound import BLOCK, OPEN_ENDING, AudioFault, Sound, check_length, check_rate, cut_short

_LOSSY_SLACK_SECONDS = 0.25  # encoder delay and padding

# Playlist formats would let a payload make FFmpeg open other files or addresses.
_CONTAINERS = "matroska,webm,mov,mp4,m4a,3gp,ogg,aac,mp3,amr,asf,wav,flac,caf"
_CONTAINERS_WITH_A_LENGTH = ("matroska", "mov", "flac")
_PYAV = int(av.__version__.partition(".")[0])
# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if _PYAV < 19 else {}
# Phones store a pause as frames of these types, 20 ms each, which FFmpeg's decoders refuse.
_AMR_PAUSES = {"amrnb": (8, 15), "amrwb": (9, 15)}
_AMR_FRAMES_A_SECOND = 50
_LONGEST_FRAME_BYTES = 2048
_END_TAG = re.compile(rb"ID3[\x02-\x04]\0|APETAGEX|LYRICSBEGIN|TAG.{125}\0*\Z", re.DOTALL)

_UNKNOWN_LENGTH = 2**62
_NIST_LENGTH = re.compile(rb"NIST_1A.*?sample_count -i (\d{1,15})", re.DOTALL)
_SHORT_CHUNK = re.compile(r"(?:SSND|data|Data Size) *: (\d+) \(should be (\d+)\)")
_LAST_OGG_PAGE = 4


def decode(data: bytes, limit: float, selection: Selection = EVERYTHING) -> Sound:
    sound = gathered(partial(_decode, data, limit), selection)
    return _check_last_ogg_page(data, sound) if data.startswith(b"OggS") else sound


def check_decoders() -> None:
    """Raise or crash now if a library cannot decode a valid file, so that no clip is blamed for that."""
    probe = wav.header(3200, 16_000) + bytes(3200)
    _decode_with_ffmpeg(probe, math.inf, EVERYTHING)
    decode(probe, math.inf)


def _decode(data: bytes, limit: float, selection: Selection) -> Sound:
    try:
        file = soundfile.SoundFile(io.BytesIO(data))
    except soundfile.SoundFileError:
        return _decode_with_ffmpeg(data, limit, selection)
    with file:
        # For an MP3 with no length tag, libsndfile guesses the length and stops reading there.
        guessed = file.format == "MP3" and not length_tag(data)
        if guessed or file.frames >= _UNKNOWN_LENGTH:
            return _decode_with_ffmpeg(data, limit, selection)
        return _decode_with_libsndfile(file, data, limit, selection)


def _decode_with_libsndfile(file: Any, data: bytes, limit: float, selection: Selection) -> Sound:
    check_rate(file.samplerate)
    declared = _stated_frames(file, data) / file.samplerate
    check_length(declared, limit)
    frames = Gatherer(selection, file.samplerate, is_lossy=file.subtype not in ("FLOAT", "DOUBLE"))
    with suppress(soundfile.SoundFileError):  # The checks below see that samples are missing.
        while len(block := file.read(BLOCK, "float32", always_2d=True)):
            frames.add_floats(block)
    sound = frames.sound()
    if file.format == "OGG" and frames.count < file.frames:
        # libsndfile gives up at a last page that is trimmed but not marked as the last.
        with suppress(AudioFault):
            sound = _decode_with_ffmpeg(data, limit, selection)
    if file.format in ("MP3", "OGG") and sound.seconds >= declared - _LOSSY_SLACK_SECONDS:
        return sound
    return sound.check_ending(declared)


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
    """Ogg states no length, but each page states its own, and the last page is marked as the last."""
    page = data[data.rfind(b"OggS\0") :]
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise AudioFault("truncated_audio", "the Ogg stream ends in the middle of a page", sound.seconds).having(sound)
    return sound if page[5] & _LAST_OGG_PAGE else sound.noting(OPEN_ENDING)


class _Payload(io.BytesIO):
    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """A damaged file can point outside itself. FFmpeg expects -1 for that, and PyAV would pass on an exception."""
        try:
            return super().seek(offset, whence)
        except (ValueError, OverflowError):
            return -1


def _decode_with_ffmpeg(data: bytes, limit: float, selection: Selection) -> Sound:
    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
    try:
        container = av.open(_Payload(data), "r", container_options=options, **_LENIENT_TAGS)
    except av.FFmpegError as error:
        raise AudioFault("decode_error", f"its {len(data):,} bytes are not in a known audio format") from error
    with container:
        if not container.streams.audio or not container.streams.audio[0].codec_context:
            raise AudioFault("decode_error", "the file holds no audio that can be decoded")
        stream = container.streams.audio[0]
        declared = _declared_seconds(container, stream)
        check_length(declared, limit)
        sound, unread = _decode_stream(container, stream, data, limit, selection)
    if sound.seconds < declared - _LOSSY_SLACK_SECONDS:
        raise cut_short(sound.seconds, declared).having(sound)
    unread = _END_TAG.split(unread, maxsplit=1)[0].strip(b"\0")
    if len(unread) > _LONGEST_FRAME_BYTES:
        raise _damaged()
    return sound.noting(OPEN_ENDING) if unread else sound


def _declared_seconds(container: Any, stream: Any) -> float:
    if not container.format.name.startswith(_CONTAINERS_WITH_A_LENGTH):
        return 0.0
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return container.duration / 1e6 if container.duration and len(container.streams) == 1 else 0.0


def _decode_stream(container: Any, stream: Any, data: bytes, limit: float, selection: Selection) -> tuple[Sound, bytes]:
    """The sound, and the bytes after it that could not be decoded."""
    to_float: Any = av.AudioResampler(format="flt")
    codec = stream.codec_context
    frames = Gatherer(selection, codec.sample_rate, is_lossy=not codec.name.startswith("pcm_f"))
    setups = set()
    unread = bytearray()
    for packet in _packets(container, stream, data):
        if isinstance(packet, bytes):
            unread += packet
            continue
        if _is_a_pause(packet, codec.name):
            frames.add(np.zeros((frames.rate // _AMR_FRAMES_A_SECOND, 1), np.int16))
            check_length(frames.count / frames.rate, limit)
            continue
        try:
            decoded = packet.decode()
        except av.FFmpegError:
            unread += bytes(packet)
            continue
        if decoded and unread and packet.size:
            raise _damaged()
        for frame in decoded:
            frames.rate = frame.sample_rate
            check_rate(frames.rate)
            setups.add((frames.rate, frame.layout.name, frame.format.name))
            if len(setups) > 1:
                raise AudioFault("decode_error", "the sample rate or the channels change part of the way through")
            try:
                converted = to_float.resample(frame)
            except av.FFmpegError as error:
                raise _damaged() from error
            for floats in converted:
                frames.add_floats(floats.to_ndarray().reshape(floats.samples, -1))
            check_length(frames.count / frames.rate, limit)
    if not frames.count:
        raise AudioFault("decode_error", "the audio stream has no samples")
    return frames.sound(), bytes(unread)


def _packets(container: Any, stream: Any, data: bytes) -> Iterator[Any]:
    """The stream's packets, and as plain bytes whatever FFmpeg could make no packet of."""
    kind = container.format.name
    read_up_to = 0
    try:
        for packet in container.demux(stream):
            start = len(data) if packet.pos is None else packet.pos
            # In bare AAC, FFmpeg skips damaged bytes without an error.
            if kind == "aac" and read_up_to and not _END_TAG.match(data, read_up_to):
                yield data[read_up_to:start]
            if kind.startswith("mov") and _PYAV >= 19:
                _keep_end_padding(packet)
            read_up_to = start + packet.size
            yield packet
    except av.FFmpegError:
        yield data[read_up_to:]


def _is_a_pause(packet: Any, codec: str) -> bool:
    return codec in _AMR_PAUSES and packet.size > 0 and (bytes(packet)[0] >> 3) & 15 in _AMR_PAUSES[codec]


def _keep_end_padding(packet: Any) -> None:
    """Only newer FFmpeg trims the last frame of an M4A. A clip's hash names it in reviews, and must not change."""
    if packet.has_sidedata("skip_samples"):
        skips = packet.get_sidedata("skip_samples")
        skips.update(bytes(skips)[:4].ljust(skips.data_size, b"\0"))
        packet.set_sidedata(skips)


def _damaged() -> AudioFault:
    return AudioFault("decode_error", "the stream is damaged part of the way through")
