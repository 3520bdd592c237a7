"""Scores for groups of clips, the gap between the best and worst group, and paired differences by group."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import polars as pl

from kencorpus.errors import InputError
from kencorpus.ledgers.traits import RANGED, UNKNOWN, in_ranges
from kencorpus.scoring import intervals
from kencorpus.scoring.basis import SEEN_IN_TRAIN
from kencorpus.scoring.counts import COUNT_COLUMNS, RATES, RATIOS
from kencorpus.scoring.intervals import Estimate, Ratio, resampling_unit, speaker_count

_STANDARD = (
    *("language", SEEN_IN_TRAIN, "dialect", "gender", "type", "domain"),
    *("duration", "reference_length", "code_switching", "speaker"),
)
WER: Ratio = RATIOS["wer"]
SECOND_WER: Ratio = (pl.col("second_errors"), pl.col("second_words"))

_DURATION_EDGES = (0, 2, 5, 10, 20, 30)
_LENGTH_EDGES = (0, 5, 10, 20, 40)
FEWEST_CLIPS_IN_A_GAP = 10
_MOST_NUMBERS_AS_GROUPS = 10
_SIGNIFICANT = 0.05
_SOURCES = {"reference_length": "words"}

_GROUP = {"by": pl.String, "group": pl.String, "rows": pl.Int64, "speakers": pl.Int64, "words": pl.Int64}
_RESAMPLED = {"resampled": pl.String}


def asked_slices(by: str | Sequence[str] | None, columns: Sequence[str]) -> list[str]:
    """The names that the user gave. Each may be a list with commas."""
    given = [by] if isinstance(by, str) else by or ()
    return [name.strip() for names in given for name in ([names] if names in columns else names.split(","))]


def chosen_slices(names: Sequence[str], clips: pl.DataFrame) -> tuple[str, ...]:
    """The columns of these names, in any letter case."""
    known = {name.lower(): name for name in (*clips.columns, *_SOURCES) if _has_values(clips, name)}
    for name in names:
        if name.lower() not in known:
            usable = ", ".join(name for name in _STANDARD if name in known)
            raise InputError(
                f"Cannot slice by '{name}': the references have no such column, or it is empty. "
                f"Choose from {usable}, or name another column of the references or of their build."
            )
    return tuple(dict.fromkeys(known[name.lower()] for name in names))


def standard_slices(clips: pl.DataFrame) -> tuple[str, ...]:
    """The standard slices that divide these clips into at least two groups, or show that all were seen in train."""
    groups = {by: _group(clips, by).unique() for by in _STANDARD if _has_values(clips, by)}
    return tuple(by for by, names in groups.items() if len(names) > 1 or (by == SEEN_IN_TRAIN and "yes" in names))


def language_table(clips: pl.DataFrame) -> pl.DataFrame:
    """One row for each language, with every rate and its interval."""
    rows = []
    for (_, *described), part in _groups(clips, ["language"] if _has_values(clips, "language") else []):
        unit = resampling_unit(part)
        rates = intervals.estimate_rates(part, list(RATIOS.values()), unit)
        rows.append((*described, unit, *(figure for rate in rates for figure in (rate.value, rate.interval))))
    schema: dict[str, Any] = {"language": pl.String, **dict.fromkeys(("rows", "speakers", "words"), pl.Int64)}
    schema |= _RESAMPLED
    for name in RATES:
        schema |= {name: pl.Float64, f"{name}_interval": pl.List(pl.Float64)}
    return pl.DataFrame(rows, schema, orient="row").fill_nan(None)


def macro_estimate(clips: pl.DataFrame, *systems: tuple[float, Ratio]) -> Estimate | None:
    """The mean over languages of the systems' signed rates. None unless two languages have words."""
    if not _has_values(clips, "language"):
        return None
    names = clips["language"].filter(clips["words"] > 0).drop_nulls().unique().sort()
    if len(names) < 2:
        return None
    terms = [(name, sign / len(names), ratio) for name in names for sign, ratio in systems]
    return _sum_over_groups(_with_group(clips, "language"), terms)


