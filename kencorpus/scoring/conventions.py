"""Finds spellings that one side uses throughout and the other side never does, such as `ch` against `c`."""

from collections import Counter
from collections.abc import Iterator

import polars as pl
from rapidfuzz.distance import Levenshtein

from kencorpus.scoring.mistakes import Swap

_SAMPLE_CLIPS, _SAMPLE_CHARACTERS = 2000, 1000
_FEWEST_TIMES, _LEAST_SHARE_OF_ERRORS = 3, 0.02
_LONGEST_EDIT = 2
_NEARLY_NEVER = 0.1
_PAST_CHANCE_TIMES, _HABIT_SHARE = 20, 0.25
_SCHEMA = {"reference": pl.String, "hypothesis": pl.String, "times": pl.Int64, "only_in": pl.String}


def convention_table(counts: pl.DataFrame) -> pl.DataFrame:
    """Each such pair of spellings, with the times that one stood for the other in a sample of the clips."""
    sample = counts[counts["id"].arg_sort().gather_every(-(-counts.height // _SAMPLE_CLIPS))]
    said, heard = (sample[side].str.head(_SAMPLE_CHARACTERS).to_list() for side in ("reference", "hypothesis"))
    sightings: dict[Swap, list[tuple[str, str]]] = {}
    for edit, neighbours in (found for pair in zip(said, heard, strict=True) for found in _small_edits(*pair)):
        sightings.setdefault(edit, []).append(neighbours)
    errors = sample.select(pl.col("errors").clip(0, _SAMPLE_CHARACTERS // 5).sum()).item()
    fewest = max(_FEWEST_TIMES, _LEAST_SHARE_OF_ERRORS * errors)
    texts = "\n".join(said), "\n".join(heard)
    rows = []
    for edit, seen in sightings.items():
        spellings = _spellings(edit, seen) if len(seen) >= fewest else ()
        found = ((*swap, times, _only_in(swap, times, *texts)) for swap, times in spellings if times >= fewest)
        rows += [row for row in found if row[-1]][:1]
    return pl.DataFrame(rows, _SCHEMA, orient="row").sort(-pl.col("times"), "reference", "hypothesis")


def _small_edits(said: str, heard: str) -> Iterator[tuple[Swap, tuple[str, str]]]:
    """Each edit of a letter or two inside a word, with the reference's letters before and after it."""
    for kind, start, end, heard_start, heard_end in Levenshtein.opcodes(said, heard).as_list():
        old, new = said[start:end], heard[heard_start:heard_end]
        if kind != "equal" and max(len(old), len(new)) <= _LONGEST_EDIT and " " not in old + new:
            yield (old, new), (said[max(start - 1, 0) : start].strip(), said[end : end + 1].strip())


def _spellings(edit: Swap, seen: list[tuple[str, str]]) -> list[tuple[Swap, int]]:
    """Ways to describe an edit, the clearest first: an added `h` is better told as `c` against `ch`."""
    old, new = edit
    before = Counter((letter + old, letter + new) for letter, _ in seen if letter)
    after = Counter((old + letter, new + letter) for _, letter in seen if letter)
    in_context = (before + after).most_common(2)
    has_one_context = not (old and new) and in_context and in_context[0][1] >= 0.7 * len(seen)
    return [*in_context, (edit, len(seen))] if has_one_context else [(edit, len(seen)), *in_context]


def _only_in(swap: Swap, times: int, references: str, hypotheses: str) -> str | None:
    """The side that has a spelling to itself, and mostly through this swap."""
    for side, (spelling, counterpart), own, other in (
        ("references", swap, references, hypotheses),
        ("hypotheses", swap[::-1], hypotheses, references),
    ):
        is_own = spelling and times >= own.count(spelling) / 3 and other.count(spelling) <= _NEARLY_NEVER * times
        # A few slips on a common letter can also make a spelling that the other side lacks.
        is_habit = not counterpart or times >= min(_PAST_CHANCE_TIMES, _HABIT_SHARE * other.count(counterpart))
        if is_own and is_habit:
            return side
    return None
