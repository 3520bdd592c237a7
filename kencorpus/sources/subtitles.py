"""SRT and WebVTT subtitles. Styles are removed, and a voice tag gives the speaker."""

import html
import re
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from kencorpus.errors import InputError
from kencorpus.sources.utterances import Utterance

# A line with an arrow, or one that has two times and has lost it.
_TIMING = re.compile(r"-->|^\d+:\d\d[\d:,.]+\W+\d+:\d\d:\d\d[,.]\d+$")
# Only these are styles. A marker such as <unk> is for the label policy to judge.
_STYLE = re.compile(r"</?(?:[biuscv]|lang|ruby|rt|font|span)(?:[.\s][^<>]*)?>|\{\\[^{}]*\}|\{/?[biu]\}", re.IGNORECASE)
_BREAK = re.compile(r"<br\s*/?>|\\N")
_WORD_TIME = re.compile(r"<\d[\d:.]+>")
_VOICE = re.compile(r"<v(?:\.[^\s<>]+)?\s+([^<>]+)>")
_NOT_A_CUE = ("NOTE", "STYLE", "REGION")


def srt_utterances(path: Path, lines: list[str]) -> Iterator[Utterance]:
    from webvtt import srt

    def captions(cue: list[str], is_last: bool) -> Any:
        if not is_last and cue[-1].isdigit():
            cue = cue[:-1]
        return srt.parse(["1", *cue, ""])

    return _utterances(path, lines, captions)


def vtt_utterances(path: Path, lines: list[str]) -> Iterator[Utterance]:
    from webvtt import vtt

    def captions(cue: list[str], is_last: bool) -> Any:
        # Above a cue's times stands its name. Other text after a blank line goes on with the cue before.
        if not is_last and len(cue) > 2 and (not cue[-2] or cue[-1].isdigit()):
            cue = cue[:-1]
        blocks = re.split(r"\n{2,}", "\n".join(cue))
        spoken = "\n".join(block for block in blocks if block and block.split()[0] not in _NOT_A_CUE)
        timing, *payload = spoken.split("\n")
        return vtt.parse(["WEBVTT", "", timing.replace(",", "."), *payload]).captions

    return _utterances(path, lines, captions)


def _utterances(path: Path, lines: list[str], captions: Callable[[list[str], bool], Any]) -> Iterator[Utterance]:
    """Cues are parsed one at a time, so that a bad one is a row on record and is not passed over."""
    from webvtt.errors import MalformedCaptionError, MalformedFileError

    numbers, lines = _single_spaced(lines)
    starts = [index for index, line in enumerate(lines) if _TIMING.search(line)]
    if not starts and any(lines[1:]) and not "".join(lines).startswith("WEBVTT"):
        raise InputError(f"{path} has no times such as 00:00:01,000 --> 00:00:02,500. Mend it, or move it away.")
    # Automatic captions time each word, and roll: a cue opens with the line that closed the one before.
    rolls = any("><c>" in line and _WORD_TIME.search(line) for line in lines)
    shown = None
    for start, end in pairwise([*starts, len(lines)]):
        cue = lines[start:end]
        try:
            (caption,) = captions(cue, end == len(lines))
        except (MalformedCaptionError, MalformedFileError, ValueError):
            yield Utterance(numbers[start]).malformed("its times are not written as 00:00:01.000 --> 00:00:02.500")
            continue
        said = list(filter(None, map(_plain, caption.lines)))
        if rolls and said[:1] == [shown]:
            said = said[1:]
        if said or not rolls:
            shown = said[-1] if said else None
            voices = {html.unescape(name).strip() for name in _VOICE.findall(caption.raw_text)}
            yield Utterance(
                numbers[start],
                " ".join(said),
                start=caption.start_time.in_milliseconds() / 1000,
                end=caption.end_time.in_milliseconds() / 1000,
                speaker=voices.pop() if len(voices) == 1 else None,
            )


def _single_spaced(lines: list[str]) -> tuple[list[int], list[str]]:
    """The lines with their numbers, less the blank one that a change of line ends can put after each."""
    lines = [line.strip() for line in lines]
    is_doubled = not any(first and second for first, second in pairwise(lines))
    kept = [index for index in range(len(lines)) if not (is_doubled and index and lines[index - 1])]
    return [index + 1 for index in kept], [lines[index] for index in kept]


def _plain(line: str) -> str:
    text = _WORD_TIME.sub("", _STYLE.sub("", _BREAK.sub(" ", line)))
    return " ".join(html.unescape(text).split())
