"""How many planted Swahili and English lines `foreign_text` finds in real text, and how many others it flags.

It reads the folder that KENCORPUS_REAL_DATA names. Each draw plants 1% of each language. The thresholds were chosen
on the Kenyan languages, and never on Luganda.
"""

import os
import random
import re
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.building.tools import print_table
from kencorpus.audits.foreign_text import FOREIGN_THRESHOLD, foreignness
from kencorpus.base.files import read_text
from kencorpus.normalizers import standard_policy

DRAWS = 10
MOST_LINES = 5000


def lines_of(file):
    return [line for line in read_text(file).splitlines() if line.strip()]


def shares(own, swahili, english, language, draw):
    """Of the planted Swahili, the planted English and the corpus's own lines, the share that is flagged."""
    own = draw.sample(own, min(len(own), MOST_LINES))
    count = len(own) // 100
    texts = [*draw.sample(swahili, count), *draw.sample(english, count), *own]
    labels = standard_policy(language).label(texts)
    rows = labels.with_columns(raw_text=pl.Series(texts), language=pl.lit(language))
    flagged = (foreignness(rows) > FOREIGN_THRESHOLD).fill_null(False).to_numpy()
    return [part.mean() for part in np.split(flagged, [count, 2 * count])]


def main():
    data = Path(os.environ["KENCORPUS_REAL_DATA"])
    swahili = lines_of(data / "text/swh-flores.txt")
    clauses = re.split(r"[.;:]", read_text(data / "text/LICENSE-lacuna"))
    english = sorted({" ".join(clause.lower().split()[:10]) for clause in clauses if len(clause.split()) > 3})
    corpora = {
        "luganda": pl.read_csv(data / "luganda-read/metadata.csv")["text"].to_list(),
        "kikuyu": lines_of(data / "text/kik-flores.txt"),
        "dholuo": lines_of(data / "text/luo-lacuna.txt"),
        "kalenjin": lines_of(data / "text/kln-lacuna.txt"),
        "maasai": lines_of(data / "text/mas-storybooks.txt"),
    }
    rows = []
    for language, own in corpora.items():
        means = np.mean([shares(own, swahili, english, language, random.Random(seed)) for seed in range(DRAWS)], axis=0)
        rows.append((language, *(f"{mean:.1%}" for mean in means)))
    print_table(("Corpus", "Swahili found", "English found", "Own lines flagged"), rows)


if __name__ == "__main__":
    main()
