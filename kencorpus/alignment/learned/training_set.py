"""Chooses the short clips that an aligner learns from, and deals them into two halves."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from kencorpus.alignment.transcript import DIGIT, UNINTELLIGIBLE, Transcript, plain_letters
from kencorpus.alignment.viterbi import Integers
from kencorpus.ledgers.schema import RECORDING

# The number of no letter. One stands before, between and after a text's words, where it may be skipped.
SILENCE = 0

LONGEST_SECONDS = 20
MOST_SECONDS = 3 * 3600
_FEWEST_SIGHTINGS = 10
# Outside these, the text cannot be all that was said, or has more letters than the clip has frames.
_FEWEST_LETTERS_A_SECOND, _MOST_LETTERS_A_SECOND = 2, 28


@dataclass(frozen=True)
class Lessons:
    """`rows` are rows of a clip table, with their `words` in plain letters and the `half`, 0 or 1, of each."""

    rows: pl.DataFrame
    letters: str

    @classmethod
    def among(cls, clips: pl.DataFrame) -> "Lessons":
        """A bounded sample in which speakers take turns. It does not depend on the order of the rows."""
        short = clips.filter(pl.col("duration").is_between(0.2, LONGEST_SECONDS)).drop_nulls("raw_text")
        short = short.with_columns(recording=RECORDING).sort("audio_hash", "raw_text")
        short = short.unique("recording", keep="first", maintain_order=True)
        rows = _first_legible(short.sort(pl.int_range(pl.len()).over("speaker"), maintain_order=True))
        texts = ["".join(words) for words in rows["words"].to_list()]
        letters = {letter for letter, count in Counter("".join(texts)).items() if count >= _FEWEST_SIGHTINGS}
        rows = rows.filter(pl.Series([letters.issuperset(text) for text in texts], dtype=pl.Boolean))
        rows = rows.sort("speaker", "audio_hash").with_columns(half=pl.int_range(pl.len()) % 2)
        return cls(rows, "".join(sorted(letters)))

    @property
    def seconds(self) -> float:
        return float(self.rows["duration"].sum())

    def texts(self, rows: pl.DataFrame) -> list[Integers]:
        """Each row's words as the numbers of their letters and silences.

        >>> Lessons(pl.DataFrame(), "abc").texts(pl.DataFrame({"words": [["ab", "c"]]}))
        [array([0, 1, 2, 0, 3, 0])]
        """
        numbers = {letter: number for number, letter in enumerate(f" {self.letters}", SILENCE)}
        return [np.array([numbers[letter] for letter in f" {text} "]) for text in rows["words"].list.join(" ")]


def _first_legible(clips: pl.DataFrame) -> pl.DataFrame:
    """The first clips whose every sound is spelled out, until the sample is full."""
    chosen: dict[int, list[str]] = {}
    total = 0.0
    for index, (text, seconds) in enumerate(clips.select("raw_text", "duration").iter_rows()):
        words = [plain for word in Transcript.of(text).spoken if (plain := plain_letters(word))]
        letters = "".join(words)
        is_spelled_out = DIGIT not in letters and UNINTELLIGIBLE not in letters
        if is_spelled_out and _FEWEST_LETTERS_A_SECOND <= len(letters) / seconds <= _MOST_LETTERS_A_SECOND:
            chosen[index] = words
            total += seconds
        if total >= MOST_SECONDS:
            break
    return clips[list(chosen)].with_columns(words=pl.Series(list(chosen.values()), dtype=pl.List(pl.String)))
