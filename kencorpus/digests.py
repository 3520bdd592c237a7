"""Stable digests that name policies, manifests, models and sets of rows."""

import hashlib
import json
from pathlib import Path
from typing import Any

from kencorpus.files import PathLike


def fingerprint(value: Any) -> str:
    """Sixteen hex digits of the SHA-256 of a JSON value, whatever the order of its keys.

    >>> fingerprint({"a": 1, "b": 2}) == fingerprint({"b": 2, "a": 1})
    True
    """
    canonical = json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    return hashlib.sha256(canonical.encode()).hexdigest()[:16]


def sha256_of(path: PathLike) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
