"""The command that the user ran, so that a remedy can give it again with a change."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from kencorpus.audits.commands.syntax import as_words, quoted_path
from kencorpus.base.files import PathLike, user_path
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.schema import DEFAULT_MAX_DURATION, TRAIN

_OPTION_NAMES = {"language_shares": "language_share", "contexts": "context"}
_DEFAULTS = {"preset": "default", "allow_markers": False, "offline": False, "device": "auto"}


@dataclass(frozen=True)
class Command:
    """`options` are the keywords of the Python function, with `output` for `-o`. None means that it was not given."""

    name: str
    path: PathLike
    options: Mapping[str, Any] = field(default_factory=dict)

    def text(self, path: PathLike | None = None, **changes: Any) -> str:
        """The whole command in backticks, with another `path` or changed options.

        >>> print(Command("finetune", "my data", {"output": "run", "steps": 9}).text(steps=None, tarred=False))
        `kencorpus finetune 'my data' -o run --plain`
        """
        words = ["kencorpus", self.name, quoted_path(path or self.path)]
        for name, value in {**self.options, **changes}.items():
            if value is None or value == _DEFAULTS.get(name):
                continue
            if name == "output":
                words += ["-o", quoted_path(value)]
            elif name == "tarred":
                words.append("--tarred" if value else "--plain")
            else:
                repeated = [value] if name == "context" else value  # a context is one pair of numbers
                words += as_words({_OPTION_NAMES.get(name, name): repeated})
        return f"`{' '.join(words)}`"

    def new_folder(self, suffix: str = "") -> Path:
        """A name beside the output folder that nothing has yet."""
        output = Path(self.options["output"])
        output = user_path(output).resolve() if output.name in ("", "..") else output
        names = (f"{output.name}{suffix}{f'-{number}' if number > 1 else ''}" for number in count(1))
        return next(path for path in map(output.with_name, names) if not user_path(path).exists())

    def rebuild(self, max_duration: float, *, keep_policy: bool = True, **options: Any) -> str | None:
        """A command that builds the training data into a new folder, and one that trains on that.

        None unless the data is one folder of plain manifests, because only then does a build find the same splits.
        """
        source = user_path(self.path)
        if self.name != "finetune" or self.options.get("validation") or not (source / f"{TRAIN}.jsonl").is_file():
            return None
        out = self.new_folder("-data")
        limit = None if max_duration == DEFAULT_MAX_DURATION else max_duration
        policy = self._policies() if keep_policy else None
        build = Command("build", self.path, {"output": out, "max_duration": limit, "policy": policy} | options)
        return f"{build.text()} and then {self.text(out, tarred=None)}"

    def _policies(self) -> Path | dict[str, Path] | None:
        """A build of a build would otherwise label it again with the default policy of its language."""
        stored = build.stored_policies if (build := StoredBuild.find(self.path)) else {}
        files = {language: Path(self.path, policy.file) for language, policy in stored.items() if policy.frozen}
        return files if len(stored) > 1 else next(iter(files.values()), None)
