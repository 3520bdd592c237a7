"""Proposals for texts that lack tildes or lost letters."""

import pytest

from kencorpus.languages import language_facts
from kencorpus.normalizers.restoring import Restorer
from tests.normalizers.texts import hostile_texts, kikuyu_sentences

KIKUYU = Restorer(kikuyu_sentences(200), language_facts("kikuyu"))


@pytest.mark.parametrize(
    ("typed", "restored"),
    [
        ("Mundu uyu ni mwega.", "Mũndũ ũyũ nĩ mwega."),
        ("UYU NI MUNDU", "ŨYŨ NĨ MŨNDŨ"),
        ("ni mundu? [music] <unk> [cs]uyu ni[cs] uyu", "nĩ mũndũ? [music] <unk> [cs]uyu ni[cs] ũyũ"),
        ("nĩ mũnd? mwega", "nĩ mũndũ mwega"),
        ("?y? n? m?nd? mwega? Ngai", "Ũyũ nĩ mũndũ mwega? Ngai"),
        ("n\ufffd m\ufffdnd\ufffd mwega", "nĩ mũndũ mwega"),
        ("n?? m??nd?? mwega", "nĩ mũndũ mwega"),
        ("\ufffdnĩ mũndũ mwega\ufffd", "nĩ mũndũ mwega"),
        ("nĩ mũndũ mw?ga", "nĩ mũndũ mwega"),
        ("nÄ© m?nd? mwega", "nĩ mũndũ mwega"),
    ],
)
def test_only_the_damage_changes(typed, restored):
    assert KIKUYU.restore(typed).text == restored


@pytest.mark.parametrize("text", ["nĩ mundu mwega", "Nĩ mũndũ mwega?", "na Ngai", "", "?", "nĩ [?] mũndũ"])
def test_nothing_is_proposed_for_a_sound_text(text):
    assert KIKUYU.restore(text) is None


def test_a_letter_is_unsure_where_the_corpus_has_both_spellings():
    labels = [f"{start} nĩ {word}" for start in ("we", "o", "na", "no", "ta") for word in ("iria", "irĩa")]
    proposal = Restorer(labels, language_facts("kikuyu")).restore("😀 we ni iria")
    assert proposal.text.startswith("😀 we nĩ ir") and proposal.unsure == (10,)


def test_the_word_before_decides_between_two_spellings():
    labels = [f"{start} {pair}" for start in ("nĩ", "nĩ o", "na nĩ") for pair in ("indo iria", "nyeki ĩrĩa")]
    restorer = Restorer(labels, language_facts("kikuyu"))
    assert restorer.restore("ni nyeki iria na indo iria").text == "nĩ nyeki ĩrĩa na indo iria"


def test_rows_without_tildes_teach_nothing():
    labels = ["nĩ mũndũ", *(f"ni mundu {'a' * length}" for length in range(1, 9))]
    assert Restorer(labels, language_facts("kikuyu")).restore("ni mundu").text == "nĩ mũndũ"


def test_another_language_gets_its_own_letters_and_no_tildes():
    restorer = Restorer(["ng'ato odhi bang' chiemo", "ng'ato ni", "mũndũ ni"], language_facts("dholuo"))
    assert restorer.restore("Ng\ufffdato odhi bang? chiemo").text == "Ng'ato odhi bang' chiemo"
    assert restorer.restore("mundu ni") is None


def test_nothing_is_proposed_without_labels():
    assert Restorer([None, "12"], language_facts("kikuyu")).restore("m?nd?") is None


def test_any_text_gives_positions_that_are_in_the_proposal():
    proposals = list(filter(None, map(KIKUYU.restore, [*hostile_texts(150), "?" * 40, "i" * 40, "u?" * 5000])))
    assert proposals and all(0 <= position < len(each.text) for each in proposals for position in each.unsure)
