"""`kencorpus lm-text`."""

from pathlib import Path
from typing import Annotated

import typer

import kencorpus as kc
from kencorpus.cli.common import JsonFlag, show_result


def lm_text(
    build: Annotated[Path, typer.Argument(metavar="OUT", help="The folder of a build.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="The text file to write.")],
    texts: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[TEXT]...", help="Text files with one sentence on each line, or tables."),
    ] = None,
    language: Annotated[
        str | None, typer.Option(help="The language to write, if the build has several. [default: all]")
    ] = None,
    column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The name of the text column in the tables.")
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(help="The build's policy file. It is needed only if the copy in OUT is missing.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write text for a language model: the training labels and your own text, without held-out sentences."""
    show_result(kc.lm_text(build, texts or (), out=out, language=language, column=column, policy=policy), as_json)
