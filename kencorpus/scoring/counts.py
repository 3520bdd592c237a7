"""References that allow several wordings, as sclite writes them: `{ a / b / @ }` for a choice, `(uh)` for an option.

What counts as a word, and the edits between each reference and its hypothesis.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import reduce
from itertools import accumulate, chain

import numpy as np
import numpy.typing as npt
import polars as pl
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cpdist

from kencorpus.errors import InputError
from kencorpus.normalizers import Policy
from kencorpus.sources.layouts.timed_text import OPTIONAL_WORD

# Each rate is one column's total over another's.
RATES = {
    "wer": ("errors", "words"),
    "cer": ("character_errors", "characters"),
    "ns_cer": ("ns_errors", "ns_characters"),
    "coverage": ("hypothesis_words", "words"),
}
EDITS = ("substitutions", "deletions", "insertions")

_ROWS_AT_ONCE = 2000

# <en-US>, <kik-KE>, <es-419>, <luo_Latn> and Whisper's <|sw|>. Markers such as <unk> and <no-talk> do not match.
_LANGUAGE_TAG = r"<[A-Za-z]{2,3}(?:[-_](?:[A-Za-z]{2}|[0-9]{3}|[A-Z][a-z]{3})){1,2}>|<\|[\w.]+\|>"
# What a decoder writes round a sentence, or to fill a batch.
_SENTENCE_TOKEN = r"</?s>|<pad>"
# NFC is slow, and never changes a text of precomposed Latin letters and common punctuation.
_MAY_COMPOSE = r"[^\x00-\x{2FF}\x{1E00}-\x{1EFF}\x{2010}-\x{2027}]"
# Python's str.split also breaks at the four separator controls.
_UNEVEN_SPACE = r"[\s\x1c-\x1f]{2,}|[[\s\x1c-\x1f]--[ ]]"
# Finds every text that either of those two does, in one quicker search.
_NOT_PLAIN = r"[^ -~\xa1-\x{2FF}]|  "


def for_policy(texts: pl.Series) -> pl.Series:
    """Composed characters, which a policy's maps expect, and no language tags, which it would turn into words.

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
    count, total = map(pl.col, RATES[name])
    return pl.when(total > 0).then(count / total).alias(name)


def rows_fingerprint(ids: pl.Series, references: pl.Series) -> str:
    """`digests.fingerprint` of both columns in the order of the ids, without ever holding all of their JSON."""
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
    half, whole = len(texts) // 2, "\n".join(texts)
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


# The errors of some reference words against each start of a hypothesis, from the empty one to the whole.
Costs = npt.NDArray[np.int64]

_CHOICE = re.compile(r"\{([^{}]*/[^{}]*)\}")
_EITHER = re.compile(f"{_CHOICE.pattern}|{OPTIONAL_WORD.pattern}")
_BROKEN_CHOICE = re.compile(r"\{[^}]*\s/\s|\s/\s[^{]*\}|(?<!\S)[{}](?!\S)")
_NO_WORD = "@"


def one_wording(hypothesis: str, file: str) -> str:
    """A recognizer that could offer several wordings would have the scorer pick the right one for it."""
    if found := _CHOICE.search(hypothesis):
        raise InputError(f"A hypothesis in {file} offers several wordings: {found[0]:.60}. Keep one of them.")
    return OPTIONAL_WORD.sub(r"\1", hypothesis)


def nearest_wordings(references: pl.Series, hypotheses: pl.Series, policy: Policy) -> pl.Series:
    """Each reference in the wording against which its hypothesis, already labelled, has the fewest errors."""
    rows = references.str.contains(r"[{}(]").arg_true()
    parted = [_parts(reference) for reference in references.gather(rows)]
    texts = pl.Series(list({text for parts in parted for text in chain(*parts)}), dtype=pl.String)
    labels = as_words(policy.label(for_policy(texts))["text"])
    words = {text: label.split() for text, label in zip(texts, labels, strict=True)}
    chosen = [_nearest(parts, words, heard) for parts, heard in zip(parted, hypotheses.gather(rows), strict=True)]
    return references.clone().scatter(rows, chosen) if chosen else references


def _parts(reference: str) -> list[list[str]]:
    """Each stretch of the reference, with the ways in which it may be said.

    >>> _parts("(uh) ni { sawa / sawa sawa / @ }")
    [[''], ['uh', ''], [' ni '], ['sawa', 'sawa sawa', ''], ['']]
    """
    pieces = _EITHER.split(reference)
    parts = [[pieces[0]]]
    for choice, option, plain in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        ways = [option, ""] if option else [way.strip() for way in choice.split("/")]
        parts += [["" if way == _NO_WORD else way for way in ways], [plain]]
    if any(_BROKEN_CHOICE.search(way) or OPTIONAL_WORD.search(way) for way in chain(*parts)):
        raise InputError(
            f"The reference {reference!r:.120} has braces that do not pair up, or a choice inside a choice. "
            "Write each wording in full, as in { a b / a / @ }."
        )
    return parts


def _nearest(parts: list[list[str]], words: dict[str, list[str]], hypothesis: str) -> str:
    """Takes time in step with the parts, not with their combinations. Of equal wordings, the first is taken."""
    heard = np.array(hypothesis.split(), dtype=object)
    costs = np.arange(len(heard) + 1)

    def with_part_before(later: Costs, ways: list[str]) -> Costs:
        return reduce(np.minimum, (_extended(later, words[way][::-1], heard[::-1]) for way in ways))

    least_of_the_rest = list(accumulate(reversed(parts[1:]), with_part_before, initial=costs))[::-1]
    chosen = []
    for ways, rest in zip(parts, least_of_the_rest, strict=True):
        tried = [_extended(costs, words[way], heard) for way in ways]
        best = int(np.argmin([(each + rest[::-1]).min() for each in tried]))
        costs = tried[best]
        chosen.append(ways[best])
    return " ".join(chosen)


def _extended(costs: Costs, words: Sequence[str], heard: npt.NDArray[np.object_]) -> Costs:
    """A row of the table of edit distances for each further word."""
    steps = np.arange(len(costs))
    for word in words:
        row = costs + 1
        row[1:] = np.minimum(row[1:], costs[:-1] + (heard != word))
        costs = np.minimum.accumulate(row - steps) + steps
    return costs
