"""Checks the mix of dialects, genders and speakers: in each split, in the first shards, and after rows are dropped."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from kencorpus.audits.audit_data import GROUPINGS, HARMLESS_LOSSES, AuditData, known_seconds, percent, seconds
from kencorpus.audits.commands.syntax import quoted
from kencorpus.audits.remedies import BUILD, WHY, build_with, for_long_clips, new_splits
from kencorpus.errors import counted, name_some
from kencorpus.ledgers.schema import SPEAKER_OR_VOICE, TRAIN, TRAITS, UNKNOWN_LANGUAGE, held_out_rank, in_split_order
from kencorpus.reports import Finding
from kencorpus.reports.findings import check_result, not_checked
from kencorpus.reports.terminal import format_duration

# Models do worst on the dialects and genders with the least data, so these have stricter checks.
SPEAKER_TRAITS = ("dialect", "gender")

_LOPSIDED_SHARE = 0.75
_DRIFT = 0.20
_TRAIT_STANDARD_ERRORS = 2.5
_OTHER_STANDARD_ERRORS = 4.0
_FEWEST_TO_MISS_A_GROUP = 4
_DOMINANT_SHARE = 0.15
_DOMINANT_TIMES = 4
_MAIN_SHARE = 0.9
_FEW_SPEAKERS = 10
_FEWEST_MINUTES = 3

_FEWEST_CLIPS = 10

_HEADS = (0.1, 0.25, 0.5)
_HEAD_GAP = 0.15
_HEAD_STANDARD_ERRORS = 2.5
_MOST_FOLDERS = 8
_CURATION_GAP = 0.10
_TOLERABLE_LOSS = 0.10

# A withdrawn row has no details left to show.
_EXAMPLE = pl.col("id").filter(pl.col("reason") != "withdrawn").first()

_HEAD_COLUMNS = {
    **dict.fromkeys(("folder", "first", "column", "value"), pl.String),
    **dict.fromkeys(("% there", "% in all", "gap"), pl.Float64),
    "skewed": pl.Boolean,
}
_SHIFT_COLUMNS = {"column": pl.String, "value": pl.String, "% before": pl.Float64, "% after": pl.Float64}


def balance(data: AuditData, name: str) -> Finding:
    """Counts the faults in how the splits divide by one column."""
    code = f"{name}_balance"
    column = data.groupings[name]
    rows = data.present
    mixes = {split: _Mix.of(rows.filter(pl.col("split") == split), column) for split in in_split_order(rows["split"])}
    if not (mixes := {split: mix for split, mix in mixes.items() if mix.clips}):
        command = build_with(f"--column {name}=NAME")
        remedy = f"If the source has a column for the {name}, run {command}, where NAME is that column."
        remedy = remedy if name in ("language", *TRAITS) else ""
        return not_checked(code, f"No clip has a {name}.", remedy)
    (train, usual), *others = mixes.items()
    faults = _lopsidedness(name, train, usual, data.unit)
    drifts = [fault for split, mix in others for fault in _drift(name, split, mix, train, usual, data.unit)]
    faults += drifts
    more = f"; and {len(faults) - 2:,} more" if faults[2:] else ""
    remedy = f"To make the mix more even, add speakers of the rarer groups to the source. Then run {BUILD}."
    if drifts:
        remedy = new_splits("give every split a similar mix", f"--stratify {quoted(name)}")
    largest = sorted(usual.shares, key=lambda value: -usual[value])
    unknown = (
        f" The {name} is unknown for {counted(rows[column].null_count(), 'clip')}." if rows[column].has_nulls() else ""
    )
    return check_result(
        code,
        _evidence_table(breakdown(rows, column), name, data),
        count=len(faults),
        found=f"The mix by {name} is uneven: {'; '.join(faults[:2])}{more}.{unknown}",
        remedy=f"Report scores for each {name} separately. {remedy}",
        passed=f"The {data.unit} in {train} are {name_some((f'{usual[v]:.0%} {v}' for v in largest), 4)}.{unknown}",
    )


def dominant_speakers(data: AuditData) -> Finding:
    """Counts the speakers who hold far more of a split than the others in it."""
    code = "dominant_speakers"
    named = data.present.with_columns(speaker=SPEAKER_OR_VOICE).drop_nulls("speaker")
    if named.is_empty():
        return not_checked(code, "No clip has a speaker id.")
    speakers = breakdown(named, "speaker")
    share, others = pl.col("share"), pl.len().over("split") - 1
    is_dominant = (share >= _DOMINANT_SHARE) & (others > 0) & (share * others >= _DOMINANT_TIMES * (1 - share))
    dominant = speakers.filter(is_dominant, pl.col("clips").sum().over("split") >= _FEWEST_CLIPS)
    cases = (f"{row['value']} has {row['share']:.0%} of {row['split']}" for row in dominant.iter_rows(named=True))
    largest = speakers.filter(pl.int_range(pl.len()).over("split") < 5)
    remedies = []
    if TRAIN in dominant["split"]:
        others_in_train = speakers.filter(~is_dominant, split=TRAIN)["seconds"].max()
        remedies.append(f"A model will do best on the dominant voice. {_cap_speakers(others_in_train)}")
    if (dominant["split"] != TRAIN).any():
        remedies.append(
            "A held-out score mostly measures the dominant speaker, so report a score for each speaker too."
        )
    return check_result(
        code,
        _evidence_table(dominant if dominant.height else largest, "speaker", data).drop("speakers", strict=False),
        count=dominant.height,
        found=(
            f"Found {counted(dominant.height, 'speaker')} with far more {data.unit} than the others: "
            f"{name_some(cases, 2)}."
        ),
        remedy=" ".join(remedies),
        passed=(
            f"No speaker was found with far more {data.unit} than the others in the same split "
            f"({counted(named['speaker'].n_unique(), 'speaker')} in all)."
        ),
    )


def _cap_speakers(seconds: Any) -> str:
    """A cap of at least a minute leaves room for the longest clip that a build keeps by default."""
    minutes = max(1, math.ceil((seconds or 0) / 60))
    command = build_with(f"--speaker-cap {minutes}")
    return f"To keep at most {counted(minutes, 'minute')} of each speaker in train, run {command}."


def few_voices(data: AuditData) -> Finding:
    """Counts the kinds of training speech that come from few speakers: all, each type, and cut pieces."""
    code = "few_voices"
    rows = _training_rows(data.present).with_columns(speaker=SPEAKER_OR_VOICE)
    kinds = {"all speech": rows}
    if rows["type"].n_unique() > 1:
        kinds |= {f"{name} speech": rows.filter(type=name) for name in rows["type"].drop_nulls().unique().sort()}
    kinds["pieces of long clips"] = rows.drop_nulls("parent_id")
    judged = [
        (kind, part.height, part["speaker"].drop_nulls().n_unique(), _main_speakers(part))
        for kind, part in kinds.items()
        if part.select(seconds()).item() >= 60 * _FEWEST_MINUTES
        and part["speaker"].null_count() <= (1 - _MAIN_SHARE) * part.height
    ]
    if not judged:
        return not_checked(code, f"This check needs {_FEWEST_MINUTES} minutes of training clips with speaker ids.")
    table = pl.DataFrame(judged, ["speech", "clips", "speakers", "main speakers"], orient="row")
    few = table.filter(pl.col("main speakers") <= _FEW_SPEAKERS)
    cases = (
        f"{_MAIN_SHARE:.0%} of the {data.unit} of {kind} come from only {counted(main, 'speaker')}"
        for kind, _, _, main in few.iter_rows()
    )
    return check_result(
        code,
        table,
        count=few.height,
        found=f"In train, {name_some(cases, 3)}.",
        remedy=f"A model may do worse on other voices. Add more speakers to the source, and then run {BUILD}.",
        passed=f"It takes more than {_FEW_SPEAKERS} speakers to make up {_MAIN_SHARE:.0%} of the training {data.unit}.",
    )


def _main_speakers(rows: pl.DataFrame) -> int:
    """The fewest speakers who together have most of these rows' weight."""
    weights = rows.drop_nulls("speaker").group_by("speaker").agg(pl.col("weight").sum())["weight"].sort(descending=True)
    return int((weights.cum_sum() < _MAIN_SHARE * float(weights.sum())).sum()) + 1


