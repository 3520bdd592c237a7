"""`audit`."""

from pathlib import Path
from typing import Annotated

import typer

from kencorpus.cli.build import (
    AlignerName,
    Columns,
    Language,
    Scheduler,
    Sources,
    Workers,
    languages,
    pairs,
    policy_spec,
)
from kencorpus.cli.output import JsonFlag, show, show_json
from kencorpus.outputs import check_output


def register(app: typer.Typer) -> None:
    app.command()(audit)


def audit(
    source: Sources,
    language: Language = None,
    column: Columns = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[LANGUAGE=]POLICY",
            help="Judge the text as this policy labels it. [default: the language's; none for manifests]",
        ),
    ] = None,
    max_duration: Annotated[
        float | None, typer.Option(help="The cap whose cost to show. [default: 39.99, or a build's own]")
    ] = None,
    tokenizer: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="A .nemo archive or SentencePiece model to check against.")
    ] = None,
    by: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Show the balance by this column too.")] = None,
    check_labels: Annotated[
        bool, typer.Option("--check-labels", help="Rank clips by how badly their text fits their audio.")
    ] = False,
    aligner: AlignerName = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report, with its evidence.")] = None,
    cache: Annotated[Path | None, typer.Option(help="Keep the scan here, for a build to reuse.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a source, manifests or a build for leaks, skew and faults. Exits 1 if a check fails."""
    if html:
        check_output(html)
    from kencorpus import auditor

    report = auditor.audit(
        source,
        language=languages(language),
        columns=pairs("--column", column),
        policy=policy_spec(policy),
        max_duration=max_duration,
        tokenizer=tokenizer,
        by=by or (),
        check_labels=check_labels,
        aligner=aligner,
        cache=cache,
        workers=workers,
        scheduler=scheduler,
    )
    if html:
        report.write_html(html)
    if as_json:
        show_json(report.to_dict())
    else:
        show(report, f"Wrote {html}" if html else "For charts and the rows behind each finding, add --html audit.html")
    raise typer.Exit(int(report.failed))
