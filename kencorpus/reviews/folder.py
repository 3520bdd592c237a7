"""The review folder: the page, the clips as WAV files, and a blank sheet for those who prefer a spreadsheet."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kencorpus.audio import load
from kencorpus.audio.conversion import encode
from kencorpus.base import outputs
from kencorpus.base.files import (
    FOLDER_MARKER,
    PathLike,
    check_format_version,
    claim_folder,
    read_bytes,
    user_path,
    write_atomically,
    write_json,
)
from kencorpus.base.progress import progress
from kencorpus.curation.reviews.file import blank_row, to_csv
from kencorpus.errors import InputError
from kencorpus.normalizers import Policy
from kencorpus.reviews.page import playable, render_page

PAGE_FILE, SHEET_FILE, RECORD_FILE = "index.html", "sheet.csv", "review.json"
FORMAT, FORMAT_VERSION = "kencorpus-review-folder", 1


def claim(folder: PathLike) -> Path:
    """An earlier review may be replaced, unless someone has worked in its files."""
    path = claim_folder(user_path(folder).absolute(), "review")
    _refuse_newer(path / RECORD_FILE)
    _adopt_from_0_1_0(path)
    outputs.refuse_changes(path)
    return path


def _adopt_from_0_1_0(folder: Path) -> None:
    """That release kept only the digests of its blank sheets."""
    blank_sheets = folder / FOLDER_MARKER / "sheets"
    if blank_sheets.is_dir():
        sounds = [f"audio/{file.name}" for file in folder.glob("audio/[0-9][0-9][0-9][0-9].wav")]
        outputs.adopt(folder, [PAGE_FILE, *sounds], written_last=RECORD_FILE)
        digests = [file.name for file in blank_sheets.iterdir()]
        outputs.write_receipts(folder, outputs.read_receipts(folder) | {SHEET_FILE: digests})
        shutil.rmtree(blank_sheets)


def _refuse_newer(path: Path) -> None:
    try:
        version = int(json.loads(read_bytes(path))["format_version"]) if path.exists() else FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Delete it and run the command again.") from error
    check_format_version(path.parent, version, FORMAT_VERSION)


def write_folder(
    folder: Path, clips: pl.DataFrame, policies: Mapping[str, Policy], about: Mapping[str, Any]
) -> dict[str, Any]:
    """Write `clips`, each with its `path` and `round`. Returns the content of review.json."""
    names = [f"audio/{number:04}.wav" for number in range(1, clips.height + 1)]
    clips = clips.with_columns(audio=pl.Series(names), label="text")
    staging = outputs.new_staging_folder(folder)
    sounds = _stage_audio(clips, staging)
    rows = clips.to_dicts()
    shown = ("id", "audio", "raw_text", "label", "hypothesis", "chosen_as")
    cells = [blank_row({name: row[name] for name in shown}, row["audio_hash"], row["round"]) for row in rows]
    page = render_page(folder, clips, cells, sounds, policies)
    listed = clips.select("id", "audio", "audio_hash", "chosen_as", "why").to_dicts()
    record = {"format": FORMAT, "format_version": FORMAT_VERSION, **about, "clips": listed}
    write_atomically(staging / SHEET_FILE, to_csv(cells))
    write_atomically(staging / PAGE_FILE, page)
    write_json(staging / RECORD_FILE, record)
    # The sheet leaves first and comes last, so that none ever points at another review's sounds.
    outputs.swap_in(staging, folder, order=lambda name: name == SHEET_FILE)
    return record


def _stage_audio(clips: pl.DataFrame, staging: Path) -> list[str]:
    sounds = []
    with progress("Packing audio", float(clips["duration"].sum())) as advance:
        for path, name, seconds in clips.select("path", "audio", "duration").iter_rows():
            samples = load(path)
            write_atomically(staging / name, encode((samples * 32768).astype(np.int16), "wav"))
            sounds.append(playable(samples))
            advance(seconds)
    return sounds
