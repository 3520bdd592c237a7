"""Finds the transcript files in a folder, sorts them into kinds, and reads each with the audio that it describes."""

import locale
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from kencorpus.audio import is_audio_name
from kencorpus.base.files import read_text
from kencorpus.errors import InputError
from kencorpus.languages import is_code, language_in, name_for_code
from kencorpus.ledgers.split_names import split_of_path
from kencorpus.sources.layouts import plain_text, subtitles, timed_text
from kencorpus.sources.layouts.label_studio import LABEL_STUDIO, label_studio_utterances
from kencorpus.sources.listing import Parser, TextFile, Utterance
from kencorpus.sources.paths import Recordings
from kencorpus.sources.tables.tabular import read_lines
from kencorpus.sources.tables.workbooks import WORKBOOK_SUFFIXES

_TIMED: dict[str, tuple[str, Parser]] = {
    ".stm": ("STM segments", timed_text.stm_utterances),
    ".textgrid": ("TextGrid intervals", timed_text.textgrid_utterances),
    ".eaf": ("ELAN annotations", timed_text.elan_utterances),
    ".srt": ("SRT subtitles", subtitles.srt_utterances),
    ".vtt": ("WebVTT subtitles", subtitles.vtt_utterances),
}
BESIDE = "text beside each recording"

_NEVER_TRANSCRIPTS = re.compile(
    r"(readme|licen[cs]e|copying|changelog|citation)\b.*|(utt|spk|reco)2\w+|segments"
    r"|.*\.(scp|ctm|rttm|md|md5|py|sh|log|psv|jsonl|ndjson|parquet|docx?|pdf|zip|tar|gz)",
    re.IGNORECASE,
)
_BESIDE_PARSERS: dict[str, Parser] = {
    ".json": plain_text.json_utterances,
    **dict.fromkeys((".csv", ".tsv", *WORKBOOK_SUFFIXES), plain_text.table_utterances),
}
# Other endings, such as `.gt.txt` and `.cc.srt`, name no language.
_TWO_LETTER_CODES = {name[:2] for name in locale.locale_alias if name[2:3] == "_"}
_OPENING_BYTES = 1024
_FILES_SAMPLED = 10
_MOST_FAILURES = 200


class TranscriptFile(NamedTuple):
    name: str
    utterances: list[Utterance]
    audio: list[str | None]  # an absolute path for each utterance
    encoding: str = "utf-8"
    is_named_for_audio: bool = False


class _PairedFile(NamedTuple):
    name: str
    audio: str | None  # an absolute path


