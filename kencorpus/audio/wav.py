"""WAV headers. Decoders trust them, so a cut file or an unfinished header would pass unnoticed."""

import re
import struct
from dataclasses import dataclass
from enum import Enum, auto

from kencorpus.audio.sound import AudioFault, check_rate

PCM, FLOAT = 1, 3
MPEG = (0x50, 0x55)
_EXTENSIBLE = 0xFFFE
_MAX_CHUNKS = 1000
_MAX_CHANNELS = 64
# Programs that write to a pipe cannot go back to fill in the size, and leave a value near 2 or 4 GB.
_SMALLEST_PLACEHOLDER = 0x7FFF0000
_LONGEST_PADDING = 512
_CHUNK_NAME = re.compile(rb"[A-Za-z_][ -~]{3}")
_NOT_ZERO = re.compile(rb"[^\x00]")


class Ending(Enum):
    AS_STATED = auto()
    CUT = auto()  # the file stops before the stated end
    UNFINISHED = auto()  # the recorder never wrote the sizes, so the samples run to the file's end
    TAIL = auto()  # both sizes agree, and more follows: usually a longer, earlier take that this one was written over


@dataclass(frozen=True)
class WavLayout:
    encoding: int
    channels: int
    rate: int
    bits: int
    bytes_per_second: int
    frame_bytes: int  # as the header states it
    start: int
    size: int  # bytes of samples to read
    declared_size: int
    ending: Ending

    @property
    def is_16_bit(self) -> bool:
        return self.encoding == PCM and self.bits == 16

    @property
    def is_from_a_field_recorder(self) -> bool:
        """24-bit or 32-bit float samples, with no padding between them."""
        is_packed = 8 * self.frame_bytes == self.channels * self.bits
        return is_packed and (self.encoding, self.bits) in ((PCM, 24), (FLOAT, 32))


def is_wav(data: memoryview) -> bool:
    return bytes(data[:4]) + bytes(data[8:12]) == b"RIFFWAVE"


def read_layout(data: memoryview) -> WavLayout:
    """Find the samples. No size in the header is used before it is checked against the bytes present."""
    position, sample_format = 12, None
    for _ in range(_MAX_CHUNKS):
        if position + 8 > len(data):
            raise AudioFault("truncated_audio", "the WAV file ends before its samples begin")
        name, size = struct.unpack_from("<4sI", data, position)
        position += 8
        if name == b"data" and sample_format:
            ending = _ending(data, position, size)
            present = len(data) - position
            readable = present if ending is Ending.UNFINISHED else min(size, present)
            return WavLayout(*sample_format, position, readable, size, ending)
        if name == b"data" or not _CHUNK_NAME.match(name):
            break
        if name == b"fmt " and position + size <= len(data):
            sample_format = _read_format(data[position : position + size])
        position += size
        # Odd chunks are padded with a zero, except by writers that forget to.
        position += size % 2 and bytes(data[position : position + 1]) == b"\0"
    raise AudioFault("decode_error", "the WAV header is damaged")


def _read_format(chunk: memoryview) -> tuple[int, int, int, int, int, int]:
    if len(chunk) < 16:
        raise AudioFault("decode_error", "the WAV header is damaged")
    encoding, channels, rate, bytes_per_second, frame_bytes, bits = struct.unpack_from("<HHIIHH", chunk)
    if encoding == _EXTENSIBLE and len(chunk) >= 26:
        (encoding,) = struct.unpack_from("<H", chunk, 24)
    if encoding in (PCM, FLOAT):
        bytes_per_second = rate * channels * ((bits + 7) // 8)
    check_rate(rate)
    if not 0 < channels <= _MAX_CHANNELS or not (bytes_per_second or encoding in MPEG):
        raise AudioFault("decode_error", f"the WAV header gives {channels} channels of {bits} bits")
    return encoding, channels, rate, bits, bytes_per_second, frame_bytes


def _ending(data: memoryview, start: int, declared: int) -> Ending:
    end = start + declared
    if end > len(data):
        counts_the_header_too = declared in (len(data), len(data) - 8)
        if declared >= _SMALLEST_PLACEHOLDER or counts_the_header_too:
            return Ending.UNFINISHED
        return Ending.CUT if end > len(data) + 1 else Ending.AS_STATED
    rest = data[end:]
    riff_end = _riff_end(data)
    if not rest or _is_metadata(rest) or (declared % 2 and _is_metadata(rest[1:])):
        return Ending.TAIL if riff_end > end + 8 and _may_be_samples(data[riff_end:]) else Ending.AS_STATED
    if not declared:
        return Ending.UNFINISHED
    if not _may_be_samples(rest):
        return Ending.AS_STATED
    # Writers differ on how much of the header the RIFF size counts.
    return Ending.TAIL if declared <= riff_end <= end + 8 else Ending.UNFINISHED


def _may_be_samples(rest: memoryview) -> bool:
    return len(rest) > _LONGEST_PADDING and bool(_NOT_ZERO.search(rest)) and not _is_metadata(rest)


def _riff_end(data: memoryview) -> int:
    return 8 + int.from_bytes(data[4:8], "little")


def joined_files(data: memoryview) -> list[memoryview]:
    """The WAV files that were joined end to end in `data`, which is nearly always one."""
    files = []
    while is_wav(data[_riff_end(data) :]):
        files.append(data[: _riff_end(data)])
        data = data[_riff_end(data) :]
    return [*files, data]


def _is_metadata(rest: memoryview) -> bool:
    if bytes(rest[:8]).startswith((b"ID3", b"TAG", b"APETAGEX")):
        return True
    return len(rest) >= 8 and bool(_CHUNK_NAME.match(rest)) and struct.unpack_from("<I", rest, 4)[0] <= len(rest) - 7


def with_true_sizes(data: memoryview, layout: WavLayout) -> memoryview:
    """The file up to the end of the samples to read, with a header that says so."""
    repaired = bytearray(data[: layout.start + layout.size])
    struct.pack_into("<I", repaired, 4, len(repaired) - 8)
    struct.pack_into("<I", repaired, layout.start - 4, layout.size)
    return memoryview(repaired)


def header(size: int, rate: int, *, channels: int = 1, encoding: int = PCM, bits: int = 16) -> bytes:
    """The usual 44 bytes before `size` bytes of samples."""
    frame = channels * bits // 8
    fields = (b"fmt ", 16, encoding, channels, rate, rate * frame, frame, bits, b"data", size)
    return struct.pack("<4sI4s4sIHHIIHH4sI", b"RIFF", 36 + size, b"WAVE", *fields)
