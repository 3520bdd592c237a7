"""Small synthetic corpora with chosen faults, for the demo and for testing code that uses kencorpus.

They have the layout of African Next Voices (ANV): parquet shards, with transcripts.csv and meta.csv beside them.
"""

import base64
import csv
import random
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kencorpus.base.files import PathLike
from kencorpus.base.outputs import new_staging_folder
from kencorpus.errors import InputError
from kencorpus.languages import known_language
from kencorpus.testing.sounds import ANV_RATE, encoded, voice, wav_bytes

_HEADER_BYTES = 44
_LONG_SECONDS = 41

Faults = Mapping[str, int] | Iterable[str]

# The split of each of the twelve speakers. Each split has both dialects and both genders.
_SPLITS = ("train",) * 8 + ("dev",) * 2 + ("dev_test",) * 2
_DIALECTS = ("NANDI", "KIPSIGIS")
_GENDERS = ("FEMALE", "MALE", "MALE", "FEMALE")
_DOMAINS = ("Agriculture and Food", "Healthcare", "Everyday Scenarios")
_SYLLABLES = [consonant + vowel for consonant in ("k", "t", "m", "n", "s", "r", "b", "ch", "ng'") for vowel in "aeiou"]

# How often the demo plants each of these. It plants the other faults once.
_COMMON_FAULTS = {"base64_audio": 5, "mojibake": 6, "markers": 8, "null_text": 4, "too_long": 3}

_AUDIO_TYPE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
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
    """One row of a shard. `split` is `train`, `dev` or `dev_test`, and `seconds` is the duration in the CSV."""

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


@dataclass(frozen=True)
class Fault:
    """A fault that real corpora have, and the reason for which a default build drops or repairs it.

    `plant` takes a good clip, and a good training clip to copy from, and returns the faulty clip.
    """

    plant: Callable[[Clip, Clip], Clip]
    dropped_as: str | None = None
    repaired_as: str | None = None


def make_clips(clips: int = 24, faults: Faults = (), seed: int = 0, seconds: float = 1.5) -> list[Clip]:
    """Make `clips` good clips from twelve speakers, and one for each fault, with an id such as `silent_audio-0`."""
    counts = dict(faults) if isinstance(faults, Mapping) else dict.fromkeys(faults, 1)
    if unknown := sorted(counts.keys() - FAULTS.keys()):
        raise InputError(f"There is no fault {unknown[0]!r}. Choose from: {', '.join(FAULTS)}.")
    if clips < 1:
        raise InputError("A synthetic corpus needs at least one good clip.")
    chance = random.Random(seed)
    good = [_good_clip(f"clip-{number:04}", number % len(_SPLITS), seconds, chance) for number in range(clips)]
    train = [clip for clip in good if clip.split == "train"]
    planted = [(name, number) for name, count in counts.items() for number in range(count)]
    return good + [
        FAULTS[name].plant(_good_clip(f"{name}-{number}", at % 8, seconds, chance), train[at % len(train)])
        for at, (name, number) in enumerate(planted)
    ]


def make_corpus(
    root: PathLike, clips: int = 24, faults: Faults = (), seed: int = 0, language: str = "Kalenjin"
) -> Path:
    """Write a synthetic corpus in the layout of African Next Voices. Its words are made up, and it has no real speech.

    Args:
        root: The folder to write.
        clips: How many good clips.
        faults: Names from `FAULTS`, or a count for each. Each adds a faulty clip.
        seed: The random seed for the words and sounds.
        language: The language name to write in each row.
    """
    made = make_clips(clips, faults, seed)
    if known_language(language) == "kikuyu":
        made = [replace(clip, text=clip.text and clip.text.replace("i ", "ĩ ").replace("u ", "ũ ")) for clip in made]
    return write_anv(root, made, language)


def write_demo_source(root: Path) -> Path:
    """Write the demo's corpus, with every fault that does not stop a build. If it exists, leave it unchanged."""
    if root.exists():
        return root
    faults = {name: _COMMON_FAULTS.get(name, 1) for name in FAULTS if name != "shared_speaker"}
    staging = new_staging_folder(root.parent)
    return write_anv(staging, make_clips(96, faults, seconds=4)).rename(root)


def write_anv(
    root: PathLike,
    clips: Iterable[Clip],
    language: str = "Kalenjin",
    rows_per_shard: int = 100,
    rows_per_group: int = 10,
) -> Path:
    """Write an ANV corpus, with a folder for each split and type among the clips."""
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


def write_shard(path: PathLike, clips: Sequence[Clip], language: str = "Kalenjin", rows_per_group: int = 100) -> Path:
    """Write one parquet file with the eight columns of an ANV shard."""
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
    table = pa.table(
        {"audio": pa.array(audio, _AUDIO_TYPE), **{name: pa.array(texts[name], pa.string()) for name in texts}}
    )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=rows_per_group)
    return Path(path)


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