@dataclass(eq=False)
class TranscriptKind:
    """Files that are read in the same way. `name` is what `--column text=` calls them."""

    name: str
    format: str
    parse: Parser
    files: list[_PairedFile]
    recordings: Recordings = field(repr=False)
    columns: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_list(self) -> bool:
        return self.format != BESIDE and not is_timed(self.name)

    @property
    def has_tiers(self) -> bool:
        return self.format == LABEL_STUDIO or _suffix(self.name) in (".textgrid", ".eaf")

    @cached_property
    def language(self) -> str | None:
        """The language in an ending such as `.en.srt` or `.swahili.txt`."""
        for tag in () if self.is_list else self.name.rpartition("/")[2].split(".")[1:-1]:
            code = re.split("[-_]", tag)[0]
            is_language = is_code(code) and (name_for_code(code) != code or code in _TWO_LETTER_CODES)
            if language := language_in(code, may_be_code=True) or (is_language and name_for_code(code)):
                return language
        return None

    @cached_property
    def transcripts(self) -> list[TranscriptFile]:
        return list(map(self._read, self.files))

    def _read(self, file: _PairedFile) -> TranscriptFile:
        path = self.recordings.root / file.name
        try:
            lines, encoding = read_lines(path)
            utterances = list(self.parse(TextFile(path, lines, file.audio, self.recordings, self.columns)))
            # An empty file is a recording with no transcript.
            utterances = utterances or [Utterance(None)]
            if self.language:
                utterances = [each._replace(language=each.language or self.language) for each in utterances]
            transcript = with_audio(file.name, utterances, file.audio, self.recordings)
            return transcript._replace(encoding=encoding, is_named_for_audio=bool(file.audio))
        except InputError as error:
            if self.format != BESIDE:
                raise
            # An unreadable file about one clip spoils only that row.
            cause = str(error).replace(str(path), "the file")
            return TranscriptFile(file.name, [Utterance(1).malformed(cause)], [file.audio])

    @cached_property
    def audio(self) -> set[str]:
        if self.format == BESIDE:
            return {file.audio for file in self.files if file.audio}
        return {path for transcript in self.transcripts for path in transcript.audio if path}

    @cached_property
    def first(self) -> Utterance:
        """An utterance with words. If the files that were tried have none, one that says why."""
        faulty = Utterance(None)
        for file in self.files[:: len(self.files) // _FILES_SAMPLED + 1]:
            is_workbook = _suffix(file.name) in WORKBOOK_SUFFIXES
            if self.format == BESIDE and not (is_workbook or _is_text(self.recordings.root / file.name)):
                continue
            for utterance in self._read(file).utterances:
                if utterance.has_words:
                    return utterance
                if utterance.note and not faulty.note:
                    faulty = utterance._replace(note=f"In {file.name}, {utterance.note.rstrip('.')}.")
        return faulty

    @property
    def sample(self) -> str | None:
        """Some of its words, or None if the files that were tried hold only numbers, markup or other data."""
        return self.first.text if self.first.has_words else None


def label_studio_kinds(exports: Sequence[str], recordings: Recordings) -> list[TranscriptKind]:
    parse = label_studio_utterances
    return [TranscriptKind(name, LABEL_STUDIO, parse, [_PairedFile(name, None)], recordings) for name in exports]


def transcript_kinds(files: Sequence[str], recordings: Recordings) -> list[TranscriptKind]:
    files = [name for name in files if not _NEVER_TRANSCRIPTS.fullmatch(PurePosixPath(name).name)]
    by_ending = _paired_by_kind(files, recordings)
    paired = {each.name for group in by_ending.values() for each in group}
    others = [name for name in files if name not in paired and not is_audio_name(name)]
    lists = _id_lists([name for name in others if _suffix(name) not in (*_TIMED, *_BESIDE_PARSERS)], recordings)
    listed = {file.name for kind in lists for file in kind.files}
    _add_unpaired(by_ending, [name for name in others if name not in listed])
    return [*(_paired_kind(ending, each, recordings) for ending, each in by_ending.items()), *lists]


def with_audio(name: str, utterances: list[Utterance], beside: str | None, recordings: Recordings) -> TranscriptFile:
    """Find each utterance's audio. `beside` is the recording that has the file's name, if there is one."""
    named = list(dict.fromkeys(each.recording for each in utterances if each.recording))
    found = dict(zip(named, recordings.find(named, name), strict=True)) if named else {}
    # A file about one recording may refer to it by an older name.
    otherwise = beside if len(named) < 2 else None
    return TranscriptFile(name, utterances, [found.get(each.recording or "") or otherwise for each in utterances])


def is_timed(name: str) -> bool:
    return _suffix(name) in _TIMED


def _suffix(name: str) -> str:
    return "." + name.rpartition(".")[2].lower()


def _is_text(path: Path) -> bool:
    with suppress(InputError):
        return read_text(path, _OPENING_BYTES).count("\0") < 2
    return False


def _paired_by_kind(files: Iterable[str], recordings: Recordings) -> dict[str, list[_PairedFile]]:
    """Pair files with the recordings that they are named for, such as `u1.txt` or `txt/u1.txt` with `u1.wav`.

    A kind is what follows the recording's name, such as `.mb`, or `fr/.txt` if only the folders differ.
    """
    ids: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in files:
        if not is_audio_name(name) and (parts := _id_and_ending(name, recordings)):
            ids[name.rpartition("/")[0], parts[1]][name] = parts[0]
    by_ending: dict[str, list[_PairedFile]] = defaultdict(list)
    for (folder, ending), names in ids.items():
        found = recordings.find(list(names.values()), f"{folder}/".lstrip("/"))
        by_ending[ending] += map(_PairedFile, names, found)
    kinds = defaultdict(list)
    for ending, paired in sorted(by_ending.items()):
        if _share_paired_twice(paired) <= 0.5:
            paired = _unpair_distant(paired, recordings)
        folders = _distinguishing_folders(paired, recordings) if _share_paired_twice(paired) else {}
        for file in paired:
            kinds[folders.get(file.name, "") + ending].append(file)
    return dict(kinds)


def _id_and_ending(name: str, recordings: Recordings) -> tuple[str, str] | None:
    base = name.rpartition("/")[2]
    stem = base
    while stem := stem.rpartition(".")[0]:
        if stem in recordings:
            return stem, base[len(stem) :].lower()
    return None


def _share_paired_twice(paired: list[_PairedFile]) -> float:
    claims = Counter(each.audio for each in paired if each.audio)
    return sum(count > 1 for count in claims.values()) / max(len(claims), 1)


def _unpair_distant(paired: list[_PairedFile], recordings: Recordings) -> list[_PairedFile]:
    """If most texts are beside their clips, the others must not be paired with a clip of the same name elsewhere."""
    beside = [_is_beside(each, recordings) for each in paired]
    if sum(beside) < len(beside) / 2:
        return paired
    return [each if is_beside else each._replace(audio=None) for each, is_beside in zip(paired, beside, strict=True)]


def _is_beside(file: _PairedFile, recordings: Recordings) -> bool:
    return os.path.dirname(file.audio or "") == os.path.dirname(recordings.path(file.name))  # noqa: PTH120


def _distinguishing_folders(paired: list[_PairedFile], recordings: Recordings) -> dict[str, str]:
    """For each file, the first of its folders that it shares neither with its audio nor with all other files."""
    paths = {each.name: each.name.split("/")[:-1] for each in paired}
    common = set.intersection(*map(set, paths.values()))
    folders = {}
    for name, audio in paired:
        shared = common.union(Path(os.path.relpath(audio or recordings.root, recordings.root)).parts)
        folders[name] = next((f"{folder}/" for folder in paths[name] if folder not in shared), "")
    return folders


def _id_lists(names: list[str], recordings: Recordings) -> list[TranscriptKind]:
    """Lists whose names differ only by a number or a split are one kind, unless they list the same clips."""
    groups = defaultdict(list)
    for kind in _each_list(names, recordings):
        groups[_name_pattern(kind.name)].append(kind)
    kinds = []
    for pattern, lists in groups.items():
        claims = Counter((split_of_path(each.name.split("/")), path) for each in lists for path in each.audio)
        if len(lists) == 1 or sum(count > 1 for count in claims.values()) > len(claims) / 2:
            kinds += lists
            continue
        joined = TranscriptKind(pattern, lists[0].format, lists[0].parse, [each.files[0] for each in lists], recordings)
        joined.transcripts = [each.transcripts[0] for each in lists]
        kinds.append(joined)
    return kinds


def _each_list(names: list[str], recordings: Recordings) -> Iterator[TranscriptKind]:
    failures = Counter[str]()
    for name in names:
        # Stop trying a suffix that keeps failing, since there may be a feature file or picture for every clip.
        if failures[_suffix(name)] >= _MOST_FAILURES and _suffix(name) != ".txt":
            continue
        path = recordings.root / name
        lines = read_lines(path)[0] if _is_text(path) else []
        files = [_PairedFile(name, None)]
        if _suffix(name) == ".xml" and plain_text.is_nchlt(lines):
            yield TranscriptKind(name, "NCHLT transcriptions", plain_text.nchlt_utterances, files, recordings)
        elif line_format := plain_text.line_format_of(lines, recordings):
            parse = partial(plain_text.listed_utterances, line_format)
            yield TranscriptKind(name, line_format, parse, files, recordings)
        else:
            failures[_suffix(name)] += 1


def _name_pattern(name: str) -> str:
    """A list's name, with `*` in place of its numbers and its split.

    >>> [_name_pattern(name) for name in ("19/198/19-198.trans.txt", "test.sw", "amina/text")]
    ['*.trans.txt', '*.sw', 'text']
    """
    stem, dot, ending = re.sub(r"\.(trn|tst)\.xml$", ".*.xml", PurePosixPath(name).name).partition(".")
    words = ["*" if split_of_path([f"{word}.x"]) else word for word in re.split(r"([\W_])", re.sub(r".*\d", "*", stem))]
    return "".join(words) + dot + ending


def _add_unpaired(by_ending: dict[str, list[_PairedFile]], names: list[str]) -> None:
    """Add the files that have no audio of their name. They are still rows, and a timed file may name its own audio."""
    endings = sorted(by_ending, key=len, reverse=True)
    folders = {ending: {each.name.rpartition("/")[0] for each in by_ending[ending]} for ending in endings}
    for name in names:
        folder, _, base = name.lower().rpartition("/")
        alike = [ending for ending in endings if base.endswith(ending.rpartition("/")[2])]
        if is_timed(name):
            by_ending.setdefault(next(iter(alike), _suffix(name)), []).append(_PairedFile(name, None))
        elif re.search(r"\d", base.partition(".")[0]):
            for ending in [each for each in alike if name[: len(folder)] in folders[each]][:1]:
                by_ending[ending].append(_PairedFile(name, None))


def _paired_kind(ending: str, files: list[_PairedFile], recordings: Recordings) -> TranscriptKind:
    beside = BESIDE, _BESIDE_PARSERS.get(_suffix(ending), plain_text.text_utterances)
    format, parse = _TIMED.get(_suffix(ending), beside)
    return TranscriptKind(ending, format, parse, sorted(files, key=lambda each: each.name), recordings)
