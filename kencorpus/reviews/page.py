"""The review page: one file with its audio inside, since a phone opens a file apart from the folder it came in."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import soundfile
from numpy.typing import NDArray

from kencorpus.audio import SAMPLE_RATE
from kencorpus.digests import fingerprint
from kencorpus.languages import language_facts
from kencorpus.normalizers import Policy, repair_mojibake
from kencorpus.reports.pages import render
from kencorpus.reviews import file as review_files
from kencorpus.reviews.hints import hint_steps
from kencorpus.reviews.letters import WIDE_LETTER, has_wide_letters
from kencorpus.schema import UNKNOWN_LANGUAGE

_STORAGE_PREFIX = "kencorpus-review-1"  # under another, the work that browsers hold would not be found
_FILE_FORMAT = {
    "formatVersion": review_files.FORMAT_VERSION,
    "columns": review_files.COLUMNS,
    "answers": review_files.ANSWERS,
    "fields": review_files.FIELDS,
    "decisions": review_files.DECISIONS,
    "spellings": review_files.SPELLINGS,
    "guard": review_files.GUARD,
    "needsGuard": review_files.NEEDS_GUARD,
    "spreadsheetError": review_files.SPREADSHEET_ERROR.pattern,
    "letters": review_files.LETTERS,
    "wideLetter": WIDE_LETTER,
}
_ANOTHERS_TEXT = "another clip's text"
_ERROR_KINDS = (
    *("wrong words", "missing words", "extra words", _ANOTHERS_TEXT, "spelling", "word boundary", "digits"),
    *("code-switching", "marker", "bad audio", "recognizer's mistake", "other"),
)
_LEVEL_FOR_48_KBPS = 0.73
_LOUDEST, _MOST_GAIN = 0.9, 10.0


def playable(samples: NDArray[np.float32]) -> str:
    """Base64 of an MP3, the one compressed format that every browser plays. A quiet clip is made louder."""
    gain = _LOUDEST / max(float(np.abs(samples).max(initial=0)), _LOUDEST / _MOST_GAIN)
    output = io.BytesIO()
    options = {"format": "MP3", "bitrate_mode": "CONSTANT", "compression_level": _LEVEL_FOR_48_KBPS}
    soundfile.write(output, samples * gain, SAMPLE_RATE, **options)
    return base64.b64encode(output.getvalue()).decode()


def render_page(
    folder: Path,
    clips: pl.DataFrame,
    cells: Sequence[Mapping[str, str]],
    sounds: Sequence[str],
    policies: Mapping[str, Policy],
) -> str:
    """The page for `clips`. `cells` are their blank rows, and `policies` are by language, where they are known."""
    languages = {
        name: {
            "keys": language_facts("kikuyu" if name == UNKNOWN_LANGUAGE else name).keys,
            "hintSteps": hint_steps(policies[name]) if name in policies else [],
        }
        for name in clips["language"].fill_null(UNKNOWN_LANGUAGE).unique().sort()
    }
    data = {
        "name": folder.name,
        # Browsers give all local files one storage, so each folder's work goes under a key of its own.
        "storageKey": f"{_STORAGE_PREFIX}:{fingerprint(str(folder.resolve()))}",
        "languages": languages,
        "isWide": has_wide_letters(clips),
        "cards": list(map(_card, clips.to_dicts(), cells)),
        **_FILE_FORMAT,
    }
    has_tildes = any("ĩ" in about["keys"] for about in languages.values())
    context = {"data": data, "sounds": sounds, "has_tildes": has_tildes, "error_kinds": _ERROR_KINDS}
    return render("reviews/templates/review.html", **context)


def _card(clip: Mapping[str, Any], cells: Mapping[str, str]) -> dict[str, Any]:
    """What the script shows of one clip, and the cells that it saves beside the answers."""
    about = [clip[name] for name in ("id", "language", "split", "dialect", "domain")]
    return {
        "key": fingerprint([cells[name] for name in ("id", "audio_hash", "text_hash", "round")]),
        "about": " · ".join(filter(None, [*about, f"{clip['duration']:.1f} s"])),
        "language": clip["language"] or UNKNOWN_LANGUAGE,
        "seconds": clip["duration"],
        "why": clip["why"],
        "rawText": clip["raw_text"] or "",
        "label": clip["text"] or "",
        "hypothesis": clip["hypothesis"],
        "startingText": _editable(clip["raw_text"]),
        "offers": list(_offers(clip)),
        "needsText": clip["needs_text"],
        "sharesItsName": clip["shares_its_name"],
        "cells": cells,
    }


def _offers(clip: Mapping[str, Any]) -> Iterator[dict[str, str]]:
    """Texts that the reviewer can take as the correction."""
    if clip["suggested_text"]:
        text = _editable(clip["suggested_text"])
        yield {"caption": "A nearby row's text, which seems to fit", "text": text, "errorKind": _ANOTHERS_TEXT}
    for rival in clip["rivals"] or []:
        yield {"caption": f"The same recording, as {rival['source']}", "text": _editable(rival["text"])}
    for proposal in clip["proposals"] or []:
        yield {"caption": proposal["source"].replace(review_files.CORRECT, "A correction", 1), "text": proposal["text"]}


def _editable(text: str | None) -> str:
    return review_files.one_line(repair_mojibake(text or ""))