def _changing_audio(change: Callable[[bytes], bytes | None]) -> Callable[[Clip, Clip], Clip]:
    return lambda clip, _: replace(clip, audio=change(clip.audio or b""))


def _with_data_size(size: int) -> Callable[[bytes], bytes]:
    return lambda audio: audio[: _HEADER_BYTES - 4] + struct.pack("<I", size) + audio[_HEADER_BYTES:]


def _in_container(name: str) -> Callable[[bytes], bytes]:
    return lambda audio: encoded(np.frombuffer(audio, np.int16, offset=_HEADER_BYTES), name)


def _lengthen(clip: Clip, _: Clip) -> Clip:
    seed = int.from_bytes(clip.id.encode())
    syllables = [word[at : at + 2] for word in (clip.text or "").strip(".").lower().split() for at in (0, 2)]
    chance = np.random.default_rng(seed)
    text = " ".join("".join(chance.choice(syllables, 3)) for _ in range(_LONG_SECONDS))
    audio = wav_bytes(voice(_LONG_SECONDS, seed))
    return replace(clip, audio=audio, seconds=_LONG_SECONDS, type="unscripted", text=text)


def _changing_text(template: str) -> Callable[[Clip, Clip], Clip]:
    return lambda clip, _: replace(clip, text=template.format(clip.text))


FAULTS = {
    "base64_audio": Fault(_changing_audio(base64.b64encode), repaired_as="base64_audio"),
    "wav_size_zero": Fault(_changing_audio(_with_data_size(0)), repaired_as="wav_header"),
    "wav_size_unknown": Fault(_changing_audio(_with_data_size(0xFFFFFFFF)), repaired_as="wav_header"),
    "flac_audio": Fault(_changing_audio(_in_container("flac"))),
    "webm_audio": Fault(_changing_audio(_in_container("webm"))),
    "m4a_audio": Fault(_changing_audio(_in_container("m4a"))),
    "null_audio": Fault(_changing_audio(lambda _: None), "missing_audio"),
    "empty_audio": Fault(_changing_audio(lambda _: b""), "missing_audio"),
    "junk_audio": Fault(_changing_audio(lambda _: b"\0\1 this is not audio" * 20), "decode_error"),
    "truncated_audio": Fault(_changing_audio(lambda audio: audio[: len(audio) // 3]), "truncated_audio"),
    "silent_audio": Fault(_changing_audio(lambda _: wav_bytes(np.zeros(ANV_RATE, np.int16))), "silent_audio"),
    "too_long": Fault(_lengthen, "too_long"),
    "mojibake": Fault(_changing_text("Ngâ€™ato {}"), repaired_as="mojibake"),
    "markers": Fault(_changing_text("[cs]bank[cs] (pause) {}")),
    "digits": Fault(_changing_text("{} 2018")),
    "null_text": Fault(lambda clip, _: replace(clip, text=None), "empty_transcription"),
    "only_markers": Fault(_changing_text("[pause]"), "empty_after_normalization"),
    "replacement_character": Fault(_changing_text("Ng\ufffdato {}"), "replacement_character"),
    "unintelligible": Fault(_changing_text("{} [?]"), "unintelligible_marker"),
    "duplicate_audio": Fault(lambda clip, other: replace(other, id=clip.id, type="unscripted"), "duplicate_audio"),
    # The planted copy is the held-out one, so it stays and its original in train is dropped.
    "test_copy_of_train": Fault(
        lambda clip, other: replace(clip, audio=other.audio, seconds=other.seconds, split="dev_test", speaker=clip.id)
    ),
    # This fault makes the build refuse.
    "shared_speaker": Fault(lambda clip, other: replace(clip, speaker=other.speaker, split="dev_test")),
}


def _good_clip(clip_id: str, speaker: int, seconds: float, chance: random.Random) -> Clip:
    seconds = round(seconds * chance.uniform(0.8, 1.2), 2)
    words = ["".join(chance.choices(_SYLLABLES, k=2)) for _ in range(max(3, round(2 * seconds)))]
    return Clip(
        id=clip_id,
        text=" ".join(words).capitalize() + ".",
        audio=wav_bytes(voice(seconds, chance.getrandbits(64))),
        speaker=f"{speaker + 1:024x}",
        split=_SPLITS[speaker],
        dialect=_DIALECTS[speaker % len(_DIALECTS)],
        gender=_GENDERS[speaker % len(_GENDERS)],
        domain=chance.choice(_DOMAINS),
        seconds=seconds,
    )


def _write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
