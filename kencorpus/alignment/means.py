"""What listening needs beside the clips' rows."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from kencorpus.engine import Engine


@dataclass(frozen=True)
class Means:
    """`paths` gives rows of a clip table their 16 kHz files."""

    paths: Callable[[pl.DataFrame], pl.Series]
    cache: Path
    engine: Engine
