"""Writes clips in the layout of African Next Voices: parquet shards, with transcripts.csv and meta.csv beside them."""

import csv
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from kencorpus.base.files import PathLike

_AUDIO = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
_TRANSCRIPT_COLUMNS = (
    "mediaPathId",
    "recorder_uuid",
    "domain",
    "actualSentence",
    "duration",
    "sentenceDialect",
    "type",
)
_SPEAKER_COLUMNS = ("recorder_uuid", "language", "dialect", "countyName", "ownerAge", "gender")


@dataclass(frozen=True)
class Clip:
    """One row of a shard. `split` is `train`, `dev` or `dev_test`, and `seconds` is what the CSV will claim."""

    id: str
    text: str | None
    audio: bytes | None
    speaker: str = "speaker"
    split: str = "train"
    type: str = "scripted"
    dialect: str = ""
    gender: str = ""
    domain: str = "Everyday Scenarios"
    seconds: float = 1.0


def write_shard(path: PathLike, clips: Sequence[Clip], language: str = "Kalenjin", rows_per_group: int = 100) -> Path:
    """One parquet file with the corpus's eight columns."""
    names = [f"{clip.id}.wav" for clip in clips]
    audio = [{"bytes": clip.audio, "path": name} for clip, name in zip(clips, names, strict=True)]
    texts = {
        "filename": names,
        "type": [clip.type for clip in clips],
        "split": [clip.split for clip in clips],
        "recorder_uuid": [clip.speaker for clip in clips],
        "domain": [clip.domain for clip in clips],
        "transcription": [clip.text for clip in clips],
        "language": [language] * len(clips),
    }
    table = pa.table({"audio": pa.array(audio, _AUDIO), **{name: pa.array(texts[name], pa.string()) for name in texts}})
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=rows_per_group)
    return Path(path)


def write_anv(
    root: PathLike,
    clips: Iterable[Clip],
    language: str = "Kalenjin",
    rows_per_shard: int = 100,
    rows_per_group: int = 10,
) -> Path:
    """The whole tree, with a folder for each split and type among the clips."""
    folders: dict[tuple[str, str], list[Clip]] = {}
    for clip in clips:
        folders.setdefault((clip.split, clip.type), []).append(clip)
    for (split, kind), members in folders.items():
        folder = Path(root, split, kind)
        for number, start in enumerate(range(0, len(members), rows_per_shard)):
            shard = folder / "audios" / f"{split}_{kind}_{number:03}.parquet"
            write_shard(shard, members[start : start + rows_per_shard], language, rows_per_group)
        write_side_files(folder / "files", members, language)
    return Path(root)


def write_side_files(folder: Path, clips: Sequence[Clip], language: str = "Kalenjin") -> None:
    # As in the real corpus, an unscripted row's `actualSentence` is not what was said, and its dialect is blank.
    transcripts = [
        (f"VOICE_COLLECTION/{clip.id}.wav", clip.speaker, clip.domain, clip.text, clip.seconds, clip.dialect, clip.type)
        if clip.type == "scripted"
        else (f"PROMPT_COLLECTION/{clip.id}.wav", clip.speaker, clip.domain, "A question?", clip.seconds, "", clip.type)
        for clip in clips
    ]
    speakers = {
        clip.speaker: (clip.speaker, language, clip.dialect, "COUNTY", "AGE BAND", clip.gender) for clip in clips
    }
    _write_csv(folder / "transcripts.csv", [_TRANSCRIPT_COLUMNS, *transcripts])
    _write_csv(folder / "meta.csv", [_SPEAKER_COLUMNS, *speakers.values()])


def _write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
