"""Cuts one timed transcript into pieces. Joined in order, their labels equal the label of the whole clip.

It makes as few cuts as the cap allows, prefers pauses, and cuts closely around the parts that must be dropped.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from kencorpus.alignment import timeline
from kencorpus.alignment.timeline import LONG_PAUSE, UNCUTTABLE, Span, joined, word_ranges
from kencorpus.alignment.transcript import Transcript
from kencorpus.ledgers.decisions import meaning
from kencorpus.normalizers import Policy, Reject

# A longer gap between words is dropped: it is silence, music, or speech that the aligner did not detect.
LONG_PAUSE_SECONDS = 3.0
_PADDING_SECONDS = 0.5
# Good words this near to dropped ones may be dropped too, for a cleaner cut or to leave no tiny piece.
_REACH_SECONDS = 1.0

# One cut with no pause costs more than two in short ones.
_PAUSE_COST = 7.0
_FULL_PAUSE_SECONDS = 0.4
_MID_SENTENCE_COST = 2.0
_PIECE_COST = 0.5
_SHORT_COST = 8.0
_SHORT_SECONDS = 3.0
_COST_PER_SECOND_DROPPED = 4.0

_REASONS = {
    timeline.UNMATCHED: "label_mismatch",
    timeline.POOR_FIT: "label_mismatch",
    timeline.WRONG_TEXT: "label_mismatch",
    timeline.PAST_THE_END: "label_mismatch",
    timeline.MARKED: "unintelligible_marker",
    timeline.LONG_PAUSE: "empty_transcription",
    timeline.UNCUTTABLE: "too_long",
    timeline.TOO_LARGE: "over_limit",
}
_LONGEST_REJECTED_PHRASE = 4
_MOST_ATTEMPTS = 100


class Cutter:
    """Cuts clips under one policy and cap."""

    def __init__(self, policy: Policy, cap: float) -> None:
        self._label = lru_cache(maxsize=20_000)(policy.apply)
        self._reject_codes = [step.code for step in policy.steps if isinstance(step, Reject)]
        # Pieces are cut on whole samples, which must not take one over the cap.
        self._cap = cap - 1e-4

    def pieces(self, transcript: Transcript, spans: Sequence[Span], duration: float) -> Iterator[tuple[Any, ...]]:
        """Each piece's start, end, raw text, and the reason and detail if it must be dropped."""
        pieces = self._cut(transcript, self._with_rejected_words_doubted(transcript, spans), duration)
        for piece, words in zip(pieces, word_ranges(pieces), strict=True):
            text, doubt = transcript.text(words), piece.doubt
            reason = doubt and _REASONS.get(doubt, doubt)
            detail = doubt and (doubt if doubt in _REASONS else meaning(doubt))
            # The policy drops what it rejects by itself, so that another policy can decide about the piece again.
            is_dropped_by_policy = self._label(text).rejected and reason in self._faults(text)
            yield piece.start, piece.end, text, None if is_dropped_by_policy else reason, detail

    def _cut(self, transcript: Transcript, spans: Sequence[Span], duration: float) -> list[Span]:
        """Cut the clip. If a cut changes the label, as one inside a phrase might, try again without that cut."""
        unsafe: set[int] = set()
        endings = transcript.endings()
        for _ in range(_MOST_ATTEMPTS):
            pieces = cut(spans, endings, duration, self._cap, unsafe)
            worded = [words for words in word_ranges(pieces) if words]
            if self._keeps_label(transcript, worded):
                return pieces
            harmful = [pair[1].start for pair in pairwise(worded) if not self._keeps_label(transcript, pair)]
            unsafe.update(harmful or [words.start for words in worded[1:]])
        return [Span(0.0, duration, len(transcript.parts), timeline.UNCUTTABLE)]

    def _keeps_label(self, transcript: Transcript, pieces: Sequence[range]) -> bool:
        whole = range(pieces[0].start, pieces[-1].stop)
        together, *apart = (self._label(transcript.text(words)).text for words in (whole, *pieces))
        return together.split() == " ".join(apart).split()

    def _with_rejected_words_doubted(self, transcript: Transcript, spans: Sequence[Span]) -> list[Span]:
        reasons = self._rejected_words(transcript)
        return [
            replace(span, doubt=span.doubt or next((reasons[word] for word in words if word in reasons), None))
            for span, words in zip(spans, word_ranges(spans), strict=True)
        ]

    def _rejected_words(self, transcript: Transcript) -> dict[int, str]:
        """The shortest phrases for which the policy rejects the whole text, as the reason for each of their words."""
        count = len(transcript.parts)
        reasons: dict[int, str] = {}
        sought = self._reject_codes
        for length in range(1, _LONGEST_REJECTED_PHRASE + 1):
            rest = self._faults("".join(part for word, part in enumerate(transcript.parts) if word not in reasons))
            if not (sought := [code for code in sought if code in rest]):
                break
            for words in (range(first, first + length) for first in range(count - length + 1)):
                faults = self._faults(transcript.text(words)) if reasons.keys().isdisjoint(words) else ()
                if reason := next((code for code in sought if code in faults), None):
                    reasons |= dict.fromkeys(words, reason)
        return reasons

    def _faults(self, text: str) -> tuple[str | None, ...]:
        label = self._label(text)
        return (label.rejected, *label.flags)


