"""Makes the `Run` of a build, an audit, a Corpus or a finished build, with the options that a rerun needs."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kencorpus.audits.commands.python_lines import Code
from kencorpus.audits.commands.run import Run, new_folder
from kencorpus.base.files import FOLDER_MARKER, PathLike, read_bytes, user_path, write_atomically
from kencorpus.ledgers.built import StoredBuild
from kencorpus.ledgers.settings import BuildSettings, Output, Rules
from kencorpus.normalizers import Policy
from kencorpus.normalizers.definition import FINGERPRINTS
from kencorpus.options import BuildOptions
from kencorpus.sources.in_memory import TableSource

# It has paths, so it lies beside the cache, which is not shared, and not among the files of the build.
_LAST_RUN = f"{FOLDER_MARKER}/last-run.json"

# Repeating one of the first two would erase history again. A cluster's address may hold a password.
_NEVER_REPEATED = ("redraw", "discard", "scheduler")
# The history of a finished build has these. Some of them name people, who may withdraw.
_IN_THE_HISTORY = (
    *("resplit", "splits_from", "freeze_test", "reviews", "drop", "set"),
    *("check_labels", "check_voices", "different_speakers"),
)
_PATHS = ("splits_from", "reviews", "ctm", "cache", "voice_model")
_PATHS_OR_NAMES = ("recipe", "policy", "aligner")
_URL = re.compile(r"[a-z]\w+:/")


def of_options(sources: Sequence[PathLike], out: PathLike | None, options: Mapping[str, Any]) -> Run:
    """A call of `build` or `audit` that has stored nothing yet. With no `out`, its commands name a new folder."""
    given = {name: value for name, value in options.items() if _is_given(name, value)}
    kept = {name: _as_option(name, value) for name, value in given.items() if name not in _NEVER_REPEATED}
    return Run(_as_sources(sources), _out(sources, out), kept, is_built=out is not None)


def of_corpus(sources: Sequence[PathLike], settings: BuildSettings, out: PathLike | None = None) -> Run:
    """A Corpus in a program or a notebook. `sources` are those of its scan, if it has only one."""
    options = {name: getattr(settings, name) for name in ("language", "columns") if getattr(settings, name)}
    named = _as_sources(sources) or [Code("source")]
    return Run(named, _out(sources, out), options, is_built=out is not None, corpus="corpus")


def of_build(build: StoredBuild) -> Run:
    """The command that made a build, if the build is still where it was made and its sources are still there.

    A copy of a whole project has its own sources, which the stored paths do not name.
    """
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        stored = json.loads(read_bytes(build.folder / _LAST_RUN), object_hook=_decoded)
        known = {*BuildOptions.model_fields, "recipe"}.difference(_NEVER_REPEATED)
        options = {name: value for name, value in stored["options"].items() if name in known}
        has_its_sources = all(_URL.match(str(source)) or source.exists() for source in stored["sources"])
        if has_its_sources and build.folder.samefile(stored["out"]):
            return Run(stored["sources"], _from_here(build.folder), options, has_steps=bool(stored["has_steps"]))
    return Run((), _from_here(build.folder), _options_in(build.settings))


def of_stored_page(settings: BuildSettings) -> Run:
    """It has only what build.json has, so that equal builds have equal pages, with no paths."""
    return Run(options=_options_in(settings), is_stored=True)


def once_built(run: Run) -> Run:
    options = {name: value for name, value in run.options.items() if name not in _IN_THE_HISTORY}
    if run.options.get("resplit"):
        options.pop("disjoint_prompts", None)  # It is part of the draw, which later builds continue.
    return replace(run, options=options)


def remember(run: Run, out: Path) -> None:
    """Store a finished build's command for `of_build`. A run with Python objects in it cannot be stored."""
    if run.corpus or any(isinstance(value, Code) for value in (*run.sources, *run.options.values())):
        (out / _LAST_RUN).unlink(missing_ok=True)
    else:
        stored = {"sources": run.sources, "out": out, "options": run.options, "has_steps": run.has_steps}
        write_atomically(out / _LAST_RUN, json.dumps(stored, default=_encoded))


def _encoded(value: Any) -> Any:
    return {"$path": str(user_path(value).absolute())} if isinstance(value, Path) else value.item()


def _decoded(stored: dict[str, Any]) -> Any:
    return _from_here(Path(stored["$path"])) if "$path" in stored else stored


def _from_here(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _is_given(name: str, value: object) -> bool:
    if value is False:
        return name in Rules.model_fields
    return value is not None and not (isinstance(value, Sequence | Mapping) and not value)


def _as_option(name: str, value: Any) -> Any:
    """The value in a form that a command can have, or else the name of a variable."""
    if name == "different_speakers":
        return BuildOptions().updated(different_speakers=value).different_speakers
    if isinstance(value, Policy):
        return value.name if value.name in FINGERPRINTS else Code(name)
    if isinstance(value, Mapping):
        values = {key: _as_option(name, each) for key, each in value.items()}
        return Code(name) if any(isinstance(each, Code) for each in values.values()) else values
    if isinstance(value, list | tuple):
        return [_as_option(name, each) for each in value]
    is_path = name in _PATHS or (name in _PATHS_OR_NAMES and user_path(value).exists())
    return _from_here(Path(value)) if is_path else value


def _as_sources(sources: Sequence[PathLike]) -> list[PathLike]:
    def named(source: PathLike) -> PathLike:
        if isinstance(source, TableSource) and not source.is_on_disk:
            return Code(source.name)
        return str(source) if _URL.match(str(source)) else _from_here(Path(source))

    return [named(source) for source in sources]


def _out(sources: Sequence[PathLike], out: PathLike | None) -> Path:
    """If none is given, a new folder in the current one, unless that is inside a source."""
    if out is not None:
        return _from_here(Path(out))
    paths = [source for source in _as_sources(sources) if isinstance(source, Path)]
    for path in paths:
        if Path.cwd().is_relative_to(user_path(path).resolve()):
            return new_folder(path, "build")
    return new_folder(user_path(paths[0]).resolve().stem if paths else "corpus", "build")


def _options_in(settings: BuildSettings) -> dict[str, Any]:
    """The options that made a build, as far as its settings say. Its history and its policy need none."""
    options: dict[str, Any] = {"language": settings.language, "columns": settings.columns}
    for stated, usual in ((settings.rules, Rules()), (settings.output, Output())):
        options |= {name: value for name, value in stated if value != getattr(usual, name)}
    options |= {"disjoint_prompts": settings.disjoint_prompts, "speaker_cap": settings.speaker_cap}
    if settings.segment:
        options |= {"segment": True, "ctm": settings.segment.ctm and "YOUR_CTM"}
    if settings.sample:
        options |= {"hours": settings.sample.hours, "stratify": settings.sample.stratify}
    return {name: value for name, value in options.items() if _is_given(name, value) and name not in _NEVER_REPEATED}
