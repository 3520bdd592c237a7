"""One transcript file's utterances with their audio, and the rows that such files make."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from kencorpus.sources.listing import Listing, as_rows, encoding_notices, first_fault
from kencorpus.sources.recordings import Recordings, id_of
from kencorpus.sources.utterances import Parser, Utterance
from kencorpus.tables.splits import split_of_folders, split_of_name, split_of_path
from kencorpus.tables.tabular import read_lines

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
