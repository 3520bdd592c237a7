"""NeMo manifests, for code that verifies, trains on or transcribes them. No row is ever passed over."""

import polars as pl

from kencorpus.files import PathLike, user_path
from kencorpus.schema import TRAITS
from kencorpus.tables.columns import FIELDS, header_key, in_seconds, match_columns
from kencorpus.tables.json_rows import json_rows, streamed_json_rows
from kencorpus.tables.tabular import read_lines, refuse_malformed
from kencorpus.tables.traits import unify_traits

_TIMES = ("duration", "offset", "parent_offset")


def read_manifest(path: PathLike) -> pl.DataFrame:
    """A column for each key, as it stands. Times are floats, and all else is text, so that `007` is not 7."""
    path = user_path(path)
    rows, lines, malformed = streamed_json_rows(path) or json_rows(path, read_lines(path)[0])
    refuse_malformed(path, malformed)
    for key in filter(rows.columns.__contains__, _TIMES):
        times = rows[key].cast(pl.Float64, strict=False)
        bad = (times.is_null() & rows[key].is_not_null()).arg_true()
        refuse_malformed(path, [(lines[row], f"its {key} is not a number", "") for row in bad])
        rows = rows.with_columns(times)
    return rows


def manifest_rows(path: PathLike) -> pl.DataFrame:
    """A manifest's keys, and these columns, which are null where it lacks them.

    `id`, the `TRAITS`, and `duration` and `offset` in seconds come from any of their usual names. `text`, `raw_text`
    and `audio_filepath` are as they stand, and `audio` is the whole path.
    """
    rows = read_manifest(path)
    nulls = pl.Series([None] * rows.height, dtype=pl.String)
    fields = {key: rows.get_column(key, default=nulls) for key in ("text", "raw_text", "audio_filepath")}
    for field in ("id", *TRAITS):
        # Manifests that were joined may spell one key in several ways.
        keys = [key for name in FIELDS[field] for key in rows.columns if header_key(key) == header_key(name)]
        filled = (rows[key].str.strip_chars().replace("", None) for key in keys)
        fields[field] = pl.select(pl.coalesce(*filled, nulls)).to_series()
    times = match_columns(rows.columns, FIELDS)
    for field in ("duration", "offset"):
        values = in_seconds(rows[times[field]], times[field]) if field in times else nulls
        fields[field] = values.cast(pl.Float64, strict=False)
    folder = user_path(path).absolute().parent
    fields["audio"] = pl.Series([name and str(folder / name) for name in fields["audio_filepath"]], dtype=pl.String)
    return unify_traits(pl.DataFrame({**rows.to_dict(), **fields}))
