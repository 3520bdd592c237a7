"""Parsers for transcripts with times: NIST's STM, SRT and WebVTT subtitles, Praat's TextGrid and ELAN."""

import html
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from kencorpus.errors import InputError
from kencorpus.sources.listing import Utterance

_DEEPEST_TIER = 50

_TEXTGRID_TIER_SIZE = re.compile(r'"IntervalTier"\n(?:.*\n){3}\D*(\d+)')
_EXPONENT = re.compile(r"^((?:xm(?:in|ax) ?= ?)?)(\d[\d.]*e-\d+)$", re.MULTILINE)

# A line with an arrow, or one that has two times and has lost it.
_CUE_TIMING = re.compile(r"-->|^\d+:\d\d[\d:,.]+\W+\d+:\d\d:\d\d[,.]\d+$")
# Only these tags are styles. A marker such as <unk> is left for the label policy.
_STYLE = re.compile(r"</?(?:[biuscv]|lang|ruby|rt|font|span)(?:[.\s][^<>]*)?>|\{\\[^{}]*\}|\{/?[biu]\}", re.IGNORECASE)
_BREAK = re.compile(r"<br\s*/?>|\\N")
_WORD_TIME = re.compile(r"<\d[\d:.]+>")
_VOICE = re.compile(r"<v(?:\.[^\s<>]+)?\s+([^<>]+)>")
_NOT_A_CUE = ("NOTE", "STYLE", "REGION")

_STM_TIME = r"\d+(?:[.,]\d*)?|\.\d+"
_STM_LINE = re.compile(rf"(\S+)\s+(\S+)\s+(\S+)\s+({_STM_TIME})\s+({_STM_TIME})(?:\s+(.*))?")
_DECLARED_LABEL = re.compile(r';;\s*LABEL\s+"([^"]+)"')
_FIRST_IN_BRACKETS = re.compile(r"<([^<>\s]*)>\s*")
_USUAL_STM_LABELS = ("", "o", "na")
_STM_GAPS = ("inter_segment_gap", "excluded_region")
_ALTERNATIVES = re.compile(r"\{[^{}/]*/[^{}]*\}")
OPTIONAL_WORD = re.compile(r"(?<!\S)\(([^()\s]+)\)(?!\S)")
PRONUNCIATION = re.compile(r"(?<=\w)\(\d\)")


class Segment(NamedTuple):
    """An STM line: `recording channel speaker start end <labels> text`. `{ a / b }` and `(uh)` stay in `text`."""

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
        return self.speaker.lower() in _STM_GAPS or self.text.lower() == "ignore_time_segment_in_scoring"


def parse_stm(lines: list[str]) -> tuple[list[Segment], list[int]]:
    """The segments, and the numbers of the lines that are neither a segment, a comment nor blank.

    >>> parse_stm([";; a comment", "news 1 amina 0.5 2 <o,f0,female> habari", "news 1"])
    ([Segment(line=2, recording='news', channel='1', speaker='amina', start=0.5, end=2.0, \
labels=('o', 'f0', 'female'), text='habari')], [3])
    """
    known_labels = {*_USUAL_STM_LABELS, *(found[1].lower() for found in map(_DECLARED_LABEL.match, lines) if found)}
    segments = []
    malformed = []
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith(";;"):
            continue
        if found := _STM_LINE.fullmatch(line):
            start, end = (float(time.replace(",", ".")) for time in found.group(4, 5))
            labels, text = _without_labels(found[6] or "", known_labels)
            segments.append(Segment(number, found[1], found[2], found[3], start, end, labels, text))
        else:
            malformed.append(number)
    return segments, malformed


def stm_utterances(path: Path, lines: list[str]) -> Iterator[Utterance]:
    segments, malformed = parse_stm(lines)
    yield from map(_stm_utterance, segments)
    for number in malformed:
        yield Utterance(number).malformed("it is not a recording, a channel, a speaker, two times and words")


def srt_utterances(path: Path, lines: list[str]) -> Iterator[Utterance]:
    from webvtt import srt

    def captions(cue: list[str], is_last: bool) -> Any:
        if not is_last and cue[-1].isdigit():
            cue = cue[:-1]
        return srt.parse(["1", *cue, ""])

    return _cue_utterances(path, lines, captions)


def vtt_utterances(path: Path, lines: list[str]) -> Iterator[Utterance]:
    from webvtt import vtt

    def captions(cue: list[str], is_last: bool) -> Any:
        # The line above a cue's times is its name. Other text after a blank line continues the previous cue.
        if not is_last and len(cue) > 2 and (not cue[-2] or cue[-1].isdigit()):
            cue = cue[:-1]
        blocks = re.split(r"\n{2,}", "\n".join(cue))
        spoken = "\n".join(block for block in blocks if block and block.split()[0] not in _NOT_A_CUE)
        timing, *payload = spoken.split("\n")
        return vtt.parse(["WEBVTT", "", timing.replace(",", "."), *payload]).captions

    return _cue_utterances(path, lines, captions)


