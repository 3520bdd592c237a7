"""The review folder: the page, the clips as WAV files, and a blank sheet for those who prefer a spreadsheet."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kencorpus.audio import load
from kencorpus.audio.conversion import encode
from kencorpus.digests import fingerprint, sha256_of
from kencorpus.errors import InputError
from kencorpus.files import FOLDER_MARKER, PathLike, claim_folder, read_bytes, write_atomically, write_json
from kencorpus.progress import progress
from kencorpus.reviews.file import blank_row, to_csv
from kencorpus.reviews.page import card, playable, render_page

PAGE_FILE, SHEET_FILE, RECORD_FILE = "index.html", "sheet.csv", "review.json"
FORMAT, FORMAT_VERSION = "kencorpus-review-folder", 1


def claim(folder: PathLike) -> Path:
    """An earlier review may be replaced, unless someone has worked in its sheet."""
    path = claim_folder(Path(folder).expanduser().absolute(), "review")
    _refuse_newer(path / RECORD_FILE)
    sheet = path / SHEET_FILE
    if sheet.exists() and not _receipt(path, sha256_of(sheet)).exists():
        raise InputError(f"{sheet} has been edited, and would be replaced. Rename it, or name another folder.")
    return path


def _receipt(folder: Path, digest: str) -> Path:
    return folder / FOLDER_MARKER / "sheets" / digest


def _refuse_newer(path: Path) -> None:
    try:
        is_newer = path.exists() and json.loads(read_bytes(path))["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Delete it and run the command again.") from error
    if is_newer:
        raise InputError(f"{path.parent} was written by a newer kencorpus. Upgrade, or name another folder.")


def write_folder(folder: Path, clips: pl.DataFrame, scratch: Path, about: Mapping[str, Any]) -> dict[str, Any]:
    """Write `clips`, each with its `path` and `round`. Returns the content of review.json."""
    names = [f"audio/{number:04}.wav" for number in range(1, clips.height + 1)]
    clips = clips.with_columns(audio=pl.Series(names), label="text")
    sounds = _stage_audio(clips, scratch)
    rows = clips.to_dicts()
    shown = ("id", "audio", "raw_text", "label", "hypothesis", "chosen_as")
    cells = [blank_row({name: row[name] for name in shown}, row["audio_hash"], row["round"]) for row in rows]
    languages = clips["language"].drop_nulls().unique().sort().to_list()
    # Browsers give all local files one storage, so each folder's work goes under a key of its own.
    page = render_page(folder.name, fingerprint(str(folder.resolve())), list(map(card, rows, cells)), sounds, languages)
    listed = clips.select("id", "audio", "audio_hash", "chosen_as", "why").to_dicts()
    record = {"format": FORMAT, "format_version": FORMAT_VERSION, **about, "clips": listed}
    _replace_audio_and_sheet(folder, scratch, names, to_csv(cells))
    write_atomically(folder / PAGE_FILE, page)
    write_json(folder / RECORD_FILE, record)
    return record


def _stage_audio(clips: pl.DataFrame, scratch: Path) -> list[str]:
    sounds = []
    with progress("Packing audio", float(clips["duration"].sum())) as advance:
        for path, name, seconds in clips.select("path", "audio", "duration").iter_rows():
            samples = load(path)
            write_atomically(scratch / name, encode((samples * 32768).astype(np.int16), "wav"))
            sounds.append(playable(samples))
            advance(seconds)
    return sounds


def _replace_audio_and_sheet(folder: Path, scratch: Path, names: list[str], sheet: bytes) -> None:
    """The old sheet goes first, so that no sheet ever points at another review's sounds."""
    (claim(folder) / SHEET_FILE).unlink(missing_ok=True)
    (folder / "audio").mkdir(exist_ok=True)
    for old in folder.glob("audio/[0-9][0-9][0-9][0-9].wav"):
        old.unlink()
    for name in names:
        shutil.move(scratch / name, folder / name)
    write_atomically(_receipt(folder, hashlib.sha256(sheet).hexdigest()), b"")
    write_atomically(folder / SHEET_FILE, sheet)
