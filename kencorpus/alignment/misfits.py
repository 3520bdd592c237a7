"""Scores each clip against its own text and, where that fits badly, against the texts of the rows nearby.

The limits between right and wrong texts come from the corpus itself, by scoring pairs that are wrong on purpose.
Each kind of speech has its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from kencorpus.alignment.choice import Choices
from kencorpus.alignment.context import AlignerContext
from kencorpus.alignment.forced_alignment import LONG_TEXT_LETTERS
from kencorpus.alignment.jobs import Words, fits
from kencorpus.alignment.kinds import LONGEST_SHORT_SECONDS, kinds_of
from kencorpus.alignment.pretrained import Aligner
from kencorpus.alignment.transcript import Transcript
from kencorpus.alignment.word_fit import suspect_words
from kencorpus.ledgers.schema import LANGUAGE

_WRONG_PAIRS = 300
_MOST_PER_CLIP = 4
_FEWEST_WRONG_PAIRS = 12
_FEWEST_OF_A_KIND = 5
# Too few clips cannot calibrate anything. A misfit is already relative to chance, so this suits any language roughly.
_UNCALIBRATED_THRESHOLD = 0.8
_UNCALIBRATED_FIT = 0.5
# Under this share of the clarity of the corpus's better clips, noise alone can make a right text score as a wrong one.
_LEAST_CLARITY = 0.75
_LEAST_CLARITY_OF_A_LONG_TEXT = 0.65
# The best of many wrong texts scores this much lower than most single ones.
_BEST_OF_MANY_MARGIN = 0.15
# Nearly all wrong pairs score above their 2.5th percentile minus this.
_CERTAINTY_MARGIN = 0.06
# The limits have a ceiling: this misfit, or just under the wrong pairs' if that is higher.
# It applies only if few clips score in the gap just below it.
_NEAR_CHANCE, _CEILING_MARGIN = 0.9, 0.02
_GAP, _MOST_SHARE_IN_GAP = 0.05, 0.03

SCORE = "label_misfit"

_NEARBY = {"id": pl.String, "fits_text_of": pl.String, "shift": pl.Int64, "its_misfit": pl.Float64}
_ROWS_AWAY = 8
_LEAST_IMPROVEMENT = 0.25
# The misfit of a word or two varies too widely to be certain of.
_FEWEST_LETTERS = 12
_LEAST_SNR_DB = 20


@dataclass(frozen=True)
class Limits:
    """A misfit over `doubtful` is flagged. One over `wrong` means a wrong text, if the clip has this `clarity`.

    Another row's text belongs to a clip if it scores under `fitting`.
    """

    doubtful: float
    wrong: float
    clarity: float
    fitting: float
    is_calibrated: bool = True

    @classmethod
    def of(cls, own: np.ndarray, clarities: np.ndarray, wrong: np.ndarray) -> "Limits":
        """From each clip's misfit and clarity, and the misfits of the wrong pairs."""
        if len(wrong) < _FEWEST_WRONG_PAIRS or not len(own):
            return cls(_UNCALIBRATED_THRESHOLD, np.inf, np.inf, _UNCALIBRATED_FIT, is_calibrated=False)
        lowest, low, middle = np.percentile(wrong, [2.5, 10, 50]).tolist()
        fitting = lowest - _BEST_OF_MANY_MARGIN
        if np.median(own) >= low:
            # Either most texts are wrong or the aligner does not work here, so no clip is certainly wrong.
            return cls(round(lowest, 2), np.inf, np.inf, fitting)
        clarity = _LEAST_CLARITY * float(np.percentile(clarities[own < low], 75))
        usual, one_deviation_up = np.percentile(own[(own < low) & (clarities >= clarity)], [50, 84]).tolist()
        spread = one_deviation_up - usual
        highest = max(usual + 4 * spread, (usual + middle) / 2)
        doubtful = round(float(np.clip(lowest, min(usual + 2.5 * spread, middle), highest)), 2)
        certain = max(doubtful, lowest - _CERTAINTY_MARGIN, usual + 4 * spread)
        # In hard speech the misfits of right texts vary widely, and that must not raise a limit above chance.
        ceiling = round(max(_NEAR_CHANCE, lowest - _CEILING_MARGIN), 2)
        if np.mean((own > ceiling - _GAP) & (own <= ceiling)) <= _MOST_SHARE_IN_GAP:
            doubtful, certain = min(doubtful, ceiling), min(certain, ceiling)
        return cls(doubtful, round(certain, 2), clarity, min(fitting, doubtful))


