"""Finds the transcript files of a folder that no table lists, and sorts them into kinds."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path, PurePosixPath

from kencorpus.audio import is_audio_name
from kencorpus.errors import InputError
from kencorpus.files import read_text
from kencorpus.sources.clip_texts import json_utterances, table_utterances, text_utterances
from kencorpus.sources.companions import Companion, companions_by_kind
from kencorpus.sources.elan import elan_utterances
from kencorpus.sources.id_lists import listed_utterances, shape_of
from kencorpus.sources.nchlt import is_nchlt, nchlt_utterances
from kencorpus.sources.recordings import Recordings
from kencorpus.sources.stm import stm_utterances
from kencorpus.sources.subtitles import srt_utterances, vtt_utterances
from kencorpus.sources.textgrid import textgrid_utterances
from kencorpus.sources.transcript_files import TranscriptFile, read_transcript
from kencorpus.sources.utterances import Parser, Utterance
from kencorpus.tables.splits import split_of_path
from kencorpus.tables.tabular import read_lines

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
