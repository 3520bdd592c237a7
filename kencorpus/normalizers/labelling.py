"""Runs steps over one text or a column of texts, and chooses the reason for each rejection."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from kencorpus.base.files import MAX_TEXT_CHARACTERS, without_surrogates
from kencorpus.errors import InputError
from kencorpus.normalizers.characters import SPACE, compiled
from kencorpus.normalizers.conditions import Flag, Reject
from kencorpus.normalizers.step import Edit, Step

EMPTY, _EMPTIED, OVER_LIMIT = "empty_transcription", "empty_after_normalization", "over_limit"
_UNINTELLIGIBLE = "unintelligible_marker"
# A row with several faults is rejected for the first of these. A user's own reasons follow, in their steps' order.
_REASON_ORDER = (
    EMPTY,
    _EMPTIED,
    "replacement_character",
    "suspicious_character",
    _UNINTELLIGIBLE,
    OVER_LIMIT,
    "long_pause_marker",
    "digit_or_alphanumeric_artifact",
    "too_short",
)
_LABEL_COLUMNS = pl.Schema(
    {"text": pl.String(), "rejected": pl.String(), "flags": pl.List(pl.String), "steps": pl.List(pl.String)}
)

# A row's events fit in one 64-bit integer: a bit for each step, and three for the checks that every policy makes.
MAX_STEPS = 60
_IS_EMPTY, _IS_EMPTIED, _IS_OVER_LIMIT = (1 << bit for bit in range(MAX_STEPS, MAX_STEPS + 3))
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
        return _label_for(steps, text, _IS_OVER_LIMIT)
    if _is_blank(text):
        return _label_for(steps, "", _IS_EMPTY)
    events = 0
    for bit, step in enumerate(steps):
        text, fired = step.on_text(text)
        events |= fired << bit
    return _label_for(steps, "", events | _IS_EMPTIED) if _is_blank(text) else _label_for(steps, text, events)


def label_column(steps: Sequence[Step], texts: pl.Series) -> pl.DataFrame:
    texts = texts.fill_null("")
    batches = [_label_batch(steps, texts.slice(start, _ROWS_AT_ONCE)) for start in range(0, len(texts), _ROWS_AT_ONCE)]
    return pl.concat(batches) if batches else pl.DataFrame(schema=_LABEL_COLUMNS)


def as_text(text: object) -> str:
    """Check that this is text. A lone surrogate, which no file or column can hold, becomes U+FFFD."""
    if not isinstance(text, str):
        raise InputError(f"A policy labels text or None, not {text!r:.60}. For many texts, use its label method.")
    return without_surrogates(text)


def as_column(texts: pl.Series | Iterable[str | None]) -> pl.Series:
    if isinstance(texts, str):
        raise InputError("This takes many texts, not one. Put it in a list, or use the policy's apply method.")
    if not isinstance(texts, pl.Series):
        return pl.Series([None if text is None else as_text(text) for text in texts], dtype=pl.String)
    if texts.dtype not in (pl.String, pl.Categorical, pl.Enum, pl.Null):
        raise InputError(f"A policy labels text, and the column '{texts.name}' holds {texts.dtype}.")
    return texts.cast(pl.String)


def _label_for(steps: Sequence[Step], text: str, events: int) -> Label:
    fired = [step for bit, step in enumerate(steps) if events >> bit & 1]
    reasons = [step.code for step in fired if isinstance(step, Reject)]
    # A lone `<UNK>` leaves no text although the audio holds speech, so the marker is the reason to report.
    emptied = 0 if _UNINTELLIGIBLE in reasons else _IS_EMPTIED
    built_in = ((EMPTY, _IS_EMPTY), (_EMPTIED, emptied), (OVER_LIMIT, _IS_OVER_LIMIT))
    reasons = sorted([*(reason for reason, bit in built_in if events & bit), *reasons], key=_rank)
    rejected = reasons[0] if reasons else None
    flags = dict.fromkeys([*reasons, *(step.code for step in fired if isinstance(step, Flag))])
    edits = [step.name for step in fired if isinstance(step, Edit)]
    return Label(text, rejected, [flag for flag in flags if flag != rejected], edits)


def _rank(reason: str) -> int:
    return _REASON_ORDER.index(reason) if reason in _REASON_ORDER else len(_REASON_ORDER)


def _is_blank(text: str) -> bool:
    return compiled(_NOT_SPACE).search(text) is None


def _label_batch(steps: Sequence[Step], raw: pl.Series) -> pl.DataFrame:
    over_limit = raw.str.len_chars() > MAX_TEXT_CHARACTERS
    events = np.where(over_limit.to_numpy(), _IS_OVER_LIMIT, _IS_EMPTY)
    rows = (~over_limit & raw.str.contains(_NOT_SPACE)).arg_true()
    labelled, events[rows.to_numpy()] = _run(steps, raw.gather(rows))
    texts = raw.clone().scatter(rows, labelled) if len(rows) else raw
    texts = texts.zip_with(over_limit | texts.str.contains(_NOT_SPACE), pl.Series([""]))
    return _labels_for(steps, events).insert_column(0, texts.alias("text"))


def _run(steps: Sequence[Step], texts: pl.Series) -> tuple[pl.Series, np.ndarray]:
    events = np.zeros(len(texts), np.int64)
    for bit, step in enumerate(steps):
        texts, fired = step.on_column(texts)
        events[fired.to_numpy()] |= 1 << bit
    events[~texts.str.contains(_NOT_SPACE).to_numpy()] |= _IS_EMPTIED
    return texts, events


def _labels_for(steps: Sequence[Step], events: np.ndarray) -> pl.DataFrame:
    distinct, positions = np.unique(events, return_inverse=True)
    labels = [vars(_label_for(steps, "", int(each))) for each in distinct]
    return pl.DataFrame(labels, schema=_LABEL_COLUMNS).drop("text")[positions]
