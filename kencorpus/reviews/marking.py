"""Finds a label's suspect word in the transcript that people read, for the review page and for `listen`."""

from collections.abc import Mapping
from typing import Any

import polars as pl
import regex
from rapidfuzz.distance import Levenshtein

from kencorpus.ledgers import Ledger
from kencorpus.ledgers.suspect_words import read_suspect_words
from kencorpus.scoring.mistakes import without_marks

Span = tuple[int, int]  # in code points

# The aligner's times are rough, and a word is easier to judge with a little of its neighbours.
_MARGIN_SECONDS = 0.4
_MARKER_OR_WORD = regex.compile(r"\[[^\[\]]*\]|<[^<>]*>|(\w[\w'’ʼ-]*)")


def suspect_words(ledger: Ledger) -> pl.DataFrame:
    """Each `id` that has a `suspect`, as a struct. A flag is ignored if the text has changed since."""
    suspects = read_suspect_words(ledger.qualified.table).join(ledger.clips.select("id", "text"), on="id")
    words = pl.col("text").str.extract_all(r"\S+")
    is_there = words.list.get("position", null_on_oob=True) == pl.col("word")
    is_current = pl.when(pl.col("word").is_null()).then(pl.col("position") <= words.list.len()).otherwise(is_there)
    return suspects.filter(is_current).select("id", suspect=pl.struct(pl.exclude("id", "text")))


def moment(suspect: Mapping[str, Any]) -> tuple[float, float]:
    """The seconds to play."""
    return round(max(suspect["start"] - _MARGIN_SECONDS, 0), 2), round(suspect["end"] + _MARGIN_SECONDS, 2)


def in_words(suspect: Mapping[str, Any]) -> str:
    if suspect["word"] is None:
        return f"A word may be missing at {suspect['start']:.1f} s."
    return f"“{suspect['word']}” may not be what is said at {suspect['start']:.1f} s."


def span_in(text: str, label: str, suspect: Mapping[str, Any]) -> Span | None:
    """Where the word is in `text`, which is the label or its transcript. A missing word has an empty span.

    >>> span_in("Ee, [noise] Mûndû mwega.", "ee mũndũ mwega", {"word": "mũndũ", "position": 1})
    (12, 17)
    >>> span_in("Ee, mwega.", "ee mwega", {"word": None, "position": 2})
    (9, 9)
    """
    tokens = [token for token in _MARKER_OR_WORD.finditer(text) if token[1]]
    words = label.split()
    written = [without_marks(token[1]).lower() for token in tokens]
    position = min(suspect["position"], len(words) - 1)
    for edit in Levenshtein.opcodes([without_marks(word).lower() for word in words], written):
        if edit.src_start <= position < edit.src_end and edit.tag != "delete":
            start, end = tokens[edit.dest_start + position - edit.src_start].span()
            if suspect["word"] is not None:
                return start, end
            return (start, start) if position == suspect["position"] else (end, end)
    return None