def shard_order_skew(data: AuditData) -> Finding:
    """Counts the columns on which the first training shards of some folder do not resemble the whole of it."""
    code = "shard_order_skew"
    rows = _training_rows(data.present)
    names = [name for name in data.groupings if name in SPEAKER_TRAITS or name not in (*GROUPINGS, "speaker")]
    columns = {name: data.groupings[name] for name in names}
    length = rows.select(seconds()).item()
    rows = rows.select("source_file", "weight", *columns.values())
    tests = [test for folder, part in _folders(rows) for test in _compare_heads(folder, part, columns)]
    table = pl.DataFrame(tests, schema=_HEAD_COLUMNS, orient="row").sort("gap", descending=True, maintain_order=True)
    if table.is_empty():
        return not_checked(code, f"This check needs {_FEWEST_CLIPS} training clips with a dialect or a gender.")
    skewed = table.filter("skewed")
    folder, first, column, value, there, in_all, _, _ = (skewed if skewed.height else table).row(0)
    worst = (
        f"in the first {first}{folder and f' of {folder}'}, {there:.0f}% of the {data.unit} are {value}, "
        f"compared with {in_all:.0f}% overall."
    )
    tenth = max(0.01, float(f"{length / 36_000:.1g}"))
    sample = build_with(f"--hours {tenth:g} --stratify {quoted(column)}")
    return check_result(
        code,
        (skewed if skewed.height else table).drop("gap", "skewed"),
        count=skewed["column"].n_unique(),
        found=f"The source is not in random order: {worst}",
        remedy=(
            "This matters only if you train on a part of the corpus. Do not take the first shards or rows. "
            f"To draw a balanced sample, for example of {tenth:g} hours, run {sample}."
        ),
        passed=f"The start of the source has about the same mix as the rest. The largest difference is this: {worst}",
    )


