"""The formats of NIST's sclite: STM segments, the CTM words scored against them, and alternative wordings.

In a reference, `{ a / b / @ }` is a choice between wordings, and `(uh)` is an optional word.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, chain, islice
from pathlib import Path

import numpy as np
import numpy.typing as npt
import polars as pl

from kencorpus.alignment.ctm import ctm_rows
from kencorpus.errors import InputError, name_some
from kencorpus.normalizers import Policy
from kencorpus.scoring.counts import as_words, for_policy
from kencorpus.sources.layouts.timed_text import OPTIONAL_WORD, PRONUNCIATION, Segment, parse_stm
from kencorpus.sources.tables.tabular import refuse_malformed

_LINES_TRIED = 50
_TIME = r"\d*[.,]\d+|\d+"
_CTM_LINE = re.compile(rf"\S+\s+\S+\s+(?:{_TIME})\s+(?:{_TIME})\s+\S+(?:\s+\S+){{0,3}}")
_STM_LINE = re.compile(rf"\S+\s+\S+\s+\S+\s+(?:{_TIME})\s+(?:{_TIME})(?:\s.*)?")
_DECIMAL = re.compile(r"\s\d*[.,]\d+(?:\s|$)")
_SUBTITLES_OR_TIERS = re.compile(r'\d:\d\d[.,]\d+ +--> +\d|^File type = "ooTextFile|<ANNOTATION_DOCUMENT')

# The edit distance from some reference words to each prefix of a hypothesis.
_Costs = npt.NDArray[np.int64]

_CHOICE = re.compile(r"\{([^{}]*/[^{}]*)\}")
_EITHER = re.compile(f"{_CHOICE.pattern}|{OPTIONAL_WORD.pattern}")
_BROKEN_CHOICE = re.compile(r"\{[^}]*\s/\s|\s/\s[^{]*\}|(?<!\S)[{}](?!\S)")
_NO_WORD = "@"


def timed_format(path: Path, lines: Sequence[str]) -> str | None:
    """`stm` or `ctm`, by the file's name or else its lines. Other timed text is refused, as its times are no words."""
    opening = list(islice((line for line in map(str.strip, lines) if line and not line.startswith(";;")), _LINES_TRIED))
    if any(map(_SUBTITLES_OR_TIERS.search, opening)):
        raise InputError(
            f"{path} has subtitles or annotation tiers, whose times and markup must not be scored as words. "
            "Save its texts in a file with one text on each line, or make a build from it and score that build."
        )
    if (suffix := path.suffix.lower()) in (".stm", ".ctm"):
        return suffix[1:]
    if any(map(_DECIMAL.search, opening)):
        shapes = {"stm": _STM_LINE, "ctm": _CTM_LINE}
        return next((name for name, line in shapes.items() if all(map(line.fullmatch, opening))), None)
    return None


def stm_segments(path: Path, lines: list[str]) -> list[Segment]:
    segments, malformed = parse_stm(lines)
    fault = "it does not have a recording, a channel, a speaker, two times and words"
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
    hypothesis_words: dict[tuple[str, str], list[tuple[float, str]]] = defaultdict(list)
    for recording, channel, start, seconds, word in sorted(ctm_rows(path), key=lambda row: row[2]):
        hypothesis_words[recording, channel].append((start + seconds / 2, word))
    if segments:
        texts = _by_segment(path, hypothesis_words, segments)
    else:
        texts = [(recording, " ".join(word for _, word in words)) for (recording, _), words in hypothesis_words.items()]
    return pl.DataFrame(texts, {"id": pl.String, text_column: pl.String}, orient="row")


def one_wording(hypothesis: str, file: str) -> str:
    """Refuse a hypothesis that offers choices, because the scorer would pick the best one for it."""
    if found := _CHOICE.search(hypothesis):
        raise InputError(f"A hypothesis in {file} offers several wordings: {found[0]:.60}. Keep one of them.")
    return OPTIONAL_WORD.sub(r"\1", hypothesis)


def nearest_wordings(references: pl.Series, hypotheses: pl.Series, policy: Policy) -> pl.Series:
    """Each reference in the wording against which its hypothesis, already labelled, has the fewest errors."""
    rows = references.str.contains(r"[{}(]").arg_true()
    parted = [_parts(reference) for reference in references.gather(rows)]
    texts = pl.Series(list({text for parts in parted for text in chain(*parts)}), dtype=pl.String)
    labels = as_words(policy.label(for_policy(texts))["text"])
    words = {text: label.split() for text, label in zip(texts, labels, strict=True)}
    chosen = [
        _nearest(parts, words, hypothesis_words)
        for parts, hypothesis_words in zip(parted, hypotheses.gather(rows), strict=True)
    ]
    return references.clone().scatter(rows, chosen) if chosen else references


