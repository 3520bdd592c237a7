"""Time-marked transcripts: STM segments, and the CTM words that are scored against them."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import polars as pl

from kencorpus.alignment.ctm import ctm_rows
from kencorpus.errors import InputError, name_some
from kencorpus.sources.layouts.timed_text import PRONUNCIATION, Segment, parse_stm
from kencorpus.sources.tables.tabular import refuse_malformed

_LINES_TRIED = 50
_TIME = r"\d*[.,]\d+|\d+"
_CTM_LINE = re.compile(rf"\S+\s+\S+\s+(?:{_TIME})\s+(?:{_TIME})\s+\S+(?:\s+\S+){{0,3}}")
_STM_LINE = re.compile(rf"\S+\s+\S+\s+\S+\s+(?:{_TIME})\s+(?:{_TIME})(?:\s.*)?")
_DECIMAL = re.compile(r"\s\d*[.,]\d+(?:\s|$)")
_SUBTITLES_OR_TIERS = re.compile(r'\d:\d\d[.,]\d+ +--> +\d|^File type = "ooTextFile|<ANNOTATION_DOCUMENT')


def timed_format(path: Path, lines: Sequence[str]) -> str | None:
    """`stm` or `ctm`, by the file's name or else its lines. Other timed text is refused, as its times are no words."""
    opening = list(islice((line for line in map(str.strip, lines) if line and not line.startswith(";;")), _LINES_TRIED))
    if any(map(_SUBTITLES_OR_TIERS.search, opening)):
        raise InputError(
            f"{path} holds subtitles or tiers, whose times and markup are not words. Score the manifest that "
            "`kencorpus build` makes of it and its audio, or save its texts one a line."
        )
    if (suffix := path.suffix.lower()) in (".stm", ".ctm"):
        return suffix[1:]
    if any(map(_DECIMAL.search, opening)):
        shapes = {"stm": _STM_LINE, "ctm": _CTM_LINE}
        return next((name for name, line in shapes.items() if all(map(line.fullmatch, opening))), None)
    return None


def stm_segments(path: Path, lines: list[str]) -> list[Segment]:
    segments, malformed = parse_stm(lines)
    fault = "it is not a recording, a channel, a speaker, two times and words"
    backwards = [(segment.line, "it ends before it starts", "") for segment in segments if segment.end < segment.start]
    refuse_malformed(path, [*((line, fault, "") for line in malformed), *backwards])
    return segments


def segment_table(segments: Sequence[Segment], text_column: str) -> pl.DataFrame:
    """The segments that are to be scored, under the ids that a build would give them."""
    rows = [
        {
            "id": _id(segment),
            text_column: PRONUNCIATION.sub("", segment.text),
            "speaker": segment.speaker,
            "gender": next((label for label in segment.labels if label in ("female", "male")), None),
            "duration": round(segment.end - segment.start, 6),
        }
        for segment in segments
        if not segment.is_ignored
    ]
    return pl.DataFrame(rows, infer_schema_length=None)


def word_table(path: Path, segments: Sequence[Segment], text_column: str) -> pl.DataFrame:
    """A CTM's words joined for each of the references' segments, or with no segments for each recording."""
    heard: dict[tuple[str, str], list[tuple[float, str]]] = defaultdict(list)
    for recording, channel, start, seconds, word in sorted(ctm_rows(path), key=lambda row: row[2]):
        heard[recording, channel].append((start + seconds / 2, word))
    if segments:
        texts = _by_segment(path, heard, segments)
    else:
        texts = [(recording, " ".join(word for _, word in words)) for (recording, _), words in heard.items()]
    return pl.DataFrame(texts, {"id": pl.String, text_column: pl.String}, orient="row")


def _by_segment(
    path: Path, heard: dict[tuple[str, str], list[tuple[float, str]]], segments: Sequence[Segment]
) -> list[tuple[str, str]]:
    channels: dict[str, dict[str, list[Segment]]] = defaultdict(lambda: defaultdict(list))
    for segment in sorted(segments, key=lambda segment: segment.end):
        channels[segment.recording][segment.channel].append(segment)
    words: dict[Segment, list[str]] = {}
    for (recording, channel), timed in heard.items():
        known = channels[recording]
        # Tools call a lone channel 1, 0 or A.
        if not (own := next(iter(known.values())) if len(known) == 1 else known.get(channel)):
            raise InputError(
                f"{path} has words in channel {channel} of {recording}, where the references have no segments. "
                f"Remove them, or use the references' names: {name_some(dict.fromkeys(_names(segments)))}."
            )
        for segment, word in _placed(timed, own):
            words.setdefault(segment, []).append(word)
    recordings = {recording for recording, _ in heard}
    scored = (segment for segment in segments if segment.recording in recordings and not segment.is_ignored)
    return [(_id(segment), " ".join(words.get(segment, ()))) for segment in scored]


def _placed(timed: list[tuple[float, str]], segments: list[Segment]) -> list[tuple[Segment, str]]:
    """A word belongs to the first segment that ends after its middle, so one in a pause counts as an insertion."""
    # Only a stretch that says so is left unscored. A gap with no text is a pause.
    segments = [segment for segment in segments if segment.text or not segment.is_ignored]
    scored = [segment for segment in segments if not segment.is_ignored]
    ignored = [segment for segment in segments if segment.is_ignored]
    placed = []
    for middle, word in timed:
        if scored and not (ignored and (around := _next(ignored, middle)).start <= middle < around.end):
            placed.append((_next(scored, middle), word))
    return placed


def _next(segments: list[Segment], time: float) -> Segment:
    return segments[min(bisect_right(segments, time, key=lambda segment: segment.end), len(segments) - 1)]


def _names(segments: Sequence[Segment]) -> list[str]:
    return [f"{segment.recording} {segment.channel}" for segment in segments]


def _id(segment: Segment) -> str:
    return f"{segment.recording}-{segment.start * 1000:07.0f}-{segment.end * 1000:07.0f}"
