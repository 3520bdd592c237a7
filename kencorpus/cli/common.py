"""What the commands share: their common options, and how they print results."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from kencorpus.errors import InputError

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]

Sources = Annotated[
    list[str], typer.Argument(metavar="SOURCE...", help="A corpus folder, list, manifest or earlier OUT.")
]
Language = Annotated[
    list[str] | None, typer.Option(help="A name or ISO code. Repeat it to take several. [default: all]")
]
Columns = Annotated[list[str] | None, typer.Option("--column", metavar="FIELD=NAME", help="Name an unusual column.")]
Workers = Annotated[int | None, typer.Option(help="Worker processes. [default: all cores that memory allows]")]
AlignerName = Annotated[
    str | None,
    typer.Option(metavar="OUT|MODEL", help="An earlier build's aligner, or a CTC model. [default: learned from train]"),
]
DifferentSpeakers = Annotated[
    list[str] | None, typer.Option(metavar="ID,ID", help="Ids that are different people, however alike they sound.")
]
VoiceModel = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The speaker model. [default: CAM++, from the hub on first use]")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]


def library_options(arguments: dict[str, Any], *own: str) -> dict[str, Any]:
    """The options that the user gave, from a command's `locals()`, without those that it handles on its `own`."""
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
