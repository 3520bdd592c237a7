"""`why`, `verify` and `diff`."""

from pathlib import Path
from typing import Annotated

import typer

from kencorpus.cli.output import JsonFlag, show, show_json


def register(app: typer.Typer) -> None:
    app.command()(why)
    app.command()(verify)
    app.command()(diff)


def why(
    out: Annotated[Path, typer.Argument(help="A build.")],
    clip_id: Annotated[str, typer.Argument(help="A clip's id or file name.")],
    as_json: JsonFlag = False,
) -> None:
    """Tell what happened to one clip, and why."""
    from kencorpus.ledgers import Ledger

    history = Ledger.read(out).why(clip_id)
    if as_json:
        show_json(history.to_dict())
    else:
        show(history)


def verify(out: Annotated[Path, typer.Argument(help="A build or a champion.")], as_json: JsonFlag = False) -> None:
    """Check that every file is as it was written, that the ledger balances and that no split leaks."""
    from kencorpus.exports import verification
    from kencorpus.models.champions.folder import is_champion, verify_champion

    report = verify_champion(out) if is_champion(out) else verification.verify(out)
    if as_json:
        show_json(report.to_dict())
    else:
        show(report)
    raise typer.Exit(int(report.failed))


def diff(
    old: Annotated[Path, typer.Argument(help="A build.")],
    new: Annotated[Path, typer.Argument(help="A later build.")],
    as_json: JsonFlag = False,
) -> None:
    """Show the rows and settings in which two builds differ, and whether their scores can be compared."""
    from kencorpus import generations

    difference = generations.diff(old, new)
    if as_json:
        show_json(difference.to_dict())
    else:
        show(difference)
