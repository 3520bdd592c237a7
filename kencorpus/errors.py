"""Errors that users are meant to read: each says what is wrong, where it is, and what to do."""

import os
import re
import shlex
from collections.abc import Iterable
from importlib.util import find_spec

_IS_WINDOWS = os.name == "nt"
_PLAIN_ON_WINDOWS = re.compile(r"[\w.:/\\+=~-]+")


class KencorpusError(Exception):
    """The work could not run. The command line prints the message with no traceback."""

    exit_status = 2


class InputError(KencorpusError, ValueError):
    """A file, option or argument cannot be used as given."""


class FolderBusy(InputError):
    """Another process is writing to an output folder."""


class MissingExtra(KencorpusError, ImportError):
    """An extra (an optional set of packages) that this work needs is not installed."""


class CheckFailed(KencorpusError):
    """The work ran, but the data failed a check."""

    exit_status = 1


class BuildRefused(CheckFailed):
    """No manifests were written, for example because the splits leak or no training clip is left."""


def require_extra(extra: str, *modules: str) -> None:
    """Say how to install `extra` unless all its top-level `modules` are present."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise MissingExtra(
            f"This needs the '{extra}' extra (missing: {', '.join(missing)}). "
            f'In your kencorpus checkout, run: pip install ".[{extra}]"'
        )


def name_some(values: Iterable[object], limit: int = 5) -> str:
    """List the first few values for a message.

    >>> name_some("abcdefg", limit=2)
    'a, b and 5 more'
    """
    names = [str(value) for value in values]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest


def counted(count: int, noun: str) -> str:
    """A count with its noun, for a message.

    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shell_quote(*arguments: object) -> str:
    """Paths, ids or other arguments as they must be typed in a shell, for advice that a user will paste.

    Windows gets double quotes, the only kind that both cmd and PowerShell read. No quoting suits both for `%NAME%`
    or `$name`, so one of them still expands those.

    >>> shell_quote("verify", "corpus/out")
    'verify corpus/out'
    """
    quote = _windows_quote if _IS_WINDOWS else shlex.quote
    return " ".join(quote(str(argument)) for argument in arguments)


def _windows_quote(argument: str) -> str:
    if _PLAIN_ON_WINDOWS.fullmatch(argument):
        return argument
    # Backslashes before a double quote would escape it, so they are doubled.
    escaped = re.sub(r'(\\+)(?="|\Z)', r"\1\1", argument).replace('"', '""')
    return f'"{escaped}"'
