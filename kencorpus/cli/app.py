"""Assembles the commands, and turns errors into a few lines and an exit status."""

import io
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, NoReturn

import typer

from kencorpus.base.version import __version__
from kencorpus.cli import build, inspect, lm_text, models, policy, score
from kencorpus.errors import KencorpusError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
_COMMANDS: list[Callable[..., None]] = [
    *(
        build.demo,
        build.build,
        build.withdraw,
        inspect.why,
        inspect.verify,
        inspect.diff,
        inspect.audit,
        inspect.review,
        lm_text.lm_text,
        score.score,
    ),
    *(models.finetune, models.evaluate, models.transcribe, models.promote, models.results, models.serve),
]
for _command in _COMMANDS:
    app.command()(_command)
policy.register(app)


def _list_whole_sentences(group: typer.Typer) -> None:
    """By default, the list of commands in `--help` cuts each description off at the end of its line."""
    for command in group.registered_commands:
        first, _, _ = " ".join((command.callback.__doc__ or "").split()).partition(". ")
        command.short_help = f"{first.removesuffix('.')}."
    for inner in group.registered_groups:
        inner.short_help = inner.help
        if inner.typer_instance:
            _list_whole_sentences(inner.typer_instance)


_list_whole_sentences(app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"kencorpus {__version__}")
        raise typer.Exit


@app.callback()
def _kencorpus(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Audit and curate speech corpora in Kikuyu, Dholuo, Kalenjin and other languages."""


def main(arguments: Sequence[str] | None = None) -> None:
    for stream in (sys.stdout, sys.stderr):
        # Windows pipes default to a code page that has no ĩ or ũ.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(arguments, prog_name="kencorpus")
    except KencorpusError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        _fail(f"{where}{error.strerror or error}. Fix this, and then run the command again.", 2)


def _fail(message: str, status: int) -> NoReturn:
    from kencorpus.reports.terminal import plain

    print(f"kencorpus: {plain(message).plain}", file=sys.stderr)
    sys.exit(status)
