"""Makes the rows of a corpus whose transcripts are not in a list of clips."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import polars as pl

from kencorpus.errors import InputError, name_some
from kencorpus.ledgers.schema import SPAN_SLACK_SECONDS
from kencorpus.ledgers.split_names import split_of_folders, split_of_name, split_of_path
from kencorpus.sources.inference.channels import channels_of
from kencorpus.sources.inference.side_lists import with_side_lists
from kencorpus.sources.inference.speaker_tags import in_its_recording
from kencorpus.sources.layouts.label_studio import LABEL_STUDIO
from kencorpus.sources.layouts.lists import noting_unlisted_audio
from kencorpus.sources.layouts.transcript_choice import SPEAKERS_FOLDER, choose_transcripts
from kencorpus.sources.layouts.transcript_files import BESIDE, TranscriptFile, TranscriptKind
from kencorpus.sources.listing import Listing, Reading, ReadOptions, Utterance, as_rows, encoding_notices, first_fault
from kencorpus.sources.paths import AUDIO_FOLDER, Recordings, id_of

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


def read_transcripts(
    kinds: list[TranscriptKind], files: Sequence[str], options: ReadOptions, *, whole_folder: bool = True
) -> Listing:
    """`files` are all those in the folder, among which lists of speakers may be."""
    recordings = kinds[0].recordings
    picked, transcripts, tiers = choose_transcripts(kinds, options)
    if whole_folder and all(kind.format == BESIDE for kind in picked):
        transcripts = [*transcripts, *_untranscribed(picked, recordings)]
    listing = as_listing(transcripts)
    if picked[0].format == LABEL_STUDIO:
        listing = listing.with_columns(speaker=in_its_recording(pl.col("speaker")))
    if len(options.languages) == 1 and any(kind.language for kind in picked):
        # `a.srt` beside `b.en.srt` is not in English.
        listing = listing.with_columns(pl.col("language").fill_null(options.languages[0]))
    listing = replace(listing, readings=tuple(_reading(kind, tiers, listing.rows) for kind in picked))
    for kind in kinds:
        if kind.name == ".json" and kind not in picked:
            listing = _with_json_fields(listing, kind)
    read = {each.name for each in transcripts}
    listing = with_side_lists(listing, [name for name in files if name not in read], recordings)
    if whole_folder:
        listing = noting_unlisted_audio(listing, recordings.root, files)
    return _with_folder_speakers(listing, options)


def as_listing(files: Sequence[TranscriptFile], *, has_channel_positions: bool = False) -> Listing:
    """With `has_channel_positions`, channels count from 0 and need no checking against the audio."""
    records = [
        (*each._replace(id=each.id or _id(each, audio, file.name)), audio, file.name)
        for file in files
        for each, audio in zip(file.utterances, file.audio, strict=True)
    ]
    rows = pl.DataFrame(records, schema=_SCHEMA, orient="row")
    if has_channel_positions:
        rows = rows.with_columns(audio_channel=pl.col("channel").cast(pl.Int64), channel_note=pl.lit(None, pl.String))
    else:
        rows = rows.with_columns(channels_of(rows["audio_file"], rows["channel"]))
    rows = _with_faults(rows).select(
        "audio_channel",
        *("id", "speaker", "gender", "language", "split", "audio_file", "source_file", "audio_fault", "audio_note"),
        raw_text=pl.col("text").str.replace_all(_SENTENCE_MARKS, "").replace("", None),
        source_row="line",
        span_start=pl.col("start").clip(0),
        span_end="end",
        listed_duration=(pl.col("end") - pl.col("start")).clip(0),
        file_split=pl.col("source_file").replace_strict(_splits(files), return_dtype=pl.String),
    )
    miscoded = [file for file in files if not file.encoding.startswith("utf-")]
    others = f" (and {len(miscoded) - 1:,} more)" if len(miscoded) > 1 else ""
    notices = encoding_notices(miscoded[0].encoding, miscoded[0].name + others) if miscoded else []
    return Listing(as_rows(rows), tuple(notices))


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
    absent = pl.coalesce("note", named, pl.lit("there is no audio file, or more than one, with this file's name"))
    faults = first_fault(
        *((pl.col("fault") == reason, reason, pl.col("note")) for reason in rows["fault"].drop_nulls().unique()),
        (pl.col("end") <= pl.col("start"), "malformed_row", "it does not end after it starts"),
        (pl.col("start") < -SPAN_SLACK_SECONDS, "malformed_row", "it starts before its recording does"),
        (pl.col("audio_file").is_null(), "missing_audio", absent),
        (pl.col("channel_note").is_not_null(), "missing_audio", pl.col("channel_note")),
        (_are_overlapped(rows), "overlapping_speech", None),
    )
    return rows.with_columns(faults)


def _are_overlapped(rows: pl.DataFrame) -> pl.Series:
    """Whether each span overlaps another utterance, whose words would be missing from its label."""
    rows = rows.with_columns(track=pl.format("{}#{}", "audio_file", pl.col("audio_channel").fill_null(-1)))
    key = ("track", "start", "end", "text")
    spans = rows.filter(pl.col("fault").is_null(), pl.col("text") != "").select(key).drop_nulls().unique()
    spans = spans.filter(pl.col("end") - pl.col("start") > _HARMLESS_OVERLAP_SECONDS).sort(key)
    reach = pl.col("end").cum_max().shift().over("track")
    following = pl.col("start").shift(-1).over("track")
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
    if kind.first.column:
        text = f"the column {kind.first.column!r} of {text}"
    if kind.has_tiers:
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
    if options.columns.get("speaker") == SPEAKERS_FOLDER:
        speakers = files.replace_strict(_speakers_folders(files), default=None, return_dtype=pl.String)
        if not speakers.count():
            raise InputError(
                "The audio is not in one folder for each speaker. Remove the option --column speaker=folder."
            )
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
