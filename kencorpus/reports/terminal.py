"""Terminal output that never treats users' text as markup or control codes."""

import io
import re

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Printable:
    """A result whose repr is the text that it shows in a terminal. A dataclass must set `repr=False` to keep it."""

    def __repr__(self) -> str:
        return to_text(self)


def plain(text: str, style: str = "") -> Text:
    return Text(_CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text), style=style)


def format_cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.3f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "" if value is None else str(value)


def format_duration(seconds: float) -> str:
    """
    >>> [format_duration(seconds) for seconds in (42, 698, 572_400)]
    ['42.0 s', '11.6 min', '159.00 h']
    """
    if seconds < 3600:
        return f"{seconds:.1f} s" if seconds < 120 else f"{seconds / 60:.1f} min"
    return f"{seconds / 3600:,.2f} h"


def format_known_duration(seconds: float | None, untimed: int) -> str:
    """The total duration of some clips. `untimed` counts those whose duration is unknown.

    >>> format_known_duration(42, 0), format_known_duration(42, 3), format_known_duration(None, 3)
    ('42.0 s', 'at least 42.0 s', 'unknown')
    """
    if untimed and not seconds:
        return "unknown"
    return "at least " * bool(untimed) + format_duration(seconds or 0)


def frame_table(frame: pl.DataFrame, title: str = "") -> Table:
    """A whole frame as a rich table, numbers to the right."""
    heading = plain(title, "bold") if title else None
    table = Table(title=heading, title_justify="left", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for name, dtype in frame.schema.items():
        table.add_column(
            plain(name), justify="right" if dtype.is_numeric() or name == "length" else "left", overflow="fold"
        )
    for row in frame.iter_rows():
        table.add_row(*(plain(format_cell(value)) for value in row))
    return table


def to_text(renderable: object) -> str:
    """Anything rich can print, as uncoloured text. Only the cells of tables are wrapped."""
    output = io.StringIO()
    console = Console(file=output, width=120, force_jupyter=False, force_terminal=False, markup=False, soft_wrap=True)
    console.print(renderable)
    return "\n".join(line.rstrip() for line in output.getvalue().rstrip().split("\n"))
