"""Which tiers of TextGrid or ELAN files are the transcript, and whose speech each one is.

One transcript file's utterances with their audio, and the rows that such files make.
"""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import polars as pl

from kencorpus.errors import InputError, name_some
from kencorpus.ledgers.split_names import split_of_folders, split_of_name, split_of_path
from kencorpus.sources.listing import Listing, Parser, Utterance, as_rows, encoding_notices, first_fault
from kencorpus.sources.paths import Recordings, id_of
from kencorpus.sources.tables.tabular import read_lines

# People place the ends of turns loosely.
_HARMLESS_OVERLAP_SECONDS = 0.5
_SENTENCE_MARKS = r"^<s>\s*|\s*</s>$"
_SCHEMA = {
    **dict.fromkeys(Utterance._fields, pl.String),
    "line": pl.Int64,
    "start": pl.Float64,
    "end": pl.Float64,
    **dict.fromkeys(("audio_file", "source_file"), pl.String),
}


class TranscriptFile(NamedTuple):
    name: str
    utterances: list[Utterance]
    audio: list[str | None]  # an absolute path for each utterance
    encoding: str = "utf-8"
    is_named_for_audio: bool = False


def read_transcript(name: str, beside: str | None, parse: Parser, recordings: Recordings) -> TranscriptFile:
    """`beside` is the recording that bears the file's name, if there is one."""
    path = recordings.root / name
    lines, encoding = read_lines(path)
    # A file with nothing in it is a recording with no transcript.
    utterances = list(parse(path, lines)) or [Utterance(None)]
    return with_audio(name, utterances, beside, recordings)._replace(encoding=encoding, is_named_for_audio=bool(beside))


def with_audio(name: str, utterances: list[Utterance], beside: str | None, recordings: Recordings) -> TranscriptFile:
    utterances = _with_a_file_a_channel(utterances)
    named = list(dict.fromkeys(each.recording for each in utterances if each.recording))
    found = dict(zip(named, recordings.find(named, name), strict=True)) if named else {}
    # A file about one recording may call it by an older name.
    otherwise = beside if len(named) < 2 else None
    return TranscriptFile(name, utterances, [found.get(each.recording or "") or otherwise for each in utterances])


def _with_a_file_a_channel(utterances: list[Utterance]) -> list[Utterance]:
    """Channels are mixed when audio is read, so each side of a call must come from a file of its own."""
    channels = defaultdict(set)
    for each in utterances:
        channels[each.recording].add(each.channel)

    def on_its_own(each: Utterance) -> Utterance:
        name = f"{id_of(str(each.recording))}-{each.channel}"
        note = f"its recording has words on several channels; save channel {each.channel} alone as {name}.wav"
        return each._replace(recording=name, note=each.note or note)

    return [on_its_own(each) if each.recording and len(channels[each.recording]) > 1 else each for each in utterances]


def as_listing(files: Sequence[TranscriptFile]) -> Listing:
    records = [
        (*each._replace(id=each.id or _id(each, audio, file.name)), audio, file.name)
        for file in files
        for each, audio in zip(file.utterances, file.audio, strict=True)
    ]
    rows = _with_faults(pl.DataFrame(records, schema=_SCHEMA, orient="row"))
    rows = rows.select(
        *("id", "speaker", "gender", "language", "split", "audio_file", "source_file", "audio_fault", "audio_note"),
        raw_text=pl.col("text").str.replace_all(_SENTENCE_MARKS, "").replace("", None),
        source_row="line",
        span_start="start",
        span_end="end",
        listed_duration=(pl.col("end") - pl.col("start")).clip(0),
        file_split=pl.col("source_file").replace_strict(_splits(files), return_dtype=pl.String),
    )
    miscoded = [file for file in files if not file.encoding.startswith("utf-")]
    others = f" (like {len(miscoded) - 1:,} more)" if len(miscoded) > 1 else ""
    notices = encoding_notices(miscoded[0].encoding, miscoded[0].name + others) if miscoded else []
    return Listing(as_rows(rows), tuple(notices))


def _splits(files: Sequence[TranscriptFile]) -> dict[str, str | None]:
    """Recordings that are all called `test1`, `test2` and so on are no test set."""
    splits = {file.name: split_of_path(file.name.split("/")) for file in files if not file.is_named_for_audio}
    own = {file.name: split_of_name(_stem(file.name)) for file in files if file.is_named_for_audio}
    differ = len(set(own.values())) > 1
    splits |= {name: (differ and split) or split_of_folders(name.split("/")[:-1]) for name, split in own.items()}
    return splits


def _stem(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[0]


def _id(utterance: Utterance, audio: str | None, file: str) -> str:
    recording = id_of(audio or utterance.recording or _stem(file))
    if utterance.start is not None and utterance.end is not None:
        return f"{recording}-{utterance.start * 1000:07.0f}-{utterance.end * 1000:07.0f}"
    return recording if utterance.line in (None, 1) else f"{recording}-{utterance.line}"


def _with_faults(rows: pl.DataFrame) -> pl.DataFrame:
    named = "there is no audio file, or more than one, named " + pl.col("recording").str.head(300)
    absent = pl.coalesce("note", named, pl.lit("there is no audio file, or more than one, of this file's name"))
    faults = first_fault(
        *((pl.col("fault") == reason, reason, pl.col("note")) for reason in rows["fault"].drop_nulls().unique()),
        (pl.col("end") <= pl.col("start"), "malformed_row", "it does not end after it starts"),
        (pl.col("audio_file").is_null(), "missing_audio", absent),
        (_are_overlapped(rows), "overlapping_speech", None),
    )
    return rows.with_columns(faults)


def _are_overlapped(rows: pl.DataFrame) -> pl.Series:
    """Whether another utterance's words fall within each span, whose label then lacks them."""
    key = ("audio_file", "start", "end", "text")
    spans = rows.filter(pl.col("fault").is_null(), pl.col("text") != "").select(key).drop_nulls().unique()
    spans = spans.filter(pl.col("end") - pl.col("start") > _HARMLESS_OVERLAP_SECONDS).sort(key)
    reach = pl.col("end").cum_max().shift().over("audio_file")
    following = pl.col("start").shift(-1).over("audio_file")
    overlap = pl.max_horizontal(reach - pl.col("start"), pl.col("end") - following)
    spans = spans.with_columns(is_overlapped=overlap > _HARMLESS_OVERLAP_SECONDS)
    return rows.join(spans, on=key, how="left", maintain_order="left")["is_overlapped"].fill_null(False)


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