@dataclass(frozen=True)
class LabelCheck:
    """The check of one kind of speech in one language.

    `clips` has each `label_misfit`, whether it is `flagged` and whether that is `certain`. A clip that fits a nearby
    row has that row's id as `fits_text_of`, its `suggested_text`, the `shift` in rows to it and `its_misfit`. `row` is
    the clip's place in the source.

    `words` has the suspect words of the clips that are not flagged. It is None if the aligner cannot judge words.
    """

    language: str
    kind: str
    clips: pl.DataFrame
    limits: Limits
    wrong_pairs: np.ndarray
    words: pl.DataFrame | None = None


def score_labels(
    rows: pl.DataFrame, listed: pl.DataFrame, choices: Choices, context: AlignerContext
) -> list[LabelCheck]:
    """Check `rows` of a clip table. `listed` has every row in the source's order, with the source's own text.

    Rows whose text has no letters are skipped.
    """
    listed = listed.filter(pl.col("parent_id").is_null()).select("id", "raw_text").with_row_index("row")
    rows = rows.select(pl.exclude("row")).join(listed.drop("raw_text"), "id", "left", maintain_order="left")
    letters = pl.Series("letters", [_letters(_spoken(text)) for text in rows["raw_text"]], pl.Int64)
    rows = rows.with_columns(letters).filter(pl.col("letters") > 0)
    return [
        _score_kind(language, kind, some, listed, choice.aligner, context)
        for language, choice in choices.items()
        for kind, some in _by_kind(rows.filter(language == LANGUAGE))
    ]


def _by_kind(rows: pl.DataFrame) -> list[tuple[str, pl.DataFrame]]:
    """A rare kind cannot set its own limits. It joins the commonest of its length, or else the commonest of all.

    Pieces never join whole clips.
    """
    kind, is_piece = pl.col("_kind"), pl.col("parent_id").is_not_null()
    rows = rows.with_columns(_kind=kinds_of(rows))
    is_common = pl.len().over(kind) >= _FEWEST_OF_A_KIND
    form = pl.when(~is_piece).then(pl.col("duration") > LONGEST_SHORT_SECONDS)
    for group in (form, is_piece):
        rows = rows.with_columns(pl.when(is_common).then(kind).otherwise(kind.mode().min().over(group)))
    return [(name, rows.filter(kind == name)) for name in rows["_kind"].unique().sort()]


