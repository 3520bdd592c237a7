"""Where a corpus's right texts end and its wrong ones begin, judged from pairs made wrong on purpose."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

Words = tuple[str, ...]

_WRONG_PAIRS = 300
_MOST_PER_CLIP = 4
_FEWEST_WRONG_PAIRS = 12
# Too few clips cannot calibrate anything. A misfit is already relative to chance, so this suits any language roughly.
_UNCALIBRATED_THRESHOLD = 0.8
_UNCALIBRATED_FIT = 0.5
# Under this share of the clarity of the corpus's better clips, noise alone can make a right text score as a wrong one.
_LEAST_CLARITY = 0.75
# The best of many wrong texts scores under most single ones.
_LUCK = 0.15
# So far under the lowest 2.5% of wrong pairs lie nearly all of them.
_NEARLY_ALL = 0.06


@dataclass(frozen=True)
class Limits:
    """A misfit over `doubtful` is flagged. One over `wrong` is certain, in a clip of at least this `clarity`.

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
        fitting = lowest - _LUCK
        if np.median(own) >= low:
            # Either most texts are wrong or the aligner is deaf, and no clip can be condemned on that.
            return cls(round(lowest, 2), np.inf, np.inf, fitting)
        clarity = _LEAST_CLARITY * float(np.percentile(clarities[own < low], 75))
        usual, one_deviation_up = np.percentile(own[(own < low) & (clarities >= clarity)], [50, 84]).tolist()
        spread = one_deviation_up - usual
        highest = max(usual + 4 * spread, (usual + middle) / 2)
        doubtful = round(float(np.clip(lowest, min(usual + 2.5 * spread, middle), highest)), 2)
        certain = max(doubtful, lowest - _NEARLY_ALL, usual + 4 * spread)
        return cls(doubtful, round(certain, 2), clarity, min(fitting, doubtful))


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
