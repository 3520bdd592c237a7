"""`review`."""

from pathlib import Path
from typing import Annotated

import typer

from kencorpus.cli.build import AlignerName, Workers
from kencorpus.cli.output import JsonFlag, show, show_json


def register(app: typer.Typer) -> None:
    app.command()(review)


def review(
    out: Annotated[Path, typer.Argument(help="A build.")],
    folder: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="A new folder for the page and clips.")],
    clips: Annotated[int, typer.Option("--clips", "-n", help="How many clips.")] = 100,
    pick: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND", help="flagged, dropped, worst, random, balanced or held. [default: all]"),
    ] = None,
    ids: Annotated[list[str] | None, typer.Option("--id", metavar="CLIP_ID", help="Review just these clips.")] = None,
    split: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Choose only from this split.")] = None,
    hypotheses: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A recognizer's output, to show and to find the worst by.")
    ] = None,
    balance_by: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="What `balanced` evens out. [default: domain]")
    ] = None,
    check_labels: Annotated[
        bool, typer.Option("--check-labels", help="First flag clips whose text fits their audio badly.")
    ] = False,
    aligner: AlignerName = None,
    seed: Annotated[int, typer.Option(help="Another seed draws other clips.")] = 0,
    workers: Workers = None,
    as_json: JsonFlag = False,
) -> None:
    """Write an offline page on which a native speaker keeps, corrects, quarantines or drops clips."""
    from kencorpus.reviews import preparation

    result = preparation.review(
        out,
        folder,
        clips=clips,
        pick=pick,
        ids=ids,
        split=split,
        hypotheses=hypotheses,
        balance_by=balance_by,
        check_labels=check_labels,
        aligner=aligner,
        seed=seed,
        workers=workers,
    )
    if as_json:
        show_json(result.record)
    else:
        show(result)
