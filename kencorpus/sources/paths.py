"""Finds a source's files: all those in a folder, the file that a listed path means, and the audio for an id."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from kencorpus.audio import is_audio_name
from kencorpus.base.files import FOLDER_MARKER, user_path
from kencorpus.errors import InputError
from kencorpus.ledgers.split_names import split_name, split_of_folders

_MAX_FILES = 10_000_000

_AUDIO_FOLDERS = ("clips", "audios", "audio", "wavs")
_SAME_NAMES_TRIED = 10
_Parts = tuple[str, ...]

AUDIO_FOLDER = re.compile(r"(wav|audio|clip|recording|sph|flac|mp3|media|speech)s?(?![a-z]).*", re.IGNORECASE)
# Label Studio puts eight characters before the name of an upload.
_UPLOAD = re.compile(r"(?:^|/)upload/(?:\d+/)?[0-9a-f]{8}-(?=[^/]+$)")
_LOSSLESS = (".wav", ".flac")
_REPEATED_IDS_COMPARED = 50


def files_under(root: Path) -> list[str]:
    """Sorted paths relative to `root`, with forward slashes. Hidden files, system files and builds are left out."""
    found: list[str] = []
    visited: set[str] = set()
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_refuse_folder):
        real, relative = os.path.realpath(folder), Path(folder).relative_to(root).as_posix()
        if real in visited or (relative != "." and FOLDER_MARKER in subfolders):
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(name for name in subfolders if _is_content(name))
        found += [name if relative == "." else f"{relative}/{name}" for name in names if _is_content(name)]
        if len(found) > _MAX_FILES:
            raise InputError(f"{root} holds over {_MAX_FILES:,} files. Name the folder that holds only the corpus.")
    for name in found:
        if not name.isascii():
            user_path(root / name)  # refuses a name that is not UTF-8, which no table could hold
    return sorted(found)


def locate(
    listed: Sequence[str | None], folder: Path, list_name: str = "", is_wanted: Callable[[str], object] = is_audio_name
) -> list[str | None]:
    """The absolute path for each listed one, or None if no file or several files match.

    A listed path may come from another machine, or lack a folder or a suffix.
    """
    listed = [name and path_in_address(name) for name in listed]
    wanted = {name for name in listed if name}
    found = _relative_to(folder, wanted) or _in_usual_subfolder(folder, wanted, list_name)
    files = cache(lambda: list(filter(is_wanted, files_under(folder))))
    if len(found) < len(wanted):
        found |= _by_ending(folder, wanted - found.keys(), found, files())
    # If no file is beside the list, its paths may start at the parent folder or at the working folder.
    found = found or _relative_to(folder.parent, wanted) or _relative_to(Path.cwd(), wanted)
    if len(found) < len(wanted) and is_wanted is is_audio_name and files():
        found |= _by_stem(folder, wanted, found, list_name, files())
    return [found.get(name) if name else None for name in listed]


def path_in_address(name: str) -> str:
    """The path in a web address or in one of Label Studio's. Any other name is unchanged.

    >>> path_in_address("/data/local-files/?d=day%201/a.wav"), path_in_address("https://x.org/b.wav?key=1")
    ('day 1/a.wav', 'https://x.org/b.wav')
    """
    if "/local-files/?d=" in name:
        return unquote(name.partition("?d=")[2])
    return unquote(name.partition("?")[0]) if name.startswith(("http://", "https://", "/data/upload/")) else name


def absent_files(listed: Sequence[str | None], found: Sequence[str | None], folder: Path) -> pl.Series:
    """The path that each missing file would have, so that the same path in two splits is still detected."""
    absent = {name for name, file in zip(listed, found, strict=True) if name and not file}
    paths = {name: name if ":" in name else _joined(folder, name) for name in absent}
    return pl.Series([paths.get(name or "") for name in listed], dtype=pl.String)


def id_of(name: str) -> str:
    r"""A name without its folders and its audio suffix.

    >>> id_of(r"wav\U1.WAV"), id_of("take.1")
    ('U1', 'take.1')
    """
    name = name.replace("\\", "/").rpartition("/")[2]
    return name.rpartition(".")[0] if is_audio_name(name) else name


class Recordings:
    """The audio files under a root, by id. Their names are relative to the root, as the transcript files' are."""

    def __init__(self, root: Path, files: Sequence[str]) -> None:
        self.root = root
        self._by_id: dict[str, dict[str, str]] = defaultdict(dict)
        names = list(filter(is_audio_name, files)) or _audio_in_sibling_folders(root)
        # If a recording is saved in two formats, the lossless one comes first and is used.
        for name in sorted(names, key=lambda name: not name.lower().endswith(_LOSSLESS)):
            self._by_id[_id_key(name)].setdefault(name.rpartition("/")[0], name)

    def __contains__(self, name: str) -> bool:
        return _id_key(name) in self._by_id

    @property
    def names(self) -> list[str]:
        return sorted(name for by_folder in self._by_id.values() for name in by_folder.values())

    def path(self, name: str) -> str:
        return os.path.normpath(self.root / name)

    def find(self, names: Sequence[str], file: str) -> list[str | None]:
        """The absolute path for each name that `file` gives. Of several files with one id, the nearest is used."""
        if any(re.search(r"[/\\]", name) for name in names):
            path = self.root / file
            located = locate(names, path.parent, path.stem)
            return located if any(located) or path.parent == self.root else locate(names, self.root)
        options = [self._by_id.get(_id_key(name), {}) for name in names]
        repeated = islice((folders for folders in options if len(folders) > 1), _REPEATED_IDS_COMPARED)
        nearness = cache(lambda folder: _nearness(file, folder))
        candidates = {folder for folders in repeated for folder in folders}
        best = max(map(nearness, candidates), default=(0, 0))
        nearest = {folder for folder in candidates if nearness(folder) == best}
        own_split = split_of_folders(file.split("/")[:-1])
        # If ids repeat across folders, a match in a more distant folder is a different recording.
        is_near = cache(lambda folder: nearness(folder) >= best and _may_hold(folder, own_split))
        found = []
        for folders in options:
            near = list(filter(is_near, folders if len(folders) < 2 else folders.keys() & nearest))
            found.append(self.path(folders[near[0]]) if len(near) == 1 else None)
        return found