def cut(
    spans: Sequence[Span], endings: Sequence[float], duration: float, cap: float, unsafe: Collection[int] = ()
) -> list[Span]:
    """Pieces that cover the clip with no gaps. Those with no `doubt` are within the cap.

    `endings` rates the end of each word from 0 to 1 as a place to cut. No cut comes before a word in `unsafe`.
    """
    spans = _bound_together(_with_long_pauses(spans, duration), unsafe)
    times = np.array([0.0, *(round((left.end + right.start) / 2, 3) for left, right in pairwise(spans)), duration])
    units = [
        Span(start, end, span.words, span.doubt or (UNCUTTABLE if end - start > cap else None))
        for span, (start, end) in zip(spans, pairwise(times.tolist()), strict=True)
    ]
    reasons = _drop_reasons(units)
    pieces: list[Span] = []
    for chosen, is_kept in _cheapest(units, reasons, times, _cut_costs(spans, endings), cap):
        dropped = (replace(units[index], doubt=reasons[index]) for index in chosen)
        groups = [list(group) for _, group in groupby(dropped, key=lambda unit: unit.doubt)]
        pieces += [joined(units[chosen.start : chosen.stop])] if is_kept else map(joined, groups)
    return pieces


def _with_long_pauses(spans: Sequence[Span], duration: float) -> list[Span]:
    result, last_end = [], 0.0
    for index, span in enumerate([*spans, Span(duration, duration)]):
        start = min(max(span.start, last_end), duration)
        if start - last_end > LONG_PAUSE_SECONDS:
            # Cuts fall halfway between spans, so this leaves the padding to each neighbour.
            after, before = 2 * _PADDING_SECONDS * (index > 0), 2 * _PADDING_SECONDS * (index < len(spans))
            result.append(Span(last_end + after, start - before, 0, LONG_PAUSE))
        last_end = min(max(span.end, start), duration)
        result.append(replace(span, start=start, end=last_end))
    return result[:-1]


def _bound_together(spans: Sequence[Span], unsafe: Collection[int]) -> list[Span]:
    """Join spans that must not be separated, and those that have no time of their own."""
    groups: list[list[Span]] = []
    for span, words in zip(spans, word_ranges(spans), strict=True):
        if groups and (words.start in unsafe or min(span.end - span.start, span.start - groups[-1][0].start) < 0.005):
            groups[-1].append(span)
        else:
            groups.append([span])
    return [joined(group) for group in groups]


def _drop_reasons(units: Sequence[Span]) -> list[str | None]:
    """Why each unit may be dropped: its own doubt, or that of a unit nearby. A long pause affects no neighbour."""
    reasons = [unit.doubt for unit in units]
    for order in (range(len(units)), range(len(units))[::-1]):
        doubt, reach = None, 0.0
        for index in order:
            unit = units[index]
            reach -= unit.end - unit.start
            if unit.doubt:
                doubt, reach = unit.doubt, _REACH_SECONDS * (unit.doubt != LONG_PAUSE)
            elif reach > 0:
                reasons[index] = reasons[index] or doubt
    return reasons


def _cut_costs(spans: Sequence[Span], endings: Sequence[float]) -> np.ndarray:
    """The cost of a cut before each span."""
    pauses = np.array([right.start - left.end for left, right in pairwise(spans)])
    ratings = np.array([1.0, *endings])[[words.start for words in word_ranges(spans)[1:]]]
    shortness = (1 - np.sqrt(np.clip(pauses / _FULL_PAUSE_SECONDS, 0, 1))) ** 2
    return np.array([0.0, *(_PAUSE_COST * shortness + _MID_SENTENCE_COST * (1 - ratings))])


def _cheapest(
    units: Sequence[Span], reasons: Sequence[str | None], times: np.ndarray, cut_costs: np.ndarray, cap: float
) -> list[tuple[range, bool]]:
    """The cheapest runs of units, and whether each is kept."""
    # The cost up to each boundary, if the run that ends there is kept or dropped, and where that run starts.
    kept, dropped = np.full((2, len(times)), np.inf)
    kept_from, dropped_from = np.zeros((2, len(times)), int)
    kept[0], earliest = 0.0, 0
    for index, unit in enumerate(units):
        stop = index + 1
        if reasons[index]:
            goes_on = dropped[index] <= kept[index] + cut_costs[index]
            loss = _COST_PER_SECOND_DROPPED * (unit.end - unit.start)
            dropped[stop] = min(dropped[index], kept[index] + cut_costs[index]) + loss
            dropped_from[stop] = dropped_from[index] if goes_on else index
        while earliest < stop and (unit.doubt or unit.end - times[earliest] > cap):
            earliest += 1
        if (starts := slice(earliest, stop)).start < stop:
            shortness = np.maximum(1 - (unit.end - times[starts]) / min(_SHORT_SECONDS, cap / 2), 0)
            costs = np.minimum(kept[starts], dropped[starts]) + cut_costs[starts] + _SHORT_COST * shortness
            kept[stop], kept_from[stop] = costs.min() + _PIECE_COST, earliest + costs.argmin()
    runs, stop, must_keep = [], len(units), False
    while stop:
        is_kept = bool(must_keep or kept[stop] <= dropped[stop])
        runs.append((range((kept_from if is_kept else dropped_from)[stop], stop), is_kept))
        stop, must_keep = runs[-1][0].start, not is_kept
    return runs[::-1]
