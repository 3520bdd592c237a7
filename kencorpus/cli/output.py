"""How commands print their results."""

import json
from typing import Annotated, Any

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def show(*renderables: object) -> None:
    """Print to standard output. Strings are never read as markup, nor wrapped, which would split their paths."""
    from rich.console import Console

    from kencorpus.reports.terminal import plain

    console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
    if not console.is_terminal:
        console.width = max(console.width, 160)
    for renderable in renderables:
        console.print(plain(renderable) if isinstance(renderable, str) else renderable)


def show_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, ensure_ascii=False, allow_nan=False))
