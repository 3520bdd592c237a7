"""When the words of a clip are spoken, from an aligner or a CTM file, in the one form that cutting needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise

import numpy as np

from kencorpus.alignment.transcript import UNINTELLIGIBLE
from kencorpus.alignment.viterbi import Floats
from kencorpus.audio import SAMPLE_RATE

# Why a span must not be kept. Caches store these texts, so raise `jobs.VERSION` if you reword a released one.
UNMATCHED = "the speech and the transcript do not match here"
POOR_FIT = "these words fit the audio badly"
WRONG_TEXT = "the transcript does not fit this clip"
MARKED = "the transcript marks a word here as unintelligible"
LONG_PAUSE = "no word was found in this part of the audio"
UNCUTTABLE = "this part is over the duration cap, and cannot be cut without changing its label"
PAST_THE_END = "the times in the CTM file go past the end of this clip"
TOO_LARGE = "the clip is too long for this aligner"

# Where a transcript stops matching, the words on either side may have slid onto sound that is not theirs.
_MARGIN_LETTERS = {MARKED: 10, POOR_FIT: 10, UNMATCHED: 20}
_MARGIN_LETTERS_A_SECOND = 3
# Any two texts share a phrase or two. If less than this share of both text and speech matches, the match is chance.
LEAST_SHARE_MATCHED = 0.4

_STEP = 0.01
_SMOOTHED_STEPS = 5
_LONGEST_STRETCH_STEPS = 30
_QUIET_SHARE_OF_POWER = 0.02


@dataclass(frozen=True)
class Span:
    """Seconds of a clip, and how many words belong there. A clip's spans are in order and cover all its words."""

    start: float
    end: float
    words: int = 1
    doubt: str | None = None


def word_ranges(spans: Sequence[Span]) -> list[range]:
    return [range(first, stop) for first, stop in pairwise(accumulate((span.words for span in spans), initial=0))]


def count_letters(words: Sequence[str], chosen: range) -> int:
    return sum(character.isalpha() for word in words[chosen.start : chosen.stop] for character in word)


def is_marked(words: Sequence[str], chosen: range) -> bool:
    return any(UNINTELLIGIBLE in word for word in words[chosen.start : chosen.stop])


def joined(spans: Sequence[Span]) -> Span:
    doubt = next((span.doubt for span in spans if span.doubt), None)
    return Span(spans[0].start, spans[-1].end, sum(span.words for span in spans), doubt)


def with_margins(spans: Sequence[Span], words: Sequence[str], is_precise: bool = False) -> list[Span]:
    """Spread each doubt over a few letters on both sides, and join equal doubts that then touch.

    If the timing `is_precise`, a little speech that the text lacks gets a small margin, as words have little room to
    slide. So does a phrase that fits poorly, which already reaches past its wrong words. Words that nobody spoke always
    get the whole margin, because their neighbours may be wrong too.
    """
    letters = [count_letters(words, chosen) for chosen in word_ranges(spans)]
    doubts = [span.doubt for span in spans]
    for order in (range(len(spans)), range(len(spans))[::-1]):
        doubt, remaining = None, 0.0
        for index in order:
            if own := spans[index].doubt:
                margin: float = _MARGIN_LETTERS[own]
                if is_precise and own == POOR_FIT:
                    margin = 1
                elif is_precise and own == UNMATCHED and not spans[index].words:
                    seconds = spans[index].end - spans[index].start
                    margin = min(margin, 1 + _MARGIN_LETTERS_A_SECOND * seconds)
                    margin = max(margin, remaining)
                doubt, remaining = own, margin
            elif remaining > 0:
                doubts[index], remaining = doubts[index] or doubt, remaining - letters[index]
    doubted = [Span(span.start, span.end, span.words, doubt) for span, doubt in zip(spans, doubts, strict=True)]
    groups = [list(group) for _, group in groupby(doubted, key=lambda span: span.doubt)]
    return [span for group in groups for span in ([joined(group)] if group[0].doubt else group)]


def fit_to_pauses(spans: Sequence[Span], samples: Floats) -> list[Span]:
    """Move each span's edges out over loud sound, so that neighbours meet at the quietest point between them.

    A CTC model emits a letter for an instant, while its sound lasts longer.
    """
    power = _power(samples)
    quiet = _QUIET_SHARE_OF_POWER * float(np.percentile(power, 75))
    fitted = list(spans)
    for index in range(1, len(fitted)):
        first, stop = round(fitted[index - 1].end / _STEP), round(fitted[index].start / _STEP)
        if len(gap := power[first:stop]):
            quietest = int(gap.argmin())
            end = first + _loud_steps(gap[:quietest], quiet)
            start = stop - _loud_steps(gap[:quietest:-1], quiet)
            fitted[index - 1] = replace(fitted[index - 1], end=end * _STEP)
            fitted[index] = replace(fitted[index], start=start * _STEP)
    return fitted


def _power(samples: Floats) -> Floats:
    size = round(_STEP * SAMPLE_RATE)
    steps = samples[: len(samples) // size * size].reshape(-1, size)
    # The appended step keeps a clip of a few samples from being empty.
    power = np.concatenate([np.einsum("ij,ij->i", steps, steps), np.zeros(1)])
    return np.convolve(power, np.ones(_SMOOTHED_STEPS), mode="same").astype(np.float32)


def _loud_steps(power: Floats, quiet: float) -> int:
    return int(np.append(power[:_LONGEST_STRETCH_STEPS] <= quiet, True).argmax())
