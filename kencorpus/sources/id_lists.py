"""Lists with an id and a transcript on each line: `u1 text`, `u1:text`, Sphinx's `text (u1)` and Festival's."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import polars as pl

from kencorpus.sources.festival import festival_utterance
from kencorpus.sources.recordings import Recordings, id_of
from kencorpus.sources.utterances import Utterance
from kencorpus.tables.contents import kind_of

LineReader = Callable[[int, str], Utterance | None]

_FESTIVAL = "Festival prompts"

_ID_LAST = re.compile(r"(?P<text>.*)\((?P<id>[^()\s]+)\)")
_MORE_COLUMNS = re.compile(r"[\t|]|^[,;]|^[\d.]+\s+[\d.]+(\s|$)|^\S+\s+\d+\.\d+\s+\d+\.\d+")
_TITLE_LINES = 5
_LINES_SAMPLED = 2000


def _id_first(pattern: re.Pattern[str], number: int, line: str) -> Utterance | None:
    found = pattern.fullmatch(line)
    return found and Utterance(number, (found[2] or "").strip(), recording=found[1].strip().strip('"'))


def _id_last(number: int, line: str) -> Utterance | None:
    found = _ID_LAST.fullmatch(line)
    return found and Utterance(number, found["text"].strip(), recording=found["id"])


_SHAPES: dict[str, LineReader] = {
    _FESTIVAL: festival_utterance,
    "lines of id:text": partial(_id_first, re.compile(r"([^:\t]+):(.*)")),
    "lines of an id and text": partial(_id_first, re.compile(r"(\S+)(\s.*)?")),
    "lines of text and (id)": _id_last,
}


def shape_of(lines: list[str], recordings: Recordings) -> str | None:
    """How a file's lines give ids and transcripts, if they do."""
    lines = [line for line in map(str.strip, lines) if line and not line.startswith("#")]
    lines = lines[:: len(lines) // _LINES_SAMPLED + 1]
    for shape, read in _SHAPES.items():
        utterances = list(filter(None, (read(0, line) for line in lines)))
        if shape == _FESTIVAL and len(utterances) > len(lines) / 2:
            return shape
        named = [each for each in utterances if str(each.recording) in recordings]
        ids = {each.recording for each in utterances}
        # In prose, a line may open with a word that is also a clip's name.
        is_prose = max(len(named), sum(bool(re.search(r"\d", str(each))) for each in ids)) < len(lines) / 2
        is_worded = sum(map(_is_transcript, named)) > len(named) / 2 and _are_words(named)
        if is_worded and len(ids) > len(utterances) / 2 and not is_prose:
            return shape
    return None


def _are_words(utterances: list[Utterance]) -> bool:
    """Not splits, genders, paths or speakers' codes."""
    return kind_of(pl.Series([each.text or None for each in utterances], dtype=pl.String)) in ("text", "word")


def _is_transcript(utterance: Utterance) -> bool:
    return utterance.has_words and not _MORE_COLUMNS.search(str(utterance.text))


def listed_utterances(shape: str, recordings: Recordings, path: Path, lines: list[str]) -> Iterator[Utterance]:
    read = _SHAPES[shape]
    numbered = [(number, line) for number, line in enumerate(map(str.strip, lines), 1) if line and line[0] != "#"]
    utterances = [read(number, line) or Utterance(number) for number, line in numbered]
    for utterance in _without_titles(utterances, recordings):
        if utterance.recording is None:
            yield utterance.malformed(f"the other lines are {shape.removeprefix('lines of ')}, and it is not")
        else:
            yield utterance._replace(id=id_of(utterance.recording))


def _without_titles(utterances: list[Utterance], recordings: Recordings) -> list[Utterance]:
    """A title or a header opens with a word that names no audio, and that has no digit as an id would."""
    for place, utterance in enumerate(utterances[:_TITLE_LINES]):
        if utterance.recording and (utterance.recording in recordings or re.search(r"\d", utterance.recording)):
            return utterances[place:]
    return utterances
