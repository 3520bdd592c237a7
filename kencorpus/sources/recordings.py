"""Finds the audio that a transcript file means by an id, such as `u1` for `wav/amina/u1.flac`."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import islice
from pathlib import Path

from kencorpus.audio import is_audio_name
from kencorpus.sources.paths import locate
from kencorpus.sources.walk import files_under
from kencorpus.tables.splits import split_name, split_of_folders

AUDIO_FOLDER = re.compile(r"(wav|audio|clip|recording|sph|flac|mp3|media|speech)s?(?![a-z]).*", re.IGNORECASE)
_LOSSLESS = (".wav", ".flac")
_NAMESAKES_COMPARED = 50


def id_of(name: str) -> str:
    r"""A name without its folders and its audio suffix.

    >>> id_of(r"wav\U1.WAV"), id_of("take.1")
    ('U1', 'take.1')
    """
    name = name.replace("\\", "/").rpartition("/")[2]
    return name.rpartition(".")[0] if is_audio_name(name) else name


def id_key(name: str) -> str:
    return unicodedata.normalize("NFC", id_of(name)).casefold()


class Recordings:
    """The audio files under a root, by id. Their names are relative to the root, as the transcript files' are."""

    def __init__(self, root: Path, files: Sequence[str]) -> None:
        self.root = root
        self._by_id: dict[str, dict[str, str]] = defaultdict(dict)
        names = list(filter(is_audio_name, files)) or _next_door(root)
        # Of one recording saved in two formats, the lossless one is met first.
        for name in sorted(names, key=lambda name: not name.lower().endswith(_LOSSLESS)):
            self._by_id[id_key(name)].setdefault(name.rpartition("/")[0], name)

    def __contains__(self, name: str) -> bool:
        return id_key(name) in self._by_id

    @property
    def names(self) -> list[str]:
        return sorted(name for by_folder in self._by_id.values() for name in by_folder.values())

    def path(self, name: str) -> str:
        return os.path.normpath(self.root / name)

    def find(self, names: Sequence[str], file: str) -> list[str | None]:
        """The absolute path for each name that `file` gives. Among namesakes only the one nearest `file` will do."""
        if any(re.search(r"[/\\]", name) for name in names):
            path = self.root / file
            located = locate(names, path.parent, path.stem)
            return located if any(located) or path.parent == self.root else locate(names, self.root)
        options = [self._by_id.get(id_key(name), {}) for name in names]
        repeated = islice((folders for folders in options if len(folders) > 1), _NAMESAKES_COMPARED)
        nearness = cache(lambda folder: _nearness(file, folder))
        rivals = {folder for folders in repeated for folder in folders}
        best = max(map(nearness, rivals), default=(0, 0))
        nearest = {folder for folder in rivals if nearness(folder) == best}
        own_split = split_of_folders(file.split("/")[:-1])
        # Where ids repeat from folder to folder, a lone one further off is another recording.
        is_near = cache(lambda folder: nearness(folder) >= best and _may_hold(folder, own_split))
        found = []
        for folders in options:
            near = list(filter(is_near, folders if len(folders) < 2 else folders.keys() & nearest))
            found.append(self.path(folders[near[0]]) if len(near) == 1 else None)
        return found


def _may_hold(folder: str, split: str | None) -> bool:
    """Text in `test/` is never about a namesake in `train/`."""
    own = split_of_folders(folder.split("/"))
    return not (split and own) or split_name(own) == split_name(split)


def _nearness(file: str, folder: str) -> tuple[int, int]:
    """How many names their paths share, and then whether the folder is the file's own."""
    own, _, name = file.rpartition("/")
    words = {*own.casefold().split("/"), name.casefold().partition(".")[0], *re.split(r"[\W_]+", name.casefold())}
    return len(words.intersection(folder.casefold().split("/")) - {""}), folder == own


def _next_door(root: Path) -> list[str]:
    """Someone who names `etc/` or `stm/`, or a file in it, has the audio in a folder beside that one."""
    try:
        neighbours = sorted(root.parent.iterdir())
    except OSError:
        return []
    may_be_a_split = not split_of_folders([root.name])
    names = [f"../{path.name}" for path in neighbours]
    for path in neighbours:
        if path.is_dir() and (AUDIO_FOLDER.fullmatch(path.name) or (may_be_a_split and split_of_folders([path.name]))):
            names += [f"../{path.name}/{name}" for name in files_under(path)]
    return list(filter(is_audio_name, names))
