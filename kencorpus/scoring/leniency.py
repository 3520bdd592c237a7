"""A second WER that forgives word boundaries and known spelling variants. It is never shown without its label."""

from dataclasses import dataclass
from typing import Any

import polars as pl

from kencorpus.languages import language_facts
from kencorpus.scoring.display import json_ready, with_interval
from kencorpus.scoring.intervals import Interval, estimate_rates, resampling_unit
from kencorpus.scoring.mistakes import errors_in, joined, separate, stretches, without_marks


@dataclass(frozen=True)
class LenientScore:
    """Not comparable with anyone's WER: it shows how much of the WER is a matter of spelling."""

    wer: float
    wer_interval: Interval | None
    ignores: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """The rate, its interval and what it ignores, ready for JSON."""
        return json_ready({"lenient_wer": self.wer, "lenient_wer_interval": self.wer_interval, "ignores": self.ignores})

    def __str__(self) -> str:
        wer = with_interval(self.wer, self.wer_interval)
        return f"Lenient WER, not comparable with a WER: {wer}, ignoring {', '.join(self.ignores)}"


def lenient_score(clips: pl.DataFrame, language: str | None) -> LenientScore:
    variants = language_facts(language).same_sounds
    letters = {ord(other): first for first, other in variants}
    folded = [[without_marks(text).translate(letters) for text in clips[side]] for side in ("reference", "hypothesis")]
    counted = clips.with_columns(lenient=pl.Series(list(map(_errors, *folded))))
    [wer] = estimate_rates(counted, [(pl.col("lenient"), pl.col("words"))], resampling_unit(clips))
    ignores = ("word boundaries", "apostrophes", "diacritics", *("/".join(pair) for pair in variants))
    return LenientScore(wer.value, wer.interval, ignores)


def _errors(reference: str, hypothesis: str) -> int:
    """
    >>> _errors("ko u no ata", "kou no ita"), _errors("a ab", "aa b"), _errors("ab a", "a ba")
    (1, 0, 0)
    """
    # The word alignment can pair up a stray short word across a moved boundary, so the whole clip is tried as well.
    by_letters = _unforgiven((" ".join(reference.split()), " ".join(hypothesis.split())))
    by_words = sum(min(errors_in(run), _unforgiven(run)) for run in stretches(reference, hypothesis))
    return min(by_letters, by_words)


def _unforgiven(run: tuple[str, str]) -> int:
    if joined(run[0]) == joined(run[1]):
        return 0
    return sum(errors_in(swap) for swap in separate(run) if joined(swap[0]) != joined(swap[1]))
