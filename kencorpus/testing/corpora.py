"""Small synthetic corpora with chosen faults, for trying kencorpus and for testing code that uses it."""

import random
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from kencorpus.errors import InputError
from kencorpus.files import PathLike
from kencorpus.languages import known_language
from kencorpus.testing.anv import Clip, write_anv
from kencorpus.testing.faults import FAULTS
from kencorpus.testing.sounds import voice, wav_bytes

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