def hours_lost(data: AuditData) -> Finding:
    """Counts the rows that were dropped or would be. It warns if they are over a tenth of the hours or clips."""
    rows = data.outcomes
    lost = rows.filter(~pl.col("loss").is_in(HARMLESS_LOSSES))
    if lost.is_empty():
        return Finding("hours_lost", "passed", 0, "No clip is dropped, except as a duplicate or by sampling.")
    whole = int(rows["weight"].sum()) or 1
    reasons = _totals(lost, "reason")
    amounts = (f"{reason} ({_amount(data, clips, length)})" for reason, clips, length, _ in reasons.iter_rows())
    share = f"{int(lost['weight'].sum()) / whole:.1%} of the {'hours' if data.losses_are_timed else 'clips'}"
    message = (
        f"{'A build would drop' if data.is_forecast else 'Dropped'} {lost.height:,} of "
        f"{counted(rows.height, 'clip')} ({share}). The reasons are: {name_some(amounts, 3)}."
    )
    if (dropped := rows["loss"].count()) > lost.height:
        message += f" If duplicates and any clips left out by sampling are counted too, the total is {dropped:,}."
    remedy = f"To see why one of these clips is dropped, run {WHY}."
    if reasons["reason"][0] == "too_long":
        long = lost.filter(loss="too_long")
        longest = long.select(pl.col("seconds").max()).item() or math.inf
        remedy = for_long_clips(long["split"], bool(data.settings.segment), longest)
    evidence = _totals(lost, "reason", "type", "dialect", id=_EXAMPLE).with_columns(
        weight=percent(pl.col("weight") / whole)
    )
    evidence = evidence.rename({"weight": "% of all"}).drop([] if data.losses_are_timed else ["seconds"])
    return Finding(
        "hours_lost", "warning" if _is_large_loss(lost, rows) else "passed", lost.height, message, remedy, evidence
    )


