"""The account of every row: what was repaired, edited, flagged, dropped, moved or cut."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from kencorpus.errors import InputError, KencorpusError, name_some
from kencorpus.files import PathLike, user_path
from kencorpus.ledgers.history import History, find_history
from kencorpus.ledgers.reasons import kind_of, rank_of
from kencorpus.ledgers.record import CLIPS_FILE, LEDGER_FILE, read_build
from kencorpus.reports.terminal import frame_table, to_text
from kencorpus.schema import CLIPS, conform, held_out_rank

_OUTCOMES = ("kept", "repaired", "segmented", "dropped")


@dataclass(frozen=True, eq=False, repr=False)
class Ledger:
    """`table` holds the entries. `clips` holds every row they speak of, dropped rows and cut clips included."""

    table: pl.DataFrame
    clips: pl.DataFrame

    @classmethod
    def read(cls, out: PathLike, without: Sequence[str] = ()) -> "Ledger":
        """The ledger of a build, less any columns of either table that a large job can do `without`."""
        read_build(out)
        try:
            table = pl.scan_parquet(user_path(out) / LEDGER_FILE, glob=False).drop(without, strict=False).collect()
            clips = pl.scan_parquet(user_path(out) / CLIPS_FILE, glob=False).drop(without, strict=False).collect()
        except (pl.exceptions.PolarsError, FileNotFoundError) as error:
            raise InputError(
                f"The ledger in {out} is missing or damaged. Delete it and run the build again."
            ) from error
        # An older build lacks the later measures.
        return cls(table, conform(clips, CLIPS).drop(without, strict=False))

    @cached_property
    def outcomes(self) -> pl.DataFrame:
        """`clips`, with each one's `outcome` (kept, dropped or segmented) and its drop `reason`."""
        drops = self.table.filter(pl.col("action") == "drop").select("id", "reason")
        was_cut = pl.col("id").is_in(self.clips["parent_id"].drop_nulls().implode())
        outcome = pl.when(was_cut).then(pl.lit("segmented")).when(pl.col("reason").is_null()).then(pl.lit("kept"))
        joined = self.clips.join(drops, on="id", how="left", maintain_order="left")
        return joined.with_columns(outcome=outcome.otherwise(pl.lit("dropped")))

    @property
    def rows(self) -> dict[str, int]:
        """Source rows `seen`, `kept` and `dropped`. A clip that was cut is kept if any piece of it is."""
        kept = self.outcomes.filter(pl.col("outcome") == "kept").select(pl.coalesce("parent_id", "id"))
        drops = self.table.filter((pl.col("action") == "drop") & pl.col("parent_id").is_null())
        return {"seen": self.clips["parent_id"].null_count(), "kept": kept.n_unique(), "dropped": drops.height}

    def check_balance(self, seen: int) -> None:
        """Rows in must equal rows kept plus rows dropped."""
        rows = self.rows
        if not seen == rows["seen"] == rows["kept"] + rows["dropped"] or self.clips["id"].is_duplicated().any():
            raise KencorpusError(f"The ledger does not balance: {seen:,} rows came in, and it has {rows}.")

    def summary(self, by: str | Sequence[str] = "split") -> pl.DataFrame:
        """Rows and hours by outcome and reason, for each value of the columns `by`.

        `kept` and `dropped` add up to the whole. `repaired` counts among the kept, and `segmented` counts the clips
        whose pieces were kept or dropped in their place.
        """
        by = [by] if isinstance(by, str) else list(by)
        if unknown := [name for name in by if name not in self.clips.columns]:
            raise InputError(f"There is no column {name_some(unknown)}. Choose from: {', '.join(self.clips.columns)}.")
        columns = list(dict.fromkeys(["id", "duration", *by, "outcome", "reason"]))
        was_cut = pl.col("outcome") == "segmented"
        outcomes = self.outcomes.select(columns).with_columns(reason=pl.when(~was_cut).then("reason"))
        repairs = self.table.filter(pl.col("action") == "repair").select("id", "reason")
        repaired = outcomes.filter(pl.col("outcome") == "kept").drop("reason").join(repairs, on="id")
        both = pl.concat([outcomes, repaired.with_columns(outcome=pl.lit("repaired")).select(columns)])
        totals = both.group_by(*by, "outcome", "reason").agg(rows=pl.len(), hours=total_seconds() / 3600)
        split_order = [held_out_rank(pl.col("split"))] if by[:1] == ["split"] else []
        outcome_order = pl.col("outcome").cast(pl.Enum(_OUTCOMES))
        return totals.sort(*split_order, *by, outcome_order, rank_of(pl.col("reason")), "reason", nulls_last=True)

    def out_of_scope(self, split: str) -> dict[str, dict[str, float]]:
        """The valid rows that scope rules removed from a split: `rows` and `seconds` by reason."""
        dropped = self.outcomes.filter(pl.col("outcome") == "dropped", pl.col("split") == split)
        scoped = dropped.filter(kind_of(pl.col("reason")) == "scope")
        totals = scoped.group_by("reason").agg(rows=pl.len(), seconds=total_seconds()).sort("reason")
        return {row.pop("reason"): row for row in totals.to_dicts()}

    def why(self, clip_id: str) -> History:
        """What happened to one clip, by its id or its file's name."""
        return find_history(clip_id, self.outcomes, self.table)

    def __repr__(self) -> str:
        return to_text(frame_table(self.summary(), "Ledger"))


def total_seconds() -> pl.Expr:
    """The sum of `duration`, in whole microseconds so that it does not depend on the order of adding."""
    return (pl.col("duration") * 1e6).round().cast(pl.Int64).sum() / 1e6
