"""Which tiers of TextGrid or ELAN files are the transcript, and whose speech each one is."""

import re
import shlex
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from kencorpus.errors import InputError, name_some
from kencorpus.sources.transcript_files import TranscriptFile
from kencorpus.sources.utterances import Utterance

# ELAN's custom is `tx@Amina`, and the Montreal Forced Aligner's is `Amina - words`.
_WITH_SPEAKER = (re.compile(r"(?P<kind>.+)@(?P<speaker>.+)"), re.compile(r"(?P<speaker>.+) - (?P<kind>words|phones)"))
_SAMPLE_LENGTH = 30


def chosen(names: Collection[str], choice: str) -> list[str]:
    """The names that a user's choice means: one, several with commas between, or a pattern.

    >>> chosen(["Amina", "Juma", "notes"], "amina, J*")
    ['Amina', 'Juma']
    """
    patterns = [each.strip().casefold() for each in choice.split(",")]
    return [name for name in names if name == choice] or [
        name
        for name in names
        if any(name.casefold() == each or fnmatchcase(name.casefold(), each) for each in patterns)
    ]


def how_to_choose(samples: Mapping[str, str | None], prefix: str = "") -> str:
    """Each option with the start of what it holds, and the words that take the first."""
    starts = {name: " ".join((text or "").split())[:_SAMPLE_LENGTH] for name, text in samples.items()}
    shown = name_some((f'{name} ("{start}")' for name, start in starts.items()), 12)
    option = f"text={prefix}{next(iter(samples))}"
    return f"{shown}. Name the one that holds what is said, as in --column {shlex.quote(option)}"


def pick_tiers(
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
        tiers = chosen(kinds, choice) or [tier for tier, kind in kinds.items() if kind in chosen(samples, choice)]
    elif len(samples) == 1 or all(_has_a_tier_a_speaker(file.utterances) for file in files):
        tiers = list(kinds)
    else:
        tiers = []
    if not tiers:
        problem = "has several tiers" if choice is None else f"has no tier {choice!r} with words. Its tiers are"
        several = " If each speaker has a tier, name them all, with commas between." if len(samples) > 1 else ""
        raise InputError(f"{root} {problem}: {how_to_choose(samples, prefix)}.{several}")
    # Tiers that a user takes together are speakers, unless no file has two of them.
    are_speakers = any(len({each.tier for each in file.utterances}.intersection(tiers)) > 1 for file in files)
    speakers = {tier: _kind_and_speaker(tier)[1] or (tier if are_speakers else None) for tier in tiers}
    return [_with_only(file, speakers) for file in files], tiers


def _kind_and_speaker(tier: str) -> tuple[str, str | None]:
    found = next(filter(None, (pattern.fullmatch(tier) for pattern in _WITH_SPEAKER)), None)
    return (found["kind"], found["speaker"]) if found else (tier, None)


def _has_a_tier_a_speaker(utterances: list[Utterance]) -> bool:
    """Whether a file leaves no choice: each of its tiers with words is another participant's."""
    speakers = {each.tier: each.speaker for each in utterances if each.has_words and each.tier is not None}
    return len(set(speakers.values()) - {None}) == len(speakers)


def _with_only(file: TranscriptFile, speakers: Mapping[str, str | None]) -> TranscriptFile:
    utterances = []
    audio = []
    for each, path in zip(file.utterances, file.audio, strict=True):
        if each.tier is None or each.tier in speakers:
            utterances.append(each._replace(speaker=each.speaker or speakers.get(str(each.tier))))
            audio.append(path)
    if not utterances:
        return file._replace(utterances=[Utterance(None)], audio=file.audio[:1])
    return file._replace(utterances=utterances, audio=audio)
