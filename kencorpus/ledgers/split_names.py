"""Recognises the names of splits in a source's columns, folders and file names."""

import re
import unicodedata
from collections.abc import Sequence

from kencorpus.languages import language_in
from kencorpus.ledgers.schema import TEST, TRAIN, VALIDATION

_STANDARD = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "dev", "val", "valid", "development"), VALIDATION),
    **dict.fromkeys(("test", "testing", "tst", "dev_test", "devtest"), TEST),
}
_HELD_OUT = re.compile(r"eval\d*|evaluation|holdout|heldout")
# Words that may stand beside a split's name, as in `test_set` or `dev-other`.
_QUALIFIER = re.compile(
    r"sets?|data|dataset|list|split|clean|other|wavs?|audios?|clips|files|cv|valid|h|public|private"
)
MAY_NAME_A_SPLIT = re.compile(r"(?i)train|te?st|dev|val|out")
_HUB_SHARD = re.compile(r"(?P<split>.+)-\d{5}-of-\d{5}(-\w+)?")
_RESERVED_ON_WINDOWS = re.compile(r"con|prn|aux|nul|(com|lpt)\d")


def split_name(spelling: str) -> str:
    """Our name for a split. It becomes a file's name, so it holds only letters, digits, `_` and `-`.

    >>> [split_name(name) for name in ("Dev", "dev-test", "True Test", "../x", "train-clean-100", "Test set")]
    ['validation', 'test', 'true_test', 'x', 'train', 'test']
    """
    safe = re.sub(r"[^\w-]+", "_", unicodedata.normalize("NFKC", spelling).strip().lower()).strip("_")[:60] or "unnamed"
    # `trn` is accepted only here, because in a folder's or file's name it may mean transcripts.
    if safe == "trn" or standard_split(split_of_name(safe) or "") == TRAIN:
        return TRAIN
    return standard_split(_without_set_suffix(safe)) or (f"{safe}_" if _RESERVED_ON_WINDOWS.fullmatch(safe) else safe)


def standard_split(spelling: str) -> str | None:
    return _STANDARD.get(re.sub(r"[\s-]+", "_", spelling.strip().lower()))


def split_in(name: str) -> str | None:
    """The word of a name that is a split, if there is exactly one.

    >>> [split_in(name) for name in ("sw_dev_003", "cv-valid-test", "TestSet", "held-out", "latest", "train_test")]
    ['dev', 'test', 'test', 'heldout', None, None]
    """
    if not MAY_NAME_A_SPLIT.search(name):
        return None
    words = [re.sub(r"[-_ ]out$", "out", word) for word in _words(name)]
    named = {standard_split(word) or word: word for word in words if standard_split(word) or _HELD_OUT.fullmatch(word)}
    # Next to another split's name, as in `cv-valid-test`, `valid` means validated.
    certain = [word for word in named.values() if word != "valid" or len(named) == 1]
    return certain[0] if len(certain) == 1 else None


def split_of_name(name: str) -> str | None:
    """The split, if the name has no other words except qualifiers such as `set` or `clean`.

    >>> [split_of_name(name) for name in ("dev-other", "test_set1", "wav_train", "dev_patel", "clips")]
    ['dev', 'test', 'train', None, None]
    """
    split = split_in(name)
    is_plain = split and all(split_in(word) or _QUALIFIER.fullmatch(word) for word in _words(name))
    return split if is_plain else None


def split_of_folders(folders: Sequence[str]) -> str | None:
    """The innermost folder that is named for a split."""
    return next(filter(None, map(split_of_name, reversed(folders))), None)


def split_of_path(parts: Sequence[str]) -> str | None:
    """The split that a file's name or folders imply, as it is spelled there.

    >>> [split_of_path(path.split("/")) for path in ("dev_test_003.parquet", "dev/x.csv", "latest.csv")]
    ['dev_test', 'dev', None]
    """
    stem = parts[-1].rpartition(".")[0]
    return split_in(stem) or split_of_folders(parts[:-1]) or _split_of_hub_shard(stem)


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).lower()
    return list(
        map(_without_set_suffix, re.findall(r"dev[-_ ]test(?![a-z])|(?:hold|held)[-_ ]out|eval\d+|[a-z]+", spaced))
    )


def _without_set_suffix(word: str) -> str:
    return re.sub(r"(?<=[a-z])[-_ ]?(set|data|list|split)$", "", word)


def _split_of_hub_shard(stem: str) -> str | None:
    shard = _HUB_SHARD.fullmatch(stem)
    is_split = shard and shard["split"] not in ("data", "part", "shard") and not language_in(shard["split"], True)
    return shard["split"] if shard and is_split else None
