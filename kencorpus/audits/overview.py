"""The figures that a report charts."""

import polars as pl

from kencorpus.audits.balance import breakdown
from kencorpus.audits.shares import known_seconds, seconds
from kencorpus.audits.subject import Subject
from kencorpus.errors import counted, name_some
from kencorpus.ledgers.reasons import kind_of, meaning
from kencorpus.reports.overview import Overview
from kencorpus.reports.terminal import spoken_length
from kencorpus.schema import UNKNOWN_LANGUAGE, held_out_rank

_BIN_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2, 2.5, 5, 10, 20, 60, 300, 3600)
_MOST_BINS = 40


def overview(subject: Subject, characters: pl.DataFrame) -> Overview:
    known = {name: column for name, column in subject.groupings.items() if subject.rows[column].is_not_null().any()}
    return Overview(
        description=_describe(subject),
        is_timed=subject.is_timed,
        losses_are_timed=subject.losses_are_timed,
        lacks_audio=subject.is_text_only,
        is_forecast=subject.is_forecast or subject.stage == "raw",
        splits=_splits(subject.present),
        fates=_fates(subject.fates),
        kept_by={
            name: _kept_by(subject.fates, known[name]) for name in ("language", "type", "dialect") if name in known
        },
        balance={name: breakdown(subject.present, column) for name, column in known.items()},
        durations=_durations(subject.fates),
        cap=subject.settings.get("max_duration"),
        characters=characters,
    )


def _describe(subject: Subject) -> str:
    rows = subject.present
    speakers = rows["speaker"].drop_nulls().n_unique()
    languages = [name.capitalize() for name in subject.by_language if name != UNKNOWN_LANGUAGE]
    parts = [
        counted(rows.height, "clip"),
        _length(subject),
        f"of {name_some(languages, 10)}" if languages else "",
        f"from {counted(speakers, 'speaker')}" if speakers else "",
    ]
    labels = {
        "raw": f"Text is judged as {subject.policies.name} would label it.",
        "labelled": f"Text is labelled by {subject.policies.name}.",
        "final": "Text is judged as it stands.",
    }[subject.stage]
    alone = " All are in one split." if rows["split"].n_unique() == 1 else ""
    return f"{' '.join(filter(None, parts))}.{alone} {labels}"


def _length(subject: Subject) -> str:
    rows = subject.present
    if not (timed := rows["seconds"].count()):
        return ""
    length = spoken_length(rows.select(seconds()).item()) + (", as listed" if subject.is_text_only else "")
    return f"({length})" if timed == rows.height else f"({length} in the {timed:,} of known length)"


def _splits(rows: pl.DataFrame) -> pl.DataFrame:
    totals = rows.group_by("split").agg(*_sizes(), speakers=pl.col("speaker").drop_nulls().n_unique())
    return totals.sort(held_out_rank(pl.col("split")), "split")


def _sizes() -> list[pl.Expr]:
    return [known_seconds(), pl.len().alias("clips"), pl.col("seconds").null_count().alias("untimed")]


def _fates(rows: pl.DataFrame) -> pl.DataFrame:
    """What is kept, by split, and then what is lost, by reason."""
    is_kept = pl.col("loss").is_null()
    kind = pl.when(is_kept).then(pl.lit("kept")).otherwise(kind_of(pl.col("loss")))
    fates = rows.group_by(kind=kind, name=pl.coalesce("loss", "split"))
    totals = fates.agg(pl.col("weight").sum(), *_sizes())
    is_lost = pl.col("kind") != "kept"
    order = pl.when(is_lost).then(-pl.col("weight")).otherwise(held_out_rank(pl.col("name")))
    totals = totals.sort(is_lost, order, "name")
    meanings = pl.Series([meaning(name) for name in totals["name"]], dtype=pl.String)
    return totals.with_columns(meaning=pl.when(is_lost).then(meanings))


def _kept_by(rows: pl.DataFrame, column: str) -> pl.DataFrame:
    kept = pl.col("weight").filter(pl.col("loss").is_null()).sum()
    totals = rows.group_by(value=column).agg(pl.col("weight").sum(), clips=pl.len(), kept=kept)
    return totals.sort(-pl.col("weight"), "value", nulls_last=True)


def _durations(rows: pl.DataFrame) -> pl.DataFrame:
    """The `kept` and `lost` seconds, and the `clips`, in each range of durations. The last range is open."""
    rows = rows.select("seconds", "loss").filter(pl.col("seconds") > 0)
    # One clip of an hour must not squeeze all others into the first bar.
    longest = rows.select(pl.col("seconds").quantile(0.999, "higher")).item() or 0
    width = next(width for width in _BIN_SECONDS if longest < width * _MOST_BINS)
    count = int(longest // width) + 1 if rows.height else 0
    number = (pl.col("seconds") // width).cast(pl.Int64).clip(0, max(count - 1, 0))
    part = pl.when(pl.col("loss").is_null()).then(pl.lit("kept")).otherwise(pl.lit("lost"))
    totals = rows.group_by(number=number, part=part).agg(seconds(), clips=pl.len())
    sides = {side: pl.col("seconds").filter(pl.col("part") == side).sum() for side in ("kept", "lost")}
    totals = totals.group_by("number").agg(pl.col("clips").sum(), **sides)
    bins = pl.select(number=pl.int_range(count)).join(totals, on="number", how="left").fill_null(0).sort("number")
    return bins.select("clips", "kept", "lost", start=pl.col("number") * width, end=(pl.col("number") + 1) * width)