def _by_segment(
    path: Path, hypothesis_words: dict[tuple[str, str], list[tuple[float, str]]], segments: Sequence[Segment]
) -> list[tuple[str, str]]:
    channels: dict[str, dict[str, list[Segment]]] = defaultdict(lambda: defaultdict(list))
    for segment in sorted(segments, key=lambda segment: segment.end):
        channels[segment.recording][segment.channel].append(segment)
    words: dict[Segment, list[str]] = {}
    for (recording, channel), timed in hypothesis_words.items():
        known = channels[recording]
        # Tools call a single channel 1, 0 or A.
        if not (own := next(iter(known.values())) if len(known) == 1 else known.get(channel)):
            names = dict.fromkeys(f"{segment.recording} {segment.channel}" for segment in segments)
            raise InputError(
                f"{path} has words in channel {channel} of {recording}, where the references have no segments. "
                f"Remove them, or use the references' names: {name_some(names)}."
            )
        for segment, word in _assign_to_segments(timed, own):
            words.setdefault(segment, []).append(word)
    recordings = {recording for recording, _ in hypothesis_words}
    scored = (segment for segment in segments if segment.recording in recordings and not segment.is_ignored)
    return [(_id(segment), " ".join(words.get(segment, ()))) for segment in scored]


def _assign_to_segments(timed: list[tuple[float, str]], segments: list[Segment]) -> list[tuple[Segment, str]]:
    """A word belongs to the first segment that ends after its middle, so one in a pause counts as an insertion."""
    # Only a segment that is marked as ignored is left unscored. A gap with no text is a pause.
    segments = [segment for segment in segments if segment.text or not segment.is_ignored]
    scored = [segment for segment in segments if not segment.is_ignored]
    ignored = [segment for segment in segments if segment.is_ignored]
    placed = []
    for middle, word in timed:
        if scored and not (ignored and (around := _segment_at(ignored, middle)).start <= middle < around.end):
            placed.append((_segment_at(scored, middle), word))
    return placed


def _segment_at(segments: list[Segment], time: float) -> Segment:
    return segments[min(bisect_right(segments, time, key=lambda segment: segment.end), len(segments) - 1)]


def _id(segment: Segment) -> str:
    return f"{segment.recording}-{segment.start * 1000:07.0f}-{segment.end * 1000:07.0f}"


def _parts(reference: str) -> list[list[str]]:
    """Each part of the reference, with its alternative wordings.

    >>> _parts("(uh) ni { sawa / sawa sawa / @ }")
    [[''], ['uh', ''], [' ni '], ['sawa', 'sawa sawa', ''], ['']]
    """
    pieces = _EITHER.split(reference)
    parts = [[pieces[0]]]
    for choice, option, plain in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        ways = [option, ""] if option else [way.strip() for way in choice.split("/")]
        parts += [["" if way == _NO_WORD else way for way in ways], [plain]]
    if any(_BROKEN_CHOICE.search(way) or OPTIONAL_WORD.search(way) for way in chain(*parts)):
        raise InputError(
            f"The reference {reference!r:.120} has braces that do not pair up, or a choice inside a choice. "
            "Write each wording in full, as in { a b / a / @ }."
        )
    return parts


def _nearest(parts: list[list[str]], words: dict[str, list[str]], hypothesis: str) -> str:
    """The best wording, found in time linear in the number of parts. In a tie, the first is taken."""
    hypothesis_words = np.array(hypothesis.split(), dtype=object)
    costs = np.arange(len(hypothesis_words) + 1)

    def with_part_before(later: _Costs, ways: list[str]) -> _Costs:
        return reduce(np.minimum, (_extended(later, words[way][::-1], hypothesis_words[::-1]) for way in ways))

    remaining_costs = list(accumulate(reversed(parts[1:]), with_part_before, initial=costs))[::-1]
    chosen = []
    for ways, rest in zip(parts, remaining_costs, strict=True):
        tried = [_extended(costs, words[way], hypothesis_words) for way in ways]
        best = int(np.argmin([(each + rest[::-1]).min() for each in tried]))
        costs = tried[best]
        chosen.append(ways[best])
    return " ".join(chosen)


def _extended(costs: _Costs, words: Sequence[str], hypothesis_words: npt.NDArray[np.object_]) -> _Costs:
    """A row of the table of edit distances for each further word."""
    steps = np.arange(len(costs))
    for word in words:
        row = costs + 1
        row[1:] = np.minimum(row[1:], costs[:-1] + (hypothesis_words != word))
        costs = np.minimum.accumulate(row - steps) + steps
    return costs
