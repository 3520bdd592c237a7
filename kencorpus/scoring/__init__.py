"""Error rates with intervals, slices and error analysis, for the output of any recognizer."""

from kencorpus.scoring.comparison import Comparison, Difference, PolicyEffect, compare, policy_effect
from kencorpus.scoring.scores import LenientScore, Score, score

__all__ = ["Comparison", "Difference", "LenientScore", "PolicyEffect", "Score", "compare", "policy_effect", "score"]
