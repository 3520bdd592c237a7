"""Finds the file that a list means, when its paths were written on another machine or leave out a folder."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import polars as pl

from kencorpus.audio import is_audio_name
from kencorpus.sources.walk import files_under

_AUDIO_FOLDERS = ("clips", "audios", "audio", "wavs")
_MOST_NAMESAKES = 10
Parts = tuple[str, ...]


def locate(
    listed: Sequence[str | None], folder: Path, list_name: str = "", is_wanted: Callable[[str], object] = is_audio_name
) -> list[str | None]:
    """The absolute path for each listed one, or None where there is no such file or it could be one of several."""
    wanted = {name for name in listed if name}
    found = _relative_to(folder, wanted) or _in_usual_subfolder(folder, wanted, list_name)
    if len(found) < len(wanted):
        found |= _by_ending(folder, wanted - found.keys(), found, is_wanted)
    # A list kept in a subfolder, or written for the working folder, has none of its files beside it.
    found = found or _relative_to(folder.parent, wanted) or _relative_to(Path.cwd(), wanted)
    return [found.get(name) if name else None for name in listed]


def absent_files(listed: Sequence[str | None], found: Sequence[str | None], folder: Path) -> pl.Series:
    """Where each file that was not found would be, so that one path in two splits is still seen."""
    absent = {name for name, file in zip(listed, found, strict=True) if name and not file}
    paths = {name: name if ":" in name else _joined(folder, name) for name in absent}
    return pl.Series([paths.get(name or "") for name in listed], dtype=pl.String)


def _joined(folder: Path, name: str) -> str:
    # Plain strings, because this runs for every row and Path objects would be most of its cost.
    return os.path.normpath(os.path.join(folder, name.replace("\\", "/")))  # noqa: PTH118


def _relative_to(folder: Path, names: Collection[str]) -> dict[str, str]:
    paths = {name: _joined(folder, name) for name in names}
    return {name: path for name, path in paths.items() if os.path.isfile(path)}  # noqa: PTH113


def _in_usual_subfolder(folder: Path, names: Collection[str], list_name: str) -> dict[str, str]:
    """Bare names in `test.csv` mean `test/`, or the usual folder. That also spares indexing every file."""
    usual = [folder / name for name in _AUDIO_FOLDERS if (folder / name).is_dir()]
    named_alike = _relative_to(folder / list_name, names) if list_name and (folder / list_name).is_dir() else {}
    return named_alike or (_relative_to(usual[0], names) if len(usual) == 1 else {})


def _by_ending(
    folder: Path, names: Collection[str], found: Mapping[str, str], is_wanted: Callable[[str], object]
) -> dict[str, str]:
    """Match where one path is the end of the other, so `a/x.wav` can be `clips/a/x.wav` but never `b/x.wav`."""
    taken = set(found.values())
    # Where other rows show which folder the paths start at, a namesake elsewhere is another recording.
    starts = {_parts(path)[: -len(_parts(name)) or None] for name, path in found.items()}
    whole: dict[Parts, list[str]] = defaultdict(list)
    endings: dict[Parts, list[str]] = defaultdict(list)
    for relative in filter(is_wanted, files_under(folder)):
        path = os.path.normpath(folder / relative)
        for parts in (_parts(relative), _parts(relative.rpartition(".")[0])) if path not in taken else ():
            whole[parts].append(path)
            for start in range(len(parts)):
                endings[parts[start:]].append(path)
    matches = {}
    for name in names:
        parts = _parts(name)
        shorter = (whole[parts[start:]] for start in range(len(parts)) if parts[start:] in whole)
        longer = endings.get(parts, [])
        longer = (
            [path for path in longer[:_MOST_NAMESAKES] if _parts(path)[: -len(parts)] in starts] if found else longer
        )
        if len(candidates := longer or ([] if parts in endings else next(shorter, []))) == 1:
            matches[name] = candidates[0]
    claims = Counter(path for path, _ in {(path, _parts(name)) for name, path in matches.items()})
    return {name: path for name, path in matches.items() if claims[path] == 1}


def _parts(path: str) -> Parts:
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", path[-4096:]).casefold())
    return tuple(part for part in parts if part not in ("", ".", ".."))
