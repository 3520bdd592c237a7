"""Parsers for SRT and WebVTT subtitles, with the captions that repeat their words from cue to cue."""

import html
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from kencorpus.errors import InputError
from kencorpus.sources.listing import LINE_BREAK, TextFile, Utterance

# A line with an arrow, or a line with two times whose arrow is missing.
_CUE_TIMING = re.compile(r"-->|^\d+:\d\d[\d:,.]+\W+\d+:\d\d:\d\d[,.]\d+$")
# Only these tags are styles. A marker such as <unk> is left for the label policy.
_STYLE = re.compile(r"</?(?:[biuscv]|lang|ruby|rt|font|span)(?:[.\s][^<>]*)?>|\{\\[^{}]*\}|\{/?[biu]\}", re.IGNORECASE)
_BREAK = re.compile(r"<br\s*/?>|\\[Nn]")
# A ruby text shows how the word before it is read.
_RUBY_TEXT = re.compile(r"<rt>[^<>]*")
_WORD_TIME = re.compile(r"<\d[\d:.]+>")
_VOICE = re.compile(r"<v(?:\.[^\s<>]+)?\s+([^<>]+)>")
_NOT_A_CUE = ("NOTE", "STYLE", "REGION", "WEBVTT")
_MAPPED_TIME = re.compile(r"(LOCAL|MPEGTS):([\d:.]+)")
_LANGUAGE = re.compile(r"^Language: *([a-z]{2,3})\b", re.MULTILINE)
_SHORTEST_CUE_SECONDS = 0.025


class _Cue(NamedTuple):
    utterance: Utterance
    lines: list[str]  # without styles
    written: str = ""


def srt_utterances(file: TextFile) -> list[Utterance]:
    from webvtt import srt

    def captions(cue: list[str], is_last: bool) -> Any:
        if not is_last and cue[-1].isdigit():
            cue = cue[:-1]
        return srt.parse(["1", *_with_a_line(list(filter(None, cue))), ""])

    return _utterances(list(_cues(file, captions)))


def vtt_utterances(file: TextFile) -> list[Utterance]:
    from webvtt import vtt

    def captions(cue: list[str], is_last: bool) -> Any:
        # The line above a cue's times is its name. Other text after a blank line continues the previous cue.
        if not is_last and len(cue) > 2 and (not cue[-2] or cue[-1].isdigit()):
            cue = cue[:-1]
        blocks = re.split(r"\n{2,}", "\n".join(cue))
        spoken = "\n".join(block for block in blocks if block and block.split()[0] not in _NOT_A_CUE)
        timing, *payload = _with_a_line(spoken.split("\n"))
        return vtt.parse(["WEBVTT", "", timing.replace(",", "."), *payload]).captions

    _refuse_mapped_times(file)
    return _utterances(list(_cues(file, captions)))


def _refuse_mapped_times(file: TextFile) -> None:
    """A stream's subtitles map their times to its clock, which an audio file lacks. One map from 0 changes nothing."""
    maps = {frozenset(_MAPPED_TIME.findall(line)) for line in file.lines if line.startswith("X-TIMESTAMP-MAP")}
    if len(maps) > 1 or any(dict(each).get("LOCAL", "").strip("0:.") for each in maps):
        raise InputError(
            f"{file.path} moves its times with X-TIMESTAMP-MAP, so it is not clear where its cues are in the audio. "
            "Change the times so that 0 is the start of the audio and delete those lines, "
            "or move the file out of the source."
        )


def _with_a_line(cue: list[str]) -> list[str]:
    """The parser takes a cue with no text for a malformed one."""
    return cue if len(cue) > 1 else [*cue, "<i></i>"]


