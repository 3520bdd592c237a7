"""WebM, M4A, AMR and whatever else libsndfile cannot read whole, through PyAV."""

import io
import re
from collections.abc import Iterator
from typing import Any

import av
import numpy as np

from kencorpus.audio.endings import LOSSY_SLACK_SECONDS, OPEN_ENDING, noting
from kencorpus.audio.frames import Frames
from kencorpus.audio.sound import AudioFault, Sound, check_length, check_rate, cut_short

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


class _Payload(io.BytesIO):
    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """A damaged file can point outside itself. FFmpeg expects -1 for that, and PyAV would pass on an exception."""
        try:
            return super().seek(offset, whence)
        except (ValueError, OverflowError):
            return -1


def decode(data: bytes, limit: float) -> Sound:
    options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
    try:
        container = av.open(_Payload(data), "r", container_options=options, **_LENIENT_TAGS)
    except av.FFmpegError as error:
        raise AudioFault("decode_error", f"no decoder knows these {len(data):,} bytes as audio") from error
    with container:
        if not container.streams.audio or not container.streams.audio[0].codec_context:
            raise AudioFault("decode_error", "the container holds no audio that can be decoded")
        stream = container.streams.audio[0]
        declared = _declared_seconds(container, stream)
        check_length(declared, limit)
        sound, unread = _decode_stream(container, stream, data, limit)
    if sound.seconds < declared - LOSSY_SLACK_SECONDS:
        raise cut_short(sound.seconds, declared)
    unread = _END_TAG.split(unread, maxsplit=1)[0].strip(b"\0")
    if len(unread) > _LONGEST_FRAME_BYTES:
        raise _damaged()
    return noting(sound, OPEN_ENDING) if unread else sound


def _declared_seconds(container: Any, stream: Any) -> float:
    if not container.format.name.startswith(_CONTAINERS_WITH_A_LENGTH):
        return 0.0
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return container.duration / 1e6 if container.duration and len(container.streams) == 1 else 0.0


def _decode_stream(container: Any, stream: Any, data: bytes, limit: float) -> tuple[Sound, bytes]:
    """The sound, and the bytes after it that could not be decoded."""
    to_float: Any = av.AudioResampler(format="flt")
    codec = stream.codec_context
    frames = Frames(is_lossy=not codec.name.startswith("pcm_f"))
    setups = set()
    unread = bytearray()
    rate = codec.sample_rate
    for packet in _packets(container, stream, data):
        if isinstance(packet, bytes):
            unread += packet
            continue
        if _is_a_pause(packet, codec.name):
            frames.add(np.zeros((rate // _AMR_FRAMES_A_SECOND, 1), np.float32))
            check_length(frames.count / rate, limit)
            continue
        try:
            decoded = packet.decode()
        except av.FFmpegError:
            unread += bytes(packet)
            continue
        if decoded and unread and packet.size:
            raise _damaged()
        for frame in decoded:
            rate = frame.sample_rate
            check_rate(rate)
            setups.add((rate, frame.layout.name, frame.format.name))
            if len(setups) > 1:
                raise AudioFault("decode_error", "the sample rate or the channels change part of the way through")
            try:
                converted = to_float.resample(frame)
            except av.FFmpegError as error:
                raise _damaged() from error
            for floats in converted:
                frames.add(floats.to_ndarray().reshape(floats.samples, -1))
            check_length(frames.count / rate, limit)
    if not frames.count:
        raise AudioFault("decode_error", "the stream gave no samples")
    return frames.sound(rate), bytes(unread)


def _packets(container: Any, stream: Any, data: bytes) -> Iterator[Any]:
    """The stream's packets, and as plain bytes whatever FFmpeg could make no packet of."""
    kind = container.format.name
    read_up_to = 0
    try:
        for packet in container.demux(stream):
            start = len(data) if packet.pos is None else packet.pos
            # In bare AAC, FFmpeg passes over damage in silence.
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
