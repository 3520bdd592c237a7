"""Runs, evaluations and champions on disk: their JSON records, and how to find and identify their models."""

import hashlib
import json
import platform
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from kencorpus.base.files import FOLDER_MARKER, PathLike, check_format_version, read_bytes, sha256_of
from kencorpus.base.version import __version__
from kencorpus.errors import InputError, name_some

Record = dict[str, Any]

FORMAT_VERSION = 1
RUN_FILE = "run.json"
REPORT_FILE = "report.json"
CHAMPION_FILE = "champion.json"
HYPOTHESES_FILE = "hypotheses.jsonl"
SCORED_FILE = "scored.parquet"

CHAMPIONS = "champions"  # the kind of folder that `promote` claims

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_VERSION = re.compile(r"v(\d+)")
_WHISPER = re.compile(rb'"model_type"\s*:\s*"whisper"')
_CONFIG_FILE = "config.json"
# The files that are downloaded and hashed for a model folder. whisper-large-v3 holds its weights twice.
_MODEL_FILES = ["*.json", "*.txt", "*.safetensors", "*.kencorpus.npz"]
_SPARE_FILES = ["*.fp32*", ".*", "onnx/*"]


def new_record(kind: str, **fields: Any) -> Record:
    return {"schema": f"kencorpus/{kind}", "format_version": FORMAT_VERSION, **fields}


def read_record(path: Path, kind: str) -> Record:
    return parse_record(read_bytes(path), kind, path)


def parse_record(content: bytes, kind: str, source: Path) -> Record:
    try:
        record = json.loads(content)
    except ValueError as error:
        raise InputError(f"{source} is damaged: it is not JSON. Restore it from a copy.") from error
    if not isinstance(record, dict) or record.get("schema") != f"kencorpus/{kind}":
        raise InputError(f"{source} is not a kencorpus {kind} record.")
    if not isinstance(version := record.get("format_version"), int):
        raise InputError(f"{source} is damaged: it has no format version. Restore it from a copy.")
    check_format_version(source, version, FORMAT_VERSION)
    return record


def json_lines(rows: Iterable[Record]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False, allow_nan=False) + "\n" for row in rows)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def versions(libraries: Iterable[str]) -> dict[str, str]:
    return {"kencorpus": __version__, "python": platform.python_version()} | {name: version(name) for name in libraries}


def locate(model: PathLike) -> Path:
    """The model's own file or folder, given that, a run, a champion, a series of champions or a hub name."""
    path = Path(model).expanduser()
    if not path.exists():
        if _HUB_NAME.fullmatch(str(model)) and path.suffix != ".nemo" and not path.parent.is_dir():
            return _download(str(model))
        raise InputError(f"There is no model at {model}. Name its file or folder, a run, a champion or a hub name.")
    if (path / RUN_FILE).is_file():
        if not (result := read_record(path / RUN_FILE, "run")["result"]):
            raise InputError(f"The run {path} has not finished. Run its finetune command again to resume it.")
        return locate(path.absolute() / result["model"])
    if champion := newest_champion(path):
        return locate(champion.absolute() / read_record(champion / CHAMPION_FILE, "champion")["model"])
    archives = [] if path.is_file() or is_whisper(path) else sorted(path.glob("[!.]*.nemo"))
    if len(archives) > 1:
        raise InputError(f"{model} holds {len(archives)} .nemo files: {name_some(archives)}. Name one of them.")
    return archives[0].absolute() if archives else path.absolute()


def is_whisper(folder: Path) -> bool:
    return (folder / _CONFIG_FILE).is_file() and bool(_WHISPER.search(read_bytes(folder / _CONFIG_FILE)))


def public_name(model: PathLike) -> str:
    """A hub name, or the end of a path, so that a shared record does not show the layout of someone's disk."""
    path = Path(model).expanduser()
    if not path.exists():
        return str(model)
    whole = path.absolute()
    says_little = whole.stem == "model" or _VERSION.fullmatch(whole.name)
    return "/".join(whole.parts[-2:]) if says_little else whole.name


def newest_champion(path: Path) -> Path | None:
    """`path` if it is a champion; if it is a line of them, such as `champions/kalenjin`, the newest one."""
    return path if _is_one_champion(path) else next(reversed(champions_in(path)), None)


def champions_in(line: Path) -> list[Path]:
    """The champions of one line, oldest first."""
    folders = [path for path in line.glob("v*") if _VERSION.fullmatch(path.name) and _is_one_champion(path)]
    return sorted(folders, key=lambda folder: int(folder.name[1:]))


def model_sha256(model: Path) -> str:
    """A file's SHA-256. For a folder, that of the checksums of the files that are read, so that a clone matches."""
    if model.is_file():
        return sha256_of(model)
    from huggingface_hub.utils import filter_repo_objects  # type: ignore[attr-defined, unused-ignore]

    names = filter_repo_objects(file_names(model), allow_patterns=_MODEL_FILES, ignore_patterns=_SPARE_FILES)
    return hashlib.sha256(checksum_list(model, list(names)).encode()).hexdigest()


def checksum_list(folder: Path, names: list[str] | None = None) -> str:
    """These files, or every file under `folder`, as `sha256sum` would list it."""
    return "".join(f"{sha256_of(folder / name)}  {name}\n" for name in names or file_names(folder))


def file_names(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _is_one_champion(path: Path) -> bool:
    """A champion that has lost its record still counts, or the previous one would silently be used."""
    is_in_line = _VERSION.fullmatch(path.name) and (path.absolute().parent.parent / FOLDER_MARKER / CHAMPIONS).exists()
    return (path / CHAMPION_FILE).is_file() or bool(is_in_line and path.is_dir())


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HFValidationError

    from kencorpus.base.hub import httpx

    try:
        folder = Path(snapshot_download(name, allow_patterns=["*.nemo", _CONFIG_FILE]))
        if is_whisper(folder):
            return Path(snapshot_download(name, allow_patterns=_MODEL_FILES, ignore_patterns=_SPARE_FILES))
    except (OSError, HFValidationError, httpx.HTTPError) as error:
        cause = getattr(error, "strerror", None) or type(error).__name__  # such as a full disk
        raise InputError(
            f"{name} is not a local path, and downloading it from the Hugging Face Hub failed ({cause}). "
            "Check the name, run `hf auth login` if the model is gated, or download its file and name that."
        ) from error
    if len(archives := sorted(folder.rglob("*.nemo"))) != 1:
        raise InputError(
            f"{name} holds {len(archives)} .nemo files, and no whole Whisper model. "
            "Download the one model that you want, and name its path."
        )
    return archives[0]
