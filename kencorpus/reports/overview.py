"""The figures of a corpus that a report charts, and how they are laid out as bars."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl
from rich.console import Group, RenderableType

from kencorpus.errors import counted
from kencorpus.reports.terminal import format_known_duration, frame_table, plain

_COLOURS = 6  # as many as the style sheet has
_KEPT_SHADES = 3
_TICKS = 5


class _BarPart(NamedTuple):
    """A piece of a bar. `colour` is a class of the style sheet."""

    name: str
    colour: str
    share: float
    note: str = ""


@dataclass(frozen=True, eq=False)
class Overview:
    """Shares are computed from `weight`, which is the duration, or 1 for each clip if `is_timed` is false.

    `seconds` sums the lengths that are known, and is null if none is. `untimed` counts the other clips.
    """

    description: str
    is_timed: bool
    losses_are_timed: bool  # as `is_timed`, for `outcomes` and `kept_by`
    lacks_audio: bool
    is_forecast: bool  # whether the losses are yet to happen
    splits: pl.DataFrame  # split, seconds, clips, untimed, speakers
    outcomes: pl.DataFrame  # kind, name (a split or a reason), weight, seconds, clips, untimed, meaning
    kept_by: dict[str, pl.DataFrame]  # value, weight, clips, kept
    balance: dict[str, pl.DataFrame]  # split, value, weight, seconds, clips, speakers, share
    durations: pl.DataFrame  # clips, kept, lost, start, end
    cap: float | None
    characters: pl.DataFrame  # character, name, count, expected
    kept: pl.DataFrame = field(default_factory=pl.DataFrame)  # id, split, has_words, is_flagged, is_reviewed

    @property
    def kept_clips(self) -> int:
        return int(self.outcomes.filter(kind="kept")["clips"].sum())

    def outcome_parts(self) -> list[tuple[_BarPart, dict[str, Any]]]:
        total = int(self.outcomes["weight"].sum()) or 1
        parts = []
        for number, row in enumerate(self.outcomes.iter_rows(named=True)):
            colour = f"kept{number % _KEPT_SHADES}" if row["kind"] == "kept" else row["kind"]
            parts.append((_BarPart(row["name"], colour, row["weight"] / total, counted(row["clips"], "clip")), row))
        return parts

    def legend(self, name: str) -> dict[str, str]:
        """The colour of each of a column's largest values, and of the rest."""
        groups = self.balance[name]
        totals = groups.drop_nulls("value").group_by("value").agg(pl.col("weight").sum())
        largest = totals.sort(-pl.col("weight"), "value")["value"]
        colours = {value: f"group{number}" for number, value in enumerate(largest.head(_COLOURS))}
        rest = {f"{len(largest) - _COLOURS:,} more": "others"} if len(largest) > _COLOURS else {}
        return colours | rest | ({"not known": "unknown"} if groups["value"].has_nulls() else {})

    def bars(self, name: str) -> dict[str, list[_BarPart]]:
        """Each split's shares, in the order of the legend."""
        legend = self.legend(name)
        rest = next((label for label, colour in legend.items() if colour == "others"), None)
        value = pl.col("value").fill_null("not known")
        groups = self.balance[name].with_columns(
            value=pl.when(value.is_in(list(legend))).then(value).otherwise(pl.lit(rest))
        )
        sums = groups.group_by("split", "value").agg(pl.col("weight", "clips").sum())
        sums = sums.with_columns(share=pl.col("weight") / pl.col("weight").sum().over("split").clip(1))
        found = {(split, value): (share, counted(clips, "clip")) for split, value, _, clips, share in sums.iter_rows()}
        return {
            split: [
                _BarPart(value, colour, *found[split, value])
                for value, colour in legend.items()
                if (split, value) in found
            ]
            for split in self.splits["split"]
        }

    def ticks(self) -> list[tuple[float, float]]:
        """The durations to label on the histogram, each with its position from 0 to 1."""
        count = self.durations.height
        step = next(step for step in (1, 2, 4, 10) if count <= step * _TICKS)
        return [(self.durations["start"][number], number / count) for number in range(0, count, step)]

    def split_table(self) -> pl.DataFrame:
        return _published(self.splits)

    def lost_table(self) -> pl.DataFrame:
        return _published(self.outcomes.filter(pl.col("kind") != "kept").drop("meaning").rename({"name": "reason"}))

    def balance_tables(self) -> dict[str, pl.DataFrame]:
        unknown = [] if self.is_timed else [pl.lit(None, pl.Float64).alias("seconds")]
        return {name: _published(groups.with_columns(unknown)) for name, groups in self.balance.items()}

    def to_dict(self) -> dict[str, Any]:
        """`seconds` is null where durations are unknown."""
        balance = {name: table.to_dicts() for name, table in self.balance_tables().items()}
        return {"splits": self.split_table().to_dicts(), "lost": self.lost_table().to_dicts(), "balance": balance}

    def __rich__(self) -> Group:
        lengths = [format_known_duration(*row) for row in self.splits.select("seconds", "untimed").iter_rows()]
        splits = self.splits.select("split", "clips", pl.Series("length", lengths, pl.String), "speakers")
        splits = splits.drop([] if splits["speakers"].sum() else ["speakers"])
        parts: list[RenderableType] = [plain(self.description), "", frame_table(splits), ""]
        if self.balance and self.splits.height:
            parts += [frame_table(self._shares()), ""]
        return Group(*parts)

    def _shares(self) -> pl.DataFrame:
        rows = []
        for name in self.balance:
            bars = [{part.name: part.share for part in bar} for bar in self.bars(name).values()]
            for number, value in enumerate(self.legend(name)):
                rows.append(["" if number else name, value[:40], *(round(100 * bar.get(value, 0)) for bar in bars)])
        headers = [f"% of {'hours' if self.is_timed else 'clips'}", " ", *self.splits["split"]]
        return pl.DataFrame(rows, schema=headers, orient="row")


def _published(table: pl.DataFrame) -> pl.DataFrame:
    """Without the columns that only the charts use."""
    return table.drop("weight", "untimed", strict=False)
