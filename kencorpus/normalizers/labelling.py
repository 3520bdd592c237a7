"""Runs steps over one text or a column of them, and decides which of a row's faults is its reason."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from kencorpus.base.files import MAX_TEXT_CHARACTERS
from kencorpus.errors import InputError
from kencorpus.normalizers.characters import SPACE, compiled
from kencorpus.normalizers.conditions import Flag, Reject
from kencorpus.normalizers.step import Edit, Step

EMPTY, EMPTIED, OVER_LIMIT = "empty_transcription", "empty_after_normalization", "over_limit"
UNINTELLIGIBLE = "unintelligible_marker"
# The order in which the ledger counts. A user's own reasons follow, in the order of their steps.
REASON_ORDER = (
    EMPTY,
    EMPTIED,
    "replacement_character",
    "suspicious_character",
    UNINTELLIGIBLE,
    OVER_LIMIT,
    "long_pause_marker",
    "digit_or_alphanumeric_artifact",
    "too_short",
)
LABEL_COLUMNS = pl.Schema(
    {"text": pl.String(), "rejected": pl.String(), "flags": pl.List(pl.String), "steps": pl.List(pl.String)}
)

# What happened to a row is one 64-bit word: a bit for each step, and three for what every policy checks.
MOST_STEPS = 60
_IS_EMPTY, _IS_EMPTIED, _IS_OVER_LIMIT = (1 << bit for bit in range(MOST_STEPS, MOST_STEPS + 3))
_NOT_SPACE = f"[^{SPACE}]"
_ROWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Label:
    """What a policy makes of one text. `text` is filled even when the row is rejected."""

    text: str
    rejected: str | None
    flags: list[str]
    steps: list[str]


def label_text(steps: Sequence[Step], text: str | None) -> Label:
    text = "" if text is None else as_text(text)
    if len(text) > MAX_TEXT_CHARACTERS:
        return _outcome(steps, text, _IS_OVER_LIMIT)
    if _is_blank(text):
        return _outcome(steps, "", _IS_EMPTY)
    events = 0
    for bit, step in enumerate(steps):
        text, fired = step.on_text(text)
        events |= fired << bit
    return _outcome(steps, "", events | _IS_EMPTIED) if _is_blank(text) else _outcome(steps, text, events)


def trace(steps: Sequence[Step], text: str) -> Iterator[tuple[Step, bool, str]]:
    """Each step, whether it fired, and the text after it."""
    for step in steps:
        text, fired = step.on_text(text)
        yield step, fired, text


def as_text(text: object) -> str:
    """A lone surrogate, which no file or column can hold, becomes U+FFFD."""
    if not isinstance(text, str):
        raise InputError(f"A policy labels text or None, not {text!r:.60}. For many texts, use its label method.")
    return text if text.isascii() else compiled(r"[\ud800-\udfff]").sub("\ufffd", text)


def as_column(texts: pl.Series | Iterable[str | None]) -> pl.Series:
    if isinstance(texts, str):
        raise InputError("This takes many texts, not one. Put it in a list, or use the policy's apply method.")
    if not isinstance(texts, pl.Series):
        return pl.Series([None if text is None else as_text(text) for text in texts], dtype=pl.String)
    if texts.dtype not in (pl.String, pl.Categorical, pl.Enum, pl.Null):
        raise InputError(f"A policy labels text, and the column '{texts.name}' holds {texts.dtype}.")
    return texts.cast(pl.String)


def label_column(steps: Sequence[Step], texts: pl.Series) -> pl.DataFrame:
    texts = texts.fill_null("")
    batches = [_label_batch(steps, texts.slice(start, _ROWS_AT_ONCE)) for start in range(0, len(texts), _ROWS_AT_ONCE)]
    return pl.concat(batches) if batches else pl.DataFrame(schema=LABEL_COLUMNS)


def _label_batch(steps: Sequence[Step], raw: pl.Series) -> pl.DataFrame:
    over_limit = raw.str.len_chars() > MAX_TEXT_CHARACTERS
    events = np.where(over_limit.to_numpy(), _IS_OVER_LIMIT, _IS_EMPTY)
    rows = (~over_limit & raw.str.contains(_NOT_SPACE)).arg_true()
    labelled, events[rows.to_numpy()] = _run(steps, raw.gather(rows))
    texts = raw.clone().scatter(rows, labelled) if len(rows) else raw
    texts = texts.zip_with(over_limit | texts.str.contains(_NOT_SPACE), pl.Series([""]))
    return _outcomes(steps, events).insert_column(0, texts.alias("text"))


def _run(steps: Sequence[Step], texts: pl.Series) -> tuple[pl.Series, np.ndarray]:
    events = np.zeros(len(texts), np.int64)
    for bit, step in enumerate(steps):
        texts, fired = step.on_column(texts)
        events[fired.to_numpy()] |= 1 << bit
    events[~texts.str.contains(_NOT_SPACE).to_numpy()] |= _IS_EMPTIED
    return texts, events


def _outcomes(steps: Sequence[Step], events: np.ndarray) -> pl.DataFrame:
    distinct, positions = np.unique(events, return_inverse=True)
    labels = [vars(_outcome(steps, "", int(each))) for each in distinct]
    return pl.DataFrame(labels, schema=LABEL_COLUMNS).drop("text")[positions]


def _outcome(steps: Sequence[Step], text: str, events: int) -> Label:
    fired = [step for bit, step in enumerate(steps) if events >> bit & 1]
    reasons = [step.code for step in fired if isinstance(step, Reject)]
    # A lone `<UNK>` leaves no text, yet its audio holds speech: that is the fault, not the emptiness.
    emptied = 0 if UNINTELLIGIBLE in reasons else _IS_EMPTIED
    built_in = ((EMPTY, _IS_EMPTY), (EMPTIED, emptied), (OVER_LIMIT, _IS_OVER_LIMIT))
    reasons = sorted([*(reason for reason, bit in built_in if events & bit), *reasons], key=_rank)
    rejected = reasons[0] if reasons else None
    flags = dict.fromkeys([*reasons, *(step.code for step in fired if isinstance(step, Flag))])
    edits = [step.name for step in fired if isinstance(step, Edit)]
    return Label(text, rejected, [flag for flag in flags if flag != rejected], edits)


def _rank(reason: str) -> int:
    return REASON_ORDER.index(reason) if reason in REASON_ORDER else len(REASON_ORDER)


def _is_blank(text: str) -> bool:
    return compiled(_NOT_SPACE).search(text) is None
