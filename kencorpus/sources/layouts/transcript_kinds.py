"""Finds the transcript files of a folder that no table lists, and sorts them into kinds.

Pairs each recording with the files that bear its name, such as `u1.txt` or `txt/u1.txt` for `u1.wav`.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from kencorpus.audio import is_audio_name
from kencorpus.base.files import read_text
from kencorpus.errors import InputError
from kencorpus.ledgers.split_names import split_of_path
from kencorpus.sources.layouts.plain_text import (
    is_nchlt,
    json_utterances,
    listed_utterances,
    nchlt_utterances,
    shape_of,
    table_utterances,
    text_utterances,
)
from kencorpus.sources.layouts.timed_text import (
    elan_utterances,
    srt_utterances,
    stm_utterances,
    textgrid_utterances,
    vtt_utterances,
)
from kencorpus.sources.layouts.transcript_files import TranscriptFile, read_transcript
from kencorpus.sources.listing import Parser, Utterance
from kencorpus.sources.paths import Recordings
from kencorpus.sources.tables.tabular import read_lines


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


_TIMED: dict[str, tuple[str, Parser]] = {
    ".stm": ("STM segments", stm_utterances),
    ".textgrid": ("TextGrid intervals", textgrid_utterances),
    ".eaf": ("ELAN annotations", elan_utterances),
    ".srt": ("SRT subtitles", srt_utterances),
    ".vtt": ("WebVTT subtitles", vtt_utterances),
}
BESIDE = "text beside each recording"

_NEVER_TRANSCRIPTS = re.compile(
    r"(readme|licen[cs]e|copying|changelog|citation)\b.*|(utt|spk|reco)2\w+|segments"
    r"|.*\.(scp|ctm|rttm|md|md5|py|sh|log|psv|jsonl|ndjson|parquet|xlsx?|ods|docx?|pdf|zip|tar|gz)",
    re.IGNORECASE,
)
_BESIDE_PARSERS: dict[str, Parser] = {".json": json_utterances, ".csv": table_utterances, ".tsv": table_utterances}
_OPENING_BYTES = 1024
_FILES_SAMPLED = 10
_MOST_FAILURES = 200


@dataclass(eq=False)
class Kind:
    """Files that are read alike. `name` is what `--column text=` calls them."""

    name: str
    format: str
    parse: Parser
    files: list[Companion]
    recordings: Recordings = field(repr=False)

    @property
    def is_list(self) -> bool:
        return self.format != BESIDE and not is_timed(self.name)

    @cached_property
    def transcripts(self) -> list[TranscriptFile]:
        return list(map(self._read, self.files))

    def _read(self, file: Companion) -> TranscriptFile:
        try:
            return read_transcript(*file, self.parse, self.recordings)
        except InputError as error:
            if self.format != BESIDE:
                raise
            # A file about one clip costs one row.
            cause = str(error).replace(str(self.recordings.root / file.name), "the file")
            return TranscriptFile(file.name, [Utterance(1).malformed(cause)], [file.audio])

    @cached_property
    def audio(self) -> set[str]:
        if self.format == BESIDE:
            return {file.audio for file in self.files if file.audio}
        return {path for transcript in self.transcripts for path in transcript.audio if path}

    @cached_property
    def sample(self) -> str | None:
        """Some of its words, or None if the files that were tried hold only numbers, markup or other data."""
        for file in self.files[:: len(self.files) // _FILES_SAMPLED + 1]:
            if self.format == BESIDE and not _is_text(self.recordings.root / file.name):
                continue
            for utterance in self._read(file).utterances:
                if utterance.has_words:
                    return utterance.text
        return None


def transcript_kinds(files: Sequence[str], recordings: Recordings) -> list[Kind]:
    files = [name for name in files if not _NEVER_TRANSCRIPTS.fullmatch(PurePosixPath(name).name)]
    by_ending = companions_by_kind(files, recordings)
    paired = {each.name for companions in by_ending.values() for each in companions}
    others = [name for name in files if name not in paired and not is_audio_name(name)]
    lists = _id_lists([name for name in others if _suffix(name) not in (*_TIMED, *_BESIDE_PARSERS)], recordings)
    listed = {file.name for kind in lists for file in kind.files}
    _add_orphans(by_ending, [name for name in others if name not in listed])
    return [*(_companions(ending, each, recordings) for ending, each in by_ending.items()), *lists]


def is_timed(name: str) -> bool:
    return _suffix(name) in _TIMED


def _suffix(name: str) -> str:
    return "." + name.rpartition(".")[2].lower()


def _is_text(path: Path) -> bool:
    with suppress(InputError):
        return read_text(path, _OPENING_BYTES).count("\0") < 2
    return False


def _companions(ending: str, files: list[Companion], recordings: Recordings) -> Kind:
    beside = BESIDE, _BESIDE_PARSERS.get(_suffix(ending), text_utterances)
    return Kind(ending, *_TIMED.get(_suffix(ending), beside), sorted(files, key=lambda each: each.name), recordings)


def _add_orphans(by_ending: dict[str, list[Companion]], names: list[str]) -> None:
    """A transcript whose audio is absent is still a row, and a timed file may name its audio itself."""
    endings = sorted(by_ending, key=len, reverse=True)
    folders = {ending: {each.name.rpartition("/")[0] for each in by_ending[ending]} for ending in endings}
    for name in names:
        folder, _, base = name.lower().rpartition("/")
        alike = [ending for ending in endings if base.endswith(ending.rpartition("/")[2])]
        if is_timed(name):
            by_ending.setdefault(next(iter(alike), _suffix(name)), []).append(Companion(name, None))
        elif re.search(r"\d", base.partition(".")[0]):
            for ending in [each for each in alike if name[: len(folder)] in folders[each]][:1]:
                by_ending[ending].append(Companion(name, None))


def _id_lists(names: list[str], recordings: Recordings) -> list[Kind]:
    """Lists whose names differ only by a number or a split are one kind, unless they tell of the same clips."""
    groups = defaultdict(list)
    for kind in _each_list(names, recordings):
        groups[_pattern(kind.name)].append(kind)
    kinds = []
    for pattern, lists in groups.items():
        claims = Counter((split_of_path(each.name.split("/")), path) for each in lists for path in each.audio)
        if len(lists) == 1 or sum(count > 1 for count in claims.values()) > len(claims) / 2:
            kinds += lists
            continue
        joined = Kind(pattern, lists[0].format, lists[0].parse, [each.files[0] for each in lists], recordings)
        joined.transcripts = [each.transcripts[0] for each in lists]
        kinds.append(joined)
    return kinds


def _each_list(names: list[str], recordings: Recordings) -> Iterator[Kind]:
    failures = Counter[str]()
    for name in names:
        # Features and pictures can be as many as the clips.
        if failures[_suffix(name)] >= _MOST_FAILURES and _suffix(name) != ".txt":
            continue
        path = recordings.root / name
        lines = read_lines(path)[0] if _is_text(path) else []
        if _suffix(name) == ".xml" and is_nchlt(lines):
            yield Kind(name, "NCHLT transcriptions", nchlt_utterances, [Companion(name, None)], recordings)
        elif shape := shape_of(lines, recordings):
            yield Kind(name, shape, partial(listed_utterances, shape, recordings), [Companion(name, None)], recordings)
        else:
            failures[_suffix(name)] += 1


def _pattern(name: str) -> str:
    """
    >>> [_pattern(name) for name in ("19/198/19-198.trans.txt", "test.sw", "amina/text")]
    ['*.trans.txt', '*.sw', 'text']
    """
    stem, dot, ending = re.sub(r"\.(trn|tst)\.xml$", ".*.xml", PurePosixPath(name).name).partition(".")
    words = ["*" if split_of_path([f"{word}.x"]) else word for word in re.split(r"([\W_])", re.sub(r".*\d", "*", stem))]
    return "".join(words) + dot + ending
