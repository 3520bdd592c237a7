import polars as pl
import pytest

import kencorpus as kc
from tests.helpers import sound

# Ids and speakers that a Kaldi table, a shell or a path would misread.
ROWS = [
    ("rm -rf x |", "a b", "train", "Kongoi mising.", "Nandi", "f", "007"),
    ("a/b", "a_b", "train", "Chamgei ak\u2028lagok.", "Nandi", "m", "=1+1"),
    ("a b", "a", "train", "Kamet tinyei lakwengung kenyisiek ata?", "Nandi", "f", "two\nlines"),
    ("z", "a-b", "train", "Ne kararan.", "Nandi", "m", None),
    ("empty", "a", "train", "", "Nandi", "f", "x"),
    ("d", "Akinyi", "dev", "Kamet tinyei lakwengung kenyisiek ata", "Akinyi's village", "f", "x"),
    ("t", "Wafula", "true_test", "Qwerty. Komangen ale tos rikchi chi.", None, None, "x"),
]


@pytest.fixture(scope="session")
def odd_source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a source")
    rows = pl.DataFrame(ROWS, ["id", "speaker", "split", "text", "dialect", "gender", "note"], orient="row")
    for number in range(rows.height):
        (folder / f"{number}.wav").write_bytes(sound(number, 1.5 + number / 777))
    paths = pl.format("{}.wav", pl.int_range(pl.len()))
    rows.with_columns(path=paths, embedding=pl.lit(str([0.25] * 64))).write_ndjson(folder / "metadata.jsonl")
    return folder


@pytest.fixture(scope="session")
def odd_corpus(odd_source):
    return kc.scan(odd_source, language="kalenjin", workers=1)


@pytest.fixture(scope="session")
def odd_build(odd_corpus, tmp_path_factory):
    """No test may change it."""
    return odd_corpus.export(tmp_path_factory.mktemp("an out"), format="kaldi", keep="note")
