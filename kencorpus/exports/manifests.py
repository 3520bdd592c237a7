"""NeMo manifests: their rows, their bytes and their fingerprints. Every export format starts from these rows."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from kencorpus.audio import SAMPLE_RATE, wav
from kencorpus.base.files import sha256_of
from kencorpus.exports.kept_columns import kept_values
from kencorpus.ledgers import total_seconds
from kencorpus.ledgers.schema import MANIFEST, UNKNOWN_LANGUAGE, validate
from kencorpus.ledgers.settings import Output

WAV_HEADER_BYTES = len(wav.header(0, SAMPLE_RATE))

# JSON allows these raw, but str.splitlines() and some editors would cut the row at them.
_LINE_BREAKS = {"\x85": "\\u0085", "\u2028": "\\u2028", "\u2029": "\\u2029"}


def manifest_rows(clips: pl.DataFrame, label_policy: pl.Series, output: Output) -> pl.DataFrame:
    """Clips that have an `audio_filepath`, as manifest rows. Other columns stay out, unless `output` keeps them."""
    rows = clips.with_columns(
        pl.col("duration", "parent_offset").round(6),
        pl.col("language").fill_null(UNKNOWN_LANGUAGE),
        lang=pl.lit(output.prompt),
        target_lang=pl.lit(output.prompt),
        # Without this, NeMo gives about half of the rows the `auto` prompt.
        prompt_mode=pl.lit("langID"),
        label_policy=label_policy,
        voice="voice_group",
    )
    return validate(rows.select(*MANIFEST), "manifest").with_columns(kept_values(clips, output.keep))


def sample_count(path: str) -> int:
    """The exact number of samples in a build's audio file. The manifest's duration may be off by one sample."""
    if path.endswith(".wav"):
        return (os.stat(path).st_size - WAV_HEADER_BYTES) // 2  # noqa: PTH116 - Path costs more than the call
    import soundfile

    return int(soundfile.info(path).frames)


def write_json_lines(rows: pl.DataFrame, path: Path) -> None:
    """One object a line, leaving out what is unknown."""
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode
    with path.open("w", encoding="utf-8", newline="\n") as file:
        for row in rows.iter_rows(named=True):
            line = encode({key: value for key, value in row.items() if value is not None})
            for character, escape in _LINE_BREAKS.items():
                line = line.replace(character, escape)
            file.write(line + "\n")


def manifest_fingerprint(rows: pl.DataFrame, path: Path) -> dict[str, Any]:
    totals = rows.select(
        rows=pl.len(),
        seconds=total_seconds(),
        tokens=pl.col("text").str.count_matches(r"\S+").cast(pl.Int64).sum(),
        distinct_paths=pl.col("audio_filepath").n_unique(),
    )
    return {**totals.row(0, named=True), "sha256": sha256_of(path)}


@dataclass(frozen=True, eq=False)
class Export:
    """Each split's manifest rows, whose audio is already in `out`. What is written to `staging` is moved to `out`.

    A writer adds to `record`, the content of build.json, what a loader needs to know.
    """

    splits: dict[str, pl.DataFrame]
    out: Path
    staging: Path
    output: Output
    record: dict[str, Any]
    datasheet: str