def slice_table(clips: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """One row for each group: its pooled rates, and the interval of its WER."""
    rows = []
    for described, part in _groups(clips, columns):
        unit = resampling_unit(part)
        [wer] = intervals.estimate_rates(part, [WER], unit)
        others = (_pooled(part, *RATES[name]) for name in ("cer", "ns_cer", "coverage"))
        rows.append((*described, wer.value, wer.low, wer.high, *others, unit))
    schema = _GROUP | _floats("wer", "wer_low", "wer_high", "cer", "ns_cer", "coverage") | _RESAMPLED
    return pl.DataFrame(rows, schema, orient="row").fill_nan(None)


def gap_table(clips: pl.DataFrame, slices: pl.DataFrame) -> pl.DataFrame:
    """One row for each slicing: the worst group's WER minus the best group's."""
    rows = []
    rated = slices.filter(pl.col("group") != UNKNOWN).drop_nulls("wer")
    for (by,), groups in rated.group_by("by", maintain_order=True):
        large = groups.filter(pl.col("rows") >= FEWEST_CLIPS_IN_A_GAP)
        ranked = (large if large.height > 1 else groups).sort("wer", "group")
        if ranked.height > 1:
            rows.append(_gap(clips, by, ranked))
    schema = dict.fromkeys(("by", "best", "worst"), pl.String) | _floats("gap", "gap_low", "gap_high") | _RESAMPLED
    return pl.DataFrame(rows, schema, orient="row")


def difference_table(paired: pl.DataFrame, columns: Sequence[str]) -> pl.DataFrame:
    """One row for each group: the second system's WER minus the first's, with its interval."""
    rows = []
    for described, part in _groups(paired, columns):
        unit = resampling_unit(part)
        change = intervals.estimate_difference(part, WER, SECOND_WER, unit)
        rates = _pooled(part, "errors", "words"), _pooled(part, "second_errors", "second_words")
        figures = (*rates, change.value, change.low, change.high, change.p_value)
        rows.append((*described, *figures, verdict(change.value, change.p_value), unit))
    figure_names = _floats("first_wer", "second_wer", "difference", "low", "high", "p_value")
    return pl.DataFrame(rows, _GROUP | figure_names | {"verdict": pl.String} | _RESAMPLED, orient="row").fill_nan(None)


def verdict(change: float, p_value: float | None) -> str:
    """What a change in error rate shows.

    >>> verdict(0.02, 0.01), verdict(-0.02, 0.01), verdict(0.02, 0.3)
    ('worse', 'better', 'unclear')
    """
    if p_value is None or p_value >= _SIGNIFICANT:
        return "unclear"
    return "worse" if change > 0 else "better"


def _floats(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, pl.Float64)


def _pooled(clips: pl.DataFrame, count: str, size: str) -> float | None:
    total = int(clips[size].sum())
    return int(clips[count].sum()) / total if total else None


def _gap(clips: pl.DataFrame, by: str, ranked: pl.DataFrame) -> tuple[Any, ...]:
    ends = ranked[[0, -1]]
    best, worst = ends["group"]
    gap = _sum_over_groups(_with_group(clips, by), [(best, -1, WER), (worst, 1, WER)], math.comb(len(ranked), 2))
    return by, best, worst, gap.value, gap.low, gap.high, "clips" if "clips" in ends["resampled"] else "speakers"


def _sum_over_groups(grouped: pl.DataFrame, terms: Sequence[tuple[str, float, Ratio]], choices: int = 1) -> Estimate:
    """Each term is a group, a weight and a ratio. A group with too few speakers resamples its clips."""
    group = pl.col("group").cast(pl.String)
    has_speakers = pl.col("speaker").drop_nulls().n_unique().over("group") > 1
    rows = grouped.filter(group.is_in([name for name, *_ in terms]))
    weighted = [(weight, (count * (group == name), size * (group == name))) for name, weight, (count, size) in terms]
    return intervals.estimate_sum(rows.with_columns(pl.when(has_speakers).then("speaker")), weighted, choices)


def _groups(clips: pl.DataFrame, columns: Sequence[str]) -> Iterator[tuple[tuple[Any, ...], pl.DataFrame]]:
    for by in columns:
        grouped = _with_group(clips, by)
        places = grouped.select("group").with_row_index("row").group_by("group").agg("row").sort("group")
        for name, rows in zip(places["group"], places["row"], strict=True):
            part = grouped[rows]
            yield (by, name, part.height, speaker_count(part), part["words"].sum()), part


def _with_group(clips: pl.DataFrame, by: str) -> pl.DataFrame:
    """Only the columns that rates need, and each row's `group`."""
    counts = pl.selectors.by_name(*COUNT_COLUMNS, "second_errors", "second_words", require_all=False)
    return clips.select("id", "speaker", counts, group=_group(clips, by))


def _has_values(clips: pl.DataFrame, by: str) -> bool:
    column = clips.get_column(_SOURCES.get(by, by), default=None)
    return column is not None and not column.dtype.is_nested() and column.null_count() < len(column)


def _group(clips: pl.DataFrame, by: str) -> pl.Series:
    values = clips[_SOURCES.get(by, by)].alias("group")  # Polars would take a name such as ^x$ for a pattern
    if by == "duration":
        names = [f"{low}-{high} s" for low, high in pairwise(_DURATION_EDGES)]
        return _bands(values, _DURATION_EDGES, [*names, f"{_DURATION_EDGES[-1]}+ s"])
    if by == "reference_length":
        names = [f"{low}-{high - 1} words" for low, high in pairwise(_LENGTH_EDGES)]
        return _bands(values, _LENGTH_EDGES, [*names, f"{_LENGTH_EDGES[-1]}+ words"])
    if by in RANGED:
        return values.to_frame(by).select(in_ranges(by)).to_series()
    if by not in _STANDARD and (numbers := _measurements(values)) is not None:
        *starts, most = (numbers.quantile(quarter / 4, "lower") or 0.0 for quarter in range(5))
        edges = sorted(set(starts))
        return _bands(numbers, edges, [f"{low:.6g} to {high:.6g}" for low, high in pairwise([*edges, most])])
    return values.cast(pl.String).fill_null(UNKNOWN)


def _measurements(values: pl.Series) -> pl.Series | None:
    """A column of many fractions, as numbers. Whole numbers may well be names."""
    numbers = values.cast(pl.String).cast(pl.Float64, strict=False)
    if numbers.null_count() > values.null_count() or numbers.n_unique() <= _MOST_NUMBERS_AS_GROUPS:
        return None
    numbers = numbers.fill_nan(None)
    return numbers if (numbers != numbers.round()).any() else None


def _bands(values: pl.Series, edges: Sequence[float], names: Sequence[str]) -> pl.Series:
    """The band that each value falls in, as an enum, so that bands sort by size."""
    bands = [pl.when(values >= edge).then(pl.lit(name)) for edge, name in zip(edges, names, strict=True)]
    order = pl.Enum(dict.fromkeys([*names, UNKNOWN]).keys())
    return pl.select(pl.coalesce(*reversed(bands), pl.lit(UNKNOWN)).cast(order)).to_series()
