"""The standard policies on public text in each language."""

import polars as pl
import pytest

from kencorpus.base.files import read_text
from kencorpus.normalizers import policy
from tests.normalizers.texts import garbled

KIKUYU_AND_DHOLUO = ["kik-bible", "kik-flores", "kik-phrases", "kik-storybooks", "luo-flores", "luo-lacuna"]


def lines_of(real_data, name):
    return pl.Series([line for line in read_text(real_data / f"text/{name}.txt").split("\n") if line.strip()])


@pytest.mark.parametrize("name", [*KIKUYU_AND_DHOLUO, "kln-lacuna", "mas-storybooks", "som-flores", "swh-flores"])
def test_few_lines_are_rejected_and_no_letter_is_lost(real_data, name):
    lines = lines_of(real_data, name)
    labels = policy(name[:3]).label(lines)
    assert labels["rejected"].is_not_null().mean() < 0.005
    for typed, kept in [("(?i)ng['’ʼ‘`]", "ng'"), ("[ĩĨ]", "ĩ"), ("[ũŨ]", "ũ")]:
        assert lines.filter(labels["text"].str.count_matches(kept) < lines.str.count_matches(typed)).to_list() == []


@pytest.mark.parametrize("encoding", ["cp1252", "latin-1"])
@pytest.mark.parametrize("name", KIKUYU_AND_DHOLUO)
def test_a_garbled_line_gets_the_clean_lines_label(real_data, name, encoding):
    lines, rules = [line for line in lines_of(real_data, name) if not line.isascii()], policy(name[:3])
    repaired = rules.label(garbled(line, encoding) for line in lines)
    assert lines and repaired["steps"].list.contains("mojibake").all()
    assert repaired.drop("steps").rows() == rules.label(lines).drop("steps").rows()


def test_the_radio_transcripts(real_data):
    labels = policy("swahili").label(pl.read_csv(real_data / "swahili-radio/metadata.csv")["transcription"])
    counts = dict(labels["rejected"].value_counts().rows())
    assert counts == {None: 196, "unintelligible_marker": 4, "empty_after_normalization": 5}
