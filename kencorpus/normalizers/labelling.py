"""Runs steps over one text or a column of texts, and chooses the reason for each rejection."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import polars as pl

from kencorpus.base.files import MAX_TEXT_CHARACTERS
from kencorpus.normalizers.characters import PLAIN_LETTERS, SPACE, compiled, without_plain_letters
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
LABEL_COLUMNS = pl.Schema(
    {"text": pl.String(), "rejected": pl.String(), "flags": pl.List(pl.String), "steps": pl.List(pl.String)}
)

# A row's events fit in one 64-bit integer: a bit for each step, and three for the checks that every policy makes.
MAX_STEPS = 60
_IS_EMPTY, _IS_EMPTIED, _IS_OVER_LIMIT = (1 << bit for bit in range(MAX_STEPS, MAX_STEPS + 3))
_BUILT_IN = _IS_EMPTY | _IS_EMPTIED | _IS_OVER_LIMIT
_MOST_CACHED = 4096
_NOT_SPACE = f"[^{SPACE}]"
_ROWS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Label:
    """The result of a policy for one text. `text` has the label even if the text is rejected."""

    text: str
    rejected: str | None
    flags: list[str]
    steps: list[str]


class TextLabeller:
    """Labels one text at a time. Most steps have nothing to do on most texts, so it skips them by their triggers."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = steps
        self._calls = [(1 << bit, isinstance(step, Edit), step, step.when_triggered) for bit, step in enumerate(steps)]
        self._triggered_by = _Triggers(steps)
        self._always = sum(1 << bit for bit, step in enumerate(steps) if compiled(step.trigger).search(PLAIN_LETTERS))
        self._calls_from = lru_cache(_MOST_CACHED)(lambda bits: [call for call in self._calls if call[0] & bits])
        self._rejections = sum(1 << bit for bit, step in enumerate(steps) if isinstance(step, Reject)) | _BUILT_IN
        self._outcome = lru_cache(_MOST_CACHED)(partial(_label_for, steps, ""))
        self._is_not_blank = compiled(_NOT_SPACE).search

    def label(self, text: str) -> Label:
        text, events = self._run(text)
        outcome = self._outcome(events)
        return Label(text, outcome.rejected, outcome.flags.copy(), outcome.steps.copy())

    def accepted_text(self, text: str) -> str | None:
        text, events = self._run(text)
        return None if events & self._rejections else text

    def _run(self, text: str) -> tuple[str, int]:
        if len(text) > MAX_TEXT_CHARACTERS:
            return text, _IS_OVER_LIMIT
        if not self._is_not_blank(text):
            return "", _IS_EMPTY
        events = 0
        remaining = -1  # a bit for each step that has not run yet
        while remaining:
            triggered = self._always
            for character in without_plain_letters(text):
                triggered |= self._triggered_by[character]
            calls, remaining = self._calls_from(triggered & remaining), 0
            for bit, is_edit, step, call in calls:
                if not is_edit:
                    events |= bit if call(text) else 0
                elif (edited := call(text)) != text:
                    text, events = edited, events | bit
                    if not step.only_removes:
                        remaining = -2 * bit  # new characters may trigger others of the later steps
                        break
        return (text, events) if self._is_not_blank(text) else ("", events | _IS_EMPTIED)


class _Triggers(dict[str, int]):
    """For each character that has been seen, a bit for each step that it triggers."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._triggers = [(1 << bit, compiled(step.trigger)) for bit, step in enumerate(steps) if step.trigger]

    def __missing__(self, character: str) -> int:
        self[character] = sum(bit for bit, trigger in self._triggers if trigger.match(character))
        return self[character]


def label_column(steps: Sequence[Step], texts: pl.Series) -> pl.DataFrame:
    texts = texts.fill_null("")
    batches = [_label_batch(steps, texts.slice(start, _ROWS_AT_ONCE)) for start in range(0, len(texts), _ROWS_AT_ONCE)]
    return pl.concat(batches) if batches else pl.DataFrame(schema=LABEL_COLUMNS)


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
    return pl.DataFrame(labels, schema=LABEL_COLUMNS).drop("text")[positions]
