"""Finds where files were joined end to end, as by `cat`. A decoder would read the first alone, and say nothing."""

import re
from itertools import pairwise

# How each kind of file begins. Each is long enough not to occur by chance in a corpus of any size.
_BEGINNINGS = [
    re.compile(pattern, re.DOTALL)
    for pattern in (
        rb"fLaC[\0\x80]\0\0\x22",
        rb"\x1aE\xdf\xa3.{1,40}?(?:webm|matroska)",
        rb"\0\0\0.ftyp\w\w\w",
        rb"FORM....AIF[FC]",
        rb"NIST_1A\n",
        rb"caff\0\x01\0\0desc",
        rb"RF64....WAVEds64",
        rb"#!AMR(?:-WB)?\n",
    )
]
_OGG_PAGE = re.compile(b"OggS")
_OGG_STREAM = re.compile(rb"OggS\0\x02\0{8}")
_ID3 = rb"ID3[\x02-\x04]\0.[\0-\x7f]{4}[A-Z\0][A-Z0-9\0]{2}"
_MP3_FRAME = rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]"
_LENGTH_TAG = re.compile(rb"(?:Xing|Info)(....)(....)(....)", re.DOTALL)
_HAS_FRAMES_AND_BYTES = 3
_ANY_ID3 = re.compile(_ID3, re.DOTALL)
_PADDING_AND_FRAME = re.compile(rb"(?:TAG.{125})?\0*(%s)" % _MP3_FRAME, re.DOTALL)
_ID3_OR_END_TAG = re.compile(rb"%s|TAG.{125}(?=%s|ID3)" % (_ID3, _MP3_FRAME), re.DOTALL)
_MP3_WITH_A_TAG = re.compile(rb"%s|%s..\0{9,32}(?:Xing|Info)" % (_ID3, _MP3_FRAME), re.DOTALL)


def joined_files(data: memoryview) -> list[memoryview]:
    """The files that `data` is made of, which is nearly always one. WAV is left to its own reader."""
    starts = [0, *_later_starts(data), len(data)]
    return [data[start:end] for start, end in pairwise(starts)]


def _later_starts(data: memoryview) -> list[int]:
    if _OGG_PAGE.match(data):
        # The streams of one file, such as a video's, all begin on its first pages.
        begun = [match.start() for match in _OGG_STREAM.finditer(data)]
        return [start for earlier, start in pairwise(begun) if _OGG_PAGE.search(data, earlier + 4, start)]
    for beginning in _BEGINNINGS:
        if beginning.match(data):
            return [match.start() for match in beginning.finditer(data, 1)]
    starts = [0]
    while _is_mp3(data, starts[-1]) and (start := _next_mp3(data, starts[-1])):
        starts.append(start)
    return starts[1:]


def _past_id3(data: bytes | memoryview, start: int) -> int:
    while _ANY_ID3.match(data, start):
        size = data[start + 6 : start + 10]
        start += 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(size)))
    return start


def _is_mp3(data: memoryview, start: int) -> bool:
    return bool(_PADDING_AND_FRAME.match(data, _past_id3(data, start)))


def length_tag(mp3: bytes | memoryview, start: int = 0) -> re.Match[bytes] | None:
    """The flags and counts in the first frame of an MP3, if its encoder put them there."""
    first_frame = _past_id3(mp3, start)
    return _LENGTH_TAG.search(mp3, first_frame, first_frame + 76)


def _next_mp3(data: memoryview, start: int) -> int | None:
    first_frame = _past_id3(data, start)
    tag = length_tag(data, start)
    if tag and int.from_bytes(tag[1]) & _HAS_FRAMES_AND_BYTES == _HAS_FRAMES_AND_BYTES and any(tag[3]):
        end = first_frame + int.from_bytes(tag[3])
        if frame := _PADDING_AND_FRAME.match(data, end):
            return frame.start(1)
        found = _MP3_WITH_A_TAG.search(data, end)
    else:
        found = _ID3_OR_END_TAG.search(data, first_frame + 1)
        if found and found[0].startswith(b"TAG"):
            return found.end()
    return found.start() if found and _is_mp3(data, found.start()) else None
