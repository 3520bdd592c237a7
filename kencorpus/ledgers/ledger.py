"""The account of every row: what was repaired, edited, flagged, dropped, moved or cut, and why."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any

import polars as pl
from rapidfuzz import process
from rich.console import Group
from rich.text import Text

from kencorpus.base.files import PathLike
from kencorpus.errors import InputError, KencorpusError, name_some
from kencorpus.ledgers.decisions import OWN_RULE_SUFFIX, OwnRule, explanation, kind_of, meaning, rank_of
from kencorpus.ledgers.schema import held_out_rank
from kencorpus.reports.terminal import frame_table, plain, to_text

_SHOWN = ("id", "outcome", "reason", "split", "duration", "text", "source_file", "source_row", "parent_id")
_LONGEST_SHOWN = 2000


@dataclass(frozen=True, eq=False, repr=False)
class ClipAccount:
    """What happened to one clip, with its ledger `entries`.

    The clip comes first in `clips`. Its pieces, and other rows that had the same id, follow.
    """

    clips: pl.DataFrame
    entries: pl.DataFrame
    meanings: Mapping[str, str] = field(default_factory=dict)  # of each dropped clip's reason, by its id

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"clips": self.clips.to_dicts(), "entries": self.entries.to_dicts()}

    def __rich__(self) -> Group:
        lines = []
        for clip in self.clips.iter_rows(named=True):
            lines += _describe_clip(clip, self.meanings.get(clip["id"]))
            for entry in self.entries.filter(pl.col("id") == clip["id"]).iter_rows(named=True):
                lines += _describe_entry(entry)
        return Group(*lines)

    def __repr__(self) -> str:
        return to_text(self)


def _find_account(clip_id: str, outcomes: pl.DataFrame, entries: pl.DataFrame) -> ClipAccount:
    # Lines of a side file that match no clip have entries too.
    strays = entries.join(outcomes, on="id", how="anti").unique("id", maintain_order=True)
    strays = strays.with_columns(outcome=pl.lit("not a clip of this corpus"), duration="seconds", reason=None)
    known = pl.concat([outcomes.select(_SHOWN), strays], how="diagonal_relaxed").select(_SHOWN)
    name = known_id(clip_id, known["id"].to_list())
    related = known.filter((pl.col("parent_id") == name) | pl.col("id").str.starts_with(f"{name}~"))
    clips = pl.concat([known.filter(pl.col("id") == name), related])
    return ClipAccount(clips, entries.filter(pl.col("id").is_in(clips["id"].implode())))


def known_id(clip_id: str, ids: Collection[str]) -> str:
    """The id that is meant by an id, or by the name or path of a clip's file."""
    for name in (clip_id, PureWindowsPath(clip_id).name, PureWindowsPath(clip_id).stem):
        if name in ids:
            return name
    close = [match for match, _, _ in process.extract(clip_id, list(ids), limit=3, score_cutoff=70)]
    raise InputError(f"No clip has the id {clip_id!r}." + (f" The closest are: {name_some(close)}." if close else ""))


def _describe_clip(clip: dict[str, Any], why_dropped: str | None) -> list[Text]:
    verdict = {
        "kept": f"kept in {clip['split']}",
        "dropped": f"dropped from {clip['split']} as {clip['reason']}: {why_dropped}",
        "segmented": "cut into pieces",
    }.get(clip["outcome"], clip["outcome"])
    # A table in memory is named after its split, with no suffix. Kaldi's `text` has none either.
    source = PureWindowsPath(clip["source_file"])
    unit = "row" if source.suffix in ("", ".parquet") and source.name != "text" else "line"
    origin = f"  from {clip['source_file']}, {unit} {clip['source_row']}; {clip['duration']:.2f} s"
    piece = f"; a piece of {clip['parent_id']}" if clip["parent_id"] else ""
    label = [plain(f"  label: {clip['text']}")] if clip["outcome"] == "kept" else []
    return [plain(f"{clip['id']}: {verdict}", "bold"), plain(origin + piece), *label]


