"""Self-contained HTML. Every value is escaped, so a transcript in a page stays text."""

import re
from functools import cache
from typing import Any

import jinja2
import polars as pl
from markupsafe import Markup, escape

from kencorpus.reports.terminal import format_cell, format_duration, format_known_duration, plain

# A backtick within a word is used as an apostrophe, as in ng`ato.
_COMMAND = r"(?<![^\s(])`([\w-][^`\n]*)`(?!\w)"
_OPTION = r"(?<![\w-])(--(?:by|speaker-overlap) \w+|--[a-z]+(?:-[a-z]+)*(?: \w+=\w+)?)"
_CODE = re.compile(f"{_COMMAND}|{_OPTION}")
_TEXT_COLUMNS = ("raw_text", "text", "label", "suggested_text", "before", "after")
_LONGEST_SHORT_CELL = 48


def render(template: str, **context: Any) -> str:
    """Render a template by its path inside the package, such as `reports/templates/page.html`."""
    return _environment().get_template(template).render(**context)


def prose(text: str) -> Markup:
    """A message as HTML. Options and text in backticks become code, in which no word is split across lines.

    >>> print(prose("<Run> `git lfs`, or use --by."))
    &lt;Run&gt; <code><span>git</span> <span>lfs</span></code>, or use <code><span>--by</span></code>.
    """

    def code(match: re.Match[str]) -> str:
        words = (f"<span>{word}</span>" for word in (match[1] or match[2]).split(" "))
        return f"<code>{' '.join(words)}</code>"

    return Markup(_CODE.sub(code, escape(plain(text).plain)))


def _excerpt(value: object, limit: int = 240) -> str:
    """A cell short enough to read, with its control characters spelt out.

    >>> _excerpt(12.5), _excerpt("a" * 9, 4)
    ('12.5', 'aaaa…')
    """
    text = format_cell(value)
    if isinstance(value, float) and "." in text:
        text = text.rstrip("0") + "0" * text.endswith(".000")
    return plain(text[:limit]).plain + "…" * (len(text) > limit)


def _text_columns(rows: pl.DataFrame) -> list[str]:
    """The columns that hold sentences, and so need the width of the page. Transcripts and labels come first.

    >>> _text_columns(pl.DataFrame({"id": ["a"], "detail": ["word " * 20], "raw_text": ["ber"]}))
    ['raw_text', 'detail']
    """
    strings = [column for column in rows if column.dtype == pl.String]
    texts = [column.name for column in strings if column.name in _TEXT_COLUMNS]
    long = [column.name for column in strings if (column.str.len_chars() > _LONGEST_SHORT_CELL).any()]
    return list(dict.fromkeys([*texts, *long]))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kencorpus", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(cell=format_cell, excerpt=_excerpt, length_in_words=format_duration, prose=prose)
    environment.globals.update(format_known_duration=format_known_duration, text_columns=_text_columns)
    return environment
