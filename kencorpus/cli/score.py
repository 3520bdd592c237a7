"""`kencorpus score`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import kencorpus as kc
from kencorpus.base.outputs import check_output
from kencorpus.cli.common import JsonFlag, policy_spec, show, show_json
from kencorpus.errors import InputError


def score(
    references: Annotated[
        Path, typer.Argument(metavar="REF", help="The references: a manifest, CSV file, text file or build.")
    ],
    hypotheses: Annotated[
        Path | None,
        typer.Argument(metavar="[HYP]", help="The hypotheses (the recognizer's output). Omit it if REF has them."),
    ] = None,
    second: Annotated[
        Path | None, typer.Argument(metavar="[HYP2]", help="A second recognizer's output, to compare with HYP.")
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[LANGUAGE=]POLICY",
            help="The rules that clean both texts: a policy's name, a language or a file. "
            "[default: the policy that labelled REF, or else generic]",
        ),
    ] = None,
    second_policy: Annotated[
        list[str] | None,
        typer.Option(metavar="POLICY", help="Also score HYP with this policy, and compare the two scores."),
    ] = None,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN", help="Give a score for each value of this column, instead of the default groups."
        ),
    ] = None,
    missing: Annotated[
        Literal["error", "empty"],
        typer.Option(help="If a clip has no hypothesis, stop with an error or score it as empty."),
    ] = "error",
    lenient: Annotated[
        bool, typer.Option("--lenient", help="Add a WER that ignores spacing and spelling variants.")
    ] = False,
    lenient_as: Annotated[
        str | None,
        typer.Option(metavar="LANGUAGE", help="Like --lenient, with the spelling variants of this language."),
    ] = None,
    reference_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column of references. [default: text]")
    ] = None,
    hypothesis_column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN",
            help="The column of hypotheses. Give it twice to compare two columns. [default: pred_text]",
        ),
    ] = None,
    brief: Annotated[
        bool, typer.Option("--brief", help="Omit the error analysis, and show scores for groups only with --by.")
    ] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page that shows the errors in the worst clips.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Measure a recognizer's error rates, with confidence intervals and error analysis, or compare two recognizers."""
    systems = _systems(hypotheses, second, hypothesis_column or [])
    if second_policy and len(systems) > 1:
        raise InputError(
            "Give two sets of hypotheses or --second-policy, not both. A comparison can change only one thing."
        )
    if html:
        check_output(html)
    options: dict[str, Any] = {"by": by, "missing": missing, "reference_column": reference_column}
    options["lenient"] = lenient_as or lenient
    result: kc.Score | kc.Comparison | kc.PolicyEffect
    spec = policy_spec(policy)
    if other := policy_spec(second_policy):
        result = kc.policy_effect(references, first=spec, second=other, **systems[0], **options)
    else:
        scores = [kc.score(references, policy=spec, **system, **options) for system in systems]
        result = kc.compare(*scores) if len(scores) > 1 else scores[0]
    if html:
        result.write_html(html)
    if as_json:
        show_json(result.to_dict(details=not brief))
    else:
        first = result if isinstance(result, kc.Score) else result.first
        given = {
            "--policy": policy,
            "--second-policy": second_policy,
            "--by": by,
            "--reference-column": reference_column and [reference_column],
            "--hypothesis-column": hypothesis_column,
            "--missing": None if missing == "error" else [missing],
        }
        fill = partial(filled_remedy, files=[references, hypotheses, second], options=given, first=first)
        show(result.for_terminal(not brief, fill), *(["", f"Wrote {html}"] if html else []))


def filled_remedy(remedy: str, files: list[Path | None], options: dict[str, Any], first: "kc.Score") -> str:
    """A remedy with the files and options of this run. An option that the remedy sets itself is not repeated."""
    from kencorpus.audits.commands import runs
    from kencorpus.audits.commands.syntax import quoted, quoted_path
    from kencorpus.scoring.remedies import SCORE

    if SCORE not in remedy:
        return runs.of_build(first.basis.origin.build).fill(remedy) if first.basis.origin else remedy
    kept = {name: values for name, values in options.items() if values and f"{SCORE} {name}" not in remedy}
    words = [f"{name} {quoted(value)}" for name, values in kept.items() for value in values]
    return remedy.replace(SCORE, " ".join(["kencorpus score", *map(quoted_path, filter(None, files)), *words]))


def _systems(first: Path | None, second: Path | None, columns: list[str]) -> list[dict[str, Any]]:
    """Where each of the one or two sets of hypotheses is. If only one file or column is given, both use it."""
    if len(columns) > 2:
        raise InputError("Give --hypothesis-column at most twice, because only two systems can be compared.")
    files = first, second or first
    names = (columns[0], columns[-1]) if columns else (None, None)
    systems = [{"hypotheses": file, "hypothesis_column": name} for file, name in zip(files, names, strict=True)]
    return systems if second or len(columns) > 1 else systems[:1]
