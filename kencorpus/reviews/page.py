"""The review page. It is one file with the audio inside, because a phone opens a file without its folder."""

import base64
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import soundfile
from numpy.typing import NDArray

from kencorpus import normalizers
from kencorpus.audio import SAMPLE_RATE
from kencorpus.base.files import fingerprint
from kencorpus.curation.reviews import file as review_files
from kencorpus.curation.reviews.file import WIDE_LETTER, has_wide_letters
from kencorpus.languages import language_facts
from kencorpus.ledgers.decisions import REASONS
from kencorpus.ledgers.policies import Policies
from kencorpus.ledgers.schema import RECORDING, TRAIN, UNKNOWN_LANGUAGE
from kencorpus.normalizers import Policy, Reject, Step, repair_mojibake
from kencorpus.normalizers.characters import literal
from kencorpus.normalizers.edits import Function
from kencorpus.reports.pages import render
from kencorpus.reviews import marking

_LETTER = r"[\p{L}\p{M}]"
_EDITS_NOT_ON_THE_PAGE = (normalizers.Replace, normalizers.Words, Function)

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
    "unclosedQuote": review_files.UNCLOSED_QUOTE,
    "letters": review_files.LETTERS,
    "wideLetter": WIDE_LETTER,
}
_ANOTHERS_TEXT = "another clip's text"
_ERROR_KINDS = (
    *("wrong words", "missing words", "extra words", _ANOTHERS_TEXT, "spelling", "word boundary", "digits"),
    *("code-switching", "marker", "bad audio", "recognizer's mistake", "other"),
)
_LEVEL_FOR_48_KBPS = 0.73
_LOUDEST = 0.9
_MOST_GAIN = 10.0


def render_page(
    folder: Path,
    clips: pl.DataFrame,
    cells: Sequence[Mapping[str, str]],
    sounds: Sequence[str],
    policies: Policies,
) -> str:
    """The page for `clips`. `cells` are their blank rows, and `policies` are those of the build that are known."""
    languages = {
        name: {
            "keys": _letter_keys(name, policies),
            "hintSteps": hint_steps(policies.of(name)) if name in policies.by_language else [],
        }
        for name in clips["language"].fill_null(UNKNOWN_LANGUAGE).unique().sort()
    }
    clips = clips.with_columns(shared_recording=pl.when(pl.col("conflict").is_not_null()).then(RECORDING))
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


def _letter_keys(language: str, policies: Policies) -> Sequence[str]:
    """Clips of no known language or alphabet get Kikuyu's letters, which are the hardest to type."""
    facts = policies.facts(language)
    return language_facts("kikuyu").keys if facts == language_facts(None) else facts.keys


def playable(samples: NDArray[np.float32]) -> str:
    """Base64 of an MP3, the one compressed format that every browser plays. A quiet clip is made louder."""
    gain = _LOUDEST / max(float(np.abs(samples).max(initial=0)), _LOUDEST / _MOST_GAIN)
    output = io.BytesIO()
    options = {"format": "MP3", "bitrate_mode": "CONSTANT", "compression_level": _LEVEL_FOR_48_KBPS}
    soundfile.write(output, samples * gain, SAMPLE_RATE, **options)
    return base64.b64encode(output.getvalue()).decode()


def hint_steps(policy: Policy) -> list[dict[str, Any]]:
    """The policy's steps, for the page to try on a correction as it is typed. They only hint, and the build decides.

    Each has a JavaScript `pattern`, and one of `rejects`, `becomes` and `map`, or else it lowers the case.
    Loops, users' own patterns and other kinds of step are left out.
    """
    # An edit that the page cannot make may repair what a later step would reject, so the hints end there.
    followed = takewhile(lambda step: not isinstance(step, _EDITS_NOT_ON_THE_PAGE), policy.steps)
    steps = (step for step in map(_hint_step, followed) if step)
    return [step | {"pattern": re.sub(r"\\U([0-9A-Fa-f]{8})", r"\\u{\1}", step["pattern"])} for step in steps]


def _hint_step(step: Step) -> dict[str, Any] | None:
    match step:
        case normalizers.Lowercase():
            return {"pattern": ".+"}
        case normalizers.Apostrophes():
            return {"pattern": step.gate, "becomes": "'"}
        case normalizers.Markers():
            return {"pattern": step.well_formed, "becomes": " "}
        case normalizers.Tags():
            return {"pattern": step.unpaired, "becomes": " "}
        case normalizers.Punctuation():
            return {"pattern": r"[^\p{L}\p{M}\p{N} '\-]", "becomes": step.replace_with}
        case normalizers.Characters():
            return {"pattern": _in_native_words(step.gate, step.except_words_with), "map": dict(step.map)}
        case Reject() if not step.pattern and step.has != "loop":
            _, meaning = REASONS.get(step.code, (None, step.code.replace("_", " ")))
            return {"pattern": _condition(step), "rejects": meaning}
    return None


def _condition(step: Reject) -> str:
    if step.phrases:
        return f"(?<![^ ]){step.gate}(?![^ ])"
    if step.letters_outside:
        return f"(?![{literal(step.letters_outside)}]){_LETTER}"
    return _in_native_words(step.gate, step.except_words_with)


def _in_native_words(pattern: str, foreign_letters: str) -> str:
    if not foreign_letters:
        return pattern
    foreign = f"[{literal(foreign_letters)}]"
    return f"{pattern}(?<!{foreign}{_LETTER}*)(?!{_LETTER}*{foreign})"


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
        "startingText": editable(clip["raw_text"]),
        "suspect": _suspect(clip) if clip["suspect"] else None,
        "offers": list(_offers(clip)),
        "needsText": clip["needs_text"],
        "sharesItsName": clip["shares_its_name"],
        "recording": clip["shared_recording"],
        "isHeldOut": clip["split"] != TRAIN,
        "cells": cells,
    }


def _suspect(clip: Mapping[str, Any]) -> dict[str, Any]:
    suspect = clip["suspect"]
    span = marking.span_in(clip["raw_text"] or "", clip["text"], suspect)
    return {"note": marking.in_words(suspect), "moment": marking.moment(suspect), "marks": [span] if span else []}


def _offers(clip: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Texts that the reviewer can take as the correction."""
    if clip["suggested_text"]:
        text = editable(clip["suggested_text"])
        yield {"caption": "The text of a nearby clip, which seems to fit", "text": text, "errorKind": _ANOTHERS_TEXT}
    if clip["restored_text"]:
        marks = [(position, position + 1) for position in clip["unsure_letters"]]
        caption = "A guess at the missing letters" + ". Check the marked letters most carefully" * bool(marks)
        yield {"caption": caption, "text": clip["restored_text"], "marks": marks, "errorKind": "spelling"}
    for rival in clip["rivals"] or []:
        yield {"caption": f"Another text of the same recording ({rival['source']})", "text": editable(rival["text"])}
    for proposal in clip["proposals"] or []:
        yield {"caption": proposal["source"].replace(review_files.CORRECT, "A correction", 1), "text": proposal["text"]}


def editable(text: str | None) -> str:
    return review_files.one_line(repair_mojibake(text or ""))
