"""Chooses among the kinds of transcript file in a folder, and among their tiers. What is not clear is refused."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

import polars as pl

from kencorpus.errors import InputError, name_some, shell_quote
from kencorpus.languages import name_for_code
from kencorpus.ledgers.split_names import split_of_path
from kencorpus.sources.inference.columns import may_be_names
from kencorpus.sources.inference.structure import HOW_TO_ADD_TEXT
from kencorpus.sources.layouts.label_studio import LABEL_STUDIO
from kencorpus.sources.layouts.plain_text import ID_FIRST
from kencorpus.sources.layouts.transcript_files import BESIDE, TranscriptFile, TranscriptKind
from kencorpus.sources.listing import ReadOptions, Utterance

SPEAKERS_FOLDER = "folder"
_EVERY_TIER = "*"
_PLAIN = (".txt", ".lab")

# ELAN's convention is `tx@Amina`, and the Montreal Forced Aligner's is `Amina - words`.
_TIER_WITH_SPEAKER = (
    re.compile(r"(?P<kind>.+)@(?P<speaker>.+)"),
    re.compile(r"(?P<speaker>.+) - (?P<kind>words|phones)"),
)
_SAMPLE_LENGTH = 30

# Formats that are not read, and how to get one that is.
_UNREAD = {
    ".cha": "CHAT, which is not supported. Convert each file to .eaf with CLAN's chat2elan, or import it into ELAN",
    ".trs": "Transcriber's format, which is not supported. Export each file as .stm, or import it into ELAN",
    ".exb": "EXMARaLDA's format, which is not supported. Export each file as .eaf or .TextGrid",
    **dict.fromkeys(
        (".ass", ".ssa", ".sbv", ".lrc", ".smi", ".ttml", ".dfxp"),
        "a format that is not supported. Save each file as .srt",
    ),
}
_NAMED_AS_TEXT = re.compile(r"text|trans|prompt|word|sentence|\.(?:lab|wrd)$", re.IGNORECASE)


def choose_transcripts(
    kinds: list[TranscriptKind], options: ReadOptions
) -> tuple[list[TranscriptKind], list[TranscriptFile], list[str]]:
    """The kinds to read, their files with only the chosen tiers, and the names of those tiers."""
    picked, tier = _pick_kinds(kinds, options)
    _refuse_other_columns(picked, options)
    _refuse_unread_formats(kinds, picked)
    transcripts = [each for kind in picked for each in kind.transcripts]
    prefix = f"{picked[0].name}:" if len(kinds) > len(picked) else ""
    return picked, *_pick_tiers(kinds[0].recordings.root, transcripts, tier, prefix)


def with_named_columns(kinds: list[TranscriptKind], options: ReadOptions) -> list[TranscriptKind]:
    """Give the user's names for columns to the kinds that may be tables. `text` may name a kind instead."""
    columns = {
        field: header for field, header in options.named.items() if (field, header) != ("speaker", SPEAKERS_FOLDER)
    }
    named, column = _named_kinds(kinds, columns.pop("text", None))
    if column and column != _EVERY_TIER:
        columns["text"] = column
    may_be_tables = [kind for kind in named or kinds if kind.format in (BESIDE, LABEL_STUDIO)]
    return [replace(kind, columns=columns) if kind in may_be_tables else kind for kind in kinds]


def _refuse_other_columns(picked: list[TranscriptKind], options: ReadOptions) -> None:
    if any(kind.first.column or kind.format == LABEL_STUDIO for kind in picked):
        return
    for name, value in options.columns.items():
        if name != "text" and (name, value) != ("speaker", SPEAKERS_FOLDER):
            raise InputError(
                f"The transcripts in {picked[0].recordings.root} are not in a table, so there is no column {value!r}. "
                "Remove that option. If each speaker has a folder, add --column speaker=folder."
            )


def _refuse_unread_formats(kinds: list[TranscriptKind], picked: list[TranscriptKind]) -> None:
    """A transcript in such a format is ignored only if its recording has another."""
    for kind in kinds:
        if advice := _UNREAD.get("." + kind.name.rpartition(".")[2]):
            others = [each.audio for each in picked if each is not kind]
            if kind.audio.difference(*others):
                raise InputError(f"The {kind.name} files in {kind.recordings.root} are in {advice}.")


