"""Reads a corpus whose transcripts are not in a table: chooses among their kinds and tiers, and makes the rows."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

import polars as pl

from kencorpus.errors import InputError, name_some, shell_quote
from kencorpus.ledgers.split_names import split_of_folders, split_of_name, split_of_path
from kencorpus.sources.inference.side_lists import with_side_lists
from kencorpus.sources.layouts.lists import noting_unlisted_audio
from kencorpus.sources.layouts.transcript_files import BESIDE, TranscriptFile, TranscriptKind
from kencorpus.sources.listing import Listing, Reading, ReadOptions, Utterance, as_rows, encoding_notices, first_fault
from kencorpus.sources.paths import AUDIO_FOLDER, Recordings, id_of

_FOLDER = "folder"
_EVERY_TIER = "*"
_TIERED = (".textgrid", ".eaf")
_PLAIN = (".txt", ".lab")
_SPEAKER_IN_LIBRISPEECH = r"(\d+)[/\\]\d+[/\\]\d+[-_]\d+[-_]\d+\.\w+$"

# People mark the ends of turns only roughly.
_HARMLESS_OVERLAP_SECONDS = 0.5
_SENTENCE_MARKS = r"^<s>\s*|\s*</s>$"
_SCHEMA = {
    **dict.fromkeys(Utterance._fields, pl.String),
    "line": pl.Int64,
    "start": pl.Float64,
    "end": pl.Float64,
    **dict.fromkeys(("audio_file", "source_file"), pl.String),
}

# ELAN's convention is `tx@Amina`, and the Montreal Forced Aligner's is `Amina - words`.
_TIER_WITH_SPEAKER = (
    re.compile(r"(?P<kind>.+)@(?P<speaker>.+)"),
    re.compile(r"(?P<speaker>.+) - (?P<kind>words|phones)"),
)
_SAMPLE_LENGTH = 30

HOW_TO_ADD_TEXT = (
    "Put each clip's words in a .txt file of its name, or list them in a metadata.csv with the columns audio and "
    "text, and start and end for a long recording."
)


def read_transcripts(
    kinds: list[TranscriptKind], files: Sequence[str], options: ReadOptions, *, whole_folder: bool = True
) -> Listing:
    """`files` are all those in the folder, among which lists of speakers may be."""
    recordings = kinds[0].recordings
    _refuse_other_columns(recordings, options)
    picked, tier = _pick_kinds(kinds, options.columns.get("text"))
    transcripts = [each for kind in picked for each in kind.transcripts]
    prefix = f"{picked[0].name}:" if len(kinds) > len(picked) else ""
    transcripts, tiers = _pick_tiers(recordings.root, transcripts, tier, prefix)
    if whole_folder and all(kind.format == BESIDE for kind in picked):
        transcripts = [*transcripts, *_untranscribed(picked, recordings)]
    listing = as_listing(transcripts)
    listing = replace(listing, readings=tuple(_reading(kind, tiers, listing.rows) for kind in picked))
    for kind in kinds:
        if kind.name == ".json" and kind not in picked:
            listing = _with_json_fields(listing, kind)
    read = {each.name for each in transcripts}
    listing = with_side_lists(listing, [name for name in files if name not in read], recordings)
    if whole_folder:
        listing = noting_unlisted_audio(listing, recordings.root, files)
    return _with_folder_speakers(listing, options)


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


def _refuse_other_columns(recordings: Recordings, options: ReadOptions) -> None:
    for name, value in options.columns.items():
        if name != "text" and (name, value) != ("speaker", _FOLDER):
            raise InputError(
                f"The transcripts in {recordings.root} are in no table, so there is no column {value!r}. "
                "Leave that option out. Where each speaker has a folder, give --column speaker=folder."
            )


def _pick_kinds(kinds: list[TranscriptKind], choice: str | None) -> tuple[list[TranscriptKind], str | None]:
    """The kinds to read, and the user's choice of tier. `choice` is a kind, a tier or `KIND:TIER`."""
    root = kinds[0].recordings.root
    if choice not in (None, _EVERY_TIER):
        wanted, _, tier = str(choice).partition(":")
        names = [kind.name for kind in kinds]
        if named := next(filter(None, (_matching_names(names, start + wanted) for start in ("", ".", "*/"))), None):
            return [kind for kind in kinds if kind.name in named], tier or None
    usable = [kind for kind in kinds if kind.sample]
    usable = [kind for kind in usable if kind.audio] or usable
    if not usable:
        raise InputError(
            f"The files tried in {root} ({name_some(kind.name for kind in kinds)}) hold no words in UTF-8, "
            f"only numbers, markup or other data. {HOW_TO_ADD_TEXT}"
        )
    samples = {kind.name: kind.sample for kind in usable}
    if choice is not None and not (usable := [kind for kind in usable if kind.name.endswith(_TIERED)]):
        raise InputError(f"{root} has no transcripts of the kind {choice!r}. It has: {_how_to_choose(samples)}.")
    _refuse_competing_kinds(usable)
    return usable, choice


