"""Shows a scoring result in a terminal, a notebook, a page and JSON. The first three are drawn from one `View`."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import polars as pl
from rapidfuzz.distance import Levenshtein
from rich.console import Group, RenderableType

from kencorpus.base.files import PathLike
from kencorpus.base.outputs import write_output
from kencorpus.errors import counted
from kencorpus.ledgers.traits import RANGED, UNKNOWN
from kencorpus.reports import Finding
from kencorpus.reports.pages import render
from kencorpus.reports.terminal import Printable, frame_table, plain
from kencorpus.scoring.intervals import Estimate, Unit
from kencorpus.scoring.mistakes import kind_of, separate, stretches
from kencorpus.scoring.remedies import legend_for
from kencorpus.scoring.slices import FEWEST_CLIPS_IN_A_GAP

FORMAT_VERSION = 1

_TERMINAL_ROWS = 12
_TERMINAL_CLIPS = 3
_TERMINAL_CHARACTERS = 300
_Letters = list[tuple[str, bool]]

INTERVAL = "95% interval"
RATE_NAMES = {"wer": "WER", "cer": "CER", "ns_cer": "NS-CER", "coverage": "Coverage", "macro_wer": "Macro WER"}
LISTED = 20  # worst clips and confusions, on a page and in JSON

_CELL_CHARACTERS = 80
_TOO_WIDE = "too wide"
_RATES_NOTE = "NS-CER is the CER without spaces. Coverage is hypothesis words divided by reference words."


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

    @property
    def legend(self) -> str:
        """Explains the words in the remedies that the user must replace, if there are any."""
        return legend_for(" ".join(finding.remedy for finding in self.warnings))


class Displayable(Printable, ABC):
    """A result that prints as a summary, and adds slices and error analysis in a notebook or a page."""

    @abstractmethod
    def view(self, details: bool) -> View:
        """@private What terminals and pages show."""

    @abstractmethod
    def to_dict(self, details: bool = False) -> dict[str, Any]:
        """The figures, ready for JSON. `details` adds slices and error analysis."""

    def to_html(self) -> str:
        """One self-contained page, with aligned differences for the worst clips."""
        return render("scoring/templates/page.html", view=self.view(True), align=_align)

    def write_html(self, path: PathLike) -> None:
        """Write `to_html` to a file."""
        write_output(path, self.to_html())

    def for_terminal(self, details: bool = True, fill: Callable[[str], str] = str) -> Group:
        """@private The view as rich renders it. `fill` puts the user's paths and options into a remedy."""
        view = self.view(details)
        warnings = [replace(finding, remedy=fill(finding.remedy)) for finding in view.warnings]
        return Group(*_terminal_parts(replace(view, warnings=warnings)))

    def __rich__(self) -> Group:
        return self.for_terminal(False)

    def _repr_html_(self) -> str:
        return render("scoring/templates/notebook.html", view=self.view(True), align=_align)


def json_ready(fields: dict[str, Any]) -> dict[str, Any]:
    """The same fields with frames as lists of rows, intervals as lists, and null for NaN."""
    return {name: _json_value(value) for name, value in fields.items()}


def slice_tables(slices: pl.DataFrame, gaps: pl.DataFrame, unit: Unit) -> Iterator[Table]:
    for by, groups in _by_slice(slices.filter(pl.col("by") != "language"), "wer"):
        rows = [
            (
                _group(row, unit),
                f"{row['rows']:,}",
                percent(row["wer"]),
                span(row["wer_low"], row["wer_high"]),
                *(percent(row[name]) for name in ("cer", "coverage")),
            )
            for row in groups.to_dicts()
        ]
        table = table_of(f"By {_spaced(by)}", (" ", "clips", "WER", INTERVAL, "CER", "coverage"), rows)
        notes = [*(_gap(gap, groups) for gap in gaps.filter(by=by).to_dicts()), *_resampling_note(groups, unit)]
        yield _with_bars(replace(table, note=" ".join(notes)), groups.select("wer_low", "wer", "wer_high"))


