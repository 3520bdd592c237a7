"""`kencorpus results`."""

from pathlib import Path
from typing import Annotated

import typer

from kencorpus.cli.output import JsonFlag, show, show_json
from kencorpus.outputs import check_output


def register(app: typer.Typer) -> None:
    app.command()(results)


def results(
    folders: Annotated[
        list[Path], typer.Argument(metavar="FOLDER...", help="Evaluations, champions, or folders that hold some.")
    ],
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the table as Markdown.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write every column as CSV.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Set evaluations in one table, and rank those that can be compared."""
    from kencorpus import standings

    for path in filter(None, (markdown, csv)):
        check_output(path)
    table = standings.results(folders)
    if markdown:
        table.write_markdown(markdown)
    if csv:
        table.write_csv(csv)
    if as_json:
        show_json(table.to_dict())
    else:
        show(table, *(f"Wrote {path}" for path in (markdown, csv) if path))
