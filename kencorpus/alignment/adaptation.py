"""The second round of learning, which adds the pieces of long training clips that the first aligner was sure of.

Short clips are mostly read, and long ones spontaneous. An aligner that knows only read speech rejects much of those.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import polars as pl

from kencorpus.alignment.context import AlignerContext
from kencorpus.alignment.jobs import timelines
from kencorpus.alignment.kinds import LONGEST_SHORT_SECONDS, kinds_of
from kencorpus.alignment.learned.train import SECONDS, TrainingSet, in_turns, train_aligner, with_halves
from kencorpus.alignment.pretrained import Aligner
from kencorpus.alignment.timeline import POOR_FIT, UNMATCHED, Span, word_ranges
from kencorpus.alignment.transcript import Transcript, plain_letters
from kencorpus.ledgers.schema import RECORDING, Columns

# The sample of long clips. A single very long recording must not fill it.
_MOST_SECONDS = 2 * 3600
_MOST_SECONDS_OF_A_CLIP = 600

# A second round cannot help if a network would gain less speech than this, or if less than this share is doubted.
LEAST_SECONDS_FOR_A_NETWORK = 60
_LEAST_SHARE_DOUBTED = 0.03

_PIECE_SECONDS = 10
_SHORTEST_PIECE_SECONDS = 1.5
_PADDING_SECONDS = 0.3

_PIECE: Columns = {"id": pl.String, "start": pl.Float64, "end": pl.Float64, "words": pl.List(pl.String)}


def adapt_aligner(
    first: Aligner, short: TrainingSet, candidates: pl.DataFrame, language: str, context: AlignerContext
) -> Path:
    """The file of an aligner that has also learned from the long `candidates`, or `first`'s if that cannot help."""
    assert first.file
    # One network has already learned a long clip that is a copy of a short one, and the other must not.
    clips = _sample_of_long_clips(candidates.filter(~RECORDING.is_in(short.rows["recording"].implode())))
    if clips.height < 2:
        return first.file
    texts = [Transcript.of(text).spoken for text in clips["raw_text"]]
    found = list(timelines(clips, texts, first, context))
    if _share_doubted(found) < _LEAST_SHARE_DOUBTED:
        return first.file
    pieces = _confident_pieces(clips, texts, found, short.letters)
    gained = [pieces.filter(half=half).select(SECONDS.sum()).item() for half in (0, 1)]
    if max(gained) < LEAST_SECONDS_FOR_A_NETWORK:
        return first.file
    both = pl.concat([short.rows, pieces], how="diagonal_relaxed")
    return train_aligner(replace(short, rows=both), language, context, first)


def _sample_of_long_clips(candidates: pl.DataFrame) -> pl.DataFrame:
    clips = in_turns(candidates.filter(pl.col("duration") > LONGEST_SHORT_SECONDS))
    seconds = pl.col("duration").clip(upper_bound=_MOST_SECONDS_OF_A_CLIP)
    clips = clips.filter(seconds.cum_sum() <= _MOST_SECONDS)
    has_words = pl.Series([bool(Transcript.of(text).spoken) for text in clips["raw_text"]], dtype=pl.Boolean)
    # All the pieces of a clip go to one network, so that the other can judge the clip.
    return with_halves(clips.filter(has_words))


def _share_doubted(found: Sequence[Sequence[Span]]) -> float:
    """A clip whose whole text is wrong does not count, since more learning would not help it."""
    spans = [span for spans in found for span in spans]
    doubted = sum(span.end - span.start for span in spans if span.doubt in (POOR_FIT, UNMATCHED))
    sure = sum(span.end - span.start for span in spans if not span.doubt)
    return doubted / (doubted + sure) if doubted else 0.0


def _confident_pieces(
    clips: pl.DataFrame, texts: Sequence[Sequence[str]], found: Sequence[Sequence[Span]], letters: str
) -> pl.DataFrame:
    """Rows for a `TrainingSet`. Each is its parent's row, with the `start`, `end` and `words` of one piece."""
    rows = []
    for (clip, overlaps), words, spans in zip(clips.select("id", "sound_overlaps").rows(), texts, found, strict=True):
        budget = float(_MOST_SECONDS_OF_A_CLIP)
        for start, end, spelled in _pieces(spans, [plain_letters(word) for word in words], set(letters)):
            # Seconds that are also in another recording would be judged there by the network that learned them.
            is_shared = any(other["start"] < end and start < other["end"] for other in overlaps or ())
            if budget > 0 and not is_shared:
                rows.append((clip, start, end, spelled))
                budget -= end - start
    pieces = pl.DataFrame(rows, _PIECE, orient="row").join(clips, on="id", maintain_order="left")
    return pieces.with_columns(kinds_of(pieces.with_columns(parent_id="id")))


def _pieces(spans: Sequence[Span], words: Sequence[str], letters: set[str]) -> Iterator[tuple[float, float, list[str]]]:
    """The start, end and words of each stretch that has no doubt, no digit and no unknown letter."""
    firsts = [chosen.start for chosen in word_ranges(spans)]

    def is_sure(index: int) -> bool:
        return not spans[index].doubt and bool(words[firsts[index]]) and letters.issuperset(words[firsts[index]])

    for is_wanted, group in groupby(range(len(spans)), key=is_sure):
        run = list(group)
        seconds = spans[run[-1]].end - spans[run[0]].start
        if not is_wanted or seconds < _SHORTEST_PIECE_SECONDS:
            continue
        for part in np.array_split(run, min(math.ceil(seconds / _PIECE_SECONDS), len(run))):
            start, end = _edges(spans, part[0], part[-1])
            if end - start <= LONGEST_SHORT_SECONDS:
                yield start, end, [words[firsts[index]] for index in part]


def _edges(spans: Sequence[Span], first: int, last: int) -> tuple[float, float]:
    """A piece takes a little of the pause on each side, and never more than half."""
    start, end = spans[first].start, spans[last].end
    before = start - spans[first - 1].end if first else 0
    after = spans[last + 1].start - end if last + 1 < len(spans) else 0
    return round(start - min(before / 2, _PADDING_SECONDS), 3), round(end + min(after / 2, _PADDING_SECONDS), 3)