def language_tables(languages: pl.DataFrame) -> Iterator[Table]:
    rows = []
    for row in languages.to_dicts():
        rates = [(percent(row[name]), span(*row[f"{name}_interval"] or (None, None))) for name in ("wer", "cer")]
        rows.append((row["language"], f"{row['rows']:,}", *rates[0], *rates[1]))
    if len(rows) > 1:
        table = table_of("By language", (" ", "clips", "WER", INTERVAL, "CER", f"{INTERVAL} "), rows)
        yield replace(table, note="Macro WER is the mean of these WERs. Each known language counts equally.")


def difference_tables(slices: pl.DataFrame, unit: Unit) -> Iterator[Table]:
    for by, groups in _by_slice(slices, "difference"):
        rows = [
            (
                _group(row, unit),
                f"{row['rows']:,}",
                points(row["difference"]),
                span(row["low"], row["high"], signed=True),
                percent(row["first_wer"]),
                percent(row["second_wer"]),
                row["verdict"],
            )
            for row in groups.to_dicts()
        ]
        table = table_of(
            f"WER by {_spaced(by)}", (" ", "clips", "change", INTERVAL, "first", "second", "second is"), rows
        )
        noted = replace(table, note=" ".join(_resampling_note(groups, unit)))
        yield _with_bars(noted, groups.select("low", "difference", "high"), mark_zero=True)


def error_tables(kinds: pl.DataFrame, confusions: pl.DataFrame) -> Iterator[Table]:
    if confusions.is_empty():
        return
    kinds = kinds.filter(pl.col("errors") > 0).sort("errors", descending=True, maintain_order=True)
    rows = [(_spaced(kind), f"{errors:,}", percent(share)) for kind, errors, share in kinds.iter_rows()]
    yield table_of("Kinds of word error", ("kind", "errors", "share"), rows)
    frequent = confusions.head(LISTED).iter_rows()
    cells = [(ref or "-", hyp or "-", _spaced(kind), f"{times:,}") for ref, hyp, kind, times, _ in frequent]
    yield table_of("Most frequent confusions", ("reference", "hypothesis", "kind", "times"), cells, labels=3)


def paired_error_tables(first: pl.DataFrame, second: pl.DataFrame) -> Iterator[Table]:
    counts = zip(first["kind"], first["errors"], second["errors"], strict=True)
    if rows := [(_spaced(kind), f"{old:,}", f"{new:,}", f"{new - old:+,}") for kind, old, new in counts if old or new]:
        yield table_of("Kinds of word error", ("kind", "first", "second", "change"), rows)


def worst_clips(worst: pl.DataFrame) -> Iterator[tuple[str, list[Clip]]]:
    clips = []
    for clip in worst.to_dicts():
        size = f"{counted(clip['errors'], 'error')} in {counted(clip['words'], 'word')}"
        heading = ", ".join([f"{clip['id']}: {size}", *map(_spaced, clip["flags"])])
        clips.append(Clip(heading, [("hypothesis", clip["reference"], clip["hypothesis"])]))
    if clips:
        yield "Worst clips", clips


