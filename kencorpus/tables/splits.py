"""Split names as sources spell them, in columns, folders and file names."""

import re
import unicodedata
from collections.abc import Sequence

from kencorpus.languages import known_language
from kencorpus.schema import TEST, TRAIN, VALIDATION

_STANDARD = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "dev", "val", "valid", "development"), VALIDATION),
    **dict.fromkeys(("test", "testing", "dev_test", "devtest"), TEST),
}
_HELD_OUT = re.compile(r"eval\d*|evaluation|holdout|heldout")
_HUB_SHARD = re.compile(r"(?P<split>.+)-\d{5}-of-\d{5}(-\w+)?")
_RESERVED_ON_WINDOWS = re.compile(r"con|prn|aux|nul|(com|lpt)\d")


def standard_split(spelling: str) -> str | None:
    return _STANDARD.get(re.sub(r"[\s-]+", "_", spelling.strip().lower()))


def split_name(spelling: str) -> str:
    """Our name for a split. It becomes a file's name, so it holds only letters, digits, `_` and `-`.

    >>> [split_name(name) for name in ("Dev", "dev-test", "True Test", "../x")]
    ['validation', 'test', 'true_test', 'x']
    """
    safe = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFKC", spelling).strip().lower()).strip("_")[:60] or "unnamed"
    return standard_split(safe) or (f"{safe}_" if _RESERVED_ON_WINDOWS.fullmatch(safe) else safe)


def _split_word(word: str) -> str | None:
    """The word as a split's name, if it is one: `Dev`, `testset` and `eval` are."""
    bare = re.sub(r"(?<=[a-z])[-_ ]?(set|data|list|split)$", "", word.lower())
    return bare if standard_split(bare) or _HELD_OUT.fullmatch(bare) else None


def split_of_folders(folders: Sequence[str]) -> str | None:
    """The innermost folder whose whole name is a split."""
    return next(filter(None, map(_split_word, reversed(folders))), None)


def split_of_path(parts: Sequence[str]) -> str | None:
    """The split that a file's name or folders imply, as spelt there.

    >>> paths = ("dev_test_scripted_003.parquet", "dev/x.csv", "cv-valid-test.csv", "latest.csv", "train_test.csv")
    >>> [split_of_path(path.split("/")) for path in paths]
    ['dev_test', 'dev', 'test', None, None]
    """
    stem = parts[-1].rpartition(".")[0]
    words: list[str] = re.findall(r"dev[-_ ]test(?![a-z])|eval\d+|[a-z]+", stem.lower())
    named = {split_name(word): word for word in filter(None, map(_split_word, words))}
    # Beside another split's name, `valid` means checked.
    certain = [word for word in named.values() if word != "valid" or len(named) == 1]
    return certain[0] if len(certain) == 1 else split_of_folders(parts[:-1]) or _split_of_hub_shard(stem)


def _split_of_hub_shard(stem: str) -> str | None:
    shard = _HUB_SHARD.fullmatch(stem)
    is_split = shard and shard["split"] not in ("data", "part", "shard") and not known_language(shard["split"])
    return shard["split"] if shard and is_split else None
