"""Defines what a word is, and counts the edits between each reference and its hypothesis."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np
import polars as pl
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist

# Each rate is one column's total over another's.
RATES = {
    "wer": ("errors", "words"),
    "cer": ("character_errors", "characters"),
    "ns_cer": ("ns_errors", "ns_characters"),
    "coverage": ("hypothesis_words", "words"),
}
RATIOS = {name: (pl.col(count), pl.col(total)) for name, (count, total) in RATES.items()}
COUNT_COLUMNS = tuple(dict.fromkeys(column for columns in RATES.values() for column in columns))
EDITS = ("substitutions", "deletions", "insertions")

_ROWS_AT_ONCE = 2000

# <en-US>, <kik-KE>, <es-419>, <luo_Latn> and Whisper's <|sw|>. Markers such as <unk> and <no-talk> do not match.
_LANGUAGE_TAG = r"<[A-Za-z]{2,3}(?:[-_](?:[A-Za-z]{2}|[0-9]{3}|[A-Z][a-z]{3})){1,2}>|<\|[\w.]+\|>"
# What a decoder writes around a sentence, or to fill a batch.
_SENTENCE_TOKEN = r"</?s>|<pad>"
# NFC is slow, and never changes a text of precomposed Latin letters and common punctuation.
_MAY_COMPOSE = r"[^\x00-\x{2FF}\x{1E00}-\x{1EFF}\x{2010}-\x{2027}]"
# Python's str.split also breaks at the four separator controls.
_UNEVEN_SPACE = r"[\s\x1c-\x1f]{2,}|[[\s\x1c-\x1f]--[ ]]"
# Finds every text that either of those two does, in one quicker search.
_NOT_PLAIN = r"[^ -~\xa1-\x{2FF}]|  "


def for_policy(texts: pl.Series) -> pl.Series:
    """Compose characters, as a policy expects, and remove language tags, which a policy would turn into words.

    >>> for_policy(pl.Series(["wega.<en-US>mũno <unk>"]))[0]
    'wega. mũno <unk>'
    """
    return _composed(texts.fill_null("")).str.replace_all(f"{_LANGUAGE_TAG}|{_SENTENCE_TOKEN}", " ")


def as_words(texts: pl.Series) -> pl.Series:
    """Composed characters with one space between words, so that texts which look the same are the same."""
    rows = texts.str.contains(_NOT_PLAIN).arg_true()
    evened = _composed(texts.gather(rows)).str.replace_all(_UNEVEN_SPACE, " ")
    return (texts.clone().scatter(rows, evened) if len(rows) else texts).str.strip_chars(" ")


def is_blank(texts: pl.Series) -> pl.Series:
    return ~texts.str.contains(r"[^\s\x1c-\x1f]")


def count_edits(references: pl.Series, hypotheses: pl.Series) -> pl.DataFrame:
    """One row of counts for each pair of texts, which have been through `as_words`.

    >>> count_edits(pl.Series(["inya aksei"]), pl.Series(["inyaaksei"])).select("errors", "ns_errors").row(0)
    (2, 0)
    """
    words, hypothesis_words = _word_count(references), _word_count(hypotheses)
    batches = (
        _distances(references.slice(start, _ROWS_AT_ONCE).to_list() + hypotheses.slice(start, _ROWS_AT_ONCE).to_list())
        for start in range(0, len(references), _ROWS_AT_ONCE)
    )
    errors, substitutions, character_errors, ns_errors = map(pl.Series, np.hstack(list(batches)))
    # Deletions and insertions make up the other errors, and differ by the difference in length.
    deletions = (errors - substitutions + words - hypothesis_words) // 2
    characters = references.str.len_chars().cast(pl.Int64)
    return pl.DataFrame(
        {
            "words": words,
            "hypothesis_words": hypothesis_words,
            "substitutions": substitutions,
            "deletions": deletions,
            "insertions": errors - substitutions - deletions,
            "errors": errors,
            "characters": characters,
            "character_errors": character_errors,
            "ns_characters": characters - (words - 1).clip(0),
            "ns_errors": ns_errors,
        }
    )


def rate(name: str) -> pl.Expr:
    """A row's own rate, or null when its reference is empty."""
    count, total = RATIOS[name]
    return pl.when(total > 0).then(count / total).alias(name)


def rows_fingerprint(ids: pl.Series, references: pl.Series) -> str:
    """`files.fingerprint` of both columns in the order of the ids, without ever holding all of their JSON."""
    order = ids.arg_sort()
    digest = hashlib.sha256()
    for opening, column in ((b'{"id":[', ids), (b'],"reference":[', references)):
        for start in range(0, len(order), _ROWS_AT_ONCE):
            texts = json.dumps(column.gather(order.slice(start, _ROWS_AT_ONCE)).to_list(), separators=(",", ":"))
            digest.update((b"," if start else opening) + texts[1:-1].encode())
    digest.update(b"]}")
    return digest.hexdigest()[:16]


def _composed(texts: pl.Series) -> pl.Series:
    rows = texts.str.contains(_MAY_COMPOSE).arg_true()
    return texts.clone().scatter(rows, texts.gather(rows).str.normalize("NFC")) if len(rows) else texts


def _word_count(texts: pl.Series) -> pl.Series:
    return texts.str.count_matches(" ", literal=True).cast(pl.Int64) + (texts != "").cast(pl.Int64)


def _distances(texts: list[str]) -> np.ndarray:
    """Word errors, word substitutions and both character distances between the first half of `texts` and the second."""
    half = len(texts) // 2
    whole = "\n".join(texts)
    spaced: Sequence[str | bytes]
    joined: Sequence[str | bytes]
    if (narrow := _one_byte_each(whole)) is None:
        spaced, joined = texts, whole.replace(" ", "").split("\n")
    else:
        spaced, joined = narrow.split(b"\n"), narrow.translate(None, b" ").split(b"\n")
    letters = (cpdist(both[:half], both[half:], scorer=Levenshtein.distance) for both in (spaced, joined))
    return np.array([*_word_edits(spaced[:half], spaced[half:]), *letters], np.int64)


def _one_byte_each(text: str) -> bytes | None:
    """The text with its letters beyond ASCII renumbered, if they fit. Edits are found much faster in bytes."""
    codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
    beyond_ascii = np.flatnonzero(codes > 127)
    letters, numbers = np.unique(codes[beyond_ascii], return_inverse=True)
    if len(letters) > 128:
        return None
    narrow = codes.astype(np.uint8)
    narrow[beyond_ascii] = numbers + 128
    return narrow.tobytes()


def _word_edits(references: Sequence[str | bytes], hypotheses: Sequence[str | bytes]) -> tuple[list[int], list[int]]:
    errors, substitutions = [], []
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        edits = Levenshtein.editops(reference.split(), hypothesis.split()).as_list()
        replaced = 0
        for edit in edits:
            replaced += edit[0] == "replace"
        errors.append(len(edits))
        substitutions.append(replaced)
    return errors, substitutions
