"""What changed from one build to the next: rows, labels, splits and settings."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl
from rich.console import Group

from kencorpus.base.files import PathLike
from kencorpus.errors import InputError
from kencorpus.ledgers import Ledger, total_seconds
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.schema import held_out_rank
from kencorpus.reports.terminal import format_duration, frame_table, plain, to_text
from kencorpus.scoring.comparison import conditions_of, differing_conditions

FORMAT_VERSION = 1
CHANGES = ("added", "removed", "relabelled", "moved")

_COLUMNS = ("id", "split", "outcome", "reason", "duration", "text", "raw_text", "audio_hash", "rms_db", "parent_id")
_LONGEST_VALUE = 80


@dataclass(frozen=True, eq=False, repr=False)
class Difference:
    """What changed between two builds.

    `rows` has a row for each change: `id`, `change`, `split`, `reason`, `duration`, `before` and `after`. A clip that
    was both relabelled and moved has two rows. `settings` has the old and new value of each setting that differs.
    """

    rows: pl.DataFrame
    settings: dict[str, tuple[Any, Any]]
    obstacles: list[str]  # why scores on the two test sets cannot be compared

    def count(self, change: str) -> int:
        """How many rows have this `change`, such as "added"."""
        return self.rows.filter(change=change).height

    @property
    def comparable(self) -> bool:
        """Whether scores on the two test sets can be compared."""
        return not self.obstacles

    def summary(self) -> pl.DataFrame:
        """Rows and hours by change, split and reason."""
        totals = self.rows.group_by("change", "split", "reason").agg(rows=pl.len(), hours=total_seconds() / 3600)
        order = pl.col("change").cast(pl.Enum(CHANGES))
        return totals.sort(order, held_out_rank(pl.col("split")), "split", "reason")

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {
            "format_version": FORMAT_VERSION,
            **{change: self.count(change) for change in CHANGES},
            "hours": {change: self._seconds(change) / 3600 for change in CHANGES},
            "changes": self.summary().to_dicts(),
            "settings": {name: {"old": old, "new": new} for name, (old, new) in self.settings.items()},
            "comparable": self.comparable,
            "not_comparable_because": self.obstacles,
        }

    def _seconds(self, change: str) -> float:
        return float(self.rows.filter(change=change).select(total_seconds()).item())

    def __rich__(self) -> Group:
        totals = (f"{self.count(change):,} {change} ({format_duration(self._seconds(change))})" for change in CHANGES)
        parts: list[Any] = [plain(f"Rows: {', '.join(totals)}.", "bold")]
        if self.rows.height:
            parts += ["", frame_table(self.summary())]
        if self.settings:
            shown = [(name, *map(_shown, values)) for name, values in self.settings.items()]
            parts += ["", frame_table(pl.DataFrame(shown, schema=["setting", "old", "new"], orient="row"))]
        verdict = "can be compared" if self.comparable else f"cannot be compared: {'; '.join(self.obstacles)}"
        return Group(*parts, "", plain(f"Scores on the two test sets {verdict}."))

    def __repr__(self) -> str:
        return to_text(self)


def diff(old: PathLike, new: PathLike) -> Difference:
    """Compare two builds. Clips are matched by their audio samples, so a renamed clip counts as unchanged.

    Args:
        old: The folder of the earlier build.
        new: The folder of the later one.
    """
    builds = [_complete_build(out) for out in (old, new)]
    before, after = (_rows(build.ledger) for build in builds)
    pairs = _pairs(before, after)
    changes = [
        _unmatched(after.join(pairs, on="id", how="anti"), before, "added"),
        _unmatched(before.join(pairs, left_on="id", right_on="id_old", how="anti"), after, "removed"),
        _relabelled(pairs),
        _moved(pairs),
    ]
    rows = pl.concat([change.sort("id") for change in changes], how="diagonal")
    rows = rows.select("id", "change", "split", "reason", "duration", "before", "after")
    settings = _differing(*map(_settings, builds))
    return Difference(rows, settings, _obstacles(old, new))


def _complete_build(out: PathLike) -> StoredBuild:
    build = StoredBuild.read(out)
    if not build.is_complete:
        raise InputError(f"The build in {out} was refused, so it has no rows to compare. Name a finished build.")
    return build


def _rows(ledger: Ledger) -> pl.DataFrame:
    corrected = ledger.table.filter(action="edit", reason="review")["id"].implode()
    moves = ledger.table.filter(action="move").unique("id", keep="last").select("id", moved_by="reason")
    rows = ledger.outcomes.select(*_COLUMNS, corrected=pl.coalesce("parent_id", "id").is_in(corrected))
    return rows.with_columns(pl.col("corrected") | pl.col("id").is_in(corrected)).join(moves, on="id", how="left")


def _pairs(before: pl.DataFrame, after: pl.DataFrame) -> pl.DataFrame:
    """The clips that both builds keep. The columns of the earlier one end in `_old`."""
    old = before.filter(outcome="kept").select(pl.all().name.suffix("_old"))
    new = after.filter(outcome="kept")
    # Another version of a lossy decoder gives other samples, of the same length and level.
    is_alike = pl.all_horizontal(
        (pl.col(name) - pl.col(f"{name}_old")).abs() < 0.005 for name in ("duration", "rms_db")
    )
    by_id = new.join(old, left_on="id", right_on="id_old", coalesce=False)
    by_id = by_id.filter((pl.col("audio_hash") == pl.col("audio_hash_old")) | is_alike)
    new = new.join(by_id, on="id", how="anti").unique("audio_hash", keep="none")
    old = old.join(by_id, on="id_old", how="anti").unique("audio_hash_old", keep="none")
    return pl.concat([by_id, new.join(old, left_on="audio_hash", right_on="audio_hash_old", coalesce=False)])


def _unmatched(rows: pl.DataFrame, others: pl.DataFrame, change: str) -> pl.DataFrame:
    """The kept `rows` that the other build lacks, each with what that build did with it."""
    outcomes = others.select("id", there="outcome", why="reason")
    rows = rows.filter(outcome="kept").join(outcomes, on="id", how="left")
    is_piece = pl.col("parent_id").is_in(others["id"].implode())
    reason = (
        pl.when(pl.col("there").eq_missing("segmented") | (is_piece & pl.col("why").is_null()))
        .then(pl.lit("segment"))
        .when(there="kept")
        .then(pl.lit("other_audio"))
        .otherwise(pl.col("why").fill_null("source"))
    )
    side = {"added": "after", "removed": "before"}[change]
    return rows.select("id", "split", "duration", pl.col("text").alias(side), change=pl.lit(change), reason=reason)


def _relabelled(pairs: pl.DataFrame) -> pl.DataFrame:
    reason = (
        pl.when(pl.col("raw_text") == pl.col("raw_text_old"))
        .then(pl.lit("label_policy"))
        .when(pl.col("corrected") | pl.col("corrected_old"))
        .then(pl.lit("review"))
        .otherwise(pl.lit("source"))
    )
    rows = pairs.filter(pl.col("text") != pl.col("text_old"))
    return rows.select(
        "id", "split", "duration", change=pl.lit("relabelled"), reason=reason, before="text_old", after="text"
    )


def _moved(pairs: pl.DataFrame) -> pl.DataFrame:
    reason = pl.format("{}, from {}", pl.coalesce("moved_by", "moved_by_old", pl.lit("source")), "split_old")
    rows = pairs.filter(pl.col("split") != pl.col("split_old"))
    return rows.select(
        "id", "split", "duration", change=pl.lit("moved"), reason=reason, before="split_old", after="split"
    )


def _settings(build: StoredBuild) -> dict[str, Any]:
    policy = f"{build.policy.name} ({build.policy.fingerprint})"
    version = build.record["versions"]["kencorpus"]
    return dict(_flattened({"policy": policy, **build.settings.to_record(), "kencorpus": version}))


def _flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    pairs = {name: (old.get(name), new.get(name)) for name in {**old, **new}}
    # An option that an earlier release did not record was off.
    return {name: values for name, values in pairs.items() if values[0] != values[1] and any(values)}


def _obstacles(old: PathLike, new: PathLike) -> list[str]:
    first = conditions_of(old)
    second = conditions_of(new)
    if first and second:
        return differing_conditions(first, second)
    return [f"{out} has no test split" for out, conditions in ((old, first), (new, second)) if not conditions]


def _shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return "" if value is None else text[:_LONGEST_VALUE] + "…" * (len(text) > _LONGEST_VALUE)
