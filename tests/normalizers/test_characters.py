"""The frozen character tables, and the mojibake repair."""

import re
import unicodedata

import ftfy
import polars as pl
import pytest

from kencorpus.normalizers import Lowercase, UnicodeForm, Whitespace, characters, repair_mojibake
from tests.normalizers.texts import garbled

BASIC_PLANE = [chr(code) for code in range(0x10000) if not 0xD800 <= code <= 0xDFFF]
CLASSES = ("SPACE", "INVISIBLE", "MARK", "DIGIT", "PUNCTUATION")


def class_of(character):
    code, category = ord(character), unicodedata.category(character)
    if character.isspace():
        return "SPACE"
    if category in ("Cc", "Cf") or code == 0x34F or 0xFE00 <= code <= 0xFE0F:
        return "INVISIBLE"
    is_spacing_accent = 0x2B9 <= code <= 0x2FF and character not in "ːˑ"
    if category[0] in "PS" or category == "Co" or is_spacing_accent or character in "ªº":
        return "PUNCTUATION"
    return {"M": "MARK", "N": "DIGIT"}.get(category[0])


@pytest.mark.parametrize("name", CLASSES)
def test_a_class_follows_its_rule_and_means_the_same_to_both_engines(name):
    pattern, column = f"[{getattr(characters, name)}]", pl.Series(BASIC_PLANE)
    members = re.findall(pattern, "".join(BASIC_PLANE))
    assert column.filter(column.str.contains(pattern)).to_list() == members
    newer = set(re.findall(f"[{characters._ranges('unassigned')}]", "".join(BASIC_PLANE)))
    assert members == [each for each in BASIC_PLANE if each not in newer and class_of(each) == name]


def test_polars_and_python_agree_on_lower_case():
    assert Lowercase().on_column(pl.Series(BASIC_PLANE))[0].to_list() == list(map(characters.lower, BASIC_PLANE))


def test_gates_miss_no_character():
    for step in (Whitespace(), UnicodeForm()):
        texts = [f"a{each}a" for each in BASIC_PLANE[:0x3100]]
        assert step.on_column(pl.Series(texts))[0].to_list() == list(map(step.edit, texts))


def test_characters_newer_than_unicode_14_are_never_changed():
    # Unicode 16 gave U+A7CB a small letter, and composes U+105D2 with a dot.
    assert characters.lower("A\ua7cbB") == "a\ua7cbb"
    assert characters.normalize("u\u0303\U000105d2\u0307") == "ũ\U000105d2\u0307"
    assert characters._on_known_characters(lambda text: f"<{text}>", "a\ua7cbb") == "<a>\ua7cb<b>"


def test_a_pile_of_accents_is_not_sorted():
    pile = "\u0301\u0323" * 1000
    assert characters.normalize(f"u\u0303 x{pile}") == f"ũ x{pile}"


@pytest.mark.parametrize("encoding", ["cp1252", "latin-1"])
@pytest.mark.parametrize(
    "text",
    ["Ũhoro wa Ĩno", "nȋ", "Ȋ", "tondŭ", "nῖ", "ngʼombe", "“ng’ato” – ee…", "Ɛ́nkáí ɔltʉ́ŋání", "kɔ", "José 😀", "Ọmọ"],
)
def test_garbling_is_undone_even_twice_over(text, encoding):
    once = garbled(text, encoding)
    assert repair_mojibake(once) == repair_mojibake(garbled(once, encoding)) == text
    assert repair_mojibake(unicodedata.normalize("NFD", once)) == text


@pytest.mark.parametrize(
    "text",
    [
        "JOSÉ’S",
        "“NÎ”",
        "MÛ’",
        "ATÎ…",
        "café\xa0»",
        "Váš",
        "«está»…",
        "SÃO",
        "“olkejú…”",
        "Ångström",
        "mu\u0303no",
        "3×½",
    ],
)
def test_sound_text_is_left_alone(text):
    assert repair_mojibake(text) == text


@pytest.mark.parametrize(
    ("text", "repaired"), [("ng\x92ato", "ng’ato"), ("â€œberâ€ to", "“ber” to"), ("ũ ï¿½", "ũ \ufffd")]
)
def test_partly_garbled_text(text, repaired):
    assert repair_mojibake(text) == repaired


def test_latin_letters_and_punctuation_that_ftfy_restores_are_restored():
    words = [f"m{chr(code)}no" for code in (*range(0xA1, 0x300), *range(0x2010, 0x2030))]
    restorable = [word for word in words if ftfy.fix_encoding(garbled(word, "cp1252")) == word]
    assert len(restorable) > 400
    assert [repair_mojibake(garbled(word, "cp1252")) for word in restorable] == restorable
