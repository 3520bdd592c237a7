"""Finds the word of a text that fits its sound worst, and flags it if it stands out in its kind of speech.

The text is forced onto the sound. A wrong word leaves frames whose letter the model does not detect. An extra word also
squeezes the letters around it, and a missing word stretches them or leaves speech in a pause. Each frame gets a weight
of evidence from these signs, and the run of frames with the highest sum is the suspect stretch.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl
from rapidfuzz.distance import Levenshtein

from kencorpus.alignment.forced_alignment import Pairing
from kencorpus.alignment.transcript import Transcript, spoken_form
from kencorpus.alignment.viterbi import TOKEN, Floats, Integers, PathWeights, best_route
from kencorpus.ledgers.suspect_words import SUSPECT_WORDS

# The weights of the signs, in nats. A frame may fall short of the best letter by an allowance before it counts.
_ALLOWANCE = 0.5
_ALLOWED_SHARE = 0.2  # and by this share of the mean letter's shortfall
_STRETCHED = 6.0  # times the squared logarithm of a letter's length over the usual length
_SQUEEZED = 1.6  # for a letter of one frame
_SPEECH_IN_A_PAUSE = 2.0  # for a frame that is speech by more than `_SURELY_SPEECH`
_SURELY_SPEECH = 1.0

# A stretch with this many times the usual frames for each letter holds a word that the text lacks.
_ROOM_FOR_A_WORD = 1.8
_FRAMES_APART = 10

# A word is flagged over this score, and over this many times the usual score of a clip's second worst stretch.
_LEAST_SCORE = 28.0
_TIMES_USUAL = 4.0


class WorstWord(NamedTuple):
    """`number` counts spoken words from 0. If a word `is_missing`, it would come before that one."""

    number: int
    is_missing: bool
    start: float
    end: float
    score: float
    second_score: float  # of the worst stretch elsewhere in the clip


def worst_word(pairing: Pairing, frame_seconds: float) -> WorstWord | None:
    """None if the text has more letters than the clip has frames."""
    if len(pairing.tokens) > len(pairing.best):
        return None
    never_lost = PathWeights(np.zeros_like(pairing.best), 0, np.inf)
    route = best_route(pairing.gains, pairing.tokens, pairing.edges, never_lost)
    is_letter = route.kinds == TOKEN
    if not is_letter.any():
        return None
    pace = is_letter.sum() / len(pairing.tokens)
    evidence = _evidence(pairing, route.positions, is_letter, pace)
    score, frames = _worst_stretch(evidence)
    before, after = evidence[: max(frames.start - _FRAMES_APART, 0)], evidence[frames.stop + _FRAMES_APART :]
    second_score = max(_worst_stretch(before)[0], _worst_stretch(after)[0])

    # A pause belongs to the word after it.
    words = np.searchsorted(pairing.edges, route.positions, side="right") - 1
    weights = np.maximum(evidence[frames], 0) + 1e-6
    letters = len(np.unique(route.positions[frames][is_letter[frames]]))
    is_missing = len(weights) > _ROOM_FOR_A_WORD * pace * letters
    if is_missing:
        middle = np.average(route.positions[frames] + is_letter[frames] / 2, weights=weights)
        index = int(np.abs(pairing.edges - middle).argmin())
    else:
        index = int(np.bincount(words[frames], weights * is_letter[frames]).argmax())
        own = np.flatnonzero(is_letter & (words == index))
        frames = slice(own.min(initial=frames.start), own.max(initial=frames.stop - 1) + 1)
    start, end = (round(float(frame * frame_seconds), 2) for frame in (frames.start, frames.stop))
    return WorstWord(index, bool(is_missing), start, end, round(score, 1), round(second_score, 1))


def suspect_words(rows: pl.DataFrame, worst: Mapping[str, WorstWord]) -> pl.DataFrame:
    """The worst words that stand out among `rows`, which are clips of one kind. Its columns are `SUSPECT_WORDS`."""
    rows = rows.filter(pl.col("id").is_in(list(worst)))
    # Second scores show how hard the speech is, even if most clips do have a wrong word.
    usual = float(np.median([worst[clip].second_score for clip in rows["id"]] or [0.0]))
    limit = max(_LEAST_SCORE, _TIMES_USUAL * usual)
    suspects = []
    for clip, raw_text, label in rows.select("id", "raw_text", "text").iter_rows():
        word = worst[clip]
        if word.score > limit and (labelled := (label or "").split()):
            position = _position_in_label(word.number, Transcript.of(raw_text).spoken, labelled)
            position = position if word.is_missing else min(position, len(labelled) - 1)
            named = None if word.is_missing else labelled[position]
            suspects.append((clip, named, position, word.start, word.end, word.score))
    return pl.DataFrame(suspects, SUSPECT_WORDS, orient="row")


def _evidence(pairing: Pairing, positions: Integers, is_letter: np.ndarray, pace: float) -> Floats:
    """For each frame, how strongly it speaks against the text. `pace` is the usual number of frames of a letter."""
    tokens = np.where(is_letter, pairing.tokens.take(positions, mode="clip"), -1)
    shortfalls = pairing.best[:, None] - pairing.gains
    regrets = np.where(is_letter, shortfalls[np.arange(len(tokens)), tokens], pairing.best)
    evidence = regrets - _ALLOWANCE - _ALLOWED_SHARE * shortfalls.mean(axis=1)
    evidence += _SPEECH_IN_A_PAUSE * (~is_letter & (pairing.best > _SURELY_SPEECH))

    # A doubled letter is one long sound.
    firsts = np.flatnonzero(np.diff(tokens, prepend=-2))
    lengths = np.diff(firsts, append=len(tokens))
    letters = np.add.reduceat(np.diff(np.where(is_letter, positions, -1), prepend=-2) != 0, firsts)
    stretch = np.maximum(np.log(lengths / letters / pace), 0)
    is_spelled = is_letter & (tokens != pairing.wildcard)
    timing = (_STRETCHED * stretch**2 + _SQUEEZED * (lengths == 1)) / lengths
    evidence += np.repeat(timing, lengths) * is_spelled
    return np.asarray(np.where(tokens == pairing.wildcard, -_ALLOWANCE, evidence), np.float32)


def _worst_stretch(evidence: Floats) -> tuple[float, slice]:
    """The run of frames with the highest sum, which has at least one frame if there are any."""
    if not len(evidence):
        return 0.0, slice(0, 0)
    totals = np.append(0, np.cumsum(evidence, dtype=float))
    gains = totals[1:] - np.minimum.accumulate(totals[:-1])
    last = int(gains.argmax())
    return max(float(gains[last]), 0.0), slice(int(totals[: last + 1].argmin()), last + 1)


def _position_in_label(index: int, spoken: Sequence[str], labelled: Sequence[str]) -> int:
    """A policy may drop, split or respell words, so the two lists are matched up.

    >>> _position_in_label(2, ["nĩ", "mwegamũno", "gĩkũyũ"], ["nĩ", "mwega", "mũno", "gĩkũyũ"])
    3
    """
    for block in Levenshtein.opcodes(spoken, [spoken_form(word) for word in labelled]):
        if block.src_start <= index < block.src_end:
            return min(block.dest_start + index - block.src_start, block.dest_end)
    return len(labelled)
