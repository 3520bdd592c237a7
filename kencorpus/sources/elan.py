"""ELAN's annotation files. A tier that depends on another takes its times from that one."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from kencorpus.errors import InputError
from kencorpus.sources.utterances import Utterance

_DEEPEST_TIER = 50


def elan_utterances(path: Path, lines: list[str]) -> list[Utterance]:
    try:
        return list(_utterances(ElementTree.fromstring("\n".join(lines).strip())))
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise InputError(f"{path} is cut short or damaged ({error}). Save it from ELAN, or move it away.") from error


def _utterances(document: Element) -> Iterator[Utterance]:
    recording, origin = _media(document)
    times = {
        slot.attrib["TIME_SLOT_ID"]: (origin + float(slot.attrib["TIME_VALUE"])) / 1000
        for slot in document.iterfind("TIME_ORDER/TIME_SLOT[@TIME_VALUE]")
    }
    annotations = {each.attrib["ANNOTATION_ID"]: each for each in document.iterfind("TIER/ANNOTATION/*")}
    for tier in document.iterfind("TIER"):
        # The words into which a tier divides one utterance have no times of their own.
        words = defaultdict(list)
        for annotation in tier.iterfind("ANNOTATION/*"):
            words[_timed(annotation, annotations)].append(annotation.findtext("ANNOTATION_VALUE", ""))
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


def _media(document: Element) -> tuple[str | None, float]:
    """The name of the linked audio, or else video, and the millisecond of it at which the annotations begin."""
    linked = document.findall("HEADER/MEDIA_DESCRIPTOR")
    if not linked:
        return None, 0.0
    media = min(linked, key=lambda each: not each.get("MIME_TYPE", "").startswith("audio"))
    address = media.get("RELATIVE_MEDIA_URL") or media.get("MEDIA_URL", "")
    return unquote(address).replace("\\", "/").rpartition("/")[2] or None, float(media.get("TIME_ORIGIN", 0))


def _timed(annotation: Element, annotations: dict[str, Element]) -> Element:
    for _ in range(_DEEPEST_TIER):
        if annotation.tag == "ALIGNABLE_ANNOTATION":
            return annotation
        annotation = annotations[annotation.attrib["ANNOTATION_REF"]]
    raise ValueError("its annotations refer to each other in a circle")