def _matching_names(names: Collection[str], choice: str) -> list[str]:
    """The names that a user's choice means: one, several with commas between, or a pattern.

    >>> _matching_names(["Amina", "Juma", "notes"], "amina, J*")
    ['Amina', 'Juma']
    """
    if choice in names:
        return [choice]
    patterns = [each.strip().casefold() for each in choice.split(",")]
    folded = {name: name.casefold() for name in names}
    return [name for name, key in folded.items() if any(key == each or fnmatchcase(key, each) for each in patterns)]


def _how_to_choose(samples: Mapping[str, str | None], prefix: str = "") -> str:
    """Advice that lists each option with the start of its text, and shows how to choose the first."""
    starts = {name: " ".join((text or "").split())[:_SAMPLE_LENGTH] for name, text in samples.items()}
    shown = name_some((f'{name} ("{start}")' for name, start in starts.items()), 12)
    option = f"text={prefix}{next(iter(samples))}"
    return f"{shown}. Name the one that holds what is said, as in --column {shell_quote(option)}"


def _refuse_competing_kinds(kinds: list[TranscriptKind]) -> None:
    """Several kinds are read together only if each clearly covers a different part of the corpus."""
    claims = Counter(path for kind in kinds for path in kind.audio)
    overlap = max(claims.values(), default=0) > 1
    lists = [kind.files[0].name.split("/") for kind in kinds if kind.is_list]
    places = {(*parts[:-1], split_of_path(parts)) for parts in lists}
    are_unknown = any(kind.format == BESIDE and kind.name not in _PLAIN for kind in kinds)
    if len(kinds) > 1 and (overlap or are_unknown or len(places) < len(lists)):
        choices = _how_to_choose({kind.name: kind.sample for kind in kinds})
        several = "" if overlap else " To read several, name them all, with commas between."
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
        chosen_kinds = _matching_names(samples, choice)
        tiers = _matching_names(kinds, choice) or [tier for tier, kind in kinds.items() if kind in chosen_kinds]
    elif len(samples) == 1 or all(_has_one_tier_per_speaker(file.utterances) for file in files):
        tiers = list(kinds)
    else:
        tiers = []
    if not tiers:
        problem = "has several tiers" if choice is None else f"has no tier {choice!r} with words. Its tiers are"
        several = " If each speaker has a tier, name them all, with commas between." if len(samples) > 1 else ""
        raise InputError(f"{root} {problem}: {_how_to_choose(samples, prefix)}.{several}")
    # Tiers that are chosen together are speakers, unless no file has two of them.
    are_speakers = any(len({each.tier for each in file.utterances}.intersection(tiers)) > 1 for file in files)
    speakers = {tier: _kind_and_speaker(tier)[1] or (tier if are_speakers else None) for tier in tiers}
    return [_with_only_tiers(file, speakers) for file in files], tiers


def _kind_and_speaker(tier: str) -> tuple[str, str | None]:
    found = next(filter(None, (pattern.fullmatch(tier) for pattern in _TIER_WITH_SPEAKER)), None)
    return (found["kind"], found["speaker"]) if found else (tier, None)


def _has_one_tier_per_speaker(utterances: list[Utterance]) -> bool:
    """Whether each tier with words belongs to a different participant, so that there is nothing to choose."""
    speakers = {each.tier: each.speaker for each in utterances if each.has_words and each.tier is not None}
    return len(set(speakers.values()) - {None}) == len(speakers)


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


def _untranscribed(kinds: list[TranscriptKind], recordings: Recordings) -> list[TranscriptFile]:
    """A row for each recording that has no transcript file, where every recording should have one."""
    covered = set().union(*(kind.audio for kind in kinds))
    paths = {name: recordings.path(name) for name in recordings.names}
    return [TranscriptFile(name, [Utterance(None)], [path]) for name, path in paths.items() if path not in covered]


