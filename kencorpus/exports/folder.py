"""The OUT folder: owning it, and replacing one build with the next so that it never holds a mix of the two."""

import filecmp
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import polars as pl

from kencorpus.errors import InputError
from kencorpus.files import FOLDER_MARKER, PARTIAL_SUFFIX, PathLike, claim_folder, replacing, write_json
from kencorpus.ledgers.record import BUILD_FILE, REFUSED_FOLDER, earlier_build
from kencorpus.scanner import Workspace
from kencorpus.scanner.materialization import intact_files
from kencorpus.scanner.workspace import AUDIO_FOLDER

_PUBLISHED = "published.json"
_OUR_AUDIO = re.compile(r"[0-9a-f]{32}\.(wav|flac)")


@contextmanager
def writing_to(out: PathLike) -> Iterator[Path]:
    """Hold OUT against other builds. The system frees the lock if this process dies."""
    folder = claim_folder(Path(out).expanduser().absolute(), "build")
    lock = filelock.FileLock(folder / FOLDER_MARKER / "lock", timeout=0, is_singleton=True)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"Another build is writing to {out}. Wait for it, or name another folder.") from error
    try:
        earlier_build(folder)  # refuses a newer format before any work is done
        yield folder
    finally:
        lock.release()


def refuse_to_replace(clips: pl.DataFrame, out: PathLike) -> None:
    """A build that read its own OUT would destroy its source."""
    audio = Path(out).expanduser().resolve() / AUDIO_FOLDER
    if not audio.is_dir():
        return
    folders = clips["audio_file"].drop_nulls().str.replace(r"[^/\\]*$", "").unique()
    if any(Path(folder).resolve().is_relative_to(audio) for folder in folders):
        raise InputError(f"The source's audio is in {out}, and a source is never modified. Name another OUT.")


def new_staging_folder(out: Path) -> Path:
    """An empty folder in which the next build's files are made, out of readers' sight."""
    staging = out / FOLDER_MARKER / "staging"
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir()
    return staging


def place_audio(files: pl.DataFrame, out: Path, workspace: Workspace) -> pl.DataFrame:
    """Bring the store's files into OUT/audio, and return each one's `name` and `checksum` as it is there.

    Names are hashes of content, so this cannot change what an earlier build's manifests point at.
    """
    audio = out / AUDIO_FOLDER
    in_place = intact_files(files["name"], [audio], workspace.store)
    wanted = files.unique("name").join(in_place, on="name", how="anti")
    parts = wanted["name"].str.split_exact("/", 1).struct.rename_fields(["subfolder", "file"]).struct.unnest()
    bring = _link_files if workspace.shared_cache else _move_files
    for subfolder, names in parts.group_by("subfolder").all().iter_rows():
        bring(names, workspace.store.folder / subfolder, audio / subfolder)
    return pl.concat([in_place, wanted]).select("name", "checksum")


def _link_files(names: list[str], cached: Path, target: Path) -> None:
    for name in names:
        link_or_copy(cached / name, target / name)


def _move_files(names: list[str], cached: Path, target: Path) -> None:
    target.parent.mkdir(exist_ok=True)
    # As is usual on a first build: one rename then does for hundreds, while all other cores wait.
    if not target.exists() and set(os.listdir(cached)) == set(names):  # noqa: PTH208
        cached.rename(target)
        return
    target.mkdir(exist_ok=True)
    for name in names:
        os.replace(f"{cached}/{name}", f"{target}/{name}")  # noqa: PTH105 - Path costs more than the call


def link_or_copy(cached: Path, target: Path) -> None:
    with replacing(target) as partial:
        try:
            partial.hardlink_to(cached)
        except OSError:
            # Another disk, or a file system with no links. The copy keeps the time that its receipt records.
            shutil.copy2(cached, partial)


def swap_in(staging: Path, out: Path) -> None:
    """Replace the build in `out` with the staged one, by renames alone.

    Old manifests leave first and new ones come last: a kill in between can leave one missing, but never
    leaves one build's train beside another's test.
    """
    new = {entry.name for entry in staging.iterdir()}
    old, present = _published(out), {entry.name for entry in out.iterdir()}
    _claim_names(new, out)
    same = {name for name in new & present if _same_file(staging / name, out / name)}
    retired = staging.with_name("retired")
    shutil.rmtree(retired, ignore_errors=True)
    retired.mkdir()
    for name in sorted((old & present) - same, key=_arrival_order, reverse=True):
        (out / name).rename(retired / name)
    for name in sorted(new - same, key=_arrival_order):
        (staging / name).rename(out / name)
    for folder in (retired, staging):
        shutil.rmtree(folder)
    write_json(out / FOLDER_MARKER / _PUBLISHED, sorted(new))


def set_aside(staging: Path, out: Path) -> None:
    """Put a refused build's files in a folder of their own, leaving the build in `out` as it is."""
    _claim_names({REFUSED_FOLDER}, out)
    shutil.rmtree(out / REFUSED_FOLDER, ignore_errors=True)
    staging.rename(out / REFUSED_FOLDER)


def has_manifests(out: Path) -> bool:
    return any(name.endswith(".jsonl") and (out / name).exists() for name in _published(out))


def _published(out: Path) -> set[str]:
    """The files and folders of `out` that kencorpus put there, whatever has become of build.json."""
    path = out / FOLDER_MARKER / _PUBLISHED
    return set(json.loads(path.read_bytes())) if path.exists() else set()


def _claim_names(names: set[str], out: Path) -> None:
    ours = _published(out)
    if theirs := sorted(name for name in names - ours if (out / name).exists()):
        raise InputError(f"kencorpus did not write {out / theirs[0]}, and will not replace it. Move it, and rerun.")
    write_json(out / FOLDER_MARKER / _PUBLISHED, sorted(ours | names))


def _same_file(first: Path, second: Path) -> bool:
    filecmp.clear_cache()
    return first.is_file() and second.is_file() and filecmp.cmp(first, second, shallow=False)


def _arrival_order(name: str) -> tuple[bool, bool, str]:
    return name != BUILD_FILE, name.endswith(".jsonl"), name


def tidy_audio(in_use: pl.Series, out: Path, workspace: Workspace) -> None:
    """Return files that no manifest uses to the cache, and delete what a killed run left half-written."""
    names, audio, own_cache = set(in_use), out / AUDIO_FOLDER, out / FOLDER_MARKER / "cache"
    for subfolder in audio.glob("[0-9a-f][0-9a-f]/"):
        for file in os.listdir(subfolder):  # noqa: PTH208
            name = f"{subfolder.name}/{file}"
            if name in names:
                continue
            if _OUR_AUDIO.fullmatch(file) and not workspace.shared_cache:
                (workspace.store.folder / subfolder.name).mkdir(parents=True, exist_ok=True)
                (audio / name).replace(workspace.store.folder / name)
            elif _OUR_AUDIO.fullmatch(file) or file.endswith(PARTIAL_SUFFIX):
                (audio / name).unlink()
        if not any(subfolder.iterdir()):
            subfolder.rmdir()
    for partial in own_cache.rglob(f"*{PARTIAL_SUFFIX}"):
        partial.unlink(missing_ok=True)