def _refuse_folder(error: OSError) -> None:
    raise InputError(f"Cannot list {error.filename}: {error.strerror}. Check its permissions.") from error


def _is_content(name: str) -> bool:
    return not name.startswith((".", "~$")) and name not in ("__MACOSX", "lost+found", "System Volume Information")


def _relative_to(folder: Path, names: Collection[str]) -> dict[str, str]:
    paths = {name: _joined(folder, name) for name in names}
    return {name: path for name, path in paths.items() if os.path.isfile(path)}  # noqa: PTH113


def _joined(folder: Path, name: str) -> str:
    # Plain strings, because this runs for every row and Path objects would be most of its cost.
    return os.path.normpath(os.path.join(folder, name.replace("\\", "/")))  # noqa: PTH118


def _in_usual_subfolder(folder: Path, names: Collection[str], list_name: str) -> dict[str, str]:
    """Look for the names of `test.csv` in `test/`, or in a folder such as `clips/`. This avoids listing every file."""
    usual = [folder / name for name in _AUDIO_FOLDERS if (folder / name).is_dir()]
    named_alike = _relative_to(folder / list_name, names) if list_name and (folder / list_name).is_dir() else {}
    return named_alike or (_relative_to(usual[0], names) if len(usual) == 1 else {})


def _by_ending(folder: Path, names: Collection[str], found: Mapping[str, str], files: Sequence[str]) -> dict[str, str]:
    """Match where one path is the end of the other, so `a/x.wav` can be `clips/a/x.wav` but never `b/x.wav`."""
    taken = set(found.values())
    # If other rows show where the paths start, a file of the same name elsewhere is a different recording.
    starts = {_parts(path)[: -len(_parts(name)) or None] for name, path in found.items()}
    whole: dict[_Parts, list[str]] = defaultdict(list)
    endings: dict[_Parts, list[str]] = defaultdict(list)
    for relative in files:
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
        if found:
            longer = [path for path in longer[:_SAME_NAMES_TRIED] if _parts(path)[: -len(parts)] in starts]
        if len(candidates := longer or ([] if parts in endings else next(shorter, []))) == 1:
            matches[name] = candidates[0]
    claims = Counter(path for path, _ in {(path, _parts(name)) for name, path in matches.items()})
    return {name: path for name, path in matches.items() if claims[path] == 1}


