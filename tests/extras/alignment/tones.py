"""A language of tones, which an aligner learns in seconds: each letter is a chord."""

import numpy as np
import polars as pl
import soundfile

RATE = 16_000
_CONSONANTS, _VOWELS = "kmnstlwb", "aeiou"
_CHORDS = {letter: (250 + 130 * at, 2000 + 380 * (5 * at % 13)) for at, letter in enumerate(_CONSONANTS + _VOWELS)}


def sentence(seed, words=6):
    chance = np.random.default_rng(seed)
    syllables = [consonant + vowel for consonant in _CONSONANTS for vowel in _VOWELS]
    return " ".join("".join(chance.choice(syllables, chance.integers(2, 4))) for _ in range(words))


def spoken(text, seed, noise=0.003):
    chance, parts = np.random.default_rng(seed), []
    for letter in f" {text} ":
        time = np.arange(round(RATE * chance.uniform(0.06, 0.12) * (1 + (letter == " ")))) / RATE
        parts.append(sum((0.1 * np.sin(2 * np.pi * hertz * time) for hertz in _CHORDS.get(letter, ())), 0 * time))
    samples = np.concatenate(parts)
    return np.clip(samples + noise * chance.normal(size=len(samples)), -1, 1)


def write_source(folder, rows):
    """Each row has an `id`, its `samples`, and the list's other columns."""
    folder.mkdir(parents=True)
    for row in rows:
        soundfile.write(folder / f"{row['id']}.wav", row["samples"], RATE)
    listed = [{"path": f"{row['id']}.wav", **{name: row[name] for name in row if name != "samples"}} for row in rows]
    pl.DataFrame(listed).write_csv(folder / "metadata.csv")
    return folder / "metadata.csv"


def clip(number, split="train", words=6, noise=0.003, **others):
    text = sentence(number, words)
    return {"id": f"c{number}", "text": text, "split": split, "samples": spoken(text, number, noise), **others}
