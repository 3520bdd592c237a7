"""How well rows with missing tildes are found, and how well tildes and lost letters are restored, in real Kikuyu.

It reads the folder that KENCORPUS_REAL_DATA names. docs/reference/policies.md says how the settings were chosen.
"""

import os
import random
from pathlib import Path

import polars as pl

from benchmarks.building.tools import print_table
from kencorpus.base.files import read_text
from kencorpus.languages import language_facts
from kencorpus.normalizers import policy
from kencorpus.normalizers.missing_letters import find_missing_tildes
from kencorpus.normalizers.restoring import Restoration, Restorer

DAMAGE = {"no tildes": str.maketrans("ĩũ", "iu"), "? for ĩ and ũ": str.maketrans("ĩũ", "??")}
FOLDS = 5
DRAWS = 10
SHORT_ROW = 6


def short_rows(labels):
    """Each label in pieces of six words, the shortest that the flag is meant for."""
    starts = (
        (label.split(), start) for label in labels for start in range(0, label.count(" ") + 2 - SHORT_ROW, SHORT_ROW)
    )
    return [" ".join(words[start : start + SHORT_ROW]) for words, start in starts]


def finding(labels):
    """A fifth of the rows lose their tildes. Gives the three shares that the table shows."""
    damaged = found = false = 0
    for draw in map(random.Random, range(DRAWS)):
        typed = pl.Series([label.translate(DAMAGE["no tildes"]) if draw.random() < 0.2 else label for label in labels])
        is_damaged, is_flagged = typed != pl.Series(labels), find_missing_tildes(typed)
        damaged += is_damaged.sum()
        found += (is_damaged & is_flagged).sum()
        false += (~is_damaged & is_flagged).sum()
    return found / damaged, false / (found + false), false / (DRAWS * len(labels) - damaged)


def restored_words(restorer, labels, damage):
    """For each word, whether it is restored rightly and whether it has no letter that is marked as unsure."""
    for label in labels:
        typed = label.translate(damage)
        proposal = restorer.restore(typed) or Restoration(typed, ())
        start = 0
        for right, word in zip(label.split(" "), proposal.text.split(" "), strict=False):
            is_sure = not any(start <= position < start + len(word) for position in proposal.unsure)
            yield {"right": word == right, "sure": is_sure}
            start += len(word) + 1


def restoring(labels):
    """Each fifth of the text, in its own order, is restored by what was learned from the other four."""
    words = {name: [] for name in DAMAGE}
    for fold in range(FOLDS):
        start, end = len(labels) * fold // FOLDS, len(labels) * (fold + 1) // FOLDS
        restorer = Restorer(labels[:start] + labels[end:], language_facts("kikuyu"))
        for name, damage in DAMAGE.items():
            words[name] += restored_words(restorer, labels[start:end], damage)
    total = sum(label.count(" ") + 1 for label in labels)
    for name, rows in words.items():
        table = pl.DataFrame(rows)
        yield name, table["right"].sum() / total, table["sure"].sum() / total, table.filter("sure")["right"].mean()


def main():
    folder = Path(os.environ["KENCORPUS_REAL_DATA"]) / "text"
    found, restored = [], []
    for name in ("flores", "bible"):
        labels = list(filter(None, policy("kikuyu")(read_text(folder / f"kik-{name}.txt").splitlines())))
        for rows, texts in (("whole", labels), ("six words", short_rows(labels))):
            found.append([name, rows, len(texts), *(f"{share:.1%}" for share in finding(texts))])
        restored += [[name, damage, *(f"{share:.1%}" for share in shares)] for damage, *shares in restoring(labels)]
    print_table(["Text", "Rows", "Count", "Found", "Flags that are false", "Other rows flagged"], found)
    print_table(["Text", "Damage", "Words right", "Words marked as sure", "Right among those"], restored)


if __name__ == "__main__":
    main()