def _id(utterance: Utterance, audio: str | None, file: str) -> str:
    recording = id_of(audio or utterance.recording or _stem(file))
    if utterance.start is not None and utterance.end is not None:
        return f"{recording}-{utterance.start * 1000:07.0f}-{utterance.end * 1000:07.0f}"
    return recording if utterance.line in (None, 1) else f"{recording}-{utterance.line}"


def _stem(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[0]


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
    """Whether each span overlaps another utterance, whose words would be missing from its label."""
    key = ("audio_file", "start", "end", "text")
    spans = rows.filter(pl.col("fault").is_null(), pl.col("text") != "").select(key).drop_nulls().unique()
    spans = spans.filter(pl.col("end") - pl.col("start") > _HARMLESS_OVERLAP_SECONDS).sort(key)
    reach = pl.col("end").cum_max().shift().over("audio_file")
    following = pl.col("start").shift(-1).over("audio_file")
    overlap = pl.max_horizontal(reach - pl.col("start"), pl.col("end") - following)
    spans = spans.with_columns(is_overlapped=overlap > _HARMLESS_OVERLAP_SECONDS)
    return rows.join(spans, on=key, how="left", maintain_order="left")["is_overlapped"].fill_null(False)


def _splits(files: Sequence[TranscriptFile]) -> dict[str, str | None]:
    """The split of each file. Recordings that are all called `test1`, `test2` and so on are not a test set."""
    splits = {file.name: split_of_path(file.name.split("/")) for file in files if not file.is_named_for_audio}
    own = {file.name: split_of_name(_stem(file.name)) for file in files if file.is_named_for_audio}
    differ = len(set(own.values())) > 1
    splits |= {name: (differ and split) or split_of_folders(name.split("/")[:-1]) for name, split in own.items()}
    return splits


def _reading(kind: TranscriptKind, tiers: list[str], rows: pl.DataFrame) -> Reading:
    text = kind.files[0].name if len(kind.files) == 1 else f"the {kind.name} files"
    if kind.name.endswith(_TIERED):
        text = f"the tier{'s' * (len(tiers) > 1)} {name_some(map(repr, tiers), 3)}"
    return Reading(kind.format, text, **_fields_given(rows, "the same files"))


def _fields_given(rows: pl.DataFrame, where: str) -> dict[str, str]:
    """The `speakers` and `splits` of a Reading, for whichever of them these rows have."""
    return {f"{name}s": where for name in ("speaker", "split") if rows[name].count()}


def _with_json_fields(listing: Listing, kind: TranscriptKind) -> Listing:
    """`u1.json` beside `u1.txt` may give the speaker, the split and the language."""
    known = as_listing(kind.transcripts).rows.drop_nulls("audio_file").unique("audio_file")
    joined = listing.rows.select("audio_file").join(known, on="audio_file", how="left", maintain_order="left")
    fields = ("speaker", "gender", "language", "split")
    listing = listing.with_columns(pl.coalesce(name, joined[name]) for name in fields)
    return listing.with_readings(**_fields_given(joined, "the .json files"))


def _with_folder_speakers(listing: Listing, options: ReadOptions) -> Listing:
    files = listing.rows["audio_file"]
    if "speaker" in options.columns:
        speakers = files.replace_strict(_speakers_folders(files), default=None, return_dtype=pl.String)
    else:
        # LibriSpeech's `19/198/19-198-0000.flac` names its speaker twice.
        speakers = files.str.extract(_SPEAKER_IN_LIBRISPEECH)
        is_certain = (speakers == listing.rows["id"].str.extract(r"^(\d+)")).all() and speakers.count() == files.count()
        if not is_certain or listing.rows["speaker"].count():
            return listing
    return listing.with_columns(speaker=speakers).with_readings(speakers="the audio's folders")


def _speakers_folders(files: pl.Series) -> dict[str, str | None]:
    """For each file, its outermost folder that is not a split, not named like `wav`, and not shared by all files."""
    folders = {file: Path(file).parts[:-1] for file in files.drop_nulls().unique()}
    paths = set(folders.values())
    shared = {name for parts in islice(paths, 1) for name in parts}.intersection(*paths)
    names = {name for parts in paths for name in parts} - shared
    people = {name for name in names if not (split_of_folders([name]) or AUDIO_FOLDER.fullmatch(name))}
    return {file: next((name for name in parts if name in people), None) for file, parts in folders.items()}