def _describe_entry(entry: dict[str, Any]) -> list[Text]:
    words = entry["detail"] or explanation(entry["action"], entry["reason"])
    detail = f": {words}" if words else ""
    # A flag changes nothing, so its second text is only a suggestion.
    is_suggestion = entry["action"] == "flag" and entry["after"]
    names = (
        {"before": "current:  ", "after": "suggested:"} if is_suggestion else {"before": "before:", "after": "after:"}
    )
    texts = [f"    {name:<7} {entry[side][:_LONGEST_SHOWN]}" for side, name in names.items() if entry[side]]
    return [plain(line) for line in (f"  {entry['action']} {entry['reason']}{detail}", *texts)]


_OUTCOMES = ("kept", "repaired", "segmented", "dropped")


@dataclass(frozen=True, eq=False, repr=False)
class Ledger:
    """The record of what happened to each row of the source, and why.

    `table` has the entries. `clips` has every row, including dropped rows and clips that were cut into pieces.
    """

    table: pl.DataFrame
    clips: pl.DataFrame
    own_rules: Sequence[OwnRule] = ()

    @classmethod
    def read(cls, out: PathLike, without: Sequence[str] = ()) -> "Ledger":
        """Read the ledger of a build. To save memory, `without` names columns that are not read."""
        from kencorpus.ledgers.built import StoredBuild

        return StoredBuild.read(out).ledger_without(without)

    @cached_property
    def qualified(self) -> "Ledger":
        """@private The ledger for code that interprets reasons: a user's rule never has a built-in reason's name."""
        renamed = [rule for rule in self.own_rules if rule.qualified_reason != rule.reason]
        if not renamed:
            return self
        reason = pl.col("reason")
        is_own = pl.any_horizontal((reason == rule.reason) & (pl.col("detail") == rule.where) for rule in renamed)
        table = self.table.with_columns(pl.when(is_own).then(reason + OWN_RULE_SUFFIX).otherwise(reason))
        return Ledger(table, self.clips)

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
        """How many source rows were `seen`, `kept` and `dropped`. A cut clip counts as kept if any piece is kept."""
        kept = self.outcomes.filter(pl.col("outcome") == "kept").select(pl.coalesce("parent_id", "id"))
        drops = self.table.filter((pl.col("action") == "drop") & pl.col("parent_id").is_null())
        return {"seen": self.clips["parent_id"].null_count(), "kept": kept.n_unique(), "dropped": drops.height}

    def check_balance(self, seen: int) -> None:
        """Raise an error unless the rows seen equal the rows kept plus the rows dropped."""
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
        """The `rows` and `seconds` that were valid but dropped from a split, as by the duration cap, by reason."""
        dropped = self.qualified.outcomes.filter(outcome="dropped", split=split)
        scoped = dropped.filter(kind_of(pl.col("reason")) == "scope")
        scoped = scoped.with_columns(pl.col("reason").str.strip_suffix(OWN_RULE_SUFFIX))
        totals = scoped.group_by("reason").agg(rows=pl.len(), seconds=total_seconds()).sort("reason")
        return {row.pop("reason"): row for row in totals.to_dicts()}

    def why(self, clip_id: str) -> ClipAccount:
        """What happened to one clip, by its id or its file's name."""
        account = _find_account(str(clip_id), self.outcomes, self.table)
        entries = Ledger(account.entries, self.clips, self.own_rules).qualified.table
        drops = entries.filter(action="drop").select("id", "reason")
        return replace(account, meanings={clip: meaning(reason) for clip, reason in drops.iter_rows()})

    def __repr__(self) -> str:
        return to_text(frame_table(self.summary(), "Ledger"))


def total_seconds() -> pl.Expr:
    """The sum of `duration`, in whole microseconds so that it does not depend on the order of adding."""
    return (pl.col("duration") * 1e6).round().cast(pl.Int64).sum() / 1e6
