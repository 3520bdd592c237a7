"""References that allow several wordings, as sclite writes them: `{ a / b / @ }` for a choice, `(uh)` for an option."""

import re
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, chain

import numpy as np
import numpy.typing as npt
import polars as pl

from kencorpus.errors import InputError
from kencorpus.normalizers import Policy
from kencorpus.scoring.counts import as_words, for_policy
from kencorpus.sources.stm import OPTIONAL_WORD

# The errors of some reference words against each start of a hypothesis, from the empty one to the whole.
Costs = npt.NDArray[np.int64]

_CHOICE = re.compile(r"\{([^{}]*/[^{}]*)\}")
_EITHER = re.compile(f"{_CHOICE.pattern}|{OPTIONAL_WORD.pattern}")
_BROKEN_CHOICE = re.compile(r"\{[^}]*\s/\s|\s/\s[^{]*\}|(?<!\S)[{}](?!\S)")
_NO_WORD = "@"


def one_wording(hypothesis: str, file: str) -> str:
    """A recognizer that could offer several wordings would have the scorer pick the right one for it."""
    if found := _CHOICE.search(hypothesis):
        raise InputError(f"A hypothesis in {file} offers several wordings: {found[0]:.60}. Keep one of them.")
    return OPTIONAL_WORD.sub(r"\1", hypothesis)


def nearest_wordings(references: pl.Series, hypotheses: pl.Series, policy: Policy) -> pl.Series:
    """Each reference in the wording against which its hypothesis, already labelled, has the fewest errors."""
    rows = references.str.contains(r"[{}(]").arg_true()
    parted = [_parts(reference) for reference in references.gather(rows)]
    texts = pl.Series(list({text for parts in parted for text in chain(*parts)}), dtype=pl.String)
    labels = as_words(policy.label(for_policy(texts))["text"])
    words = {text: label.split() for text, label in zip(texts, labels, strict=True)}
    chosen = [_nearest(parts, words, heard) for parts, heard in zip(parted, hypotheses.gather(rows), strict=True)]
    return references.clone().scatter(rows, chosen) if chosen else references


def _parts(reference: str) -> list[list[str]]:
    """Each stretch of the reference, with the ways in which it may be said.

    >>> _parts("(uh) ni { sawa / sawa sawa / @ }")
    [[''], ['uh', ''], [' ni '], ['sawa', 'sawa sawa', ''], ['']]
    """
    pieces = _EITHER.split(reference)
    parts = [[pieces[0]]]
    for choice, option, plain in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        ways = [option, ""] if option else [way.strip() for way in choice.split("/")]
        parts += [["" if way == _NO_WORD else way for way in ways], [plain]]
    if any(_BROKEN_CHOICE.search(way) or OPTIONAL_WORD.search(way) for way in chain(*parts)):
        raise InputError(
            f"The reference {reference!r:.120} has braces that do not pair up, or a choice inside a choice. "
            "Write each wording in full, as in { a b / a / @ }."
        )
    return parts


def _nearest(parts: list[list[str]], words: dict[str, list[str]], hypothesis: str) -> str:
    """Takes time in step with the parts, not with their combinations. Of equal wordings, the first is taken."""
    heard = np.array(hypothesis.split(), dtype=object)
    costs = np.arange(len(heard) + 1)

    def with_part_before(later: Costs, ways: list[str]) -> Costs:
        return reduce(np.minimum, (_extended(later, words[way][::-1], heard[::-1]) for way in ways))

    least_of_the_rest = list(accumulate(reversed(parts[1:]), with_part_before, initial=costs))[::-1]
    chosen = []
    for ways, rest in zip(parts, least_of_the_rest, strict=True):
        tried = [_extended(costs, words[way], heard) for way in ways]
        best = int(np.argmin([(each + rest[::-1]).min() for each in tried]))
        costs = tried[best]
        chosen.append(ways[best])
    return " ".join(chosen)


def _extended(costs: Costs, words: Sequence[str], heard: npt.NDArray[np.object_]) -> Costs:
    """A row of the table of edit distances for each further word."""
    steps = np.arange(len(costs))
    for word in words:
        row = costs + 1
        row[1:] = np.minimum(row[1:], costs[:-1] + (heard != word))
        costs = np.minimum.accumulate(row - steps) + steps
    return costs
