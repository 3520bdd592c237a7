"""Evaluations side by side, each with the data and lineage behind it. Only those that can be compared are ranked."""

import csv
import io
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from rich.console import Group

from kencorpus.base.files import PathLike, user_path
from kencorpus.base.outputs import write_output
from kencorpus.curation.reviews.file import guarded
from kencorpus.errors import InputError
from kencorpus.models.records import CHAMPION_FILE, REPORT_FILE, Record, read_record
from kencorpus.reports.pages import render
from kencorpus.reports.terminal import Printable, format_duration, frame_table, plain
from kencorpus.scoring.comparison import differing_conditions
from kencorpus.scoring.display import RATE_NAMES, distinct_names, with_interval

FORMAT_VERSION = 1

_RATES = ("wer", "cer", "ns_cer", "macro_wer")
_DEEPEST_SEARCH = 3
# Marks that Markdown or HTML would act on, and what makes a link of an address.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)


@dataclass(frozen=True, eq=False, repr=False)
class Results(Printable):
    """`table` has a row for each evaluation. A `rank` applies within one `group`, and `notes` say how groups differ."""

    table: pl.DataFrame
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        return {"format_version": FORMAT_VERSION, "results": self.table.to_dicts(), "notes": list(self.notes)}

    def to_markdown(self) -> str:
        """The table and its notes as Markdown."""
        cells = self._cells()
        rows = [cells.columns, ["---"] * cells.width, *cells.rows()]
        table = "".join(f"| {' | '.join(map(escape_markdown, row))} |\n" for row in rows)
        return table + "".join(f"\n{escape_markdown(note)}\n" for note in self.notes)

    def to_csv(self) -> str:
        """Every column, with rates as fractions. Text that looks like a formula has `text:` before it."""
        output = io.StringIO()
        rows = ([guarded(cell) if isinstance(cell, str) else cell for cell in row] for row in self.table.rows())
        csv.writer(output).writerows([self.table.columns, *rows])
        return output.getvalue()

    def write_markdown(self, path: PathLike) -> None:
        """Write `to_markdown` to a file."""
        write_output(path, self.to_markdown())

    def write_csv(self, path: PathLike) -> None:
        """Write `to_csv` to a file."""
        # Without the byte-order mark, Excel reads ĩ as two letters.
        write_output(path, self.to_csv().encode("utf-8-sig"))

    def __rich__(self) -> Group:
        """Two tables, as one would be too wide for a terminal."""
        cells = self._cells()
        origins = cells.select("evaluation", "lineage", "data", "trained on", "policy", "scored on")
        rates = cells.drop(origins.columns[1:])
        return Group(frame_table(rates), "", frame_table(origins), "", *map(plain, self.notes))

    def _repr_html_(self) -> str:
        return render("scoring/templates/results.html", cells=self._cells(), notes=self.notes)

    def _cells(self) -> pl.DataFrame:
        shown = [name for name in _RATES if name != "macro_wer" or (self.table[name] != self.table["wer"]).any()]
        return pl.DataFrame([_cells_of(row, shown) for row in self.table.to_dicts()])


def results(*folders: PathLike | Iterable[PathLike]) -> Results:
    """Put evaluations in one table. Those with the same policy, rows, audio and decoding are ranked by WER.

    Args:
        folders: Folders that `evaluate` wrote, champions, or folders that hold some.
    """
    named = [each for given in folders for each in ([given] if isinstance(given, str | os.PathLike) else given)]
    paths = list(dict.fromkeys(path.resolve() for folder in named for path in _evaluations(user_path(folder))))
    if not paths:
        raise InputError("Name at least one folder that `kencorpus evaluate` wrote.")
    groups: list[list[Record]] = []
    for name, path in zip(distinct_names(list(map(str, paths)), 1), paths, strict=True):
        if name == path.name and (path / CHAMPION_FILE).is_file():
            name = f"{path.parent.name}/{name}"  # a version alone says little
        report = read_record(path / REPORT_FILE, "evaluation") | {"name": name}
        if (group := next((group for group in groups if not differing_conditions(group[0], report)), None)) is None:
            groups.append(group := [])
        group.append(report)
    rows = [row for number, group in enumerate(groups, 1) for row in _ranked(group, number)]
    table = pl.DataFrame(rows, schema_overrides={"rank": pl.Int64}, infer_schema_length=None)
    return Results(table, tuple(_notes(groups)))


