"""Pairs each recording with the files that bear its name, such as `u1.txt` or `txt/u1.txt` for `u1.wav`."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from kencorpus.audio import is_audio_name
from kencorpus.sources.recordings import Recordings


class Companion(NamedTuple):
    name: str
    audio: str | None  # an absolute path


def companions_by_kind(files: Iterable[str], recordings: Recordings) -> dict[str, list[Companion]]:
    """A kind is what follows the recording's name, such as `.mb`, or `fr/.txt` where only folders tell kinds apart."""
    ids: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in files:
        if not is_audio_name(name) and (parts := _id_and_ending(name, recordings)):
            ids[name.rpartition("/")[0], parts[1]][name] = parts[0]
    by_ending: dict[str, list[Companion]] = defaultdict(list)
    for (folder, ending), names in ids.items():
        found = recordings.find(list(names.values()), f"{folder}/".lstrip("/"))
        by_ending[ending] += map(Companion, names, found)
    kinds = defaultdict(list)
    for ending, companions in sorted(by_ending.items()):
        if _share_with_rivals(companions) <= 0.5:
            companions = _without_strays(companions, recordings)
        folders = _telling_folders(companions, recordings) if _share_with_rivals(companions) else {}
        for companion in companions:
            kinds[folders.get(companion.name, "") + ending].append(companion)
    return dict(kinds)


def _share_with_rivals(companions: list[Companion]) -> float:
    claims = Counter(each.audio for each in companions if each.audio)
    return sum(count > 1 for count in claims.values()) / max(len(claims), 1)


def _id_and_ending(name: str, recordings: Recordings) -> tuple[str, str] | None:
    base = name.rpartition("/")[2]
    stem = base
    while stem := stem.rpartition(".")[0]:
        if stem in recordings:
            return stem, base[len(stem) :].lower()
    return None


def _is_beside(companion: Companion, recordings: Recordings) -> bool:
    return os.path.dirname(companion.audio or "") == os.path.dirname(recordings.path(companion.name))  # noqa: PTH120


def _without_strays(companions: list[Companion], recordings: Recordings) -> list[Companion]:
    """Where texts lie beside their clips, one that does not has lost its clip, and must not take a namesake."""
    beside = [_is_beside(each, recordings) for each in companions]
    if sum(beside) < len(beside) / 2:
        return companions
    return [
        each if is_beside else each._replace(audio=None) for each, is_beside in zip(companions, beside, strict=True)
    ]


def _telling_folders(companions: list[Companion], recordings: Recordings) -> dict[str, str]:
    """For each file, the first of its folders that neither its audio nor all the other files are in."""
    paths = {each.name: each.name.split("/")[:-1] for each in companions}
    common = set.intersection(*map(set, paths.values()))
    telling = {}
    for name, audio in companions:
        shared = common.union(Path(os.path.relpath(audio or recordings.root, recordings.root)).parts)
        telling[name] = next((f"{folder}/" for folder in paths[name] if folder not in shared), "")
    return telling
