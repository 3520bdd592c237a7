"""`kencorpus lm-text`."""

from pathlib import Path
from typing import Annotated

import typer

import kencorpus as kc
from kencorpus.cli.common import JsonFlag, show_result


def lm_text(
    build: Annotated[Path, typer.Argument(metavar="OUT", help="A build.")],
    out: Annotated[Path, typer.Option("--out", "-o", metavar="FILE", help="The text file to write.")],
    texts: Annotated[
        list[Path] | None, typer.Argument(metavar="[TEXT]...", help="Files with one sentence a line, or tables.")
    ] = None,
    language: Annotated[str | None, typer.Option(help="One of the build's languages. [default: all]")] = None,
    column: Annotated[str | None, typer.Option(metavar="NAME", help="The text column of the tables.")] = None,
    policy: Annotated[Path | None, typer.Option(help="The build's policy file, if OUT has lost its copy.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write text for a language model: train's labels and outside text, without held-out sentences."""
    show_result(kc.lm_text(build, texts or (), out=out, language=language, column=column, policy=policy), as_json)
