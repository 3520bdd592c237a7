"""`kencorpus audit`, `why`, `verify`, `diff` and `review`."""

from pathlib import Path
from typing import Annotated

import typer

import kencorpus as kc
from kencorpus.base.outputs import check_output
from kencorpus.cli import common
from kencorpus.cli.common import AlignerName, Columns, JsonFlag, Language, Scheduler, Sources, Workers, show_result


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
    check_voices: Annotated[
        bool, typer.Option("--check-voices", help="Find speakers in different splits who sound alike.")
    ] = False,
    different_speakers: common.DifferentSpeakers = None,
    voice_model: common.VoiceModel = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the report, with its evidence.")] = None,
    cache: Annotated[Path | None, typer.Option(help="Keep the scan here, for a build to reuse.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a source, manifests or a build for leaks, skew and faults. Exits 1 if a check fails."""
    options = common.library_options(locals(), "column", "html")
    if html:
        check_output(html)
    report = kc.audit(**options | common.source_options(language, column, policy))
    if html:
        report.write_html(html)
    footer = f"Wrote {html}" if html else "For charts and the rows behind each finding, add --html audit.html"
    show_result(report, as_json, footer)
    raise typer.Exit(int(report.failed))


def why(
    out: Annotated[Path, typer.Argument(help="A build.")],
    clip_id: Annotated[str, typer.Argument(help="A clip's id or file name.")],
    as_json: JsonFlag = False,
) -> None:
    """Tell what happened to one clip, and why."""
    show_result(kc.Ledger.read(out).why(clip_id), as_json)


def verify(out: Annotated[Path, typer.Argument(help="A build or a champion.")], as_json: JsonFlag = False) -> None:
    """Check that every file is as it was written, that the ledger balances and that no split leaks."""
    from kencorpus.models.champions import is_champion, verify_champion

    report = verify_champion(out) if is_champion(out) else kc.verify(out)
    show_result(report, as_json)
    raise typer.Exit(int(report.failed))


def diff(
    old: Annotated[Path, typer.Argument(help="A build.")],
    new: Annotated[Path, typer.Argument(help="A later build.")],
    as_json: JsonFlag = False,
) -> None:
    """Show the rows and settings in which two builds differ, and whether their scores can be compared."""
    show_result(kc.diff(old, new), as_json)


def review(
    out: Annotated[Path, typer.Argument(help="A build.")],
    folder: Annotated[Path, typer.Option("--out", "-o", metavar="DIR", help="A new folder for the page and clips.")],
    clips: Annotated[int, typer.Option("--clips", "-n", help="How many clips.")] = 100,
    pick: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help="flagged, suspect, restorable, dropped, worst, random, balanced or held. [default: all]",
        ),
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
    options = common.library_options(locals())
    show_result(kc.review(**options), as_json)
