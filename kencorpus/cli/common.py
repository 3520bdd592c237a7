"""What the commands share: their common options, and how they print results."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from kencorpus.errors import InputError

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

Sources = Annotated[
    list[str],
    typer.Argument(metavar="SOURCE...", help="A corpus folder, a list of clips, a manifest or an earlier build."),
]
Language = Annotated[
    list[str] | None,
    typer.Option(help="A language's name or ISO code. Repeat the option to read several languages. [default: all]"),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column", metavar="FIELD=NAME", help="Say which column of the source holds a field, as in text=sentence."
    ),
]
Workers = Annotated[
    int | None, typer.Option(help="The number of worker processes. [default: one for each core, if memory allows]")
]
AlignerName = Annotated[
    str | None,
    typer.Option(
        metavar="OUT|MODEL",
        help="The model that aligns text with audio. Name a CTC model, or an earlier build to reuse its aligner. "
        "[default: train an aligner on the training clips]",
    ),
]
DifferentSpeakers = Annotated[
    list[str] | None,
    typer.Option(metavar="ID,ID", help="Speaker ids that belong to different people, although they sound alike."),
]
VoiceModel = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="The model that compares voices. [default: CAM++, downloaded on first use]"),
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on the Dask cluster at this address.")]


def library_options(arguments: dict[str, Any], *own: str) -> dict[str, Any]:
    """The options that the user gave, from a command's `locals()`, without `own`, which the command handles itself."""
    return {name: value for name, value in arguments.items() if value is not None and name not in (*own, "as_json")}


def source_options(language: list[str] | None, column: list[str] | None, policy: list[str] | None) -> dict[str, Any]:
    """The options that say how to read a source, in the form that the library takes."""
    languages = language[0] if language and len(language) == 1 else language or None
    return {"language": languages, "columns": pairs("--column", column), "policy": policy_spec(policy)}


def policy_spec(values: list[str] | None) -> str | dict[str, str] | None:
    """One policy, or one for each of several languages."""
    if values and len(values) == 1 and ("=" not in values[0] or Path(values[0]).is_file()):
        return values[0]
    return pairs("A repeated --policy", values, "LANGUAGE=POLICY")


def pairs(option: str, values: list[str] | None, form: str = "NAME=VALUE") -> dict[str, Any] | None:
    if not values:
        return None
    if bad := [value for value in values if "=" not in value]:
        raise InputError(f"{option} takes {form}, not {bad[0]!r}.")
    return {name.strip().lower(): value for name, _, value in (value.partition("=") for value in values)}


def show_result(result: Any, as_json: bool, *footer: str) -> None:
    """Print a result, or its JSON, which is its stored `record` if it has one."""
    if as_json:
        show_json(result.record if hasattr(result, "record") else result.to_dict())
    else:
        show(result, *footer)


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
