"""The audio of builds that were opened. It needs no converting, and is there when their source is not."""

from pathlib import Path

import polars as pl

from kencorpus.audio.decoding import decode
from kencorpus.ledgers.record import CLIPS_FILE
from kencorpus.scanner.store import AudioStore, checksum
from kencorpus.scanner.workspace import Workspace
from kencorpus.schema import LOCATOR

_FILES_IN_A_UNIT = 500


def at_lent_files(rows: pl.DataFrame, workspace: Workspace) -> pl.DataFrame:
    """Those rows that a lender has a file for, pointing at that file and with the `checksum` that it should have."""
    found = [pl.DataFrame(schema=dict.fromkeys(("audio_hash", "_path", "checksum"), pl.String))]
    for out in workspace.lenders:
        if (out / CLIPS_FILE).is_file():
            clips = pl.scan_parquet(out / CLIPS_FILE, glob=False)
            clips = clips.filter(pl.col("audio_hash").is_in(rows["audio_hash"].implode()))
            files = clips.select("audio_hash", _path=f"{out}/" + pl.col("audio_filepath"), checksum="audio_checksum")
            found.append(files.drop_nulls().collect())
    lent = rows.join(pl.concat(found).unique("audio_hash", keep="first"), on="audio_hash", maintain_order="left")
    nowhere = {name: pl.lit(None, dtype) for name, dtype in LOCATOR.items()}
    return lent.with_columns(**nowhere | {"audio_file": pl.col("_path")}).drop("_path")


def borrow(rows: pl.DataFrame, workspace: Workspace) -> None:
    """Put into the store those of these rows' files that a lender has, unchanged."""
    files = at_lent_files(rows, workspace).select("audio_hash", "audio_file", "checksum")
    units = [(some.rows(), workspace.store) for some in files.iter_slices(_FILES_IN_A_UNIT)]
    workspace.engine.map(_copy_files, units, description="Copying audio")


def _copy_files(unit: tuple[list[tuple[str, str, str]], AudioStore]) -> None:
    files, store = unit
    receipts = []
    for audio_hash, file, expected in files:
        if Path(file).is_file() and checksum(content := Path(file).read_bytes()) == expected:
            receipts.append(store.put(audio_hash, decode(content).at_16_khz))
    store.receipts.append(receipts)
