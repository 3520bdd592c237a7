"""Labelling a table of a million lines, against Whisper's basic normalizer on the same lines.

    python -m benchmarks.labels [--lines N] [--rounds N] [--text POLICY=FILE ...]

Lines are drawn, with a fixed seed, from made-up words or from the words of a text file. Hardly any line repeats.
"""

import argparse
import random
import statistics

import polars as pl
from whisper_normalizer.basic import BasicTextNormalizer

from benchmarks.building.tools import cpu_seconds
from kencorpus.base.files import read_text
from kencorpus.normalizers import policy

ONSETS = ["", "b", "ch", "g", "k", "l", "m", "n", "ny", "r", "t", "th", "w", "y"] * 3 + ["ng'", "ng’"]


def made_up_words(vowels: str, chance: random.Random) -> list[str]:
    """Words with capitals, punctuation, numbers and markers, at least as often as transcripts have them."""
    shapes = {"{}": 830, "{},": 50, "{}.": 80, "{}?": 10, '"{}"': 8, "[cs]{}[cs]": 12, "{}-inĩ": 5, "2018": 5}
    words = []
    for shape in chance.choices(list(shapes), list(shapes.values()), k=50_000):
        word = "".join(chance.choice(ONSETS) + chance.choice(vowels) for _ in range(chance.randint(1, 4)))
        words.append(shape.format(word.capitalize() if chance.random() < 0.12 else word))
    return words


def compare(name: str, words: list[str], count: int, rounds: int) -> None:
    chance = random.Random(0)
    lines = [" ".join(chance.choices(words, k=chance.randint(3, 22))) for _ in range(count)]
    column, ours, whisper = pl.Series(lines), policy(name), BasicTextNormalizer()
    few = lines[: max(count // 20, 1)]
    runs = [
        (
            cpu_seconds(lambda: [whisper(line) for line in lines]),
            cpu_seconds(lambda: ours.label(column)),
            cpu_seconds(lambda: [ours.apply(line) for line in few]) * count / len(few),
        )
        for _ in range(rounds)
    ]
    peer, table, single = (statistics.median(times) * 1e6 / count for times in zip(*runs, strict=True))
    print(
        f"{ours.name:22} {count:,} lines of {column.str.len_chars().mean():.0f} characters. CPU µs a line (speed-up): "
        f"Whisper {peer:.1f}, label {table:.1f} ({peer / table:.2f}x), apply {single:.1f} ({peer / single:.2f}x)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Time label policies against Whisper's basic normalizer.")
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--text", action="append", default=[], metavar="POLICY=FILE")
    options = parser.parse_args()
    sources = [(name, read_text(file).split()) for name, file in (each.split("=", 1) for each in options.text)]
    chance = random.Random(0)
    made_up = [("kalenjin", made_up_words("aeiou", chance)), ("kikuyu", made_up_words("aaeiĩouũ", chance))]
    for name, words in sources or made_up:
        compare(name, words, options.lines, options.rounds)


if __name__ == "__main__":
    main()
