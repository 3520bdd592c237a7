"""What is lost, and how losing rows or taking the first ones changes the mix."""

from collections.abc import Iterator

import polars as pl

from kencorpus.audits.audit_data import (
    FEWEST_CLIPS,
    GROUPINGS,
    HARMLESS_LOSSES,
    AuditData,
    Mix,
    known_seconds,
    percent,
    seconds,
)
from kencorpus.audits.balance import SPEAKER_TRAITS
from kencorpus.audits.remedies import for_long_clips
from kencorpus.errors import counted, name_some
from kencorpus.ledgers.schema import in_split_order
from kencorpus.reports import Finding
from kencorpus.reports.findings import check_result, not_checked
from kencorpus.reports.terminal import format_duration

_HEADS = (0.1, 0.25, 0.5)
_HEAD_GAP, _HEAD_STANDARD_ERRORS = 0.15, 2.5
_MOST_FOLDERS = 8
_CURATION_GAP = 0.10
_TOLERABLE_LOSS = 0.10

_HEAD_COLUMNS = {
    **dict.fromkeys(("folder", "first", "column", "value"), pl.String),
    **dict.fromkeys(("% there", "% in all", "gap"), pl.Float64),
    "skewed": pl.Boolean,
}
_SHIFT_COLUMNS = {"column": pl.String, "value": pl.String, "% before": pl.Float64, "% after": pl.Float64}


def shard_order_skew(data: AuditData) -> Finding:
    """Counts the columns on which the first training shards of some folder do not resemble the whole of it."""
    code, rows = "shard_order_skew", _training_rows(data.present)
    names = [name for name in data.groupings if name in SPEAKER_TRAITS or name not in (*GROUPINGS, "speaker")]
    columns = {name: data.groupings[name] for name in names}
    rows = rows.select("source_file", "weight", *columns.values())
    tests = [test for folder, part in _folders(rows) for test in _compare_heads(folder, part, columns)]
    table = pl.DataFrame(tests, schema=_HEAD_COLUMNS, orient="row").sort("gap", descending=True, maintain_order=True)
    if table.is_empty():
        return not_checked(
            code, f"It takes {FEWEST_CLIPS} training clips with a dialect or gender to judge their order."
        )
    skewed = table.filter("skewed")
    folder, first, _, value, there, in_all, _, _ = (skewed if skewed.height else table).row(0)
    worst = f"{value} is {there:.0f}% of the first {first}{folder and f' of {folder}'}, and {in_all:.0f}% of them all."
    return check_result(
        code,
        (skewed if skewed.height else table).drop("gap", "skewed"),
        count=skewed["column"].n_unique(),
        found=worst,
        remedy="Never train on the first shards or rows alone. Draw a stratified sample with --hours.",
        passed=f"The first shards resemble the rest, as far as their size can show. At most, {worst}",
    )


