"""`datasheet.md`: the tables that describe a corpus in a paper. It shows no speaker id, clip id or transcript."""

import re
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import polars as pl

from kencorpus.ledgers import Ledger, total_seconds
from kencorpus.ledgers.decisions import REASONS, meaning
from kencorpus.ledgers.schema import held_out_rank
from kencorpus.reports.terminal import format_cell, format_duration

DATASHEET_FILE = "datasheet.md"

_GROUPINGS = ("language", "dialect", "gender", "type")
# The name of a smaller group could identify a person. Clips are counted only if they have no speaker id.
_FEWEST_SPEAKERS = 3
_FEWEST_CLIPS = 20
_MOST_GROUPS = 30
_SMALL_GROUPS = "(small groups)"
_SMALL_RULES = "(your other rules)"
_NOT_KNOWN = "(not known)"

_IS_KEPT = pl.col("outcome") == "kept"
_SPEAKER_COUNT = pl.col("speaker").drop_nulls().n_unique()
_IS_LARGE = (_SPEAKER_COUNT >= _FEWEST_SPEAKERS) | (pl.col("speaker").null_count() >= _FEWEST_CLIPS)


def datasheet(ledger: Ledger, record: dict[str, Any]) -> str:
    """The sections of the datasheet, which the dataset card has too. `record` is the content of build.json."""
    rows = ledger.qualified.outcomes.filter(pl.col("outcome") != "segmented").select(
        *("split", "outcome", "reason", "duration", "speaker", *_GROUPINGS),
        words=pl.col("text").str.count_matches(r"\S+").cast(pl.Int64),
    )
    known = [name for name in _GROUPINGS if rows[name].is_not_null().any()]
    rows = rows.with_columns(_named_groups(rows, name) for name in known)
    kept = rows.filter(_IS_KEPT)
    return render_markdown(
        "datasheet.md",
        record=record,
        languages=kept["language"].unique().sort().to_list() if "language" in known else [],
        length=format_duration(kept.select(total_seconds()).item()),
        splits=pl.concat([_sizes(kept, "split"), _sizes(kept.with_columns(split=pl.lit("(all)")), "split")]),
        groups={name: _sizes(kept, name, "split") for name in known},
        reasons=_drops_by_reason(rows.filter(~_IS_KEPT)),
        drops={name: _drops_by_group(rows, name) for name in known},
        fewest_speakers=_FEWEST_SPEAKERS,
        fewest_clips=_FEWEST_CLIPS,
        most_groups=_MOST_GROUPS,
    )


def render_markdown(template: str, **values: Any) -> str:
    """Every value that the template prints is shown as it is, and is never read as Markdown."""
    return _template(template).render(values)


@cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined, finalize=literal
    )
    return environment.from_string((files("kencorpus.exports") / "templates" / name).read_text(encoding="utf-8"))


def literal(value: object) -> str:
    r"""Markdown that shows a value as it is, on one line.

    >>> print(literal("<b>a|b</b>\n[x](http://y)"), literal(1200))
    \<b\>a\|b\</b\> \[x\](http\://y) 1,200
    """
    text = " ".join(format_cell(value).split())
    return re.sub(r"[\\`*_\[\]<>|&#~$@{}]|:(?! )|(?<=www)\.", r"\\\g<0>", text)


def _named_groups(rows: pl.DataFrame, name: str) -> pl.Expr:
    """The column, with its small groups joined into one. A language is always named."""
    groups = rows.drop_nulls(name).group_by(name).agg(seconds=total_seconds(), is_large=_IS_LARGE)
    large = groups.filter(pl.col("is_large") | (name == "language")).sort(-pl.col("seconds"), name)
    value = pl.col(name)
    is_named = value.is_in(large[name].head(_MOST_GROUPS).implode())
    other = pl.when(value.is_null()).then(pl.lit(_NOT_KNOWN)).otherwise(pl.lit(_SMALL_GROUPS))
    return pl.when(is_named).then(value).otherwise(other).alias(name)


def _amounts() -> dict[str, pl.Expr]:
    count = _SPEAKER_COUNT.cast(pl.String)
    speakers = (
        pl.when(_SPEAKER_COUNT == 0)
        .then(pl.lit("not known"))
        .when(pl.col("speaker").has_nulls())
        .then(count + " or more")
        .otherwise(count)
    )
    return {"clips": pl.len(), "hours": total_seconds() / 3600, "speakers": speakers}


def _sizes(kept: pl.DataFrame, *by: str) -> pl.DataFrame:
    sizes = kept.group_by(by).agg(**_amounts(), words=pl.col("words").sum())
    return sizes.sort(*by[:-1], held_out_rank(pl.col("split")), "split")


def _drops_by_reason(dropped: pl.DataFrame) -> pl.DataFrame:
    """A user's rule that dropped only a few speakers is not named, because its name may be one of theirs."""
    is_named = pl.col("reason").is_in(list(REASONS)) | _IS_LARGE.over("reason")
    dropped = dropped.with_columns(reason=pl.when(is_named).then("reason").otherwise(pl.lit(_SMALL_RULES)))
    totals = dropped.group_by("reason", "split").agg(**_amounts())
    totals = totals.sort("reason", held_out_rank(pl.col("split")), "split")
    return totals.insert_column(1, pl.Series("meaning", map(meaning, totals["reason"]), pl.String))


def _drops_by_group(rows: pl.DataFrame, name: str) -> pl.DataFrame:
    dropped = pl.col("duration").filter(~_IS_KEPT)
    totals = rows.group_by(name).agg(
        dropped.len().alias("clips dropped"),
        pl.format("{}%", (100 * dropped.len() / pl.len()).round(1)).alias("share of its clips"),
        ((dropped * 1e6).round().cast(pl.Int64).sum() / 3.6e9).alias("hours dropped"),
    )
    return totals.sort(name)
