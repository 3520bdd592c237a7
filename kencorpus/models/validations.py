"""A run's validation WER at each step, and what follows from it for any family. Step 0 is the base model."""

import sys
from collections.abc import Mapping

from kencorpus.models.interfaces import Outcome


def ranked(validations: Mapping[int, float]) -> list[int]:
    """The trained steps, best first. Of two equals the earlier wins."""
    return sorted((step for step in validations if step), key=lambda step: (validations[step], step))


def is_out_of_patience(validations: Mapping[int, float], patience: int) -> bool:
    since_best = sum(later > best for best in ranked(validations)[:1] for later in validations)
    return 0 < patience <= since_best


def announce(validations: Mapping[int, float], step: int) -> None:
    note = " (the base model)" if not step else " (best)" if ranked(validations)[0] == step else ""
    print(f"Step {step:,}: validation WER {validations[step]:.2%}{note}", file=sys.stderr)


def outcome(validations: Mapping[int, float]) -> Outcome:
    best = ranked(validations)[0]
    return Outcome(max(validations), best, validations[best], validations.get(0))
