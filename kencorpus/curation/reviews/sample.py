"""Marks the lines of a review file whose clips were drawn at random, so that a build can estimate from them."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl
import xxhash

from kencorpus.ledgers.settings import BuildSettings

RANDOM = "random"

_CELL = re.compile(rf"{RANDOM}:(\w*):(\w+):(\d{{1,6}})")


class Drawn(NamedTuple):
    """What a `sample` cell says."""

    version: str  # of the transcripts that were drawn from; empty if the file does not say
    draw: str  # the same for all clips of one sample
    place: int  # in the order of drawing, from 1

    @classmethod
    def parse(cls, cell: str) -> "Drawn | None":
        found = _CELL.fullmatch(cell.lower())
        return cls(found[1], found[2], int(found[3])) if found else None

    def __str__(self) -> str:
        return f"{RANDOM}:{self.version}:{self.draw}:{self.place}"


def transcripts_version(clips: pl.DataFrame, settings: BuildSettings) -> str:
    """Changes with the source's transcripts, and when the label check starts to drop some. `clips` are unreviewed."""
    texts = clips.filter(pl.col("parent_id").is_null())["raw_text"].drop_nulls().sort()
    drops_wrong_labels = bool(settings.check_labels and settings.check_labels.drop)
    return xxhash.xxh32_hexdigest(texts.str.join("\n").item().encode(), seed=drops_wrong_labels)


def sample_cells(ids: Sequence[str], version: str) -> dict[str, str]:
    """The `sample` cell of each of these clips, which are in the order of drawing."""
    draw = xxhash.xxh32_hexdigest("".join(ids[:1]).encode())
    return {clip: str(Drawn(version, draw, place)) for place, clip in enumerate(ids, 1)}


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
