"""How any scoring result appears in a terminal, a notebook, a page and JSON. All show the same `View`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from rapidfuzz.distance import Levenshtein
from rich.console import Group, RenderableType

from kencorpus.files import PathLike
from kencorpus.outputs import write_output
from kencorpus.reports import Finding
from kencorpus.reports.pages import render
from kencorpus.reports.terminal import frame_table, plain, to_text
from kencorpus.scoring.mistakes import kind_of, separate, stretches

FORMAT_VERSION = 1

_TERMINAL_ROWS, _TERMINAL_CLIPS, _TERMINAL_CHARACTERS = 12, 3, 300
_Letters = list[tuple[str, bool]]


@dataclass(frozen=True)
class Table:
    """Cells ready to print. The first `labels` columns are words and the rest are figures."""

    title: str
    cells: pl.DataFrame
    labels: int = 1
    note: str = ""
    # For each row: an interval's low end, its estimate and its high end, as shares of a common axis.
    bars: Sequence[tuple[float, float, float] | None] = ()
    zero: float | None = None


@dataclass(frozen=True)
class Clip:
    """Pairs of reference and hypothesis for one clip, each under its name."""

    heading: str
    pairs: Sequence[tuple[str, str, str]]


@dataclass(frozen=True)
class View:
    title: str
    rates: Table
    lines: Sequence[str]
    warnings: Sequence[Finding]
    tables: Sequence[Table] = ()
    galleries: Sequence[tuple[str, Sequence[Clip]]] = ()


class Shown(ABC):
    """Printed, a result is brief. In a notebook or a page it has its slices and error analysis too."""

    @abstractmethod
    def view(self, details: bool) -> View:
        """@private What terminals and pages show."""

    @abstractmethod
    def to_dict(self, details: bool = False) -> dict[str, Any]:
        """The figures, ready for JSON. `details` adds slices and error analysis."""

    def to_html(self) -> str:
        """One self-contained page, with aligned differences for the worst clips."""
        return render("scoring/templates/page.html", view=self.view(True), align=align)

    def write_html(self, path: PathLike) -> None:
        """Write `to_html` to a file."""
        write_output(path, self.to_html())

    def for_terminal(self, details: bool = True) -> Group:
        """@private The view as rich renders it."""
        return Group(*_terminal_parts(self.view(details)))

    def __rich__(self) -> Group:
        return self.for_terminal(False)

    def __repr__(self) -> str:
        return to_text(self)

    def _repr_html_(self) -> str:
        return render("scoring/templates/notebook.html", view=self.view(True), align=align)


def json_ready(fields: dict[str, Any]) -> dict[str, Any]:
    """The same fields with frames as lists of rows, intervals as lists, and null for NaN."""
    return {name: _json_value(value) for name, value in fields.items()}


def align(reference: str, hypothesis: str) -> Iterator[tuple[str | None, _Letters, _Letters]]:
    """Columns to set one above the other: the kind of mistake, if any, and each side's letters, marked if wrong."""
    for run in stretches(reference, hypothesis):
        if run[0] == run[1]:
            yield from ((None, [(word, False)], [(word, False)]) for word in run[0].split())
            continue
        for said, heard in separate(run):
            edits = Levenshtein.opcodes(said, heard)
            yield (
                None if said == heard else kind_of((said, heard)),
                [(said[edit.src_start : edit.src_end], edit.tag != "equal") for edit in edits],
                [(heard[edit.dest_start : edit.dest_end], edit.tag != "equal") for edit in edits],
            )


def _json_value(value: Any) -> Any:
    if isinstance(value, pl.DataFrame):
        return value.to_dicts()
    if isinstance(value, float) and math.isnan(value):
        return None
    return list(value) if isinstance(value, tuple) else value


def _terminal_parts(view: View) -> Iterator[RenderableType]:
    yield plain(view.title, "bold")
    yield from _terminal_table(view.rates)
    yield ""
    yield from map(plain, view.lines)
    if view.warnings:
        yield Group("", *view.warnings)
    for table in view.tables:
        yield from _terminal_table(table)
    for title, clips in view.galleries:
        yield plain(f"\n{title}", "bold")
        for clip in clips[:_TERMINAL_CLIPS]:
            yield plain(clip.heading)
            yield from (plain(f"  {name}: {shortened(text, _TERMINAL_CHARACTERS)}") for name, text in _sides(clip))


def _terminal_table(table: Table) -> Iterator[RenderableType]:
    shown = frame_table(table.cells.head(_TERMINAL_ROWS))
    for column in shown.columns[table.labels :]:
        column.justify = "right"
    yield plain(table.title and f"\n{table.title}", "bold")
    yield shown
    if (hidden := table.cells.height - _TERMINAL_ROWS) > 0:
        yield plain(f"and {hidden:,} more, shown by --html", "dim")
    if table.note:
        yield plain(table.note, "dim")


def _sides(clip: Clip) -> Iterator[tuple[str, str]]:
    shown = None
    for name, reference, hypothesis in clip.pairs:
        if reference != shown:
            yield f"{'reference':>10}", reference
        shown = reference
        yield f"{name:>10}", hypothesis


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"
