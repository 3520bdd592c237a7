"""STM, CTM and trn files."""

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from kencorpus.errors import InputError
from kencorpus.scoring import compare, score

STM = """;; made by hand
news 1 amina 0.5 2.0 <o,f0,female> habari (uh) za { leo / siku hii }
news 1 inter_segment_gap 2.0 3.0 <o,,unknown>
news 1 juma 3.0 5.0 <o,f0,male> mvua(2) inanyesha
news 1 juma 5.0 9.0 <o,f0,male> IGNORE_TIME_SEGMENT_IN_SCORING
"""
CTM = """news A 0.6 0.3 habari 0.9
news A 3.1 0.4 mvua 0.9
news A 1.0 0.2 za 0.9
news A 1.3 0.3 leo 0.9
news A 3.6 0.9 inanyesha 0.9
news A 6.0 0.5 muziki 0.9
"""
HEARD = {
    "lines.txt": "habari za leo\nmvua inanyesha\n",
    "keyed.txt": "news-0003000-0005000 mvua inanyesha\nnews-0000500-0002000 habari za leo\n",
    "heard.stm": "news 1 x 0.50 2 habari za leo\nnews 1 x 3 5 (mvua) inanyesha\n",
    "heard.ctm": CTM,
    "ctm.txt": CTM,
}


@pytest.mark.parametrize("name", HEARD)
def test_only_the_words_of_an_stm_file_are_scored(write, name):
    said = write("stm.txt" if name == "ctm.txt" else "said.stm", STM)
    result = score(said, write(name, HEARD[name]), policy="none")
    assert (result.wer, result.words, result.speakers, result.hours * 3600) == (0, 5, 2, pytest.approx(3.5))
    assert result.clips["gender"].to_list() == ["female", "male"]


def test_a_word_in_a_pause_is_an_insertion(write):
    result = score(write("said.stm", STM), write("heard.ctm", CTM + "news A 2.4 0.2 ee\nnews A 20 1 ee\n"))
    assert (result.insertions, result.clips["hypothesis"][1]) == (2, "ee mvua inanyesha ee")


def test_channels_are_kept_apart(write):
    said = write("said.stm", "call A x 0 2.5 ndiyo\ncall B y 0.1 2.5 hapana\n")
    assert score(said, write("heard.ctm", "call B 1 0.5 hapana\ncall A 1 0.5 ndiyo\n")).wer == 0
    with pytest.raises(InputError, match=r"channel 1 of call.*call A, call B"):
        score(said, write("heard.ctm", "call 1 1 0.5 hapana\n"))


def test_a_recording_that_a_ctm_lacks_is_missing(write):
    files = write("said.stm", STM + "talk 1 x 0 1.5 asante\n"), write("heard.ctm", CTM)
    with pytest.raises(InputError, match="lacks 1 of the 3 clips: talk-0000000-0001500"):
        score(*files)
    assert score(*files, missing="empty").deletions == 1


def test_a_ctm_is_joined_for_each_clip_of_a_list(write):
    assert score({"u1": "a b", "u2": "c"}, write("h.ctm", "u1 1 0.5 0.1 b\nu2 1 0 1 c\nu1 1 0.1 0.1 a\n")).wer == 0


@pytest.mark.parametrize(
    ("heard", "reference", "errors"),
    [
        ("ni sawa", "ni sawa", 0),
        ("Uh, ni vizuri sana!", "uh ni vizuri sana", 0),
        ("ni", "ni", 0),
        ("ni mbaya", "ni sawa", 1),
        ("ni sawa vizuri sana", "ni vizuri sana", 1),
    ],
)
def test_the_nearest_wording_counts(write, heard, reference, errors):
    said = write("said.trn", ";; a comment\n(uh) Ni { sawa / Vizuri sana / @ } (s1_001)\n")
    assert score(said, {"s1_001": heard}).clips.select("reference", "errors").rows() == [(reference, errors)]


WORDS = st.lists(st.sampled_from("abc"), max_size=3)


@settings(max_examples=25)
@given(st.lists(st.lists(WORDS, min_size=2, max_size=3), min_size=1, max_size=4), WORDS, WORDS)
def test_no_other_wording_has_fewer_errors(tmp_path_factory, choices, start, end):
    said = tmp_path_factory.getbasetemp() / "said.trn"
    text = " ".join("{ " + " / ".join(" ".join(way) or "@" for way in ways) + " }" for ways in choices)
    said.write_text(f"{text} (u1)\n")
    wordings = ([word for way in ways for word in way] for ways in product(*choices))
    fewest = min(Levenshtein.distance(words, start + end) for words in wordings)
    assert score(said, [" ".join(start + end)], policy="none").total("errors") == fewest


def test_many_options_do_not_multiply(write):
    assert score(write("said.trn", "(uh) ni " * 200 + "(u1)\n"), ["uh ni ni " * 100]).wer == 0


def test_systems_that_chose_other_wordings_can_be_compared(write):
    said = write("said.trn", "{ a / b } c (u1)\n(d) e (u2)\n")
    assert compare(score(said, ["a c", "d e"]), score(said, ["b x", "e"])).difference.wer == pytest.approx(1 / 3)


def test_a_comment_is_no_header_and_a_trn_file_needs_no_ids(write):
    assert score(write("a.stm", ";; file, channel, speaker, start, end, text\nnews 1 x 0 1 a, b\n"), ["a b"]).wer == 0
    assert score(write("a.trn", "(uh) ni { a / b }\n"), ["ni b"]).wer == 0


def test_braces_and_brackets_mean_nothing_in_other_files(write):
    assert score(write("said.txt", "{ a / b } (uh)\n"), ["a"], policy="none").words == 6


@pytest.mark.parametrize(
    ("name", "content", "mended", "message"),
    [
        ("a.trn", "{ a / { b / c } } (u1)\n", "{ a / b / c } (u1)\n", "choice inside a choice"),
        ("a.trn", "{ a / b (u1)\n", "{ a / b } (u1)\n", "do not pair up"),
        ("a.stm", "news 1 x 0 a\n", "news 1 x 0 1 a\n", "Line 1 of .* two times and words"),
        ("a.stm", "news 1 x 2 1 a\n", "news 1 x 1 2 a\n", "ends before it starts"),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\na\n", "a\n", "subtitles or annotation tiers"),
        ("a.TextGrid", 'File type = "ooTextFile"\ntext = "a"\n', "a\n", "subtitles or annotation tiers"),
    ],
)
def test_what_cannot_be_read_is_refused_with_advice_that_works(write, name, content, mended, message):
    with pytest.raises(InputError, match=message):
        score(write(name, content), ["a"])
    assert score(write(name, mended), ["a"]).wer == 0


def test_a_hypothesis_may_not_offer_choices(write):
    with pytest.raises(InputError, match="offers several wordings"):
        score({"u1": "a"}, write("heard.trn", "{ a / b } (u1)\n"))


@pytest.mark.parametrize("line", ["{}:{}", '( {} "{}" )'])
def test_ids_in_other_layouts_are_not_words(write, line):
    said = write("said.txt", "\n".join([line.format("u1", "mvua kubwa"), line.format("u2", "jua kali")]))
    assert score(said, {"u2": "jua kali", "u1": "mvua kubwa"}, policy="none").wer == 0
