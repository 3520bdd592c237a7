import itertools
from pathlib import Path
from typing import NamedTuple

import polars as pl
import pytest

import kencorpus as kc
from tests.helpers import sound

WORDS = ["ber", "ahinya", "koro", "adhi", "dala", "kiny", "nyathi", "chiemo"]


class Lab(NamedTuple):
    source: Path
    earlier_source: Path  # without the last two speakers
    ctm: Path
    reviews: Path
    corpus: kc.Corpus


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """Eight speakers, each with two clips under 1 s and one of 3 s. Some share a sentence, and two clips are copies."""
    folder = tmp_path_factory.mktemp("lab")
    sentences = (" ".join(words) for words in itertools.permutations(WORDS, 4))
    rows = []
    timings = []
    for number, text in enumerate(itertools.islice(sentences, 0, 24 * 67, 67)):
        speaker = number // 3
        seconds = (0.5, 0.8, 3.0)[number % 3]
        (folder / f"c{number}.wav").write_bytes(sound(0 if number == 6 else number, seconds))
        text = "Ber ahinya." if number % 9 == 1 else f"{text.capitalize()}."
        split = {0: "test", 1: "dev"}.get(speaker, "train")
        rows.append({"path": f"c{number}.wav", "text": text, "speaker": f"s{speaker}", "split": split})
        if seconds > 1:
            timings += [f"c{number} 1 {0.1 + 0.75 * at} 0.4 {word}\n" for at, word in enumerate(text[:-1].split())]
    table = pl.DataFrame(rows).with_columns(language=pl.lit("luo"))
    table.write_csv(folder / "all.csv")
    table.head(18).write_csv(folder / "earlier.csv")
    (folder / "words.ctm").write_text("".join(timings))
    reviews = tmp_path_factory.mktemp("reviews") / "round.csv"
    reviews.write_text("id,decision,correction\nc9,drop,\nc12,correct,Oyawore uru\n")
    source = folder / "all.csv"
    return Lab(source, folder / "earlier.csv", folder / "words.ctm", reviews, kc.scan(source, workers=1))