def _by_stem(
    folder: Path, names: Collection[str], found: Mapping[str, str], list_name: str, files: Sequence[str]
) -> dict[str, str]:
    """Find audio that was converted, moved or uploaded, if no other file and no other row has its stem."""
    on_disk = defaultdict(list)
    for file in files:
        on_disk[_stem_key(file)].append(file)
    keys = {name: _stem_key(_UPLOAD.sub("/", name)) for name in names}
    claims = Counter(keys.values())
    taken = set(found.values())
    matches = {}
    for name, key in keys.items():
        if name not in found and claims[key] == 1 and len(on_disk.get(key, ())) == 1:
            path = _joined(folder, on_disk[key][0])
            if path not in taken and _may_be_the_listed_file(name, on_disk[key][0], list_name, have_moved=not found):
                matches[name] = path
    return matches


def _stem_key(name: str) -> str:
    """Label Studio removes spaces and punctuation from the name of an upload, so the key has none."""
    return re.sub(r"[^\w.-]", "", _id_key(name).replace(" ", "_"))


def _may_be_the_listed_file(name: str, file: str, list_name: str, have_moved: bool) -> bool:
    """Whether a file is the listed one, and not one of the same name that belongs to another speaker or split."""
    *listed, old = _parts(name)
    *folders, new = _parts(file)
    if _UPLOAD.search(name) or listed == folders:
        return True
    is_converted = old.rpartition(".")[2] != new.rpartition(".")[2] and is_audio_name(old)
    is_plain = all(folder in listed or AUDIO_FOLDER.fullmatch(folder) for folder in folders)
    splits = {split_name(split_of_folders(each) or "") for each in (listed or folders, folders)}
    is_in_its_split = len(splits) == 1 and _may_hold("/".join(folders), split_of_folders([list_name]))
    return (have_moved or not listed) and is_in_its_split and (is_converted or is_plain)


def _parts(path: str) -> _Parts:
    parts = re.split(r"[/\\]", unicodedata.normalize("NFC", path[-4096:]).casefold())
    return tuple(part for part in parts if part not in ("", ".", ".."))


def _audio_in_sibling_folders(root: Path) -> list[str]:
    """If the user names `etc/` or `stm/`, or a file in it, the audio is in a folder beside that one."""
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


def _id_key(name: str) -> str:
    return unicodedata.normalize("NFC", id_of(name)).casefold()


def _nearness(file: str, folder: str) -> tuple[int, int]:
    """How many names the two paths share, and then whether the file is in the folder."""
    own, _, name = file.rpartition("/")
    words = {*own.casefold().split("/"), name.casefold().partition(".")[0], *re.split(r"[\W_]+", name.casefold())}
    return len(words.intersection(folder.casefold().split("/")) - {""}), folder == own


def _may_hold(folder: str, split: str | None) -> bool:
    """A transcript in `test/` never belongs to a recording of the same name in `train/`."""
    own = split_of_folders(folder.split("/"))
    return not (split and own) or split_name(own) == split_name(split)
