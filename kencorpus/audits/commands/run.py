"""What the user ran, and how its paths and options go into the commands of a remedy."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any

from kencorpus.audits.commands.python_lines import Code, call, corpus_line, literal
from kencorpus.audits.commands.syntax import (
    PLACEHOLDER,
    as_keywords,
    as_words,
    path_text,
    quoted,
    quoted_path,
    unquoted,
    words_of,
)
from kencorpus.base.files import PathLike, user_path
from kencorpus.errors import KencorpusError
from kencorpus.options import BESIDE_STEPS, MACHINE_OPTIONS, NEEDS

_BUILD = "kencorpus build SOURCE -o OUT"
_CODE = re.compile(r"`((?:kencorpus |kc\.)[^`]+)`")
_WITHOUT = re.compile(r"\b[Ww]ithout `?(--[a-z-]+)")
_IN_PYTHON = re.compile(r'"OUT"|\bOUT\b')
_AUDIT_OPTIONS = ("language", "columns", "policy", "max_duration", "aligner", "voice_model", "cache", "workers")
_OF_A_SCAN = ("language", "columns")
_NEW_FOLDERS = {"FOLDER": "review", "NEW_OUT": "new"}
_FUNCTIONS = {"build": "kc.build", "audit": "kc.audit", "review": "kc.review", "verify": "kc.verify"}


@dataclass(frozen=True)
class Run:
    """A build or an audit. A word that it has no value for, such as SOURCE with no `sources`, stays as it is.

    `sources` are paths, or `Code` for tables in memory. `options` are the keywords of `build` that a rerun needs.
    """

    sources: Sequence[PathLike] = ()
    out: PathLike | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    is_built: bool = True  # whether `out` exists
    corpus: str | None = None  # the variable that holds it, if it is a Corpus
    has_steps: bool = False  # its recipe is a list of steps, which takes few options
    in_recipe: frozenset[str] = frozenset()  # the options that its recipe sets
    is_stored: bool = False  # for the page in a build, which names no path

    def fill(self, text: str, ids: Sequence[str] = ()) -> str:
        """`text` with real commands in its backticks. `ids` are the clips that CLIP_ID stands for.

        >>> print(Run(["my data"], "out", {"segment": True}).fill("Run `kencorpus build SOURCE -o OUT --resplit`."))
        Run `kencorpus build 'my data' -o out --segment --resplit`.

        A text that says "without --segment" gets its next command without that option.
        """
        parts, end, previous = [], 0, ""
        for match in _CODE.finditer(text):
            before, code = text[end : match.start()], match[1]
            unwanted = as_keywords(_WITHOUT.findall(before))[1]
            lines = [code]
            follows_a_build = previous.startswith(_BUILD) and "then " in before.lower()
            if _reads_a_build(code) and not (self.is_built or follows_a_build):
                lines.insert(0, _BUILD)
            parts += [before, " and then ".join(f"`{self._line(line, ids, [*unwanted])}`" for line in lines)]
            end, previous = match.end(), code
        return "".join([*parts, text[end:]])

    @property
    def legend(self) -> str:
        """Explains the words that `fill` cannot replace."""
        if self.is_stored:
            return (
                "In the commands on this page, SOURCE is the path of your source, OUT is the folder of this build, "
                "and FOLDER is a new folder. To see them with the real paths, run `kencorpus audit .` in this folder."
            )
        if self.corpus:
            return f"In these lines, `{self.corpus}` is your Corpus. If you change its source, scan it again first."
        if tables := [source for source in self.sources if isinstance(source, Code)]:
            return f"In these lines, `{'`, `'.join(tables)}` is the data that you passed as the source."
        unknown = {"SOURCE with the path of your source": self.sources, "OUT with the folder of the build": self.out}
        words = [word for word, value in unknown.items() if not value]
        return f"In these commands, replace {' and '.join(words)}." if words else ""

    def for_sharing(self) -> "Run":
        """Without absolute paths, which show how the user's machine is laid out, and often the user's name."""
        options = {name: value for name, value in self.options.items() if name != "cache"}
        return replace(
            self,
            sources=() if _is_absolute(self.sources) else self.sources,
            out=None if _is_absolute(self.out) else self.out,
            options={name: f"YOUR_{name.upper()}" if _is_absolute(one) else one for name, one in options.items()},
        )

    def _line(self, code: str, ids: Sequence[str], unwanted: Sequence[str]) -> str:
        if code.startswith("kc."):
            out = self.out
            return _IN_PYTHON.sub(lambda _: literal(Path(out)), code) if out else code
        _, command, *words = words_of(code)
        if not any(map(PLACEHOLDER.fullmatch, words)):
            return code
        arguments, own = as_keywords(words)
        reads_the_source = any(word.partition("/")[0] == "SOURCE" for word in arguments)
        kept = self._kept(command, own, unwanted) if reads_the_source else {}
        if self._needs_python(command, own):
            return self._python(command, arguments, own, kept, ids)
        # The remedy's own options come last, where the reader looks for them.
        place = len(arguments) + 2 * (words[len(arguments) : len(arguments) + 1] == ["-o"])
        first, last = (self._filled(part, ids) for part in (words[:place], words[place:]))
        return " ".join(["kencorpus", command, *first, *as_words(kept), *last])

    def _kept(self, command: str, own: Mapping[str, Any], unwanted: Sequence[str]) -> dict[str, Any]:
        """The options of this run that the command takes, and does not set itself."""
        usable = {"build": self.options, "audit": _AUDIT_OPTIONS}.get(command, ())
        if "recipe" in own:
            usable = MACHINE_OPTIONS  # The recipe has the others.
        kept = {name: value for name, value in self.options.items() if name in usable and name not in unwanted}
        for name in [name for name in kept if name in own]:
            both_are_pairs = isinstance(kept[name], Mapping) and isinstance(own[name], Mapping) and name != "shares"
            others = {key: each for key, each in kept[name].items() if key not in own[name]} if both_are_pairs else {}
            kept[name] = others
        needs = {"voice_model": ("check_voices",), **NEEDS} if command == "audit" else NEEDS
        given = {*kept, *own, *(self.in_recipe if command == "build" else ())}
        idle = [name for name, others in needs.items() if given.isdisjoint(others)]
        return {name: value for name, value in kept.items() if name not in idle and value != {}}

    def _needs_python(self, command: str, own: Mapping[str, Any]) -> bool:
        if self._changes_steps(command, own):
            return True
        has_objects = any(isinstance(value, Code) for value in (*self.sources, *self.options.values()))
        return bool(self.corpus or has_objects) and (command in _FUNCTIONS or command == "why")

    def _changes_steps(self, command: str, own: Mapping[str, Any]) -> bool:
        return self.has_steps and command == "build" and not {*own} <= {"out", "recipe", *BESIDE_STEPS}

    def _python(
        self, command: str, words: Sequence[str], own: dict[str, Any], kept: dict[str, Any], ids: Sequence[str]
    ) -> str:
        arguments = [self._value(word, ids) if PLACEHOLDER.fullmatch(word) else unquoted(word) for word in words]
        own = {name: self._value(value, ids) if isinstance(value, str) else value for name, value in own.items()}
        if "ids" in own and ids:
            own["ids"] = list(ids)
        if command == "why":
            return call(f"{call('kc.Ledger.read', arguments[0])}.why", *arguments[1:])
        if self._changes_steps(command, own):
            return corpus_line(call("kc.open", self._value("OUT", ids)), command, own)
        pairs = {name: value | own.get(name, {}) for name, value in kept.items() if name in own}
        options = kept | own | pairs
        if self.corpus and "SOURCE" in words and own.keys().isdisjoint((*_OF_A_SCAN, "dry_run")):
            return corpus_line(self.corpus, command, own)
        out = [options.pop("out")] if "out" in options else []
        return call(_FUNCTIONS[command], *arguments, *out, **options)

    def _filled(self, words: Sequence[str], ids: Sequence[str]) -> list[str]:
        filled: list[str] = []
        for word in words:
            value = self._value(word, ids)
            if value is word:
                filled.append(word)
            elif word == "CLIP_ID" and filled[-1:] == ["--id"]:
                filled.append(" --id ".join(map(quoted, ids)))
            elif word == "CLIP_ID":
                filled.append("-- " * ids[0].startswith("-") + quoted(value))
            else:
                filled += map(quoted_path, value if isinstance(value, list) else [value])
        return filled

    def _value(self, word: str, ids: Sequence[str]) -> Any:
        """What a placeholder stands for. Any other word is returned as it is."""
        match = PLACEHOLDER.fullmatch(word)
        name, inside = (match[1], unquoted(match[2] or "")) if match else ("", "")
        if name == "CLIP_ID" and ids:
            return ids[0]
        if name == "SOURCE" and self.sources and not inside:
            return self.sources[0] if len(self.sources) == 1 else list(self.sources)
        if name == "SOURCE" and len(self.sources) == 1:
            return f"{path_text(self.sources[0])}{inside}"
        if name == "OUT" and self.out:
            return Path(f"{self.out}{inside}")
        if name in _NEW_FOLDERS and self.out:
            return Path(f"{new_folder(self.out, _NEW_FOLDERS[name])}{inside}")
        return word


@contextmanager
def filling_errors(run: Run) -> Iterator[None]:
    """The commands in an error's message get the real paths and options too."""
    try:
        yield
    except KencorpusError as error:
        error.args = (run.fill(str(error)),)
        raise


def new_folder(beside: PathLike, suffix: str) -> Path:
    """A name that is free, next to a folder and named after it."""
    path = Path(beside)
    if path.name in ("", ".."):
        path = path / ".." / user_path(path).resolve().name
    names = (Path(f"{path}-{suffix}{f'-{number}' * (number > 1)}") for number in count(1))
    return next(name for name in names if not os.path.lexists(user_path(name)))


def _is_absolute(value: object) -> bool:
    if isinstance(value, Mapping | list | tuple):
        return any(map(_is_absolute, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, Path) and value.is_absolute()


def _reads_a_build(code: str) -> bool:
    return bool(re.match(r"kencorpus [a-z-]+ OUT\b|kc\.\w+\(\"?OUT\b", code))