def _evaluations(folder: Path) -> list[Path]:
    """The folder if it is an evaluation, whose further passes must be named to count. Else those below it."""
    if folder.name == REPORT_FILE and folder.is_file():
        return [folder.parent]
    if (folder / REPORT_FILE).is_file():
        return [folder]
    found = {file.parent for depth in range(_DEEPEST_SEARCH) for file in folder.glob("*/" * (depth + 1) + REPORT_FILE)}
    if not found:
        raise InputError(f"{folder} holds no {REPORT_FILE}. Name a folder that `kencorpus evaluate` wrote.")
    return sorted(path for path in found if path.parent not in found)


def _ranked(group: list[Record], number: int) -> Iterator[Record]:
    fair = [report["wer"] for report in group if _is_fair(report)]
    for report in sorted(group, key=lambda report: (not _is_fair(report), report["wer"] or 0)):
        is_ranked = _is_fair(report) and len(fair) > 1
        rank = 1 + sum(wer < report["wer"] for wer in fair) if is_ranked else None
        yield {"group": number, "rank": rank, **_row(report)}


def _is_fair(report: Record) -> bool:
    return report["wer"] is not None and not report["allowed_leak"]


def _row(report: Record) -> Record:
    stages = report["lineage"]
    trained = stages[-1]["data"]["train"] if stages else {}
    row = {
        "evaluation": report["name"],
        "model": report["model"],
        "lineage": " → ".join([stages[0]["base"]["name"], *(stage["name"] for stage in stages)]) if stages else None,
        "data": trained.get("build"),
        "data_policy": trained.get("label_policy"),
        "data_fingerprint": trained.get("content"),
        "train_hours": trained["seconds"] / 3600 if trained else None,
        **{key: report[key] for key in ("language", "split", "policy", "policy_fingerprint", "rows", "hours")},
        "removed_rows": (report.get("removed") or {}).get("rows"),
        "decoder": report["decoder"],
        "context": report["context"] and ",".join(map(str, report["context"])),
        **{key: report[key] for key in ("streamed", "consultations", "allowed_leak")},
    }
    for name in _RATES:
        # Release 0.1.0 scored one language at a time, and wrote no macro WER.
        key = name if name in report else "wer"
        low, high = report[f"{key}_interval"] or (None, None)
        row |= {name: report[key], f"{name}_low": low, f"{name}_high": high}
    return row


def _cells_of(row: Record, rates: Sequence[str]) -> dict[str, str]:
    data = [row["data"], row["data_policy"], (row["data_fingerprint"] or "")[:8]]
    removed = f", {row['removed_rows']:,} removed" if row["removed_rows"] else ""
    cells = {
        "group": str(row["group"]),
        "rank": str(row["rank"] or "-"),
        "evaluation": row["evaluation"],
        "lineage": row["lineage"] or row["model"],
        "data": ", ".join(filter(None, data)) or "unknown",
        "trained on": _length(row["train_hours"]),
        "policy": row["policy"],
        "scored on": f"{row['split']}, {_length(row['hours'])}{removed}",
    }
    for name in rates:
        interval = None if row[f"{name}_low"] is None else (row[f"{name}_low"], row[f"{name}_high"])
        cells[RATE_NAMES[name]] = with_interval(row[name], interval)
    return cells


def _length(hours: float | None) -> str:
    return "unknown" if hours is None else format_duration(hours * 3600)


def _notes(groups: list[list[Record]]) -> Iterator[str]:
    yield "The numbers in brackets are 95% intervals. Ranks are by WER, even where the intervals overlap."
    for number, group in enumerate(groups[1:], 2):
        differences = (differing_conditions(earlier[0], group[0]) for earlier in groups[: number - 1])
        nearest, found = min(enumerate(differences, 1), key=lambda pair: len(pair[1]))
        yield f"Groups {nearest} and {number} cannot be compared: they differ in {', '.join(found)}."
    for report in (report for group in groups for report in group if report["allowed_leak"]):
        yield f"{report['name']} is not ranked, because it was trained on test data ({report['allowed_leak']})."


def escape_markdown(value: object) -> str:
    r"""
    >>> print(escape_markdown("a|b <i>*x*</i> my_run _y_\nwww.z"))
    a\|b \<i\>\*x\*\</i\> my_run \_y\_ www\.z
    """
    return _MARKUP.sub(r"\\\g<0>", " ".join(plain(str(value)).plain.split()))