def _cues(file: TextFile, captions: Callable[[list[str], bool], Any]) -> Iterator[_Cue]:
    """Parse cues one at a time, so that a bad cue becomes a malformed row and is not skipped."""
    from webvtt.errors import MalformedCaptionError, MalformedFileError

    numbers, lines = _single_spaced(file.lines)
    starts = [index for index, line in enumerate(lines) if _CUE_TIMING.search(line)]
    if not starts and any(lines[1:]) and not "".join(lines).startswith("WEBVTT"):
        raise InputError(
            f"{file.path} has no times such as 00:00:01,000 --> 00:00:02,500. Fix it, or move it out of the source."
        )
    language = _LANGUAGE.search("\n".join(lines[: min(starts, default=0)]))
    for start, end in pairwise([*starts, len(lines)]):
        utterance = Utterance(numbers[start], language=language and language[1])
        try:
            (caption,) = captions(lines[start:end], end == len(lines))
        except (MalformedCaptionError, MalformedFileError, ValueError):
            yield _Cue(utterance.malformed("its times are not written as 00:00:01.000 --> 00:00:02.500"), [])
            continue
        voices = {html.unescape(name).strip() for name in _VOICE.findall(caption.raw_text)}
        utterance = utterance._replace(
            start=caption.start_time.in_milliseconds() / 1000,
            end=caption.end_time.in_milliseconds() / 1000,
            speaker=voices.pop() if len(voices) == 1 else None,
        )
        said = [_without_styles(part) for line in caption.lines for part in _BREAK.split(line)]
        yield _Cue(utterance, list(filter(None, said)), caption.raw_text)


def _utterances(cues: list[_Cue]) -> list[Utterance]:
    pairs = list(pairwise(cue for cue in cues if cue.lines))
    if _are_rolling(pairs):
        cues = list(_without_rolled_lines(cues))
    elif sum(_shows_again(*pair) for pair in pairs) > max(1, len(pairs) / 2):
        cues = _with_repeats_joined(cues)
    return [cue.utterance._replace(text=LINE_BREAK.join(cue.lines) or None) for cue in cues]


def _are_rolling(pairs: list[tuple[_Cue, _Cue]]) -> bool:
    """Automatic and live captions roll: a cue begins with the last lines of the one before.

    YouTube also shows each finished line alone for 10 ms. That remains when its word times are lost in converting.
    """
    repeating = [(cue, count) for earlier, cue in pairs if (count := _rolled_lines(earlier.lines, cue.lines))]
    has_word_times = any("><c>" in cue.written for pair in pairs for cue in pair)
    if has_word_times or any(_seconds(cue) < _SHORTEST_CUE_SECONDS for cue, _ in repeating):
        return True
    return sum(count < len(cue.lines) for cue, count in repeating) > len(pairs) / 3


def _rolled_lines(earlier: list[str], lines: list[str]) -> int:
    return next((count for count in range(len(lines), 0, -1) if earlier[-count:] == lines[:count]), 0)


def _seconds(cue: _Cue) -> float:
    return (cue.utterance.end or 0) - (cue.utterance.start or 0)


def _without_rolled_lines(cues: list[_Cue]) -> Iterator[_Cue]:
    shown: list[str] = []
    for cue in cues:
        new = cue.lines[_rolled_lines(shown, cue.lines) :]
        if new or cue.utterance.fault:
            yield cue._replace(lines=new)
        shown = cue.lines


def _shows_again(earlier: _Cue, cue: _Cue) -> bool:
    """Whether a cue follows at once with the same words, to highlight another of them or to add one."""
    gap = (cue.utterance.start or 0) - (earlier.utterance.end or 0)
    words = f"{' '.join(cue.lines)} "
    repeats = bool(earlier.lines) and words.startswith(f"{' '.join(earlier.lines)} ")
    return repeats and cue.written != earlier.written and abs(gap) < _SHORTEST_CUE_SECONDS


def _with_repeats_joined(cues: list[_Cue]) -> list[_Cue]:
    joined: list[_Cue] = []
    for cue in cues:
        if joined and _shows_again(joined[-1], cue):
            cue = cue._replace(utterance=joined.pop().utterance._replace(end=cue.utterance.end))
        joined.append(cue)
    return joined


def _single_spaced(lines: list[str]) -> tuple[list[int], list[str]]:
    """The lines and their numbers, without the blank line that converting line ends can add after each."""
    lines = [line.strip() for line in lines]
    is_doubled = not any(first and second for first, second in pairwise(lines))
    kept = [index for index in range(len(lines)) if not (is_doubled and index and lines[index - 1])]
    return [index + 1 for index in kept], [lines[index] for index in kept]


def _without_styles(line: str) -> str:
    text = _WORD_TIME.sub("", _STYLE.sub("", _RUBY_TEXT.sub("", _VOICE.sub(" ", line)))).replace("\\h", " ")
    return " ".join(html.unescape(text).split())
