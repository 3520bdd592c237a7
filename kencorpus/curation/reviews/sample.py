"""Marks the lines of a review file whose clips were drawn at random, so that a build can estimate from them."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl
import xxhash

from kencorpus.ledgers.settings import BuildSettings

RANDOM = "random"

_CELL = re.compile(rf"{RANDOM}:(\w*):(\d{{1,9}}):(\w+):(\d{{1,6}})")
_CLIPS_THAT_NAME_A_DRAW = 5  # few, so that a longer page of one draw has the same name


class Drawn(NamedTuple):
    """What a `sample` cell says."""

    version: str  # of the transcripts that were drawn from; empty if the file does not say
    earlier_decisions: int  # how many the build had then, which tells a later sample from an earlier one
    draw: str  # the same for all clips of one sample
    place: int  # in the order of drawing, from 1

    @classmethod
    def parse(cls, cell: str) -> "Drawn | None":
        found = _CELL.fullmatch(cell.lower())
        return cls(found[1], int(found[2]), found[3], int(found[4])) if found else None

    def __str__(self) -> str:
        return ":".join(map(str, (RANDOM, *self)))


def transcripts_version(clips: pl.DataFrame, settings: BuildSettings) -> str:
    """Changes with the source's transcripts, and when labels start to be checked or cut. `clips` are unreviewed."""
    texts = clips.filter(pl.col("parent_id").is_null())["raw_text"].drop_nulls().sort()
    drops_wrong_labels = bool(settings.check_labels and settings.check_labels.drop)
    has_pieces = clips["parent_id"].count() > 0
    return xxhash.xxh32_hexdigest(texts.str.join("\n").item().encode(), seed=drops_wrong_labels + 2 * has_pieces)


def sample_cells(ids: Sequence[str], version: str, earlier_decisions: int = 0) -> dict[str, str]:
    """The `sample` cell of each of these clips, which are in the order of drawing."""
    draw = xxhash.xxh32_hexdigest("".join(ids[:_CLIPS_THAT_NAME_A_DRAW]).encode())
    return {clip: str(Drawn(version, earlier_decisions, draw, place)) for place, clip in enumerate(ids, 1)}


def samples_in(rows: Sequence[Mapping[str, str]]) -> list[str]:
    """The `sample` cell of each of a file's rows, or an empty one if the row does not count."""
    picks = [row["chosen_as"].lower() for row in rows]
    if set(picks) == {RANDOM} and not any(row["sample"] for row in rows):
        # Earlier releases wrote only `chosen_as`. Beside other kinds, their random clips lack the flagged ones.
        cells = sample_cells(list(dict.fromkeys(row["id"] for row in rows)), version="")
        return [cells[row["id"]] for row in rows]
    drawn = [Drawn.parse(row["sample"]) for row in rows]
    marked = [(each, pick, row["decision"]) for each, pick, row in zip(drawn, picks, rows, strict=True) if each]
    # A flagged clip comes early on the page, so a reviewer who stops early may have judged it out of its turn.
    is_finished = all(decision for _, _, decision in marked)
    reached = [each.place for each, pick, decision in marked if is_finished or (decision and pick in (RANDOM, ""))]
    last = max(reached, default=0)
    return [str(each) if each and each.place <= last else "" for each in drawn]
