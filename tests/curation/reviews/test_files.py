import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kencorpus.curation.reviews.file import blank_row, guarded, one_line, read_reviews, to_csv, unguarded
from kencorpus.errors import InputError
from tests.helpers import corpus_of
from tests.reviews.sheets import filled, typed

AWKWARD = [
    "=1+1",
    "-inĩ ya",
    "+254 ni",
    "@home",
    "'ngo",
    "''a",
    '"a" b',
    "007",
    "1e5",
    "12-03",
    "Mar-1",
    "3 pm",
    "TRUE",
]


def texts(corpus):
    return dict(corpus.table.select("id", "raw_text").iter_rows())


def sheet_for(corpus, path):
    rows = corpus.clips.select("id", "raw_text", "audio_hash").to_dicts()
    path.write_bytes(to_csv(blank_row(row | {"audio_hash": None}, row["audio_hash"], 1) for row in rows))
    return path


@pytest.mark.parametrize("text", [*AWKWARD, "\t=cmd()", "＝1", "#N/A", "text:x"])
def test_a_cell_that_a_spreadsheet_would_change_is_guarded(text):
    assert guarded(text) == "text:" + text.strip()


@pytest.mark.parametrize("text", ["clip-0001", "0a3f9c", "Mũndũ 2018", "ng'ato - en", "mark 5", "a; b"])
def test_other_cells_are_left_readable(text):
    assert guarded(text) == text


@given(st.lists(st.sampled_from([*"=+-@'\";, \n1eĩ", "text:", "TEXT:", "may"]), max_size=8).map("".join))
def test_any_cell_comes_back_and_no_part_of_it_is_a_formula(text):
    assert unguarded(guarded(text)) == one_line(text)
    assert not re.search(r'(^|;)[\s"]*[-=+@]', guarded(text))


def test_awkward_ids_and_corrections_come_back_exactly(tmp_path):
    corpus = corpus_of(id=AWKWARD, duration=[1.0] * len(AWKWARD))
    answers = {text: f"correct: {guarded(text)}" for text in AWKWARD}
    file = filled(sheet_for(corpus, tmp_path / "sheet.csv"), tmp_path / "a.csv", answers)
    assert texts(corpus.apply_reviews(file)) == {text: text for text in AWKWARD}


def test_a_typed_file_is_taken_as_typed(tmp_path):
    lines = ["c0;Correct;'ngo, ne", "", "c1.wav; C ;-inĩ", "c2;DROPPED;", "c3;;"]
    file = typed(tmp_path / "a.csv", *lines, header="My review\nID;Decision;Text", encoding="utf-16")
    reviewed = corpus_of(duration=[1.0] * 4).apply_reviews(file)
    assert texts(reviewed) == {"c0": "'ngo, ne", "c1": "-inĩ", "c3": "one two 3"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("c0,maybe,,", "line 2: the decision is 'maybe'"),
        ("c0,correct,,", "line 2: .*`text` is empty"),
        (",drop,,", "line 2: .*no id"),
        ("c0,correct,#NAME?,", "line 2: .*formula"),
        ("c0,correct,one, two,", "line 2: the round is 'two'"),
        ("c0,correct,one, two, three", "line 2: it has more fields"),
    ],
)
def test_a_faulty_line_is_named(tmp_path, line, message):
    with pytest.raises(InputError, match=message):
        read_reviews([typed(tmp_path / "a.csv", line, header="id,decision,text,round")])


def test_a_newer_format_is_refused(tmp_path):
    with pytest.raises(InputError, match="version 2, from a newer"):
        read_reviews([typed(tmp_path / "a.csv", "c0,new,kencorpus-review-2", header="id,decision,format")])


def test_a_folder_stands_for_its_files_and_copies_count_once(tmp_path):
    for name, line in {"a.csv": "c0,drop", "a (1).csv": "c0,drop", "b.CSV": "c1,keep", "._a.csv": "\0"}.items():
        typed(tmp_path / name, line)
    assert [file.opinions[0].id for file in read_reviews([tmp_path, tmp_path / "b.CSV"])] == ["c0", "c1"]


@pytest.mark.parametrize("correction", ["mũndũ mwega", "ndari thĩ", "mundu ucio mwega", "mundu"])
def test_letters_lost_in_a_typed_file_never_become_a_label(tmp_path, correction):
    corpus = corpus_of(raw_text=["mũndũ mwega" if correction == "mundu" else "mũndũ ũcio"], duration=[1.0])
    with pytest.raises(InputError, match=r"a\.csv, line 2: .*CSV UTF-8"):
        corpus.apply_reviews(typed(tmp_path / "a.csv", f"c0,correct,{correction}", encoding="cp1252"))


def test_the_way_out_of_a_false_alarm_works(tmp_path):
    file = typed(tmp_path / "a.csv", "c0,correct,atia?,ĩũŋ", header="id,decision,text,letters")
    assert texts(corpus_of(raw_text=["atĩa"], duration=[1.0]).apply_reviews(file)) == {"c0": "atia?"}


def test_a_sheet_saved_as_cp1252_is_refused_only_where_letters_can_be_lost(tmp_path):
    def replayed(language, answer):
        corpus = corpus_of(duration=[1.0], language=[language])
        sheet = sheet_for(corpus, tmp_path / "sheet.csv")
        return texts(corpus.apply_reviews(filled(sheet, tmp_path / "a.csv", {"c0": answer}, "cp1252", ";")))

    assert replayed("dholuo", "correct: ng’ato café") == {"c0": "ng’ato café"}
    assert replayed("kikuyu", "drop") == {}
    # Windows writes a plain i for ĩ, which leaves no trace in the text itself.
    for language, text in (("kikuyu", "ni wega"), ("dholuo", "piny ngʼ"), ("dholuo", "Kĩmani")):
        with pytest.raises(InputError, match="cannot be trusted"):
            replayed(language, f"correct: {text}")


def test_a_round_is_read_in_any_number_format(tmp_path):
    file = typed(tmp_path / "a.csv", "a;keep;2", "b;keep;2,00", "c;keep;2.0E+00", "d;keep;", header="id;decision;round")
    assert [opinion.round for opinion in read_reviews([file])[0].opinions] == [2, 2, 2, 1]


def test_a_correction_is_cleaned_as_a_source_s_transcript_is(tmp_path):
    lines = ["c0,correct,<b>ber</b>&nbsp;ahinya", r"c1,correct,m\u0169nd\u0169 <noise>", "c2,correct,['ng&#39;ato']"]
    [file] = read_reviews([typed(tmp_path / "a.csv", *lines)])
    assert [opinion.text for opinion in file.opinions] == ["ber ahinya", "mũndũ <noise>", "ng'ato"]
    for text, message in (("<p></p>", "is empty"), ("NaN", "a program's data"), ("audio/0001.wav", "is a path")):
        with pytest.raises(InputError, match=message):
            read_reviews([typed(tmp_path / "b.csv", f"c0,correct,{text}")])
