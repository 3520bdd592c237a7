import pytest
from hypothesis import given
from hypothesis import strategies as st

from kencorpus.alignment.transcript import CLAUSE_END, MID_CLAUSE, SENTENCE_END, WILDCARD, Alphabet, Transcript

ENGLISH = "_ABCDEFGHIJKLMNOPQRSTUVWXYZ'"


def spelled(word, letters):
    alphabet = Alphabet({letter: index for index, letter in enumerate(letters) if index}, [0])
    return "".join("?" if token == WILDCARD else letters[token] for token in alphabet.spell(word))


@pytest.mark.parametrize(
    ("word", "letters", "expected"),
    [
        ("mũndũ", ENGLISH, "MUNDU"),
        ("mu\u0303ndu\u0303", ENGLISH, "MUNDU"),
        ("mũndũ", "_dmnuũ", "mũndũ"),
        ("ɛŋɔ́lɨ", ENGLISH, "ENGOLI"),
        ("covid##", ENGLISH, "COVID?"),
        ("a*#b", ENGLISH, "A?B"),
        ("ሰላም", ENGLISH, "?"),
        ("taxi", "_ait", "ta?i"),
    ],
)
def test_letters_that_the_aligner_lacks_are_mapped(word, letters, expected):
    assert spelled(word, letters) == expected


@pytest.mark.parametrize(
    ("text", "parts", "spoken"),
    [
        ("ak [long pause] ko", ["ak [long pause] ", "ko"], "ak ko"),
        ("ak [long pause ko", ["ak [long pause ", "ko"], "ak ko"),
        ("<music> ak [ cs ]bank[/cs]", ["<music> ak ", "[ cs ]bank[/cs]"], "ak bank"),
        ("ak [huduma centre]cs ko", ["ak ", "[huduma centre]cs ", "ko"], "ak hudumacentre ko"),
        ("ber,ahinya.Adhi , ko", ["ber,", "ahinya.", "Adhi , ", "ko"], "ber ahinya adhi ko"),
        ("3.5 U.S.A", ["3.5 ", "U.S.A"], "## usa"),
        ("voilÃ\xa0 hadi\xa0sasa", ["voilÃ\xa0 ", "hadi\xa0", "sasa"], "voilà hadi sasa"),
        ("mÅ©ndÅ© <UNK>\nko", ["mÅ©ndÅ© ", "<UNK>\n", "ko"], "mũndũ * ko"),
        ("[pause] ...", [], ""),
    ],
)
def test_raw_text_splits_between_words_only(text, parts, spoken):
    transcript = Transcript.of(text)
    assert (list(transcript.parts), " ".join(transcript.spoken)) == (parts, spoken)


@given(st.lists(st.sampled_from([*" \n\xa0\x85.,?[]()<>'7", "ko", "Ã", "ĩ", "cs", "pause", "\ufffd"]), max_size=30))
def test_the_parts_are_the_whole_text(fragments):
    text = "ak " + "".join(fragments)
    transcript = Transcript.of(text)
    assert "".join(transcript.parts) == text
    assert len(transcript.spoken) == len(transcript.parts)


def test_sentence_ends_and_pause_markers_are_the_best_endings():
    endings = Transcript.of('ak ko, mi." ne (pause) [cs]bank?[cs] ak').endings()
    assert endings == [MID_CLAUSE, CLAUSE_END, SENTENCE_END, SENTENCE_END, SENTENCE_END, MID_CLAUSE]
