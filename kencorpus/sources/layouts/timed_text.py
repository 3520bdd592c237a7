"""Parsers for transcripts with times: NIST's STM, Praat's TextGrid and ELAN."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from kencorpus.audio.conversion import shape_of
from kencorpus.errors import InputError
from kencorpus.ledgers.schema import SPAN_SLACK_SECONDS
from kencorpus.sources.listing import TextFile, Utterance
from kencorpus.sources.paths import id_of

_DEEPEST_TIER = 50

# Without these, a TextGrid in the long format is one in the short format.
_TEXTGRID_COMMENTS = re.compile(
    r"^(?:(?:item|intervals|points) ?\[\d*\] ?:?\n|tiers\? "
    r"|(?:xmin|xmax|class|name|text|mark|number|time|(?:intervals: ?|points: ?)?size) ?= ?)",
    re.MULTILINE,
)
_TEXTGRID_TIER_SIZE = re.compile(r'"IntervalTier"\n(?:.*\n){3}(\d+)')
_EXPONENT = re.compile(r"^-?\d[\d.]*e[-+]\d+$", re.MULTILINE)
# Praat's backslash codes for accents and for the special letters of African orthographies.
_TRIGRAPH = re.compile(r"\\..")
_ACCENTS = {"`": "\u0300", "'": "\u0301", "^": "\u0302", "~": "\u0303", '"': "\u0308"}
_TRIGRAPHS = {
    **{rf"\{letter}{sign}": letter + mark for letter in "aeiounAEIOUN" for sign, mark in _ACCENTS.items()},
    **{rf"\{sign}^": mark for sign, mark in {**_ACCENTS, "-": "\u0304", ":": "\u0308", "v": "\u030c"}.items()},
    r"\ng": "ŋ",
    r"\nj": "ɲ",
    r"\ef": "ɛ",
    r"\ct": "ɔ",
    r"\sw": "ə",
    r"\i-": "ɨ",
    r"\u-": "ʉ",
    r"\'a": "'",
}

_STM_TIME = r"\d+(?:[.,]\d*)?|\.\d+"
_STM_LINE = re.compile(rf"(\S+)\s+(\S+)\s+(\S+)\s+({_STM_TIME})\s+({_STM_TIME})(?:\s+(.*))?")
_DECLARED_LABEL = re.compile(r';;\s*LABEL\s+"([^"]+)"')
_FIRST_IN_BRACKETS = re.compile(r"<([^<>\s]*)>\s*")
_USUAL_STM_LABELS = ("", "o", "na", "m", "f")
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


def stm_utterances(file: TextFile) -> Iterator[Utterance]:
    segments, malformed = parse_stm(file.lines)
    for utterance in map(_stm_utterance, segments):
        # Each side of a call may have a file of its own.
        side = f"{id_of(str(utterance.recording))}-{utterance.channel}"
        yield utterance._replace(recording=side, channel=None) if side in file.recordings else utterance
    for number in malformed:
        yield Utterance(number).malformed("it must have a recording, a channel, a speaker, two times and text")


def textgrid_utterances(file: TextFile) -> list[Utterance]:
    from praatio.utilities.errors import PraatioException
    from praatio.utilities.textgrid_io import parseTextgridStr

    # praatio drops the minus signs of the long format, so it is given the short one, with no exponents.
    text = _TEXTGRID_COMMENTS.sub("", "".join(f"{line.strip()}\n" for line in file.lines if line.strip()))
    text = _EXPONENT.sub(lambda found: f"{float(found[0]):f}", text)
    damaged = InputError(
        f"{file.path} is cut short or is not a TextGrid. Save it from Praat as a text file, "
        "or move it out of the source."
    )
    try:
        grid = parseTextgridStr('"ooTextFile short"\n"TextGrid"\n\n' + text.split("\n", 2)[2], True)
        intervals = [
            (number, label, float(start), float(end), tier["name"])
            for tier in grid["tiers"]
            if tier["class"] == "IntervalTier"
            for number, (start, end, label) in enumerate(tier["entries"], 1)
        ]
    except (PraatioException, ValueError, LookupError, AttributeError) as error:
        raise damaged from error
    # praatio gives no error for a file that is cut short.
    if len(intervals) < sum(map(int, _TEXTGRID_TIER_SIZE.findall(text))):
        raise damaged
    zero = _start_of_audio(file, grid["xmin"], grid["xmax"])
    return [
        _in_unicode(Utterance(number, label, start=start - zero, end=end - zero, tier=tier))
        for number, label, start, end, tier in intervals
        if label
    ]


def elan_utterances(file: TextFile) -> list[Utterance]:
    try:
        return list(_elan_annotations(ElementTree.fromstring("\n".join(file.lines).strip()), file))
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise InputError(
            f"{file.path} is cut short or damaged ({error}). Save it again from ELAN, or move it out of the source."
        ) from error


def _start_of_audio(file: TextFile, first: float, last: float) -> float:
    """The TextGrid's time at which its audio file starts. Praat can keep the times of a part that it cuts out."""
    if abs(first) <= SPAN_SLACK_SECONDS or not file.audio or not (length := shape_of(file.audio).seconds):
        return 0.0
    if abs(last - first - length) <= SPAN_SLACK_SECONDS:
        return first
    if abs(last - length) <= SPAN_SLACK_SECONDS:
        return 0.0
    raise InputError(
        f"{file.path} runs from {first:g} to {last:g} s and its audio lasts {length:.2f} s, so it is not clear where "
        "its intervals are in the audio. In Praat, shift its times so that it starts at 0, where the audio starts. "
        "Or move it out of the source."
    )