def curation_skew(data: AuditData) -> Finding:
    """Counts the columns on which the training rows that stay differ from those that came in."""
    code = "curation_skew"
    before = _training_rows(data.rows).filter(pl.col("loss").ne_missing("duplicate_audio"))
    after = before.filter(pl.col("loss").is_null())
    shifts = []
    for name, column in data.groupings.items():
        old, new = _Mix.of(before, column), _Mix.of(after, column)
        shifts += [(name, value, round(100 * old[value], 1), round(100 * new[value], 1)) for value in old.shares]
    if not shifts or after.is_empty():
        return not_checked(code, "None of the training clips that are kept has a dialect, gender, type or domain.")
    fall = (pl.col("% before") - pl.col("% after")).round(1)
    table = pl.DataFrame(shifts, schema=_SHIFT_COLUMNS, orient="row").sort(fall, descending=True, maintain_order=True)
    skewed = table.filter(fall >= 100 * _CURATION_GAP).unique("column", keep="first", maintain_order=True)
    falls = name_some(
        (f"the share of {value} falls from {old:.0f}% to {new:.0f}%" for _, value, old, new in skewed.iter_rows()), 2
    )
    return check_result(
        code,
        _with_dropped_example(table.filter(fall != 0), before, data),
        count=skewed.height,
        found=f"Dropping rows changes the mix of the training {data.unit}: {falls}.",
        remedy=(
            "The model will be trained on less of this kind of speech. The finding hours_lost lists the reasons. "
            f"To see why one such clip is dropped, run {WHY}."
        ),
        passed=(
            f"No group's share of the training {data.unit} falls by {100 * _CURATION_GAP:.0f} percentage points "
            "or more when rows are dropped."
        ),
    )


def _with_dropped_example(shifts: pl.DataFrame, rows: pl.DataFrame, data: AuditData) -> pl.DataFrame:
    """Adds the `id` of one dropped clip of each group."""
    dropped = rows.drop_nulls("loss").rename({"loss": "reason"})
    firsts = [
        dropped.group_by(value=column).agg(_EXAMPLE).with_columns(column=pl.lit(name))
        for name, column in data.groupings.items()
    ]
    return shifts.join(pl.concat(firsts), on=["column", "value"], how="left", maintain_order="left")


def language_tables(data: AuditData) -> dict[str, pl.DataFrame]:
    """For the summary of a build with several languages: what each split holds of each."""
    if len(data.by_language) < 2:
        return {}
    totals = breakdown(data.present, "language").rename({"value": "language"}).sort("language", maintain_order=True)
    hours = (pl.col("seconds") / 3600).alias("hours")
    policy = data.policies.names(totals["language"]).alias("policy")
    language = pl.col("language").fill_null(UNKNOWN_LANGUAGE)
    return {"Kept, by language": totals.select(language, "split", "clips", hours, "speakers", policy)}


