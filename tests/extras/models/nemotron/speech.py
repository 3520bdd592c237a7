"""Synthetic Swahili speech: words spoken by espeak-ng, strung together with pauses and a little noise."""

import io
import json
import subprocess
from dataclasses import dataclass
from functools import cache

import numpy as np
import soundfile
import soxr

RATE = 16_000
WORDS = ("moja", "mbili", "tatu", "nne", "tano", "sita", "saba", "nane", "tisa", "kumi", "habari", "asante")
NEW_WORDS = ("simu", "barua", "keki")  # never heard by the base model, though its tokenizer can spell them
TRAIN_VOICES = ("m1", "m2", "m4", "m5", "m6", "f1", "f3", "f4")
VALIDATION_VOICES = ("m3", "f2")
TEST_VOICES = ("m7", "f5")
MORE_TEST_VOICES = (*TEST_VOICES, "adam", "john", "linda", "max", "michel", "paul")  # enough for an interval


@dataclass
class Clip:
    samples: np.ndarray
    text: str
    speaker: str


@cache
def _spoken(word, voice):
    wav = subprocess.run(["espeak-ng", "-v", f"sw+{voice}", "-z", "--stdout", word], capture_output=True, check=True)
    samples, rate = soundfile.read(io.BytesIO(wav.stdout), dtype="float32")
    loud = np.flatnonzero(np.abs(samples) > 0.02)
    return soxr.resample(samples[loud[0] : loud[-1]], rate, RATE)


def say(words, voice, random):
    pieces = []
    for word in words:
        pieces.append(np.zeros(random.integers(400, 2400)))
        spoken = _spoken(word, voice)
        times = np.arange(0, len(spoken), random.uniform(0.9, 1.12))  # changes both pace and pitch
        pieces.append(np.interp(times, np.arange(len(spoken)), spoken))
    samples = np.concatenate([*pieces, np.zeros(random.integers(800, 2400))]) * random.uniform(0.6, 1)
    return Clip((samples + random.normal(0, 0.003, len(samples))).astype(np.float32), " ".join(words), voice)


def clips(count, voices, lengths, *, words=WORDS, seed=0):
    """`count` clips of `lengths[0]` to `lengths[1]` words each."""
    random = np.random.default_rng(seed)
    return [
        say(random.choice(words, random.integers(lengths[0], lengths[1] + 1)), voices[index % len(voices)], random)
        for index in range(count)
    ]


def write_manifest(path, some_clips, **fields):
    """A NeMo manifest as other tools write one, with its audio in a folder beside it."""
    (path.parent / path.stem).mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8") as manifest:
        for index, clip in enumerate(some_clips):
            name = f"{path.stem}/{path.stem}-{index}.wav"
            soundfile.write(path.parent / name, clip.samples, RATE, subtype="PCM_16")
            row = {"audio_filepath": name, "duration": len(clip.samples) / RATE, "text": clip.text}
            print(json.dumps({**row, "speaker": clip.speaker, **fields}, ensure_ascii=False), file=manifest)
    return path
