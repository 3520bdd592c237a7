"""Locks the OUT folder, and replaces one build with the next so that the folder never holds a mix of the two."""

import json
import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from kencorpus.base import outputs
from kencorpus.base.files import (
    FOLDER_MARKER,
    PARTIAL_SUFFIX,
    PathLike,
    claim_folder,
    locked,
    replacing,
    sha256_of,
    user_path,
)
from kencorpus.errors import InputError
from kencorpus.ledgers.built import BUILD_FILE, REFUSED_FOLDER, StoredBuild, is_build
from kencorpus.scanner import Workspace
from kencorpus.scanner.clip_audio import intact_files
from kencorpus.scanner.workspace import AUDIO_FOLDER, AudioStore

# Nobody edits audio or audio fingerprints. These files are large, so a rebuild does not look for changes in them.
_ALWAYS_REPLACED = (".wav", ".flac", ".tar", ".flac.parquet", ".npz")
_OUR_AUDIO = re.compile(r"[0-9a-f]{32}\.(wav|flac)")
_OUR_PARTIAL = re.compile(rf"\.?{_OUR_AUDIO.pattern}\.\w+{PARTIAL_SUFFIX}")


@contextmanager
def writing_to(out: PathLike) -> Iterator[Path]:
    """Claim and lock OUT, and refuse it if a build could not be written there."""
    if is_build(out) and not (user_path(out) / FOLDER_MARKER).exists():
        raise InputError(
            f"The build in {out} has lost its hidden folder {FOLDER_MARKER}, so it will not be overwritten. "
            "To keep its history in a new folder, run `kencorpus build SOURCE -o NEW_OUT --splits-from OUT`."
        )
    folder = claim_folder(user_path(out).absolute(), "build")
    busy = f"Another build is writing to {out}. Wait until it has finished, or choose another folder."
    with locked(folder, busy, reentrant=True):
        outputs.finish_swap(folder)
        StoredBuild.find(folder)  # refuses a newer format before any work is done
        _adopt_from_0_1_0(folder)
        # Edited manifests are checked later, since the reviews of this build may hold their edits.
        outputs.refuse_changes(folder, [name for name in outputs.changed_files(folder) if not name.endswith(".jsonl")])
        yield folder


def finish_interrupted_swap(out: PathLike) -> None:
    """A kill during the last renames leaves OUT incomplete. Call this before reading its build or recipe."""
    if outputs.is_half_swapped(user_path(out)):
        with writing_to(out):
            pass


def _adopt_from_0_1_0(out: Path) -> None:
    """Release 0.1.0 listed only the names at the top of OUT. Its build.json lists the files in the subfolders."""
    published = out / FOLDER_MARKER / "published.json"
    if not published.exists():
        return
    names = json.loads(published.read_bytes())
    receipts: outputs.Receipts = {}
    for prefix in ("", f"{REFUSED_FOLDER}/") if REFUSED_FOLDER in names else ("",):
        if build := StoredBuild.find(out / prefix):
            files = {**build.files, BUILD_FILE: sha256_of(out / prefix / BUILD_FILE)}
            receipts |= {
                prefix + name: [] if name.endswith(_ALWAYS_REPLACED) else [digest] for name, digest in files.items()
            }
    # Record the old manifests even if build.json is gone. Otherwise they would stay beside the next build's.
    receipts = {name: [outputs.UNKNOWN] for name in names if (out / name).is_file()} | receipts
    links = out.glob("audiofolder/*/[0-9a-f][0-9a-f]/*") if "audiofolder" in names else ()
    receipts |= {link.relative_to(out).as_posix(): [] for link in links if _OUR_AUDIO.fullmatch(link.name)}
    outputs.write_receipts(out, receipts)
    published.unlink()


def refuse_to_replace(clips: pl.DataFrame, out: PathLike) -> None:
    """A build that read its own OUT would destroy its source."""
    folder = user_path(out).resolve()
    if not (folder / FOLDER_MARKER).is_dir():
        return
    ours = [(folder / name).resolve() for name in (AUDIO_FOLDER, "audiofolder", "tarred", FOLDER_MARKER)]
    files = clips["audio_file"].drop_nulls().unique()
    places = [*files.str.replace(r"[^/\\]*$", "").unique(), *filter(os.path.islink, files)]
    if any(Path(place).resolve().is_relative_to(home) for place in places for home in ours):
        raise InputError(f"The source's audio is in {out}, and a source is never modified. Build into another folder.")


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
    # On a first build the whole folder can move, and one rename is much faster than hundreds.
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


def swap_in(staging: Path, out: Path, given_up: Collection[str] = ()) -> None:
    """Old manifests are removed first and new ones are added last, so OUT never has splits from two builds."""
    outputs.swap_in(staging, out, order=_arrival_order, mended=_ALWAYS_REPLACED, given_up=given_up)


def set_aside(staging: Path, out: Path) -> None:
    """Put a refused build's files in a folder of their own, leaving the build in `out` as it is."""
    files = list(staging.iterdir())
    (staging / REFUSED_FOLDER).mkdir()
    for file in files:
        file.rename(staging / REFUSED_FOLDER / file.name)
    outputs.swap_in(staging, out, within=f"{REFUSED_FOLDER}/")


def has_manifests(out: Path) -> bool:
    return any(name.endswith(".jsonl") and (out / name).exists() for name in outputs.read_receipts(out))


def _arrival_order(name: str) -> tuple[bool, bool, str]:
    return name != BUILD_FILE, name.endswith(".jsonl"), name


def tidy_audio(in_use: pl.Series, out: Path, workspace: Workspace) -> None:
    """Return files that no manifest uses to the cache, and delete what a killed run left half-written."""
    names = set(in_use)
    audio = out / AUDIO_FOLDER
    own_cache = out / FOLDER_MARKER / "cache"
    own_store = AudioStore(own_cache).folder
    for subfolder in audio.glob("[0-9a-f][0-9a-f]/"):
        for file in os.listdir(subfolder):  # noqa: PTH208
            name = f"{subfolder.name}/{file}"
            if name in names:
                continue
            is_audio = _OUR_AUDIO.fullmatch(file)
            if is_audio and not (workspace.shared_cache and (workspace.store.folder / name).exists()):
                (own_store / subfolder.name).mkdir(parents=True, exist_ok=True)
                (audio / name).replace(own_store / name)
            elif is_audio or _OUR_PARTIAL.fullmatch(file):
                (audio / name).unlink()
        if not any(subfolder.iterdir()):
            subfolder.rmdir()
    for partial in own_cache.rglob(f"*{PARTIAL_SUFFIX}"):
        partial.unlink(missing_ok=True)