def wrong_texts(texts: Sequence[Words], audio_hashes: Sequence[str]) -> list[list[Words]]:
    """For a sample of the clips, other clips' texts of about the same length: the hardest kind of wrong text."""
    by_length = sorted(set(texts), key=lambda words: (sum(map(len, words)), words))
    ranks = {words: rank for rank, words in enumerate(by_length)}
    each = min(_MOST_PER_CLIP, -(-_WRONG_PAIRS // max(len(texts), 1)))
    wrong: list[list[Words]] = [[] for _ in texts]
    for clip in sorted(range(len(texts)), key=audio_hashes.__getitem__)[:_WRONG_PAIRS]:
        own, rank = set(texts[clip]), ranks[texts[clip]]
        nearest = [rank + step * side for step in range(1, 10) for side in (1, -1)]
        others = [by_length[other] for other in nearest if 0 <= other < len(by_length)]
        # A near copy of the same prompt is not a wrong text.
        wrong[clip] = [words for words in others if len(own.intersection(words)) <= len(own) / 2][:each]
    return wrong


def _score_kind(
    language: str, kind: str, rows: pl.DataFrame, listed: pl.DataFrame, aligner: Aligner, context: AlignerContext
) -> LabelCheck:
    texts = [_spoken(text) for text in rows["raw_text"]]
    others = wrong_texts(texts, rows["audio_hash"].to_list())
    found = fits(rows, [(own, *wrong) for own, wrong in zip(texts, others, strict=True)], aligner, context)
    worst_words = {clip: fit.word for clip, fit in zip(rows["id"], found, strict=True) if fit and fit.word}
    rows = rows.with_columns(
        pl.Series(SCORE, [fit and fit.misfits[0] for fit in found], pl.Float64),
        pl.Series("clarity", [fit and fit.clarity for fit in found], pl.Float64),
    ).drop_nulls(SCORE)
    wrong_pairs = np.array([misfit for fit in found if fit for misfit in fit.misfits[1:]])
    limits = Limits.of(rows[SCORE].to_numpy(), rows["clarity"].to_numpy(), wrong_pairs)
    rows = rows.with_columns(flagged=pl.col(SCORE) > limits.doubtful)
    nearby = _nearby_fits(rows.filter("flagged", pl.col("row").is_not_null()), listed, limits, aligner, context)
    is_long = pl.col("letters") >= LONG_TEXT_LETTERS
    clarity_factor = pl.when(is_long).then(_LEAST_CLARITY_OF_A_LONG_TEXT / _LEAST_CLARITY).otherwise(1)
    is_clearly_wrong = (pl.col(SCORE) > limits.wrong) & (pl.col("clarity") >= clarity_factor * limits.clarity)
    is_clearly_wrong &= pl.col("letters") >= _FEWEST_LETTERS
    if not aligner.file:
        # A pretrained model is nearly as sure of itself in noise, so the scan must show that there is little.
        is_clearly_wrong &= (pl.col("snr_db") >= _LEAST_SNR_DB).fill_null(False)
    is_certain = pl.col("is_clearly_wrong") | pl.col("fits_text_of").is_not_null()
    clips = rows.select(
        "id", "split", "duration", SCORE, "flagged", "clarity", "raw_text", "row", is_clearly_wrong=is_clearly_wrong
    )
    clips = (
        clips.join(nearby, "id", "left", maintain_order="left")
        .with_columns(certain=is_certain)
        .drop("is_clearly_wrong")
    )
    words = suspect_words(rows.filter(~pl.col("flagged")), worst_words) if aligner.file else None
    return LabelCheck(language, kind, clips, limits, wrong_pairs, words)


def _nearby_fits(
    flagged: pl.DataFrame, listed: pl.DataFrame, limits: Limits, aligner: Aligner, context: AlignerContext
) -> pl.DataFrame:
    nearby = [_nearby_texts(listed["raw_text"], row) for row in flagged["row"]]
    found = fits(flagged, [tuple(texts.values()) for texts in nearby], aligner, context)
    matches = []
    for (clip, row, own), texts, fit in zip(flagged.select("id", "row", SCORE).iter_rows(), nearby, found, strict=True):
        if fit and texts and (best := min(fit.misfits)) < min(limits.fitting, own - _LEAST_IMPROVEMENT):
            shift = list(texts)[fit.misfits.index(best)]
            matches.append((clip, listed["id"][row + shift], shift, best))
    suggestions = listed.select(fits_text_of="id", suggested_text="raw_text")
    return pl.DataFrame(matches, _NEARBY, orient="row").join(suggestions, "fits_text_of", "left")


def _nearby_texts(texts: pl.Series, row: int) -> dict[int, Words]:
    """By their shift, the nearest first."""
    shifts = [away * side for away in range(1, _ROWS_AWAY + 1) for side in (1, -1)]
    spoken = {shift: _spoken(texts[row + shift]) for shift in shifts if 0 <= row + shift < len(texts)}
    return {shift: words for shift, words in spoken.items() if _letters(words)}


def _spoken(raw_text: str | None) -> Words:
    return Transcript.of(raw_text or "").spoken


def _letters(words: Words) -> int:
    return sum(map(str.isalpha, "".join(words)))