def breakdown(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    """`seconds`, `clips`, `speakers` and `share` of the split, for each `split` and `value`. Null is unknown."""
    groups = rows.group_by("split", pl.col(column).alias("value")).agg(
        pl.col("weight").sum(), seconds=seconds(), clips=pl.len(), speakers=pl.col("speaker").drop_nulls().n_unique()
    )
    share = pl.col("weight") / pl.col("weight").sum().over("split").clip(1)
    order = [held_out_rank(pl.col("split")), "split", -pl.col("weight"), "value"]
    return groups.with_columns(share=share).sort(order, nulls_last=True)


@dataclass(frozen=True)
class _Mix:
    """How the rows that have a value divide among the values."""

    shares: dict[str, float]
    clips: int
    effective_clips: float  # a few long clips among short ones count for fewer

    @classmethod
    def of(cls, rows: pl.DataFrame, column: str) -> "_Mix":
        known = rows.select("weight", value=column).drop_nulls("value").filter(pl.col("weight") > 0)
        weights = dict(known.group_by("value").agg(pl.col("weight").sum()).sort("value").iter_rows())
        total, squares = sum(weights.values()), int((known["weight"].cast(pl.Int128) * known["weight"]).sum())
        shares = {value: weight / total for value, weight in weights.items()}
        return cls(shares, known.height, total**2 / (squares or 1))

    def __getitem__(self, value: str) -> float:
        return self.shares.get(value, 0.0)

    def standard_errors_from(self, other: "_Mix", value: str) -> float:
        """How far apart two mixes of different rows are on one value."""
        ours, theirs = self.effective_clips, other.effective_clips
        pooled = (self[value] * ours + other[value] * theirs) / (ours + theirs or 1)
        if not (ours and theirs and 0 < pooled < 1):
            return 0.0
        return abs(self[value] - other[value]) / math.sqrt(pooled * (1 - pooled) * (1 / ours + 1 / theirs))


def _lopsidedness(name: str, split: str, mix: _Mix, unit: str) -> list[str]:
    top = max(mix.shares, key=mix.__getitem__)
    # Many languages are recorded in one dialect on purpose.
    could_be_even = name == "gender" or (name == "dialect" and len(mix.shares) > 1)
    is_lopsided = could_be_even and mix.clips >= _FEWEST_CLIPS and mix[top] > _LOPSIDED_SHARE
    return [f"{mix[top]:.0%} of the {unit} in {split} are {top}"] if is_lopsided else []


def _drift(name: str, split: str, mix: _Mix, train: str, usual: _Mix, unit: str) -> list[str]:
    """The value on which a held-out split differs most from train, if it does so by much."""

    def is_beyond_chance(value: str) -> bool:
        if name not in (*SPEAKER_TRAITS, "language"):
            return mix.standard_errors_from(usual, value) >= _OTHER_STANDARD_ERRORS
        is_absent = any(side.clips >= _FEWEST_TO_MISS_A_GROUP and not side[value] for side in (mix, usual))
        return is_absent or mix.standard_errors_from(usual, value) >= _TRAIT_STANDARD_ERRORS

    gaps = {value: round(abs(mix[value] - usual[value]), 9) for value in sorted({*mix.shares, *usual.shares})}
    wide = [value for value, gap in gaps.items() if gap >= _DRIFT and is_beyond_chance(value)]
    # Every speaker is absent from all splits but one, by design.
    widest = max(wide, key=gaps.__getitem__) if wide and name != "speaker" else None
    if widest is None:
        return []
    return [f"{mix[widest]:.0%} of the {unit} in {split} are {widest}, compared with {usual[widest]:.0%} in {train}"]


def _evidence_table(groups: pl.DataFrame, name: str, data: AuditData) -> pl.DataFrame:
    hours = [(pl.col("seconds") / 3600).alias("hours")] if data.is_timed else []
    columns = ["split", *hours, "clips", "speakers", percent(pl.col("share")).alias("% of split")]
    table = groups.select(columns)
    return table.insert_column(1, groups["value"].fill_null("unknown").alias("value" if name in table else name))


def _training_rows(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.filter(pl.col("split").is_in(in_split_order(rows["split"])[:1]))


def _folders(rows: pl.DataFrame) -> list[tuple[str, pl.DataFrame]]:
    """People take the first shards of each folder. With very many folders, they take the first folders."""
    folder = pl.col("source_file").fill_null("").str.replace(r"/?[^/]*$", "")
    parts = rows.with_columns(_folder=folder).partition_by("_folder", as_dict=True)
    return [(str(name), part) for (name,), part in parts.items()] if len(parts) <= _MOST_FOLDERS else [("", rows)]


def _compare_heads(folder: str, rows: pl.DataFrame, columns: dict[str, str]) -> Iterator[tuple[object, ...]]:
    for name, column in columns.items():
        whole = _Mix.of(rows, column)
        for size, first in _heads(rows) if whole.clips >= _FEWEST_CLIPS else ():
            head, rest = _Mix.of(rows.head(size), column), _Mix.of(rows.slice(size), column)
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


def _is_large_loss(lost: pl.DataFrame, rows: pl.DataFrame) -> bool:
    # Rows that a sample left out stay in the whole, or a small sample would make any loss look large.
    whole = rows.filter(pl.col("loss").ne_missing("duplicate_audio"))
    in_time = lost.select(seconds()).item() > _TOLERABLE_LOSS * whole.select(seconds()).item()
    return bool(in_time or lost.height > _TOLERABLE_LOSS * whole.height)


def _totals(lost: pl.DataFrame, *by: str, **further: pl.Expr) -> pl.DataFrame:
    groups = lost.rename({"loss": "reason"}).group_by(pl.col(*by).fill_null("unknown"))
    return groups.agg(pl.len().alias("clips"), known_seconds(), pl.col("weight").sum(), **further).sort(
        -pl.col("weight"), *by
    )


def _amount(data: AuditData, clips: int, length: float | None) -> str:
    return format_duration(length) if data.losses_are_timed and length else counted(clips, "clip")
