"""Everything but 16-bit WAV, through libsndfile and FFmpeg. Runs only in the child of `isolation.py`."""

import io
import math
import re
from collections.abc import Iterator
from typing import Any

import av
import numpy as np
import soundfile
from numpy.typing import NDArray

from kencorpus.audio import wav
from kencorpus.audio.sound import (
    BLOCK,
    AudioFault,
    Samples,
    Sound,
    check_length,
    check_rate,
    cut_short,
    downmix,
    quantize,
)

# Playlist formats would let a payload make FFmpeg open other files or addresses.
_CONTAINERS = "matroska,webm,mov,mp4,m4a,3gp,ogg,aac,mp3,amr,asf,wav,flac,caf"
_CONTAINERS_WITH_A_LENGTH = ("matroska", "mov", "flac")
_LOSSY_SLACK_SECONDS = 0.25  # encoder delay and padding
_FAR_BEYOND_FULL_SCALE = 16
_UNKNOWN_LENGTH = 2**62
_NIST_LENGTH = re.compile(rb"NIST_1A.*?sample_count -i (\d{1,15})", re.DOTALL)
_SHORT_CHUNK = re.compile(r"(?:SSND|data|Data Size) *: (\d+) \(should be (\d+)\)")
_PYAV = int(av.__version__.partition(".")[0])
# Before version 19, PyAV refuses a file whose tags are not UTF-8 unless it is told otherwise.
_LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if _PYAV < 19 else {}


def check_decoders() -> None:
    """Raise or crash now if a library cannot decode sound audio, so that no clip is blamed for that."""
    probe = wav.header(3200, 16_000) + bytes(3200)
    decode(probe, math.inf)
    _decode_with_ffmpeg(probe, math.inf)


def decode(data: bytes, limit: float) -> Sound:
    try:
        file = soundfile.SoundFile(io.BytesIO(data))
    except soundfile.SoundFileError:
        return _decode_with_ffmpeg(data, limit)
    with file:
        # For an MP3 with no length tag, libsndfile guesses the length and stops reading there.
        guessed = file.format == "MP3" and not _has_length_tag(data)
        if guessed or file.frames >= _UNKNOWN_LENGTH:
            return _decode_with_ffmpeg(data, limit)
        return _decode_with_libsndfile(file, data, limit)


def _has_length_tag(mp3: bytes) -> bool:
    tag_size = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(mp3[6:10])))
    first_frame = tag_size if mp3.startswith(b"ID3") else 0
    return bool(re.search(rb"Xing|Info", mp3[first_frame : first_frame + 64]))


def _decode_with_libsndfile(file: Any, data: bytes, limit: float) -> Sound:
    check_rate(file.samplerate)
    # libsndfile sizes a NIST file by its bytes, whatever its header says.
    nist_length = _NIST_LENGTH.match(data[:1024])
    declared = (int(nist_length[1]) if nist_length else file.frames) / file.samplerate
    check_length(declared, limit)
    sound = _joined(list(_libsndfile_blocks(file)), file.samplerate)
    if sound.seconds < declared - (_LOSSY_SLACK_SECONDS if file.format in ("MP3", "OGG") else 0):
        raise cut_short(sound.seconds, declared)
    short_chunk = _SHORT_CHUNK.search(file.extra_info)
    if (short_chunk and int(short_chunk[1]) > int(short_chunk[2]) + 1) or _stated_size(file.format, data) > len(data):
        raise AudioFault("truncated_audio", "the file ends before its header says it does", sound.seconds)
    _check_last_ogg_page(data, sound)
    return sound


def _stated_size(container: str, data: bytes) -> int:
    """The size in the header of a 64-bit kind of WAV, which libsndfile quietly corrects."""
    field = {"RF64": data[20:28], "W64": data[16:24]}.get(container, b"")
    return int.from_bytes(field, "little", signed=True)


def _libsndfile_blocks(file: Any) -> Iterator[Samples]:
    try:
        while len(block := file.read(BLOCK, "float32", always_2d=True)):
            yield _to_16_bit(block)
    except soundfile.SoundFileError:
        return  # The caller sees that samples are missing.


def _check_last_ogg_page(data: bytes, sound: Sound) -> None:
    """Ogg states no length, but each page states its own."""
    if not data.startswith(b"OggS"):
        return
    page = data[data.rfind(b"OggS\0") :]
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise AudioFault("truncated_audio", "the Ogg stream ends in the middle of a page", sound.seconds)


class _Payload(io.BytesIO):
    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        """A damaged file can point outside itself. FFmpeg expects -1 for that, and PyAV would pass on an exception."""
        try:
            return super().seek(offset, whence)
        except (ValueError, OverflowError):
            return -1


def _decode_with_ffmpeg(data: bytes, limit: float) -> Sound:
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
        sound = _decode_stream(container, stream, declared, limit)
    if sound.seconds < declared - _LOSSY_SLACK_SECONDS:
        raise cut_short(sound.seconds, declared)
    _check_last_ogg_page(data, sound)
    return sound


def _declared_seconds(container: Any, stream: Any) -> float:
    if not container.format.name.startswith(_CONTAINERS_WITH_A_LENGTH):
        return 0.0
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return container.duration / 1e6 if container.duration and len(container.streams) == 1 else 0.0


def _decode_stream(container: Any, stream: Any, declared: float, limit: float) -> Sound:
    to_float = av.AudioResampler(format="flt")
    blocks: list[Samples] = []
    rate = frames = 0
    setups = set()
    try:
        for encoded in _frames(container, stream):
            setups.add((encoded.sample_rate, encoded.layout.name, encoded.format.name))
            if len(setups) > 1:
                raise AudioFault("decode_error", "the sample rate or the channels change part of the way through")
            for frame in to_float.resample(encoded):
                check_rate(rate := frame.sample_rate)
                blocks.append(_to_16_bit(frame.to_ndarray().reshape(frame.samples, -1)))
                frames += frame.samples
                check_length(frames / rate, limit)
    except av.FFmpegError as error:
        if frames and frames / rate < declared - _LOSSY_SLACK_SECONDS:
            raise cut_short(frames / rate, declared) from error
        raise AudioFault("decode_error", "the stream is damaged part of the way through") from error
    if not blocks:
        raise AudioFault("decode_error", "the stream gave no samples")
    return _joined(blocks, rate)


def _frames(container: Any, stream: Any) -> Iterator[Any]:
    for packet in container.demux(stream):
        if _PYAV >= 19 and container.format.name.startswith("mov"):
            _keep_end_padding(packet)
        yield from packet.decode()


def _keep_end_padding(packet: Any) -> None:
    """Only newer FFmpeg trims the last frame of an M4A. A clip's hash names it in reviews, and must not change."""
    if packet.has_sidedata("skip_samples"):
        skips = packet.get_sidedata("skip_samples")
        skips.update(bytes(skips)[:4].ljust(skips.data_size, b"\0"))
        packet.set_sidedata(skips)


def _to_16_bit(block: NDArray[Any]) -> Samples:
    if not (np.abs(block) < _FAR_BEYOND_FULL_SCALE).all():
        raise AudioFault("decode_error", "some samples are not numbers, or are far beyond full scale")
    return quantize(np.clip(block, -1, 1) * np.float32(32768))


def _joined(blocks: list[Samples], rate: int) -> Sound:
    frames = np.concatenate(blocks) if blocks else np.empty((0, 1), np.int16)
    return Sound(downmix(frames), rate, frames.shape[1])
