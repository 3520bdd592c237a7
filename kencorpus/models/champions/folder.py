"""Champion folders: written once, checksummed, and checked by `kencorpus verify`."""

import re
import shutil
import stat
import tempfile
from pathlib import Path

from kencorpus.digests import sha256_of
from kencorpus.errors import InputError, counted, name_some
from kencorpus.files import FOLDER_MARKER, PARTIAL_SUFFIX, PathLike, read_text, user_path, write_atomically, write_json
from kencorpus.models.champions.model_card import model_card
from kencorpus.models.location import CHAMPIONS, champions_in, checksum_list, file_names, model_sha256, newest_champion
from kencorpus.models.records import CHAMPION_FILE, HYPOTHESES_FILE, REPORT_FILE, SCORED_FILE, Record, read_record
from kencorpus.reports import Finding, Report

CHECKSUMS_FILE, CARD_FILE = "SHA256SUMS", "README.md"

_CHECKSUM_LINE = re.compile(r"^([0-9a-f]{64})  (.+?)\r?$", re.MULTILINE)
_RESTORE = "Restore the champion from a copy, or promote its evaluation again."
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")


def is_champion(path: PathLike) -> bool:
    """Whether `path` is a champion, a line of them, or the folder that `promote` keeps its lines in."""
    return bool(_champions(user_path(path)))


def verify_champion(path: PathLike) -> Report:
    """Check that no file of a champion has changed, gone or been added. For a folder of champions, check each."""
    if not (champions := _champions(user_path(path))):
        raise InputError(f"{path} is not a champion. Name a folder that `kencorpus promote` wrote.")
    faults = [fault for champion in champions for fault in _file_faults(champion)]
    passed = f"Every file of {counted(len(champions), 'champion')} matches its checksum."
    files = _finding("champion_files", faults, passed)
    if faults:
        model = Finding("champion_model", "not_checked", 0, "This check needs the files to be sound.")
    else:
        mismatches = [fault for champion in champions for fault in _model_faults(champion)]
        model = _finding("champion_model", mismatches, "The model is the one that was evaluated.")
    return Report(f"Champion {path}", (files, model))


def write_champion(folder: Path, record: Record, report: Record, model: Path, evaluation: Path) -> None:
    """Make `folder`, whole or not at all, with read-only files."""
    with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", folder.parent) as scratch:
        partial = Path(scratch) / folder.name
        partial.mkdir()
        copy = partial / record["model"]
        shutil.copytree(model, copy, copy_function=shutil.copyfile) if model.is_dir() else shutil.copyfile(model, copy)
        if model_sha256(copy) != record["model_sha256"]:
            raise InputError(f"{model} is not the model that was evaluated: its SHA-256 differs. Evaluate it again.")
        for name in (HYPOTHESES_FILE, SCORED_FILE):
            shutil.copyfile(evaluation / name, partial / name)
        write_json(partial / REPORT_FILE, report | {"model_path": record["model"]})
        write_json(partial / CHAMPION_FILE, record)
        write_atomically(partial / CARD_FILE, model_card(record, report))
        write_atomically(partial / CHECKSUMS_FILE, checksum_list(partial))
        for name in file_names(partial):
            (partial / name).chmod(stat.S_IRUSR | stat.S_IRGRP | stat.S_IROTH)
        partial.rename(folder)


def _champions(path: Path) -> list[Path]:
    if newest_champion(path) == path:
        return [path]
    lines = sorted(path.iterdir()) if (path / FOLDER_MARKER / CHAMPIONS).exists() else [path]
    return [champion for line in lines for champion in champions_in(line)]


def _file_faults(champion: Path) -> list[str]:
    if not (champion / CHECKSUMS_FILE).is_file():
        return [f"{champion / CHECKSUMS_FILE} is missing"]
    listed = {name: digest for digest, name in _CHECKSUM_LINE.findall(read_text(champion / CHECKSUMS_FILE))}
    present = {name for name in file_names(champion) if name != CHECKSUMS_FILE and not name.endswith(_LITTER)}
    wanted = listed.keys() | {CHAMPION_FILE, REPORT_FILE, CARD_FILE, HYPOTHESES_FILE, SCORED_FILE}
    faults = {
        "is missing": wanted - present,
        "has no checksum": present - listed.keys(),
        "has changed": {name for name in present & listed.keys() if sha256_of(champion / name) != listed[name]},
    }
    return [f"{champion / name} {fault}" for fault, names in faults.items() for name in sorted(names)]


def _model_faults(champion: Path) -> list[str]:
    record = read_record(champion / CHAMPION_FILE, "champion")
    report = read_record(champion / REPORT_FILE, "evaluation")
    model = champion / Path(record["model"]).name
    is_same = model.exists() and model_sha256(model) == record["model_sha256"] == report["model_sha256"]
    return [] if is_same else [f"{model} is not the model that was evaluated"]


def _finding(code: str, faults: list[str], passed: str) -> Finding:
    if faults:
        return Finding(code, "failed", len(faults), f"{name_some(faults)}.", _RESTORE)
    return Finding(code, "passed", 0, passed)
