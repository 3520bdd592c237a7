"""Ranks clips by how badly their text fits their audio, with a threshold calibrated on the corpus itself."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from kencorpus.alignment.jobs import Job, misfits
from kencorpus.alignment.model import find_aligner
from kencorpus.alignment.transcript import Transcript
from kencorpus.engine import Engine
from kencorpus.errors import counted
from kencorpus.files import PathLike
from kencorpus.reports import Finding

CODE = "label_fit"
SCORE = "label_misfit"

_Words = tuple[str, ...]

_WRONG_PAIRS = 300
_MOST_PER_CLIP = 4
_FEWEST_WRONG_PAIRS = 12
# Too few clips cannot calibrate anything. A misfit is already relative to chance, so this suits any language roughly.
_UNCALIBRATED_THRESHOLD = 0.8


def label_fit(
    clips: pl.DataFrame, paths: Sequence[PathLike] | pl.Series, aligner: PathLike | None, cache: Path, engine: Engine
) -> Finding:
    """Check rows of a clip table against their 16 kHz files. Rows whose text has no letters are passed over.

    The evidence has every clip checked, worst first, with its `label_misfit` and whether it is `flagged`.
    """
    model = find_aligner(aligner)
    texts = [Transcript.of(text or "").spoken for text in clips["raw_text"]]
    has_letters = [any(map(str.isalpha, "".join(words))) for words in texts]
    clips = clips.with_columns(_path=pl.Series(map(str, paths), dtype=pl.String))
    clips = clips.filter(pl.Series(has_letters, dtype=pl.Boolean))
    texts = [words for words, is_checked in zip(texts, has_letters, strict=True) if is_checked]
    others = wrong_texts(texts, clips["audio_hash"].to_list())
    rows = zip(clips.select("audio_hash", "_path", "duration").iter_rows(), texts, others, strict=True)
    jobs = [Job(audio_hash, path, seconds, (own, *wrong)) for (audio_hash, path, seconds), own, wrong in rows]
    results = misfits(jobs, model, cache, engine)
    scored = clips.with_columns(pl.Series(SCORE, [scores[0] if scores else None for scores in results], pl.Float64))
    return judge(scored.drop_nulls(SCORE), np.array([score for scores in results for score in (scores or ())[1:]]))


def wrong_texts(texts: Sequence[_Words], audio_hashes: Sequence[str]) -> list[list[_Words]]:
    """For a sample of the clips, other clips' texts of about the same length: the hardest kind of wrong text."""
    by_length = sorted(set(texts), key=lambda words: (sum(map(len, words)), words))
    ranks = {words: rank for rank, words in enumerate(by_length)}
    each = min(_MOST_PER_CLIP, -(-_WRONG_PAIRS // max(len(texts), 1)))
    wrong: list[list[_Words]] = [[] for _ in texts]
    for clip in sorted(range(len(texts)), key=audio_hashes.__getitem__)[:_WRONG_PAIRS]:
        own, rank = set(texts[clip]), ranks[texts[clip]]
        nearest = [rank + step * side for step in range(1, 10) for side in (1, -1)]
        others = [by_length[other] for other in nearest if 0 <= other < len(by_length)]
        # A near copy of the same prompt is not a wrong text.
        wrong[clip] = [words for words in others if len(own.intersection(words)) <= len(own) / 2][:each]
    return wrong


def threshold(own: np.ndarray, wrong: np.ndarray) -> float:
    """Just under nearly all wrong pairs, but clear of the corpus's right ones and no further from them than needed."""
    if len(wrong) < _FEWEST_WRONG_PAIRS or not len(own):
        return _UNCALIBRATED_THRESHOLD
    lowest, low, middle = np.percentile(wrong, [2.5, 10, 50]).tolist()
    if np.median(own) >= low:
        return float(lowest)
    usual, one_deviation_up = np.percentile(own[own < low], [50, 84]).tolist()
    spread = one_deviation_up - usual
    return float(np.clip(lowest, min(usual + 2.5 * spread, middle), max(usual + 4 * spread, (usual + middle) / 2)))


def judge(scored: pl.DataFrame, wrong: np.ndarray) -> Finding:
    """The finding, given each clip's misfit and the misfits of pairs made wrong on purpose."""
    limit = round(threshold(scored[SCORE].to_numpy(), wrong), 2)
    evidence = scored.select("id", "split", "duration", SCORE, flagged=pl.col(SCORE) > limit, raw_text="raw_text")
    if scored.is_empty():
        return Finding(CODE, "not_checked", 0, "No clip has both audio and words to hold against it.", "", evidence)
    count = int(evidence["flagged"].sum())
    if len(wrong) < _FEWEST_WRONG_PAIRS:
        basis = "there are too few different texts to calibrate that threshold"
    else:
        basis = f"so did {np.mean(wrong > limit):.0%} of {len(wrong):,} pairs made wrong on purpose"
    message = f"{count:,} of {counted(scored.height, 'clip')} fit their text badly: they scored over {limit}; {basis}."
    remedy = "Listen to the worst first. Nothing was dropped."
    if count > scored.height / 2:
        remedy = (
            "Either most texts are on the wrong clips, as when rows have slipped, or the aligner cannot hear "
            "this language. Listen to a few, or name another with --aligner."
        )
    ranked = evidence.sort(SCORE, "id", descending=[True, False])
    return Finding(CODE, "warning" if count else "passed", count, message, remedy, ranked)
