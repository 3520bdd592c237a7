"""Reads and writes the words of a command: its quoted values, and its options as the keywords of the Python API."""

import ast
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from kencorpus.errors import shell_quote

PLACEHOLDER = re.compile(r"(SOURCE|OUT|NEW_OUT|FOLDER|CLIP_ID)(/.*)?")

_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")
# A backtick would end the command in a message, and a terminal does not show a control character as it is.
_UNPRINTABLE = re.compile(r"[`\x00-\x1f\x7f]")
_FLAGS = {"columns": "--column", "shares": "--share", "ids": "--id"}
_KEYWORDS = {flag: keyword for keyword, flag in _FLAGS.items()} | {"-o": "out", "-n": "clips"}
_PAIRS = ("columns", "shares", "drop", "set")
_NUMBERS = ("max_duration", "hours", "seed", "speaker_cap", "workers", "clips", "shares")


def words_of(command: str) -> list[str]:
    """The words of a command, each with its quotes.

    >>> words_of('build --drop "a=b > 1"')
    ['build', '--drop', '"a=b > 1"']
    """
    return _WORD.findall(command)


def quoted(value: object) -> str:
    """A user's text as one word of a command, which is never taken for a placeholder.

    >>> print(quoted("dialect"), quoted("OUT"), quoted("ng`ato"))
    dialect "OUT" $'ng\\x60ato'
    """
    text = str(value)
    if PLACEHOLDER.fullmatch(text) and shell_quote(text) == text:
        return f'"{text}"'
    if _UNPRINTABLE.search(text) and os.name != "nt":
        escaped = re.sub(r"[`'\\\x00-\x1f\x7f]", lambda match: f"\\x{ord(match[0]):02x}", text)
        return f"$'{escaped}'"
    return shell_quote(text)


def unquoted(word: str) -> str:
    return str(ast.literal_eval(word[1:])) if word.startswith("$'") else "".join(shlex.split(word))


def path_text(path: object) -> str:
    """A path as it was given, but without the name of the user's home folder, since reports get shared."""
    text = str(path)
    home = f"{os.path.expanduser('~')}/"  # noqa: PTH111 - Path.home raises if there is none
    if text.startswith(home) and len(home) > 2:
        return f"~/{text.removeprefix(home)}"
    return str(Path()) + os.sep + text if text.startswith("-") else text


def quoted_path(path: object) -> str:
    text = path_text(path)
    return f"~/{quoted(text[2:])}" if text.startswith("~/") and text[2:] else quoted(text)


def as_words(options: Mapping[str, Any]) -> Iterator[str]:
    """
    >>> " ".join(as_words({"columns": {"text": "said"}, "segment": True, "repair": False, "max_duration": 20.0}))
    '--column text=said --segment --no-repair --max-duration 20'
    """
    for keyword, value in options.items():
        flag = _FLAGS.get(keyword, f"--{keyword.replace('_', '-')}")
        if isinstance(value, bool):
            yield flag if value else f"--no-{flag[2:]}"
            continue
        if isinstance(value, Mapping):
            value = [f"{name}={_plain(each)}" for name, each in value.items()]
        for each in value if isinstance(value, list | tuple) else [value]:
            yield from (flag, quoted_path(each) if isinstance(each, Path) else quoted(_plain(each)))


def as_keywords(words: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """The words that come before the first option, and the options.

    >>> as_keywords(words_of("SOURCE -o OUT --resplit --share test=0.2 --hours 5"))
    (['SOURCE'], {'out': 'OUT', 'resplit': True, 'shares': {'test': 0.2}, 'hours': 5})
    """
    starts = [place for place, word in enumerate(words) if word.startswith("--") or word in _KEYWORDS]
    options: dict[str, Any] = {}
    for start, end in zip(starts, [*starts[1:], len(words)], strict=False):
        flag = words[start]
        keyword = _KEYWORDS.get(flag, flag.removeprefix("--").removeprefix("no-").replace("-", "_"))
        if end == start + 1:
            options[keyword] = not flag.startswith("--no-")
            continue
        text = unquoted(words[start + 1])
        if keyword in _PAIRS:
            name, _, text = text.partition("=")
            options[keyword] = options.get(keyword, {}) | {name: _typed(keyword, text)}
        elif keyword in options:
            earlier = options[keyword]
            options[keyword] = [*(earlier if isinstance(earlier, list) else [earlier]), text]
        else:
            options[keyword] = _typed(keyword, text)
    return list(words[: starts[0]] if starts else words), options


def _typed(keyword: str, text: str) -> object:
    if keyword in _NUMBERS and re.fullmatch(r"\d+(\.\d+)?|inf", text):
        return int(text) if text.isdigit() else float(text)
    return text


def _plain(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    if isinstance(value, Path):
        return path_text(value)
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
