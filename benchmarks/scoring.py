"""kencorpus's three rates with intervals, against jiwer's WER and CER alone, on invented pairs of several kinds."""

import argparse
import random
import statistics
import time
from itertools import accumulate
from typing import NamedTuple

import jiwer
import polars as pl

from kencorpus.scoring import intervals, score

SYLLABLES = [onset + vowel for onset in ("", *"kgtmnrwcbh", "ng'", "th", "nd") for vowel in "aeiouĩũ"]


class Kind(NamedTuple):
    pairs: int
    most_words: int
    wrong: float  # the share of words
    speakers: int = 0


KINDS = {
    "sentences, 35% wrong": Kind(100_000, 24, 0.35),
    "the same, of 500 speakers": Kind(100_000, 24, 0.35, 500),
    "sentences, 2% wrong": Kind(30_000, 24, 0.02),
    "sentences, all right": Kind(30_000, 24, 0),
    "commands, 10% wrong": Kind(50_000, 3, 0.1),
    "long clips, 35% wrong": Kind(3000, 400, 0.35, 30),
    "a small test set, 35% wrong": Kind(2500, 24, 0.35, 25),
    "the same, with no speakers": Kind(2500, 24, 0.35),
}


def invent_pairs(count, most_words=24, wrong=0.35):
    """Clips of two words or more from a Zipf vocabulary, with about the share `wrong` of the words wrong."""
    rng = random.Random(0)
    vocabulary = ["".join(rng.choices(SYLLABLES, k=rng.randint(1, 5))) for _ in range(30_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(vocabulary) + 1)))
    mistakes = (
        lambda word: word[:-1] + rng.choice(SYLLABLES),
        lambda word: rng.choice(SYLLABLES) + word,
        lambda word: rng.choice(vocabulary),
        lambda word: f"{word} {rng.choice(SYLLABLES)}",
        lambda word: "",
    )
    clips = [rng.choices(vocabulary, cum_weights=weights, k=rng.randint(2, most_words)) for _ in range(count)]
    heard = [[rng.choice(mistakes)(word) if rng.random() < wrong else word for word in clip] for clip in clips]
    return [" ".join(clip) for clip in clips], [" ".join(filter(None, clip)) for clip in heard]


def with_jiwer(references, hypotheses):
    return jiwer.wer(references, hypotheses), jiwer.cer(references, hypotheses)


def with_kencorpus(references, hypotheses):
    intervals._times_drawn.cache_clear()  # every round pays for its resamples
    result = score(references, hypotheses, policy="none")
    if None in (result.wer_interval, result.cer_interval, result.ns_cer_interval):
        raise SystemExit("An interval is missing.")
    return result.wer, result.cer


def measure(kind, rounds):
    """The median CPU seconds of jiwer and of kencorpus, which must agree."""
    references, hypotheses = invent_pairs(kind.pairs, kind.most_words, kind.wrong)
    table = references
    if kind.speakers:
        table = pl.DataFrame({"text": references, "speaker": [f"s{row % kind.speakers}" for row in range(kind.pairs)]})
    runs = (lambda: with_jiwer(references, hypotheses), lambda: with_kencorpus(table, hypotheses))
    seconds = ([], [])
    answers = set()
    for _ in range(rounds):
        for times, run in zip(seconds, runs, strict=True):
            started = time.process_time()
            answers.add(run())
            times.append(time.process_time() - started)
    if len(answers) > 1:
        raise SystemExit(f"The scorers disagree: {answers}")
    return map(statistics.median, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with_kencorpus(["a b", "c"], ["a", "c"])  # loads what is loaded on first use
    print(f"{'':<30}{'pairs':>8}{'jiwer':>8}{'ours':>8}  CPU s")
    for name, kind in KINDS.items():
        peer, ours = measure(kind, options.rounds)
        print(f"{name:<30}{kind.pairs:>8,}{peer:>8.2f}{ours:>8.2f}  {peer / ours:.1f} times as fast", flush=True)


if __name__ == "__main__":
    main()
