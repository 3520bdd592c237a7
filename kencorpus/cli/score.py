"""`kencorpus score`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import kencorpus as kc
from kencorpus.base.outputs import check_output
from kencorpus.cli.common import JsonFlag, policy_spec, show, show_json
from kencorpus.errors import InputError


def score(
    references: Annotated[Path, typer.Argument(metavar="REF", help="A manifest, CSV or text file, or a build.")],
    hypotheses: Annotated[
        Path | None, typer.Argument(metavar="[HYP]", help="The recognizer's output. Leave out if REF holds it.")
    ] = None,
    second: Annotated[Path | None, typer.Argument(metavar="[HYP2]", help="A second output, to compare.")] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(help="A policy's name, a language, a file, or LANGUAGE=POLICY. Default: REF's own, else generic."),
    ] = None,
    second_policy: Annotated[list[str] | None, typer.Option(help="Score HYP under this too, and compare.")] = None,
    by: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Slice by these columns only.")] = None,
    missing: Annotated[
        Literal["error", "empty"], typer.Option(help="What to make of a clip that has no hypothesis.")
    ] = "error",
    lenient: Annotated[bool, typer.Option("--lenient", help="Add a WER that forgives spacing and spelling.")] = False,
    lenient_as: Annotated[
        str | None, typer.Option(metavar="LANGUAGE", help="As --lenient, with this language's spelling variants.")
    ] = None,
    reference_column: Annotated[str | None, typer.Option(metavar="COLUMN", help="Default: text.")] = None,
    hypothesis_column: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Default: pred_text. Give it twice to compare two.")
    ] = None,
    brief: Annotated[bool, typer.Option("--brief", help="Leave out the error analysis and unnamed slices.")] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write a page with aligned differences.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Score a recognizer's output, or compare two, with intervals, slices and error analysis."""
    systems = _systems(hypotheses, second, hypothesis_column or [])
    if second_policy and len(systems) > 1:
        raise InputError("Change one thing at a time: give two sets of hypotheses or --second-policy, not both.")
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
        show(result.for_terminal(details=not brief), *(["", f"Wrote {html}"] if html else []))


def _systems(first: Path | None, second: Path | None, columns: list[str]) -> list[dict[str, Any]]:
    """Where each of the one or two sets of hypotheses is. One file or column given serves for both."""
    if len(columns) > 2:
        raise InputError("Give --hypothesis-column at most twice: a comparison is of two systems.")
    files = first, second or first
    names = (columns[0], columns[-1]) if columns else (None, None)
    systems = [{"hypotheses": file, "hypothesis_column": name} for file, name in zip(files, names, strict=True)]
    return systems if second or len(columns) > 1 else systems[:1]
