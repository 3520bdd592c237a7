"""How many times as fast as Whisper's basic normalizer a policy is, on a column and on one string at a time.

    python -m benchmarks.labels [--lines N] [--rounds N]

The first lines are drawn, with a fixed seed, from made-up words. Real text follows if KENCORPUS_REAL_DATA is set.
"""

import argparse
import os
import random
import statistics

import polars as pl
from whisper_normalizer.basic import BasicTextNormalizer

from benchmarks.building.tools import cpu_seconds, print_table, spread
from kencorpus.base.files import read_text
from kencorpus.normalizers import policy

MOST_SINGLE_LINES = 10_000
VOWELS = {"kalenjin": "aeiou", "kikuyu": "aaeiĩouũ"}
REAL_TEXTS = ("luo-lacuna", "kln-lacuna", "kik-bible", "mas-storybooks")
ONSETS = ["", "b", "ch", "g", "k", "l", "m", "n", "ny", "r", "t", "th", "w", "y"] * 3 + ["ng'", "ng’"]


def made_up_words(vowels: str, chance: random.Random) -> list[str]:
    """Words with capitals, punctuation, numbers and markers, at least as often as transcripts have them."""
    shapes = {"{}": 830, "{},": 50, "{}.": 80, "{}?": 10, '"{}"': 8, "[cs]{}[cs]": 12, "{}-inĩ": 5, "2018": 5}
    words = []
    for shape in chance.choices(list(shapes), list(shapes.values()), k=50_000):
        word = "".join(chance.choice(ONSETS) + chance.choice(vowels) for _ in range(chance.randint(1, 4)))
        words.append(shape.format(word.capitalize() if chance.random() < 0.12 else word))
    return words


def compare(name: str, lines: list[str], rounds: int) -> list[object]:
    column, ours, whisper = pl.Series(lines), policy(name), BasicTextNormalizer()
    few = lines[:MOST_SINGLE_LINES]
    works = [
        (lambda: [whisper(line) for line in few], len(few)),
        (lambda: ours.label(column), len(lines)),
        (lambda: [ours(line) for line in few], len(few)),
        (lambda: [ours.apply(line) for line in few], len(few)),
    ]
    runs = [[cpu_seconds(work) / count for work, count in works] for _ in range(rounds)]
    ratios = [spread(run[0] / run[way] for run in runs) for way in (1, 2, 3)]
    peer = statistics.median(run[0] for run in runs)
    return [ours.name, f"{len(lines):,}", round(column.str.len_chars().mean()), round(peer * 1e6), *ratios]


def made_up_lines(vowels: str, count: int) -> list[str]:
    chance = random.Random(0)
    words = made_up_words(vowels, chance)
    return [" ".join(chance.choices(words, k=chance.randint(3, 22))) for _ in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description="Time label policies against Whisper's basic normalizer.")
    parser.add_argument("--lines", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    sources = [(name, made_up_lines(vowels, options.lines)) for name, vowels in VOWELS.items()]
    if folder := os.environ.get("KENCORPUS_REAL_DATA"):
        sources += [(name[:3], read_text(f"{folder}/text/{name}.txt").splitlines()) for name in REAL_TEXTS]
    rows = [compare(name, lines, options.rounds) for name, lines in sources]
    print_table(["Policy", "Lines", "Characters", "Whisper, µs", "A column", "One string", "`apply`"], rows)


if __name__ == "__main__":
    main()