def _in_unicode(interval: Utterance) -> Utterance:
    text = str(interval.text)
    codes = _TRIGRAPH.findall(text)
    if unknown := [code for code in codes if code not in _TRIGRAPHS]:
        return interval.malformed(f"it has Praat's backslash code {unknown[0]}; use Praat's 'Convert to Unicode'")
    if codes:
        text = unicodedata.normalize("NFC", _TRIGRAPH.sub(lambda found: _TRIGRAPHS[found[0]], text))
    return interval._replace(text=text)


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
        return utterance.malformed("it has several wordings in braces; keep only the one that was spoken")
    return utterance


def _elan_annotations(document: Element, file: TextFile) -> Iterator[Utterance]:
    if any(header.get("TIME_UNITS", "milliseconds") != "milliseconds" for header in document.iterfind("HEADER")):
        raise ValueError("its times are video frames")
    recording, origin = _elan_media(document, file)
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
            yield utterance if is_timed else utterance.malformed("the annotation has no start or end time")


def _elan_media(document: Element, file: TextFile) -> tuple[str | None, float]:
    """The name of a linked recording, and the millisecond of it at which the annotations begin.

    Each link has its own origin. One whose file is here is preferred, and then audio to video.
    """
    links = []
    for media in document.iterfind("HEADER/MEDIA_DESCRIPTOR"):
        address = media.get("RELATIVE_MEDIA_URL") or media.get("MEDIA_URL", "")
        name = unquote(address).replace("\\", "/").rpartition("/")[2]
        rank = (name not in file.recordings, not media.get("MIME_TYPE", "").startswith("audio"))
        links.append((rank, name or None, float(media.get("TIME_ORIGIN", 0))))
    return min(links, key=lambda link: link[0])[1:] if links else (None, 0.0)


def _timed_parent(annotation: Element, annotations: dict[str, Element]) -> Element:
    """The annotation from which this one takes its times. A dependent tier has no times of its own."""
    for _ in range(_DEEPEST_TIER):
        if annotation.tag == "ALIGNABLE_ANNOTATION":
            return annotation
        annotation = annotations[annotation.attrib["ANNOTATION_REF"]]
    raise ValueError("its annotations refer to each other in a circle")
