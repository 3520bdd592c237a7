"""`build.json`: what a build was made from and what it holds."""

import json
from pathlib import Path
from typing import Any

from kencorpus.base.files import PathLike, read_bytes, user_path
from kencorpus.errors import InputError

BUILD_FILE, LEDGER_FILE, CLIPS_FILE = "build.json", "ledger.parquet", "clips.parquet"
POLICY_FILE, REPORT_FILE = "policy.toml", "report.html"
SPLITS_FILE = "splits.parquet"
DECISIONS_FILE = "decisions.parquet"
RECIPE_FILE = "recipe.toml"
RECIPE_FOLDER = "recipe"
REFUSED_FOLDER = "refused"

FORMAT = "kencorpus-build"
# Covers build.json, the manifests, ledger.parquet and clips.parquet. Version 2 has a policy for each language.
FORMAT_VERSION = 2


class DamagedBuild(InputError):
    """build.json cannot be parsed."""


def is_build(folder: PathLike) -> bool:
    path = user_path(folder) / BUILD_FILE
    return path.is_file() and FORMAT.encode() in read_bytes(path)[:200]


def read_build(out: PathLike) -> dict[str, Any]:
    path = user_path(out) / BUILD_FILE
    if not is_build(out):
        raise InputError(f"{out} is not a kencorpus build: it has no {BUILD_FILE} of ours. Name the OUT of a build.")
    try:
        record: dict[str, Any] = json.loads(read_bytes(path))
        is_newer = record["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedBuild(f"{path} is damaged ({error}). Delete it and run the build again.") from error
    if is_newer:
        raise InputError(f"{out} has format version {record['format_version']}, from a newer kencorpus. Upgrade.")
    return record


def earlier_build(out: PathLike) -> dict[str, Any] | None:
    """The record that a new build would replace, if there is a readable one. A newer format is still refused."""
    try:
        return read_build(out) if is_build(out) else None
    except DamagedBuild:
        return None


def complete_build(out: PathLike) -> Path | None:
    """`out`, if it holds a build that was not refused, whose policies and splits a rebuild then keeps."""
    record = earlier_build(out)
    return user_path(out) if record and record["status"] == "complete" else None
