"""The review page: one file with its audio inside, since a phone opens a file apart from the folder it came in."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from kencorpus.audio import SAMPLE_RATE
from kencorpus.digests import fingerprint
from kencorpus.languages import language_facts
from kencorpus.normalizers import repair_mojibake
from kencorpus.reports.pages import render
from kencorpus.reviews import file as review_files

_ERROR_KINDS = (
    *("wrong words", "missing words", "extra words", "another clip's text", "spelling", "word boundary", "digits"),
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


def card(clip: Mapping[str, Any], cells: Mapping[str, str]) -> dict[str, Any]:
    """What the script shows of one clip, and the cells that it saves beside the answers."""
    about = (clip["id"], clip["split"], clip["dialect"], clip["domain"], f"{clip['duration']:.1f} s")
    return {
        "key": fingerprint([cells[name] for name in ("id", "audio_hash", "text_hash", "round")]),
        "about": " · ".join(filter(None, about)),
        "why": clip["why"],
        "rawText": clip["raw_text"] or "",
        "label": clip["text"] or "",
        "hypothesis": clip["hypothesis"],
        "startingText": review_files.one_line(repair_mojibake(clip["raw_text"] or "")),
        "suggestedText": review_files.one_line(repair_mojibake(clip["suggested_text"] or "")),
        "needsText": clip["needs_text"],
        "cells": cells,
    }


def render_page(
    name: str, storage_key: str, cards: Sequence[Mapping[str, Any]], sounds: Sequence[str], languages: Sequence[str]
) -> str:
    keys = [key for language in languages or ["kikuyu"] for key in language_facts(language).keys]
    data = {
        "name": name,
        "storageKey": f"{review_files.FORMAT}-{review_files.FORMAT_VERSION}:{storage_key}",
        "formatVersion": review_files.FORMAT_VERSION,
        "columns": review_files.COLUMNS,
        "decisions": review_files.DECISIONS,
        "guard": review_files.GUARD,
        "needsGuard": review_files.NEEDS_GUARD,
        "letters": review_files.LETTERS,
        "cards": cards,
    }
    context = {"data": data, "sounds": sounds, "keys": list(dict.fromkeys(keys)), "error_kinds": _ERROR_KINDS}
    return render("reviews/templates/review.html", **context)
