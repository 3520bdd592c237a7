"""A champion's README: what the model is, how it was made, and what its score does and does not show."""

import re
from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from kencorpus.models.records import Record

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|#!&~]")


def model_card(champion: Record, report: Record) -> str:
    pages = Environment(loader=PackageLoader(__package__, ""), undefined=StrictUndefined, trim_blocks=True)
    pages.finalize = _text
    pages.filters["count"] = "{:,}".format
    return pages.get_template("model_card.md.jinja").render(champion=champion, report=report, rate=_rate) + "\n"


def _rate(value: float | None, interval: Sequence[float | None] | None = None) -> str:
    low, high = interval or (None, None)
    bounds = "" if low is None or high is None else f" ({low:.2%} to {high:.2%})"
    return "none" if value is None else f"{value:.2%}{bounds}"


def _text(value: object) -> str:
    """Users' names and reasons stay text."""
    return _MARKDOWN.sub(r"\\\g<0>", " ".join(str(value).split()))