def _training_rows(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(pl.col("split").is_in(in_split_order(rows["split"])[:1]))


def _folders(rows: pl.DataFrame) -> list[tuple[str, pl.DataFrame]]:
    """People take the first shards of each folder. With very many folders, they take the first folders."""
    folder = pl.col("source_file").fill_null("").str.replace(r"/?[^/]*$", "")
    parts = rows.with_columns(_folder=folder).partition_by("_folder", as_dict=True)
    return [(str(name), part) for (name,), part in parts.items()] if len(parts) <= _MOST_FOLDERS else [("", rows)]


def _compare_heads(folder: str, rows: pl.DataFrame, columns: dict[str, str]) -> Iterator[tuple[object, ...]]:
    for name, column in columns.items():
        whole = Mix.of(rows, column)
        for size, first in _heads(rows) if whole.clips >= FEWEST_CLIPS else ():
            head, rest = Mix.of(rows.head(size), column), Mix.of(rows.slice(size), column)
            if head.clips:
                value = max(head.shares, key=lambda value: head[value] - whole[value])
                gap = head[value] - whole[value]
                is_skewed = gap >= _HEAD_GAP and head.standard_errors_from(rest, value) >= _HEAD_STANDARD_ERRORS
                shares = round(100 * head[value], 1), round(100 * whole[value], 1)
                yield folder, first, name, value, *shares, gap, is_skewed


def _heads(rows: pl.DataFrame) -> list[tuple[int, str]]:
    """How many rows the first tenth, quarter and half hold, in whole shards if there are several."""
    ends = rows["source_file"].rle().struct.field("len").cum_sum().to_list()
    unit, ends = ("shards", ends) if len(ends) > 1 else ("rows", list(range(1, rows.height + 1)))
    counts = sorted({max(1, round(len(ends) * head)) for head in _HEADS})
    return [(ends[count - 1], f"{count:,} of {len(ends):,} {unit}") for count in counts]


def hours_lost(data: AuditData) -> Finding:
    """Counts the rows lost, or that a build would lose. It warns if they are over a tenth of the hours or clips."""
    rows = data.outcomes
    lost = rows.filter(~pl.col("loss").is_in(HARMLESS_LOSSES))
    if lost.is_empty():
        return Finding("hours_lost", "passed", 0, "No row is lost, copies and sampling aside.")
    whole = int(rows["weight"].sum()) or 1
    reasons = _totals(lost, "reason")
    amounts = (f"{reason} {_amount(data, clips, length)}" for reason, clips, length, _ in reasons.iter_rows())
    share = f"{int(lost['weight'].sum()) / whole:.1%} of {'the hours' if data.losses_are_timed else 'them'}"
    message = (
        f"{'A build would lose' if data.is_forecast else 'Curation lost'} {lost.height:,} of "
        f"{counted(rows.height, 'clip')}, {share}: {name_some(amounts, 3)}."
    )
    if (dropped := rows["loss"].count()) > lost.height:
        message += f" With {dropped - lost.height:,} left out as copies or by sampling, that makes {dropped:,}."
    remedy = "After a build, `kencorpus why OUT CLIP_ID` tells of any one."
    if reasons["reason"][0] == "too_long":
        remedy = for_long_clips(lost.filter(loss="too_long")["split"], bool(data.settings.segment))
    evidence = _totals(lost, "reason", "type", "dialect").with_columns(weight=percent(pl.col("weight") / whole))
    evidence = evidence.rename({"weight": "% of all"}).drop([] if data.losses_are_timed else ["seconds"])
    return Finding(
        "hours_lost", "warning" if _is_much(lost, rows) else "passed", lost.height, message, remedy, evidence
    )


def _is_much(lost: pl.DataFrame, rows: pl.DataFrame) -> bool:
    # Rows that a sample passed over stay in the whole, or a small sample would make any loss look large.
    whole = rows.filter(pl.col("loss").ne_missing("duplicate_audio"))
    in_time = lost.select(seconds()).item() > _TOLERABLE_LOSS * whole.select(seconds()).item()
    return bool(in_time or lost.height > _TOLERABLE_LOSS * whole.height)


def _totals(lost: pl.DataFrame, *by: str) -> pl.DataFrame:
    groups = lost.rename({"loss": "reason"}).group_by(pl.col(*by).fill_null("unknown"))
    return groups.agg(pl.len().alias("clips"), known_seconds(), pl.col("weight").sum()).sort(-pl.col("weight"), *by)


def _amount(data: AuditData, clips: int, length: float | None) -> str:
    return format_duration(length) if data.losses_are_timed and length else counted(clips, "clip")


def curation_skew(data: AuditData) -> Finding:
    """Counts the columns on which the training rows that stay differ from those that came in."""
    code = "curation_skew"
    before = _training_rows(data.rows).filter(pl.col("loss").ne_missing("duplicate_audio"))
    after = before.filter(pl.col("loss").is_null())
    shifts = []
    for name, column in data.groupings.items():
        old, new = Mix.of(before, column), Mix.of(after, column)
        shifts += [(name, value, round(100 * old[value], 1), round(100 * new[value], 1)) for value in old.shares]
    if not shifts or after.is_empty():
        return not_checked(code, "No training clip that stays has a dialect, gender, type or domain.")
    fall = (pl.col("% before") - pl.col("% after")).round(1)
    table = pl.DataFrame(shifts, schema=_SHIFT_COLUMNS, orient="row").sort(fall, descending=True, maintain_order=True)
    skewed = table.filter(fall >= 100 * _CURATION_GAP).unique("column", keep="first", maintain_order=True)
    falls = name_some((f"{value} from {old:.0f}% to {new:.0f}%" for _, value, old, new in skewed.iter_rows()), 2)
    return check_result(
        code,
        table.filter(fall != 0),
        count=skewed.height,
        found=f"Dropped rows change the mix of training {data.unit}: {falls}.",
        remedy="The model will hear less of these than the corpus offers.",
        passed=f"Dropped rows take under {100 * _CURATION_GAP:.0f} points from any group's share of training.",
    )
