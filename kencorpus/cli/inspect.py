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
            help="Check the labels that this policy makes from the transcripts. "
            "[default: the language's standard policy, or none for manifests]",
        ),
    ] = None,
    max_duration: Annotated[
        float | None,
        typer.Option(
            help="Show what a build would drop if the longest allowed clip were this many seconds. "
            "[default: 39.99, or the limit that the build used]"
        ),
    ] = None,
    tokenizer: Annotated[
        Path | None,
        typer.Option(
            metavar="MODEL", help="Check that this .nemo or SentencePiece tokenizer has every character of the labels."
        ),
    ] = None,
    by: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Show the balance by this column too.")] = None,
    check_labels: Annotated[
        bool, typer.Option("--check-labels", help="Find transcripts that do not fit their audio.")
    ] = False,
    aligner: AlignerName = None,
    check_voices: Annotated[
        bool, typer.Option("--check-voices", help="Find speakers in different splits who sound alike.")
    ] = False,
    different_speakers: common.DifferentSpeakers = None,
    voice_model: common.VoiceModel = None,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the report as a web page, with charts and rows.")
    ] = None,
    cache: Annotated[
        Path | None, typer.Option(help="Keep the audio measurements in this folder, so that a build can reuse them.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    as_json: JsonFlag = False,
) -> None:
    """Check a source, manifests or a build for leaks, imbalance and faults. The exit status is 1 if a check fails."""
    options = common.library_options(locals(), "column", "html")
    if html:
        check_output(html)
    report = kc.audit(**options | common.source_options(language, column, policy))
    if html:
        report.write_html(html)
    footer = (
        f"Wrote {html}"
        if html
        else "To see charts and the rows of each finding, add --html audit.html to this command."
    )
    show_result(report, as_json, footer)
    raise typer.Exit(int(report.failed))


def why(
    out: Annotated[Path, typer.Argument(help="The folder of a build.")],
    clip_id: Annotated[str, typer.Argument(help="A clip's id or file name.")],
    as_json: JsonFlag = False,
) -> None:
    """Show what a build did with one clip, and why."""
    show_result(kc.Ledger.read(out).why(clip_id), as_json)


def verify(
    out: Annotated[Path, typer.Argument(help="The folder of a build or of a promoted model.")],
    as_json: JsonFlag = False,
) -> None:
    """Check that no file has changed, that the manifests agree with the ledger, and that splits have no leak."""
    from kencorpus.models.champions import is_champion, verify_champion

    report = verify_champion(out) if is_champion(out) else kc.verify(out)
    show_result(report, as_json)
    raise typer.Exit(int(report.failed))


def diff(
    old: Annotated[Path, typer.Argument(help="The folder of the earlier build.")],
    new: Annotated[Path, typer.Argument(help="The folder of the later build.")],
    as_json: JsonFlag = False,
) -> None:
    """Show which rows and settings differ between two builds, and whether scores on them can be compared."""
    show_result(kc.diff(old, new), as_json)


def review(
    out: Annotated[Path, typer.Argument(help="The folder of a build.")],
    folder: Annotated[Path, typer.Option("--out", "-o", metavar="FOLDER", help="A new folder for the page and clips.")],
    clips: Annotated[int, typer.Option("--clips", "-n", help="The number of clips on the page.")] = 100,
    pick: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help="Which clips to show: flagged, suspect (one word may be wrong), restorable (letters or tildes seem "
            "to be missing), dropped, worst (highest error rate in --hypotheses), random, balanced (see --balance-by) "
            "or held (reviewers were not sure, or disagreed). "
            "[default: a mix of these kinds]",
        ),
    ] = None,
    ids: Annotated[
        list[str] | None,
        typer.Option("--id", metavar="CLIP_ID", help="Review only this clip. Repeat the option for more."),
    ] = None,
    split: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Choose clips only from this split.")] = None,
    hypotheses: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A recognizer's output. The page shows it, and --pick worst uses it."),
    ] = None,
    balance_by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="With --pick balanced, take the same number of clips for each value of this column. [default: domain]",
        ),
    ] = None,
    check_labels: Annotated[
        bool,
        typer.Option("--check-labels", help="Before choosing clips, flag transcripts that do not fit their audio."),
    ] = False,
    aligner: AlignerName = None,
    seed: Annotated[int, typer.Option(help="The random seed. Another seed gives other clips.")] = 0,
    workers: Workers = None,
    as_json: JsonFlag = False,
) -> None:
    """Write an offline page on which a native speaker keeps, corrects or drops each clip, or answers "Not sure"."""
    options = common.library_options(locals())
    from kencorpus.audits.commands import runs
    from kencorpus.audits.commands.run import filling_errors
    from kencorpus.ledgers.built import StoredBuild

    with filling_errors(runs.of_build(StoredBuild.read(out))):
        show_result(kc.review(**options), as_json)
