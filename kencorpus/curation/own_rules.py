"""Columns of the user's own, and changes to what is known of a clip's speaker."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from kencorpus.audio.sound import Floats
from kencorpus.errors import InputError, counted, name_some
from kencorpus.ledgers import decide
from kencorpus.ledgers.schema import CLIPS, TRAITS
from kencorpus.ledgers.traits import unify_traits
from kencorpus.scanner import Workspace
from kencorpus.scanner.clip_audio import map_samples

Measurer = Callable[[Floats], Any]

_TAKEN = {*CLIPS, "outcome", "reason", "audio_filepath", "audio_checksum", "label_misfit"} - set(TRAITS)


def evaluate(clips: pl.DataFrame, table: pl.DataFrame, given: Sequence[Any], named: Mapping[str, Any]) -> pl.DataFrame:
    """`id` and the new columns, for every row of `table` and for those dropped rows that they can be known for."""
    parts = [_joined(each, clips) for each in given if isinstance(each, pl.DataFrame)]
    columns = [each for each in given if not isinstance(each, pl.DataFrame)]
    columns += [_as_column(value).alias(name) for name, value in named.items()]
    parts += [_evaluated(column, clips, table) for column in columns]
    if not parts:
        raise InputError(
            'with_columns needs a column, as in with_columns(words=pl.col("text").str.count_matches(" ")).'
        )
    values = clips.select("id")
    for part in (_with_pieces(part, clips) for part in parts):
        known = clips.select("id", *(name for name in part.columns if name != "id" and name in clips.columns))
        whole = pl.concat([part, known.join(part, on="id", how="anti")], how="diagonal_relaxed")
        values = values.drop(set(part.columns) - {"id"}, strict=False).join(whole, on="id", maintain_order="left")
    return _with_renamed_speakers(values, clips, table) if "speaker" in values.columns else values


def _with_pieces(part: pl.DataFrame, clips: pl.DataFrame) -> pl.DataFrame:
    """What is said of a clip that was cut holds for its pieces, unless they are named too."""
    pieces = clips.select("id", _parent="parent_id").join(part, on="id", how="anti")
    return pl.concat([part, pieces.join(part, left_on="_parent", right_on="id").select(part.columns)])


def _with_renamed_speakers(values: pl.DataFrame, clips: pl.DataFrame, table: pl.DataFrame) -> pl.DataFrame:
    """A speaker whose rows in `table` all get one id has it in their other rows too, which may yet come back."""
    old = pl.col("_old")
    new = pl.col("speaker")
    rows = values.with_columns(new.cast(pl.String), _old=clips["speaker"])
    names = rows.join(table, on="id", how="semi").select(old, new).unique().filter(old.is_unique()).drop_nulls()
    renamed = pl.when(old == new).then(old.replace(names["_old"], names["speaker"])).otherwise(new)
    return rows.with_columns(speaker=renamed).drop("_old")


def measure(
    clips: pl.DataFrame, table: pl.DataFrame, functions: Mapping[str, Measurer], workspace: Workspace
) -> pl.DataFrame:
    """`id` and each function's value, which is null where a row has no audio."""
    if not functions or not all(map(callable, functions.values())):
        raise InputError(
            "measure needs functions of a clip's samples, as in measure(loudest=lambda samples: samples.max())."
        )
    _check_names(list(functions))
    rows = clips.filter(pl.col("audio_fault").is_null())
    heard = map_samples(rows, partial(_call_each, list(functions.values())), workspace, "Measuring")
    if lost := [clip for clip in table["id"] if clip in heard.faults]:
        cause = heard.faults[lost[0]]
        raise InputError(f"The audio of {counted(len(lost), 'clip')} cannot be read, as {lost[0]}: {cause}.")
    absent = [None] * len(functions)
    results = [heard.values.get(clip, absent) for clip in clips["id"]]
    columns = [pl.Series(name, [row[place] for row in results], strict=False) for place, name in enumerate(functions)]
    return clips.select("id", *columns)


def assign(clips: pl.DataFrame, values: pl.DataFrame) -> tuple[pl.DataFrame, list[pl.DataFrame]]:
    """The clips with these columns, and an edit for each change to a trait."""
    names = [name for name in values.columns if name != "id"]
    _check_names(names)
    if objects := [name for name in names if values.schema[name] == pl.Object]:
        raise InputError(f"The column {objects[0]} holds Python objects, which cannot be saved. Use numbers or text.")
    new = clips.select("id").join(values, on="id", how="left", maintain_order="left")
    traits = [name for name in names if name in TRAITS]
    changed = clips.with_columns(new.select(names)).with_columns(pl.col(traits).cast(pl.String))
    changed = changed.with_columns(unify_traits(changed).select(traits)) if traits else changed
    edits = []
    for name in traits:
        rows = clips.select("id", before=name, after=changed[name]).filter(pl.col("before").ne_missing(pl.col("after")))
        edits.append(
            decide(rows, "edit", name, before=pl.col("before"), after=pl.col("after"), detail="set by the user")
        )
    return changed, edits


def _check_names(names: Sequence[str]) -> None:
    if taken := [name for name in names if name in _TAKEN or name.startswith("_")]:
        raise InputError(
            f"The column {name_some(taken)} is kencorpus's own, and of those only {', '.join(TRAITS)} can be set. "
            "Give yours another name. Texts change through a policy or a review file, and splits through resplit."
        )


def _as_column(value: Any) -> pl.Expr | pl.Series:
    """As Polars reads it, but for a list, which here gives a value to each row."""
    if isinstance(value, pl.Expr | pl.Series):
        return value
    if isinstance(value, list | np.ndarray):
        return pl.Series(value, strict=False)
    return pl.col(value) if isinstance(value, str) else pl.lit(value)


def _evaluated(column: Any, clips: pl.DataFrame, table: pl.DataFrame) -> pl.DataFrame:
    if isinstance(column, pl.Series) and len(column) != table.height:
        raise InputError(f"{column.name} has {len(column):,} values, and the corpus's table {table.height:,} rows.")
    try:
        values = table.select("id", column)
    except (pl.exceptions.PolarsError, TypeError) as error:
        raise InputError(f"This column cannot be computed: {str(error).splitlines()[0]}") from error
    if isinstance(column, pl.Series):
        return values
    # A cut, a correction or a higher cap can bring a dropped row back. An expression may hold only for the table.
    with suppress(pl.exceptions.PolarsError):
        others = clips.select("id", column).join(table, on="id", how="anti")
        values = pl.concat([values, others], how="vertical_relaxed")
    return values


def _joined(frame: pl.DataFrame, clips: pl.DataFrame) -> pl.DataFrame:
    if "id" not in frame.columns or frame["id"].is_duplicated().any():
        raise InputError("A table of columns needs an `id` column that names each clip at most once.")
    frame = frame.with_columns(pl.col("id").cast(pl.String))
    if unknown := frame.join(clips, on="id", how="anti")["id"].to_list():
        raise InputError(f"No clip has the id {name_some(map(str, unknown))}. Take ids from the corpus's table.")
    return frame


def _call_each(functions: Sequence[Measurer], samples: Floats) -> list[Any]:
    """Each gets its own copy, in case it works in place. NumPy's and torch's values become Python's."""
    values = [function(samples.copy()) for function in functions]
    return [value.tolist() if hasattr(value, "tolist") else value for value in values]
