"""The XML of the NCHLT corpora of South Africa's languages: speakers, their recordings, and the `orth` of each."""

import re
from pathlib import Path
from xml.etree import ElementTree

from kencorpus.errors import InputError
from kencorpus.schema import TEST, TRAIN
from kencorpus.sources.utterances import Utterance

_NOISE = re.compile(r"\s*\[[sn]\]")
_SPLITS = {".trn.xml": TRAIN, ".tst.xml": TEST}


def is_nchlt(lines: list[str]) -> bool:
    text = " ".join(lines[:100])
    return "<corpus" in text and "<recording" in text and "<orth" in text


def nchlt_utterances(path: Path, lines: list[str]) -> list[Utterance]:
    try:
        corpus = ElementTree.fromstring("\n".join(lines).strip())
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is cut short or damaged ({error}). Fetch it again, or move it away.") from error
    recordings = [(speaker, each) for speaker in corpus.iter("speaker") for each in speaker.iter("recording")]
    return [
        Utterance(
            number,
            _NOISE.sub("", recording.findtext("orth", "")).strip(),
            recording=recording.get("audio"),
            speaker=speaker.get("id"),
            gender=speaker.get("gender"),
            split=_SPLITS.get("".join(path.suffixes[-2:]).lower()),
        )
        for number, (speaker, recording) in enumerate(recordings, 1)
    ]
