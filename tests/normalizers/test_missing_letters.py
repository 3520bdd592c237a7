"""The flags that compare a row with the other rows of its language."""

import polars as pl
import pytest

from kencorpus.base.files import read_text
from kencorpus.normalizers import policy
from kencorpus.normalizers.missing_letters import find_missing_tildes
from tests.helpers import corpus_of
from tests.normalizers.texts import NO_TILDES, kikuyu_sentences


def flagged(texts, flag, language="kikuyu", rules=None):
    corpus = corpus_of(raw_text=texts, language=[language] * len(texts), duration=[9.0] * len(texts))
    entries = corpus.normalize(rules).ledger.table.filter(action="flag", reason=flag)
    return entries["source_row"].to_list()


def test_rows_typed_without_tildes_are_flagged_one_by_one():
    texts = [text.translate(NO_TILDES) if row % 5 == 0 else text for row, text in enumerate(kikuyu_sentences(100))]
    sound = ["na ciana wa Ngai mwega mbere", "this is just the first film in its list", "Mûndû ûyû nî mwega"]
    assert flagged([*texts, *sound], "missing_tildes") == list(range(0, 100, 5))


def test_a_doubtful_row_is_flagged_only_where_many_rows_lack_tildes():
    sound, doubtful = [*kikuyu_sentences(30), "nĩ ikara", *(f"nĩ ĩkara {n}" for n in range(9))], "na wa ikara"
    damaged = [text.translate(NO_TILDES) for text in kikuyu_sentences(60, seed=1)]
    assert not find_missing_tildes(pl.Series([doubtful, *sound])).any()
    assert find_missing_tildes(pl.Series([doubtful, *damaged, *sound])).to_list() == [True] * 61 + [False] * 40


def test_a_swahili_row_does_not_lack_tildes():
    swahili = "huu ni uamuzi muhimu kuhusu utumishi kwa umma, na ni kazi ya kila mtu"
    assert not find_missing_tildes(pl.Series([swahili, *kikuyu_sentences(30)])).any()


def test_tildes_are_missed_only_in_a_language_that_has_them():
    texts = [*kikuyu_sentences(30), "mundu uyu ni mwega"]
    kamba = policy("generic").extend("kamba/v1", alphabet="abcdefghiĩjklmnopqrstuũvwxyz")
    assert flagged(texts, "missing_tildes", "kamba") == []
    assert flagged(texts, "missing_tildes", "kamba", kamba) == [30]


@pytest.mark.parametrize(
    ("text", "is_lost"),
    [
        ("nĩ mũnd? mwega", True),
        ("Nî mûnd?, mwega", True),
        ("nĩ mũnd?? mwega", True),
        ("N? M?ND? MWEGA", True),
        ("nĩ mũndũ mweg?", True),
        ("nĩ mũndũ? mwega?", False),
        ("nĩ mũndũ mũraihu?", False),
        ("nĩ mũndũ?Nĩ mwega ?", False),
    ],
)
def test_a_question_mark_is_a_lost_letter_if_the_corpus_has_only_the_whole_word(text, is_lost):
    assert flagged([*kikuyu_sentences(30), text, text], "lost_letter") == [30, 31] * is_lost


def test_a_lost_letter_is_flagged_once_and_in_any_language():
    texts = ["ɛnkai ŋolɛ sidai", "ɛnkai ŋol? sidai", "?nkai ŋol? sidai"]
    assert flagged(texts, "lost_letter", "maasai") == [1, 2]


def test_real_kikuyu_that_lost_its_tildes(real_data):
    lines = read_text(real_data / "text/kik-flores.txt").splitlines()
    texts = [line.translate(NO_TILDES) if row % 5 == 1 else line for row, line in enumerate(lines)]
    damaged = {row for row, line in enumerate(lines) if texts[row] != line}
    found = set(flagged(texts, "missing_tildes"))
    assert len(found & damaged) > 0.9 * len(damaged) and len(found - damaged) < 0.02 * len(found)