def textgrid_utterances(path: Path, lines: list[str]) -> Iterator[Utterance]:
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    # praatio needs exactly one blank line, after the second line, and numbers without exponents.
    lines = [line.strip() for line in lines if line.strip()]
    text = "\n".join([*lines[:2], "", *lines[2:], ""])
    text = _EXPONENT.sub(lambda found: f"{found[1]}{float(found[2]):f}", text)
    damaged = InputError(f"{path} is cut short or is no TextGrid. Save it from Praat as a text file, or move it away.")
    try:
        tiers = [tier for tier in parseTextgridStr(text, True)["tiers"] if tier["class"] == "IntervalTier"]
        intervals = [
            Utterance(number, label, start=float(start), end=float(end), tier=tier["name"])
            for tier in tiers
            for number, (start, end, label) in enumerate(tier["entries"], 1)
        ]
    except (PraatioException, ValueError, LookupError, AttributeError) as error:
        raise damaged from error
    # praatio gives no error for a file that is cut short.
    if len(intervals) < sum(map(int, _TEXTGRID_TIER_SIZE.findall(text))):
        raise damaged
    return (interval for interval in intervals if interval.text)


def elan_utterances(path: Path, lines: list[str]) -> list[Utterance]:
    try:
        return list(_elan_annotations(ElementTree.fromstring("\n".join(lines).strip())))
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise InputError(f"{path} is cut short or damaged ({error}). Save it from ELAN, or move it away.") from error


def _without_labels(text: str, known: set[str]) -> tuple[tuple[str, ...], str]:
    """The labels are optional, and a transcript may itself start with a marker such as `<unk>`."""
    found = _FIRST_IN_BRACKETS.match(text)
    if found and ("," in found[1] or found[1].lower() in known):
        return tuple(found[1].lower().split(",")), text[found.end() :]
    return (), text


def _stm_utterance(segment: Segment) -> Utterance:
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


def _cue_utterances(path: Path, lines: list[str], captions: Callable[[list[str], bool], Any]) -> Iterator[Utterance]:
    """Parse cues one at a time, so that a bad cue becomes a malformed row and is not skipped."""
    from webvtt.errors import MalformedCaptionError, MalformedFileError

    numbers, lines = _single_spaced(lines)
    starts = [index for index, line in enumerate(lines) if _CUE_TIMING.search(line)]
    if not starts and any(lines[1:]) and not "".join(lines).startswith("WEBVTT"):
        raise InputError(f"{path} has no times such as 00:00:01,000 --> 00:00:02,500. Mend it, or move it away.")
    # Automatic captions time each word, and roll: each cue starts with the last line of the previous one.
    rolls = any("><c>" in line and _WORD_TIME.search(line) for line in lines)
    shown = None
    for start, end in pairwise([*starts, len(lines)]):
        cue = lines[start:end]
        try:
            (caption,) = captions(cue, end == len(lines))
        except (MalformedCaptionError, MalformedFileError, ValueError):
            yield Utterance(numbers[start]).malformed("its times are not written as 00:00:01.000 --> 00:00:02.500")
            continue
        said = list(filter(None, map(_without_styles, caption.lines)))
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
    """The lines and their numbers, without the blank line that converting line ends can add after each."""
    lines = [line.strip() for line in lines]
    is_doubled = not any(first and second for first, second in pairwise(lines))
    kept = [index for index in range(len(lines)) if not (is_doubled and index and lines[index - 1])]
    return [index + 1 for index in kept], [lines[index] for index in kept]


def _without_styles(line: str) -> str:
    text = _WORD_TIME.sub("", _STYLE.sub("", _BREAK.sub(" ", line)))
    return " ".join(html.unescape(text).split())


def _elan_annotations(document: Element) -> Iterator[Utterance]:
    recording, origin = _elan_media(document)
    times = {
        slot.attrib["TIME_SLOT_ID"]: (origin + float(slot.attrib["TIME_VALUE"])) / 1000
        for slot in document.iterfind("TIME_ORDER/TIME_SLOT[@TIME_VALUE]")
    }
    annotations = {each.attrib["ANNOTATION_ID"]: each for each in document.iterfind("TIER/ANNOTATION/*")}
    for tier in document.iterfind("TIER"):
        # The words into which a tier divides one utterance have no times of their own.
        words = defaultdict(list)
        for annotation in tier.iterfind("ANNOTATION/*"):
            words[_timed_parent(annotation, annotations)].append(annotation.findtext("ANNOTATION_VALUE", ""))
        for number, (timed, parts) in enumerate(words.items(), 1):
            utterance = Utterance(
                number,
                " ".join(parts).strip(),
                recording=recording,
                start=times.get(timed.attrib["TIME_SLOT_REF1"]),
                end=times.get(timed.attrib["TIME_SLOT_REF2"]),
                speaker=tier.get("PARTICIPANT", "").strip() or None,
                tier=tier.attrib["TIER_ID"],
            )
            is_timed = utterance.start is not None and utterance.end is not None
            yield utterance if is_timed else utterance.malformed("the annotation is not aligned in time")


def _elan_media(document: Element) -> tuple[str | None, float]:
    """The name of the linked audio, or else video, and the millisecond of it at which the annotations begin."""
    linked = document.findall("HEADER/MEDIA_DESCRIPTOR")
    if not linked:
        return None, 0.0
    media = min(linked, key=lambda each: not each.get("MIME_TYPE", "").startswith("audio"))
    address = media.get("RELATIVE_MEDIA_URL") or media.get("MEDIA_URL", "")
    return unquote(address).replace("\\", "/").rpartition("/")[2] or None, float(media.get("TIME_ORIGIN", 0))


def _timed_parent(annotation: Element, annotations: dict[str, Element]) -> Element:
    """The annotation from which this one takes its times. A dependent tier has no times of its own."""
    for _ in range(_DEEPEST_TIER):
        if annotation.tag == "ALIGNABLE_ANNOTATION":
            return annotation
        annotation = annotations[annotation.attrib["ANNOTATION_REF"]]
    raise ValueError("its annotations refer to each other in a circle")