def _named_kinds(kinds: list[TranscriptKind], choice: str | None) -> tuple[list[TranscriptKind], str | None]:
    """The kinds that `--column text=` names, and the tier or column that it names. It may be `KIND:TIER`."""
    if choice is None or choice == _EVERY_TIER:
        return [], choice
    wanted, _, tier = choice.partition(":")
    matches = _matches({kind.name: [kind.name] for kind in kinds}, wanted, ("", ".", "*/"))
    if not any(matches.values()):
        return [], choice
    if unknown := [pattern for pattern, names in matches.items() if not names]:
        raise _no_such_kind(kinds, unknown[0])
    return [kind for kind in kinds if any(kind.name in names for names in matches.values())], tier or None


def _no_such_kind(kinds: list[TranscriptKind], choice: str) -> InputError:
    samples = {kind.name: kind.sample for kind in kinds if kind.sample} or dict.fromkeys(kind.name for kind in kinds)
    root = kinds[0].recordings.root
    return InputError(f"{root} has no transcripts of the kind {choice!r}. It has: {_how_to_choose(samples)}.")


def _pick_kinds(kinds: list[TranscriptKind], options: ReadOptions) -> tuple[list[TranscriptKind], str | None]:
    """The kinds to read, and the user's choice of tier."""
    named, choice = _named_kinds(kinds, options.columns.get("text"))
    usable = named or [kind for kind in kinds if kind.sample]
    if not any(kind.sample for kind in usable) and not (named and not choice):
        _refuse_unread_formats(kinds, [])
        cause = next((f" {kind.first.note}" for kind in usable or kinds if kind.first.note), "")
        if not cause and not choice:
            cause = f" If they hold spoken numbers, add --column {shell_quote(f'text={kinds[0].name}')}."
        tried = name_some(kind.name for kind in usable or kinds)
        raise InputError(
            f"kencorpus found no transcripts in the {tried} files of {kinds[0].recordings.root}.{cause} "
            f"{HOW_TO_ADD_TEXT}"
        )
    if not named:
        usable = _without_translations([kind for kind in usable if kind.audio] or usable, options.languages)
    if choice is not None and not (usable := [kind for kind in usable if kind.has_tiers or kind.first.column]):
        raise _no_such_kind(kinds, options.columns["text"])
    if not named:
        _refuse_competing_kinds(usable)
        _refuse_lists_of_names(usable)
    return usable, choice


def _without_translations(kinds: list[TranscriptKind], wanted: Collection[str]) -> list[TranscriptKind]:
    """Leave out `talk.en.srt` beside `talk.sw.srt`, if its language is not wanted."""
    names = set(map(name_for_code, wanted))
    others = [kind for kind in kinds if wanted and kind.language and kind.language not in names]
    covered = set().union(*(kind.audio for kind in kinds if kind not in others))
    return [kind for kind in kinds if kind not in others or covered.isdisjoint(kind.audio)]


def _refuse_lists_of_names(kinds: list[TranscriptKind]) -> None:
    for kind in kinds:
        if kind.format in ID_FIRST and not _NAMED_AS_TEXT.search(kind.name):
            texts = ([each.text or None for each in file.utterances] for file in kind.transcripts)
            if any(may_be_names(pl.Series(each, dtype=pl.String)) for each in texts):
                option = shell_quote(f"text={kind.name}")
                raise InputError(
                    f"{kind.recordings.root / kind.files[0].name} has no header, and its words may be speakers' names, "
                    f"such as {kind.sample!r:.40}. If they are the transcripts, add --column {option}. "
                    f"If not, add the transcripts. {HOW_TO_ADD_TEXT}"
                )


def _matches(aliases: Mapping[str, list[str]], choice: str, starts: Sequence[str] = ("",)) -> dict[str, list[str]]:
    """The names that each part of a user's choice means. A part is an alias or a pattern, and commas are between.

    >>> _matches({"tx@Amina": ["tx@Amina", "tx"], "Juma": ["Juma"]}, "TX, J*, words")
    {'TX': ['tx@Amina'], 'J*': ['Juma'], 'words': []}
    """

    def names_for(pattern: str) -> list[str]:
        keys = ((name, alias.casefold()) for name in aliases for alias in aliases[name])
        return list(dict.fromkeys(name for name, key in keys if key == pattern or fnmatchcase(key, pattern)))

    parts = [choice] if choice in aliases else list(filter(None, map(str.strip, choice.split(","))))
    return {part: next(filter(None, (names_for(start + part.casefold()) for start in starts)), []) for part in parts}


