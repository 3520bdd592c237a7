"""The corpus that `kencorpus demo` builds.

Small synthetic corpora with chosen faults, for trying kencorpus and for testing code that uses it.

The faults that real corpora have, each with what a default build should do about it.
"""

import base64
import random
import struct
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kencorpus.base.files import PathLike
from kencorpus.base.outputs import new_staging_folder
from kencorpus.errors import InputError
from kencorpus.languages import known_language
from kencorpus.testing.anv import Clip, write_anv
from kencorpus.testing.sounds import ANV_RATE, encoded, voice, wav_bytes

_HEADER_BYTES = 44
_LONG_SECONDS = 41


@dataclass(frozen=True)
class Fault:
    """`plant` spoils a good clip, given a good training clip of the same corpus to copy from."""

    plant: Callable[[Clip, Clip], Clip]
    dropped_as: str | None = None
    repaired_as: str | None = None


def _audio(change: Callable[[bytes], bytes | None]) -> Callable[[Clip, Clip], Clip]:
    return lambda clip, _: replace(clip, audio=change(clip.audio or b""))


def _text(template: str) -> Callable[[Clip, Clip], Clip]:
    return lambda clip, _: replace(clip, text=template.format(clip.text))


def _with_data_size(size: int) -> Callable[[bytes], bytes]:
    return lambda audio: audio[: _HEADER_BYTES - 4] + struct.pack("<I", size) + audio[_HEADER_BYTES:]


def _in_container(name: str) -> Callable[[bytes], bytes]:
    return lambda audio: encoded(np.frombuffer(audio, np.int16, offset=_HEADER_BYTES), name)


def _lengthen(clip: Clip, _: Clip) -> Clip:
    audio = wav_bytes(voice(_LONG_SECONDS, int.from_bytes(clip.id.encode())))
    return replace(clip, audio=audio, seconds=_LONG_SECONDS, type="unscripted", text=_shuffled_often(clip))


def _shuffled_often(clip: Clip) -> str:
    syllables = [word[at : at + 2] for word in (clip.text or "").strip(".").lower().split() for at in (0, 2)]
    random = np.random.default_rng(int.from_bytes(clip.id.encode()))
    return " ".join("".join(random.choice(syllables, 3)) for _ in range(_LONG_SECONDS))


FAULTS = {
    "base64_audio": Fault(_audio(base64.b64encode), repaired_as="base64_audio"),
    "wav_size_zero": Fault(_audio(_with_data_size(0)), repaired_as="wav_header"),
    "wav_size_unknown": Fault(_audio(_with_data_size(0xFFFFFFFF)), repaired_as="wav_header"),
    "flac_audio": Fault(_audio(_in_container("flac"))),
    "webm_audio": Fault(_audio(_in_container("webm"))),
    "m4a_audio": Fault(_audio(_in_container("m4a"))),
    "null_audio": Fault(_audio(lambda _: None), "missing_audio"),
    "empty_audio": Fault(_audio(lambda _: b""), "missing_audio"),
    "junk_audio": Fault(_audio(lambda _: b"\0\1 this is not audio" * 20), "decode_error"),
    "truncated_audio": Fault(_audio(lambda audio: audio[: len(audio) // 3]), "truncated_audio"),
    "silent_audio": Fault(_audio(lambda _: wav_bytes(np.zeros(ANV_RATE, np.int16))), "silent_audio"),
    "too_long": Fault(_lengthen, "too_long"),
    "mojibake": Fault(_text("Ngâ€™ato {}"), repaired_as="mojibake"),
    "markers": Fault(_text("[cs]bank[cs] (pause) {}")),
    "digits": Fault(_text("{} 2018")),
    "null_text": Fault(lambda clip, _: replace(clip, text=None), "empty_transcription"),
    "only_markers": Fault(_text("[pause]"), "empty_after_normalization"),
    "replacement_character": Fault(_text("Ng\ufffdato {}"), "replacement_character"),
    "unintelligible": Fault(_text("{} [?]"), "unintelligible_marker"),
    "duplicate_audio": Fault(lambda clip, other: replace(other, id=clip.id, type="unscripted"), "duplicate_audio"),
    # The planted copy is the held-out one, so it stays and its original in train is dropped.
    "test_copy_of_train": Fault(
        lambda clip, other: replace(clip, audio=other.audio, seconds=other.seconds, split="dev_test", speaker=clip.id)
    ),
    # This one refuses the build.
    "shared_speaker": Fault(lambda clip, other: replace(clip, speaker=other.speaker, split="dev_test")),
}


Faults = Mapping[str, int] | Iterable[str]

# Out of every twelve good clips, by speaker: each split has both dialects and both genders.
_SPLITS = ("train",) * 8 + ("dev",) * 2 + ("dev_test",) * 2
_DIALECTS = ("NANDI", "KIPSIGIS")
_GENDERS = ("FEMALE", "MALE", "MALE", "FEMALE")
_DOMAINS = ("Agriculture and Food", "Healthcare", "Everyday Scenarios")
_SYLLABLES = [consonant + vowel for consonant in ("k", "t", "m", "n", "s", "r", "b", "ch", "ng'") for vowel in "aeiou"]


def make_clips(clips: int = 24, faults: Faults = (), seed: int = 0, seconds: float = 1.5) -> list[Clip]:
    """`clips` good clips from twelve speakers, and one more for each fault, with an id such as `silent_audio-0`."""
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
    """Write `make_clips` as an ANV tree. Its words are made up and its sound is not speech.

    Args:
        root: The folder to write.
        clips: How many good clips.
        faults: Names from `FAULTS`, or a count for each. Each adds a faulty clip.
        seed: Decides the words and sounds.
        language: What its rows say that they are in.
    """
    made = make_clips(clips, faults, seed)
    if known_language(language) == "kikuyu":
        made = [replace(clip, text=clip.text and clip.text.replace("i ", "ĩ ").replace("u ", "ũ ")) for clip in made]
    return write_anv(root, made, language)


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


_COMMON_FAULTS = {"base64_audio": 5, "mojibake": 6, "markers": 8, "null_text": 4, "too_long": 3}


def write_demo_source(root: Path) -> Path:
    """Every fault but the one that refuses a build. A source that is already there stays, with any changes to it."""
    if root.exists():
        return root
    faults = {name: _COMMON_FAULTS.get(name, 1) for name in FAULTS if name != "shared_speaker"}
    staging = new_staging_folder(root.parent)
    return write_anv(staging, make_clips(96, faults, seconds=4)).rename(root)
