"""The ranges into which a measure is divided, wherever clips are grouped by it."""

from collections.abc import Sequence
from itertools import pairwise

import polars as pl

UNKNOWN = "unknown"

_EDGES: dict[str, tuple[Sequence[float], str]] = {
    "snr_db": ((10, 20, 30, 40), " dB"),
    "speech_share": ((0.2, 0.5, 0.8), ""),
    "bandwidth_hz": ((5000, 7000), " Hz"),
}
RANGED = tuple(_EDGES)


def in_ranges(measure: str) -> pl.Expr:
    """The range that each value of a RANGED column lies in, as an enum, so that ranges sort by size.

    >>> pl.DataFrame({"snr_db": [-3, 20, 55, None]}).select(in_ranges("snr_db")).to_series().to_list()
    ['under 10 dB', '20-30 dB', '40+ dB', 'unknown']
    """
    edges, unit = _EDGES[measure]
    names = [f"under {edges[0]}", *(f"{low}-{high}" for low, high in pairwise(edges)), f"{edges[-1]}+"]
    names = [name + unit for name in names]
    values = pl.col(measure).cast(pl.Float64, strict=False)
    passed = pl.sum_horizontal(*(values >= edge for edge in edges), ignore_nulls=False)
    ranges = pl.Enum([*names, UNKNOWN])
    return passed.replace_strict(dict(enumerate(names)), default=UNKNOWN, return_dtype=ranges).alias(measure)
