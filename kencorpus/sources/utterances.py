"""A transcript as its file gives it, before any audio is looked for."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, Self

_LETTER = re.compile(r"[^\W\d_]")


class Utterance(NamedTuple):
    line: int | None  # or its place in its tier
    text: str | None = None
    recording: str | None = None  # the name that the file gives its audio
    channel: str | None = None
    start: float | None = None
    end: float | None = None
    id: str | None = None
    speaker: str | None = None
    gender: str | None = None
    language: str | None = None
    split: str | None = None
    tier: str | None = None
    fault: str | None = None  # a ledger reason
    note: str | None = None

    def malformed(self, note: str) -> Self:
        return self._replace(fault="malformed_row", note=note)

    @property
    def has_words(self) -> bool:
        return bool(self.text and not self.fault and _LETTER.search(self.text))


# From a file's path and lines. A file that cannot be read at all raises InputError.
Parser = Callable[[Path, list[str]], Iterable[Utterance]]
