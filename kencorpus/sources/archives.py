"""Archives are not read. This says what one holds, and gives the commands that unpack it with its split kept."""

import shlex
import tarfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

from kencorpus.audio import is_audio_name
from kencorpus.errors import InputError, counted
from kencorpus.tables.splits import split_of_folders, split_of_path

_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_COMMANDS_SHOWN = 12


def is_archive(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def packed(root: Path, names: list[str]) -> InputError:
    """The refusal for a folder whose audio can only be in these archives."""
    what = "WebDataset shard" if _is_webdataset(root / names[0]) else "archive"
    commands = [_command(root, name) for name in names[:_COMMANDS_SHOWN]]
    rest = "\nand so on for the rest." if len(names) > len(commands) else ""
    return InputError(
        f"{root} holds {counted(len(names), what)}, and audio is not read from inside one. "
        f"Unpack each as below, and then name {root}.\n" + "\n".join(commands) + rest
    )


def _is_webdataset(path: Path) -> bool:
    """In WebDataset a clip and its text follow one another under one name."""
    with suppress(tarfile.TarError, OSError, EOFError), tarfile.open(path) as archive:
        names = [member.name for member in islice(archive, 10) if member.isfile()][:2]
        return len({name.partition(".")[0] for name in names}) == 1 and sum(map(is_audio_name, names)) == 1 < len(names)
    return False


def _command(root: Path, name: str) -> str:
    path = root / name
    stem = path.name.partition(".")[0]
    split = "" if split_of_folders([stem]) else split_of_path([path.name]) or ""
    # Two shards may hold clips of one name, so each gets a folder.
    folder = path.parent / split / stem
    module = "zipfile" if name.lower().endswith(".zip") else "tarfile"
    return "  " + shlex.join(["python", "-m", module, "-e", str(path), str(folder)])
