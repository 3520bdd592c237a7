"""NIST's segment time marks: `recording channel speaker start end <labels> words`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kencorpus.sources.utterances import Utterance

_TIME = r"\d+(?:[.,]\d*)?|\.\d+"
_LINE = re.compile(rf"(\S+)\s+(\S+)\s+(\S+)\s+({_TIME})\s+({_TIME})(?:\s+(.*))?")
_DECLARED_LABEL = re.compile(r';;\s*LABEL\s+"([^"]+)"')
_FIRST_IN_BRACKETS = re.compile(r"<([^<>\s]*)>\s*")
_USUAL_LABELS = ("", "o", "na")
_GAPS = ("inter_segment_gap", "excluded_region")
_ALTERNATIVES = re.compile(r"\{[^{}/]*/[^{}]*\}")
OPTIONAL_WORD = re.compile(r"(?<!\S)\(([^()\s]+)\)(?!\S)")
PRONUNCIATION = re.compile(r"(?<=\w)\(\d\)")


class Segment(NamedTuple):
    """One line. Its `text` lacks the labels, and keeps `{ a / b }` and `(uh)` as they are written."""

    line: int
    recording: str
    channel: str
    speaker: str
    start: float
    end: float
    labels: tuple[str, ...]
    text: str

    @property
    def is_ignored(self) -> bool:
        """Whether the file says that this stretch holds nothing to score or train on."""
        return self.speaker.lower() in _GAPS or self.text.lower() == "ignore_time_segment_in_scoring"


def parse_stm(lines: list[str]) -> tuple[list[Segment], list[int]]:
    """The segments, and the numbers of the lines that are neither a segment, a comment nor blank.

    >>> parse_stm([";; a comment", "news 1 amina 0.5 2 <o,f0,female> habari", "news 1"])
    ([Segment(line=2, recording='news', channel='1', speaker='amina', start=0.5, end=2.0, \
labels=('o', 'f0', 'female'), text='habari')], [3])
    """
    known_labels = {*_USUAL_LABELS, *(found[1].lower() for found in map(_DECLARED_LABEL.match, lines) if found)}
    segments = []
    malformed = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith(";;"):
            continue
        if found := _LINE.fullmatch(line):
            start, end = (float(time.replace(",", ".")) for time in found.group(4, 5))
            labels, text = _without_labels(found[6] or "", known_labels)
            segments.append(Segment(number, found[1], found[2], found[3], start, end, labels, text))
        else:
            malformed.append(number)
    return segments, malformed


def _without_labels(text: str, known: set[str]) -> tuple[tuple[str, ...], str]:
    """The labels are optional, and a transcript may itself open with a marker such as `<unk>`."""
    found = _FIRST_IN_BRACKETS.match(text)
    if found and ("," in found[1] or found[1].lower() in known):
        return tuple(found[1].lower().split(",")), text[found.end() :]
    return (), text


def stm_utterances(path: Path, lines: list[str]) -> Iterator[Utterance]:
    segments, malformed = parse_stm(lines)
    yield from map(_utterance, segments)
    for number in malformed:
        yield Utterance(number).malformed("it is not a recording, a channel, a speaker, two times and words")


def _utterance(segment: Segment) -> Utterance:
    utterance = Utterance(
        segment.line,
        PRONUNCIATION.sub("", OPTIONAL_WORD.sub(r"\1", segment.text)),
        recording=segment.recording,
        channel=segment.channel,
        start=segment.start,
        end=segment.end,
        speaker=segment.speaker,
        gender=next((label for label in segment.labels if label in ("female", "male")), None),
    )
    if segment.is_ignored:
        return utterance._replace(speaker=None, fault="skipped_by_source", note="the STM file marks it to be ignored")
    if _ALTERNATIVES.search(segment.text):
        return utterance.malformed("it offers several wordings in braces; keep the one that was said")
    return utterance