def changed_clips(paired: pl.DataFrame) -> Iterator[tuple[str, list[Clip]]]:
    for title, sign in (("Clips that got worse", 1), ("Clips that got better", -1)):
        change = (pl.col("second_errors") - pl.col("errors")) * sign
        clips = []
        for clip in paired.filter(change > 0).sort(-change, "id").head(LISTED // 2).to_dicts():
            heading = f"{clip['id']}: from {counted(clip['errors'], 'error')} to {clip['second_errors']:,}"
            first = ("first", clip["reference"], clip["hypothesis"])
            clips.append(Clip(heading, [first, ("second", clip["second_reference"], clip["second_hypothesis"])]))
        if clips:
            yield title, clips


def change_in_words(change: Estimate) -> str:
    if change.p_value is None:
        return f"{points(change.value)} WER points, with too few clips for an interval"
    p_value = "p < 0.001" if change.p_value < 0.001 else f"p = {change.p_value:.3f}"
    return f"{points(change.value)} WER points ({span(change.low, change.high, signed=True)}), {p_value}"


def rates_table(header: Sequence[str], rows: Sequence[Sequence[str]], details: bool) -> Table:
    return replace(table_of("", ("", *header, INTERVAL), rows), note=_RATES_NOTE if details else "")


def table_of(title: str, header: Sequence[str], rows: Sequence[Sequence[str]], labels: int = 1) -> Table:
    cells = [[_shortened(cell, _CELL_CHARACTERS) for cell in row] for row in rows]
    return Table(title, pl.DataFrame(cells, {name or " ": pl.String for name in header}, orient="row"), labels)


def distinct_names(paths: Sequence[str], fewest_parts: int = 2) -> list[str]:
    """The ends of some paths, as long as it takes to tell them apart.

    >>> [PurePath(name).parts for name in distinct_names(["runs/a/eval/hyp.jsonl", "runs/b/eval/hyp.jsonl"])]
    [('a', 'eval', 'hyp.jsonl'), ('b', 'eval', 'hyp.jsonl')]
    """
    parts = [PurePath(path).parts for path in paths]
    names = []
    for own in parts:
        length = fewest_parts
        while any(other != own and other[-length:] == own[-length:] for other in parts):
            length += 1
        names.append(str(PurePath(*own[-length:])))
    return names


def with_interval(rate: float | None, interval: Sequence[float] | None) -> str:
    return f"{percent(rate)} ({span(interval[0], interval[1])})" if interval else percent(rate)


def percent(rate: float | None) -> str:
    return "n/a" if rate is None or math.isnan(rate) else f"{rate:.2%}"


def points(change: float | None) -> str:
    return "n/a" if change is None or math.isnan(change) else f"{change * 100:+z.2f}"


def span(low: float | None, high: float | None, signed: bool = False) -> str:
    """Format an interval. One over 100 points wide is not shown, unless all of it is far from zero.

    >>> span(0.1, 0.25), span(-10.5, 27.5), span(2.5, 4.2)
    ('10.00 to 25.00', 'too wide', '250.00 to 420.00')
    """
    if low is None or high is None:
        return "n/a"
    if high - low > max(1, low, -high):
        return _TOO_WIDE
    return f"{points(low)} to {points(high)}" if signed else f"{low * 100:.2f} to {high * 100:.2f}"


def _align(reference: str, hypothesis: str) -> Iterator[tuple[str | None, _Letters, _Letters]]:
    """Aligned columns: the kind of mistake, if any, and each side's letters, marked where they are wrong."""
    for run in stretches(reference, hypothesis):
        if run[0] == run[1]:
            yield from ((None, [(word, False)], [(word, False)]) for word in run[0].split())
            continue
        for ref, hyp in separate(run):
            edits = Levenshtein.opcodes(ref, hyp)
            yield (
                None if ref == hyp else kind_of((ref, hyp)),
                [(ref[edit.src_start : edit.src_end], edit.tag != "equal") for edit in edits],
                [(hyp[edit.dest_start : edit.dest_end], edit.tag != "equal") for edit in edits],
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
    if view.legend:
        yield plain(view.legend, "dim")
    for table in view.tables:
        yield from _terminal_table(table)
    for title, clips in view.galleries:
        yield plain(f"\n{title}", "bold")
        for clip in clips[:_TERMINAL_CLIPS]:
            yield plain(clip.heading)
            yield from (plain(f"  {name}: {_shortened(text, _TERMINAL_CHARACTERS)}") for name, text in _sides(clip))


def _terminal_table(table: Table) -> Iterator[RenderableType]:
    shown = frame_table(table.cells.head(_TERMINAL_ROWS))
    for column in shown.columns[table.labels :]:
        column.justify = "right"
    yield plain(table.title and f"\n{table.title}", "bold")
    yield shown
    if (hidden := table.cells.height - _TERMINAL_ROWS) > 0:
        yield plain(f"The page that --html writes shows {hidden:,} more.", "dim")
    if table.note:
        yield plain(table.note, "dim")


def _sides(clip: Clip) -> Iterator[tuple[str, str]]:
    shown = None
    for name, reference, hypothesis in clip.pairs:
        if reference != shown:
            yield f"{'reference':>10}", reference
        shown = reference
        yield f"{name:>10}", hypothesis


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def _by_slice(slices: pl.DataFrame, worst_by: str) -> Iterator[tuple[str, pl.DataFrame]]:
    """Numeric ranges keep their order. Other groups come worst first, as a terminal shows only the first few."""
    for (by,), groups in slices.group_by("by", maintain_order=True):
        banded = by in ("duration", "reference_length", *RANGED) or groups["group"].str.contains(r"\d to -?\d").any()
        yield by, groups if banded else groups.sort(worst_by, descending=True, nulls_last=True, maintain_order=True)


def _group(row: dict[str, Any], unit: Unit) -> str:
    is_exception = row["resampled"] != unit and row["by"] != "speaker"
    return f"{row['group']}{' *' if is_exception else ''}"


def _resampling_note(groups: pl.DataFrame, unit: Unit) -> list[str]:
    if (groups["resampled"] == unit).all():
        return []
    if groups["by"][0] == "speaker":
        return ["These intervals come from resampling each speaker's clips."]
    return ["* This group has fewer than two speakers, so its intervals come from resampling clips."]


def _gap(gap: dict[str, Any], groups: pl.DataFrame) -> str:
    bounds = span(gap["gap_low"], gap["gap_high"], signed=True)
    subject = f"The gap between the worst group ({gap['worst']}) and the best ({gap['best']})"
    if gap["gap_low"] is None or bounds == _TOO_WIDE:
        result = "cannot be measured, because there are too few clips or speakers"
    else:
        result = f"is {points(gap['gap'])} WER points ({bounds})"
    return f"{subject} {result}.{_outside_the_gap(gap, groups)}"


def _outside_the_gap(gap: dict[str, Any], groups: pl.DataFrame) -> str:
    """Explains why the table has a group that is better than the "best", or worse than the "worst"."""
    ends = groups.filter(pl.col("group").is_in([gap["best"], gap["worst"]]))["wer"]
    beyond = groups.filter(~pl.col("wer").is_between(ends.min(), ends.max()))["group"]
    kinds = {
        f"groups of fewer than {FEWEST_CLIPS_IN_A_GAP} clips": beyond != UNKNOWN,
        f"the group {UNKNOWN}": beyond == UNKNOWN,
    }
    left_out = " and ".join(name for name, found in kinds.items() if found.any())
    return left_out and f" It leaves out {left_out}."


def _with_bars(table: Table, figures: pl.DataFrame, mark_zero: bool = False) -> Table:
    """Put each row's low end, estimate and high end on one axis. A very wide interval runs off its end."""
    centres = [0.0, *figures.to_series(1).drop_nulls()]
    reach = (max(centres) - min(centres)) or 1
    start, end = min(centres) - (reach if mark_zero else 0), max(centres) + reach / (1 if mark_zero else 2)

    def place(value: float) -> float:
        return min(max((value - start) / (end - start), 0), 1)

    bars = [None if None in row else (place(row[0]), place(row[1]), place(row[2])) for row in figures.iter_rows()]
    return replace(table, bars=bars, zero=place(0) if mark_zero else None)


def _spaced(name: str) -> str:
    return name.replace("_", " ")
