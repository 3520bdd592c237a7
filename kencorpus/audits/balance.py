"""How each split's hours divide among dialects, genders, speakers and any other column."""

import polars as pl

from kencorpus.audits.audit_data import FEWEST_CLIPS, AuditData, Mix, percent, seconds
from kencorpus.audits.remedies import NEW_SPLITS_COST
from kencorpus.errors import counted, name_some
from kencorpus.ledgers.schema import UNKNOWN_LANGUAGE, held_out_rank, in_split_order
from kencorpus.reports import Finding
from kencorpus.reports.findings import check_result, not_checked

# Models serve the groups of these that they heard least the worst, so they are held to more.
SPEAKER_TRAITS = ("dialect", "gender")

_LOPSIDED_SHARE = 0.75
_DRIFT = 0.20
_TRAIT_STANDARD_ERRORS, _OTHER_STANDARD_ERRORS = 2.5, 4.0
_FEWEST_TO_MISS_A_GROUP = 4
_DOMINANT_SHARE, _DOMINANT_TIMES = 0.15, 4


def breakdown(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    """`seconds`, `clips`, `speakers` and `share` of the split, for each `split` and `value`. Null is unknown."""
    groups = rows.group_by("split", pl.col(column).alias("value")).agg(
        pl.col("weight").sum(), seconds=seconds(), clips=pl.len(), speakers=pl.col("speaker").drop_nulls().n_unique()
    )
    share = pl.col("weight") / pl.col("weight").sum().over("split").clip(1)
    order = [held_out_rank(pl.col("split")), "split", -pl.col("weight"), "value"]
    return groups.with_columns(share=share).sort(order, nulls_last=True)


def balance(data: AuditData, name: str) -> Finding:
    """Counts the faults in how the splits divide by one column."""
    code, column, rows = f"{name}_balance", data.groupings[name], data.present
    mixes = {split: Mix.of(rows.filter(pl.col("split") == split), column) for split in in_split_order(rows["split"])}
    if not (mixes := {split: mix for split, mix in mixes.items() if mix.clips}):
        return not_checked(code, f"No clip has a {name}.", f"If your source has one, name it: --column {name}=NAME.")
    (train, usual), *others = mixes.items()
    faults = _lopsidedness(name, train, usual, data.unit)
    faults += [fault for split, mix in others for fault in _drift(name, split, mix, train, usual)]
    largest = sorted(usual.shares, key=lambda value: -usual[value])
    unknown = f" It is unknown for {counted(rows[column].null_count(), 'clip')}." if rows[column].has_nulls() else ""
    return check_result(
        code,
        _shown(breakdown(rows, column), name, data),
        count=len(faults),
        found=f"{'; '.join(faults[:2])}{f'; and {len(faults) - 2:,} more' if faults[2:] else ''}.{unknown}",
        remedy=(
            f"Score with --by {name}, or a gap stays hidden. "
            f"--resplit --stratify {name} evens out splits, but {NEW_SPLITS_COST}."
        ),
        passed=f"Of {train}'s {data.unit}: {name_some((f'{v} {usual[v]:.0%}' for v in largest), 4)}.{unknown}",
    )


def _lopsidedness(name: str, split: str, mix: Mix, unit: str) -> list[str]:
    top = max(mix.shares, key=mix.__getitem__)
    # Many languages are recorded in one dialect on purpose.
    could_be_even = name == "gender" or (name == "dialect" and len(mix.shares) > 1)
    is_lopsided = could_be_even and mix.clips >= FEWEST_CLIPS and mix[top] > _LOPSIDED_SHARE
    return [f"{mix[top]:.0%} of {split}'s {unit} are {top}"] if is_lopsided else []


def _drift(name: str, split: str, mix: Mix, train: str, usual: Mix) -> list[str]:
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
    return [] if widest is None else [f"{widest} is {mix[widest]:.0%} of {split} but {usual[widest]:.0%} of {train}"]


def dominant_speakers(data: AuditData) -> Finding:
    """Counts the speakers who hold far more of a split than the others in it."""
    code, named = "dominant_speakers", data.present.drop_nulls("speaker")
    if named.is_empty():
        return not_checked(code, "No clip has a speaker id.")
    speakers = breakdown(named, "speaker")
    share, others = pl.col("share"), pl.len().over("split") - 1
    is_dominant = (share >= _DOMINANT_SHARE) & (others > 0) & (share * others >= _DOMINANT_TIMES * (1 - share))
    dominant = speakers.filter(is_dominant, pl.col("clips").sum().over("split") >= FEWEST_CLIPS)
    cases = (f"{row['value']} has {row['share']:.0%} of {row['split']}" for row in dominant.iter_rows(named=True))
    largest = speakers.filter(pl.int_range(pl.len()).over("split") < 5)
    return check_result(
        code,
        _shown(dominant if dominant.height else largest, "speaker", data).drop("speakers", strict=False),
        count=dominant.height,
        found=f"{counted(dominant.height, 'speaker')} far ahead of the rest in {data.unit}: {name_some(cases, 2)}.",
        remedy="A model or a score then stands for that voice. Drop some of their clips, or score with --by speaker.",
        passed=f"None of {counted(named['speaker'].n_unique(), 'speaker')} dominates a split.",
    )


def _shown(groups: pl.DataFrame, name: str, data: AuditData) -> pl.DataFrame:
    hours = [(pl.col("seconds") / 3600).alias("hours")] if data.is_timed else []
    columns = ["split", *hours, "clips", "speakers", percent(pl.col("share")).alias("% of split")]
    table = groups.select(columns)
    return table.insert_column(1, groups["value"].fill_null("unknown").alias("value" if name in table else name))


def language_tables(data: AuditData) -> dict[str, pl.DataFrame]:
    """For the summary of a build with several languages: what each split holds of each."""
    if len(data.by_language) < 2:
        return {}
    totals = breakdown(data.present, "language").rename({"value": "language"}).sort("language", maintain_order=True)
    hours = (pl.col("seconds") / 3600).alias("hours")
    policy = data.policies.names(totals["language"]).alias("policy")
    language = pl.col("language").fill_null(UNKNOWN_LANGUAGE)
    return {"Kept, by language": totals.select(language, "split", "clips", hours, "speakers", policy)}