def _how_to_choose(samples: Mapping[str, str | None], prefix: str = "") -> str:
    """Advice that lists each option with the start of its text, and shows how to choose the first."""
    starts = {name: " ".join((text or "").split())[:_SAMPLE_LENGTH] for name, text in samples.items()}
    shown = name_some((f'{name} ("{start}")' for name, start in starts.items()), 12)
    option = f"text={prefix}{next(iter(samples))}"
    return f"{shown}. Choose the one that has the spoken words, as in --column {shell_quote(option)}"


def _refuse_competing_kinds(kinds: list[TranscriptKind]) -> None:
    """Several kinds are read together only if each clearly covers a different part of the corpus."""
    claims = Counter(path for kind in kinds for path in kind.audio)
    overlap = max(claims.values(), default=0) > 1
    lists = [kind.files[0].name.split("/") for kind in kinds if kind.is_list]
    places = {(*parts[:-1], split_of_path(parts)) for parts in lists}
    are_unknown = any(kind.format == BESIDE and not (kind.name in _PLAIN or kind.language) for kind in kinds)
    if len(kinds) > 1 and (overlap or are_unknown or len(places) < len(lists)):
        choices = _how_to_choose({kind.name: kind.sample for kind in kinds})
        several = "" if overlap else " To read several kinds, separate their names with commas."
        raise InputError(f"{kinds[0].recordings.root} has several kinds of transcript: {choices}.{several}")


def _pick_tiers(
    root: Path, files: list[TranscriptFile], choice: str | None, prefix: str
) -> tuple[list[TranscriptFile], list[str]]:
    """The files with only the chosen tiers, and those tiers' names. `prefix` goes before a tier in advice."""
    kinds: dict[str, str] = {}
    samples: dict[str, str | None] = {}
    for each in (each for file in files for each in file.utterances):
        if each.tier is not None and each.tier not in kinds and each.has_words:
            kinds[each.tier] = _kind_and_speaker(each.tier)[0]
            samples.setdefault(kinds[each.tier], each.text)
    if not kinds:
        return files, []
    if choice is not None:
        matches = _matches({tier: [tier, kind] for tier, kind in kinds.items()}, choice)
        choice = next((part for part, names in matches.items() if not names), choice)
        is_found = all(matches.values())
        tiers = list(dict.fromkeys(tier for names in matches.values() for tier in names)) if is_found else []
    elif len(samples) == 1 or all(_has_one_tier_per_speaker(file.utterances) for file in files):
        tiers = list(kinds)
    else:
        tiers = []
    if not tiers:
        problem = "has several tiers" if choice is None else f"has no tier {choice!r} with words. Its tiers are"
        several = " If each speaker has a tier, name all those tiers, separated by commas." if len(samples) > 1 else ""
        raise InputError(f"{root} {problem}: {_how_to_choose(samples, prefix)}.{several}")
    # Tiers that are chosen together are speakers, unless no file has two of them.
    plain = [tier for tier in tiers if kinds[tier] == tier]
    are_speakers = any(len({each.tier for each in file.utterances}.intersection(plain)) > 1 for file in files)
    speakers = {tier: _kind_and_speaker(tier)[1] or (tier if are_speakers else None) for tier in tiers}
    return [_with_only_tiers(file, speakers) for file in files], tiers


def _kind_and_speaker(tier: str) -> tuple[str, str | None]:
    found = next(filter(None, (pattern.fullmatch(tier) for pattern in _TIER_WITH_SPEAKER)), None)
    return (found["kind"], found["speaker"]) if found else (tier, None)


def _has_one_tier_per_speaker(utterances: list[Utterance]) -> bool:
    """Whether each tier with words belongs to a different participant, so that there is nothing to choose."""
    pairs = {(each.tier, each.speaker) for each in utterances if each.has_words and each.tier is not None}
    return len(pairs) == len({tier for tier, _ in pairs}) == len({speaker for _, speaker in pairs} - {None})


def _with_only_tiers(file: TranscriptFile, speakers: Mapping[str, str | None]) -> TranscriptFile:
    utterances = []
    audio = []
    for each, path in zip(file.utterances, file.audio, strict=True):
        if each.tier is None or each.tier in speakers:
            utterances.append(each._replace(speaker=each.speaker or speakers.get(str(each.tier))))
            audio.append(path)
    if not utterances:
        return file._replace(utterances=[Utterance(None)], audio=file.audio[:1])
    return file._replace(utterances=utterances, audio=audio)
