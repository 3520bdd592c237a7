from dataclasses import replace

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from kencorpus import build
from kencorpus.curation.reviews.file import text_hash
from kencorpus.curation.reviews.replay import replay
from kencorpus.curation.segments import pieces
from kencorpus.testing import write_anv
from tests.helpers import clip, corpus_of, entries
from tests.reviews.sheets import typed


@pytest.fixture
def reviewed(tmp_path):
    def apply(corpus, *files, header="id,decision,text"):
        paths = [typed(tmp_path / f"{number}.csv", *lines, header=header) for number, lines in enumerate(files)]
        return corpus.apply_reviews(*paths).curate()

    return apply


def plain(rows, **columns):
    return corpus_of(duration=[1.0] * rows, **columns)


def labels(corpus):
    return dict(corpus.table.select("id", "text").iter_rows())


def warnings(corpus):
    found = (notice for notice in corpus.notices if notice.status == "warning" and notice.code != "review_applied")
    return {notice.code: notice.evidence["id"].unique().sort().to_list() for notice in found}


def cut_corpus():
    corpus = corpus_of(duration=[60.0], raw_text=["a b c d e f g h i"])
    cuts = [
        ("c0", 0.0, 20.0, "a b c", "label_mismatch", "it fits badly"),
        ("c0", 20.0, 40.0, "d e f", "unintelligible_marker", "a word is unknown"),
        ("c0", 40.0, 60.0, "g h i", None, None),
    ]
    clips, links = pieces.add_pieces(corpus.clips, pl.DataFrame(cuts, pieces.CUT, orient="row"))
    return replace(corpus, clips=clips, decisions=corpus.decisions.add("segment", *links)).curate()


def test_the_four_decisions_reach_the_ledger(reviewed):
    corpus = reviewed(plain(5), ["c0,keep", "c1,correct,Ng’ato [cs]Bank[cs] ni!", "c2,quarantine", "c3,drop"])
    assert labels(corpus) == {"c0": "one two 0", "c1": "ng'ato bank ni", "c4": "one two 4"}
    assert entries(corpus, "drop") == {"c2": "review", "c3": "review"}
    assert corpus.ledger.table.filter(reason="review_quarantine")["id"].to_list() == ["c2"]
    edit = corpus.ledger.table.filter(action="edit", reason="review").select("before", "after", "detail").row(0)
    assert edit == ("one two 1", "Ng’ato [cs]Bank[cs] ni!", "correct (0.csv, line 3)")
    assert warnings(corpus) == {}


def test_only_a_valid_correction_brings_a_row_back(reviewed):
    corpus = plain(4, raw_text=[None, "a [?] b", "c [?] d", "e f g"]).normalize()
    corpus = reviewed(corpus, ["c0,correct,a b c", "c1,keep", "c2,correct,c [?] e", "c3,correct,[pause]"])
    assert labels(corpus) == {"c0": "a b c"}


def test_no_decision_brings_back_a_leak_or_a_row_with_no_audio(reviewed):
    corpus = plain(
        4,
        raw_text=["a b c", None, None, None],
        split=["test", "train", "train", "train"],
        audio_hash=["same", "same", "other", None],
        speaker=["ann", "bob", "ann", "bob"],
        audio_fault=[None, None, None, "missing_audio"],
    ).curate(speaker_overlap="drop")
    corpus = reviewed(corpus, [f"c{number},correct,d e f" for number in (1, 2, 3)])
    assert entries(corpus, "drop") == {"c1": "duplicate_audio", "c2": "speaker_overlap", "c3": "missing_audio"}


def test_a_copy_does_not_take_the_place_of_a_removed_recording(reviewed):
    corpus = plain(3, audio_hash=["same", "same", "other"], split=["test", "train", "train"])
    assert list(labels(reviewed(corpus, ["c0,quarantine"]))) == ["c2"]
    assert list(labels(reviewed(corpus, ["c0,drop", "c1,keep"]))) == ["c2"]
    in_train = plain(3, audio_hash=["same", "same", "other"])
    assert list(labels(reviewed(in_train, ["c0,drop", "c1,keep"]))) == ["c1", "c2"]


def test_conflicts_are_quarantined_in_any_order(reviewed):
    first = ["c0,keep", "c1,correct,a b c", "c2,correct,a b c", "c3,keep", "c4,keep", "c4,drop"]
    second = ["c0,drop", "c1,correct,a b d", "c2,correct,a  b c", "c3,correct,one two 3"]
    for files in ((first, second), (second, first[::-1])):
        corpus = reviewed(plain(5), *files)
        assert labels(corpus) == {"c2": "a b c", "c3": "one two 3"}
        assert warnings(corpus) == {"review_conflict": ["c0", "c1", "c4"]}
        assert corpus.clips["raw_text"][1] == "one two 1"


def test_reviewers_agree_when_the_label_is_the_same(reviewed):
    first = ["c0,correct,nĩ wega mũno", "c1,keep", "c2,correct,a b c", "c3,correct,a b c"]
    second = ["c0,correct,Nĩ wega mũno.", "c1,correct,One two 1!", "c2,correct,a b [?] c", "c3,correct,a-b c"]
    for files in ((first, second), (second, first)):
        corpus = reviewed(plain(4), *files)
        assert corpus.table["raw_text"].to_list() == ["Nĩ wega mũno.", "one two 1"]
        assert warnings(corpus) == {"review_conflict": ["c2", "c3"]}
    assert labels(corpus.normalize("none")) == {}
    assert labels(corpus.normalize("none").normalize()) == labels(corpus)


def test_a_round_that_settled_what_is_now_an_agreement_still_holds(reviewed):
    lines = ["c0,correct,A b c.,,1", "c0,correct,a b c,,1", f"c0,keep,,{text_hash('one two 0')},2"]
    corpus = reviewed(plain(1), lines, header="id,decision,text,text_hash,round")
    assert (labels(corpus), warnings(corpus)) == ({"c0": "one two 0"}, {})


def test_why_shows_each_correction_until_the_clip_is_settled(reviewed):
    lines = ["c0,correct,a b c,1", "c0,correct,a b d,1", "c0,quarantine,,2", "c0,correct,a b e,3"]
    for rounds, is_shown in ((2, True), (3, True), (4, False)):
        story = repr(reviewed(plain(1), lines[:rounds], header="id,decision,text,round").ledger.why("c0"))
        assert ("a b c" in story, "a b d" in story) == (is_shown, is_shown)


def test_a_later_round_builds_on_the_one_before(reviewed):
    first = ["c0,correct,a b c,,1", "c1,keep,,,1", "c1,drop,,,1", "c2,correct,d e f,,1"]
    second = [f"c0,keep,,{text_hash('a b c')},2", "c1,keep,,,2", "c2,drop,,,2"]
    corpus = reviewed(plain(3), second, first, header="id,decision,text,text_hash,round")
    assert labels(corpus) == {"c0": "a b c", "c1": "one two 1"}
    assert warnings(corpus) == {}


def test_what_cannot_be_applied_is_reported(reviewed):
    lines = ["c0,correct,a b c,old,", "c1,drop,,old,", f"c2,keep,,h2,{text_hash('older words')}", "c9,drop,,,"]
    lines += ["c3,keep,other words,,", "c4,keep,One two 4.,,", "c5,drop,,old,", "c5,keep,,xxh3:h5,"]
    corpus = reviewed(plain(6), lines, header="id,decision,text,audio_hash,text_hash")
    assert labels(corpus) == {f"c{number}": f"one two {number}" for number in range(2, 6)}
    expected = {"review_outdated": ["c0", "c1", "c2"], "review_unknown_id": ["c9"], "review_unused_text": ["c3"]}
    assert warnings(corpus) == expected
    assert corpus.ledger.table.filter(reason="review_outdated")["id"].to_list() == ["c0", "c1", "c2"]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["c0-001,keep", "c0-002,keep"], {"c0-001": "a b c", "c0-003": "g h i"}),
        (["c0-001,correct,a b x", "c0-002,correct,d e x", "c0-003,drop"], {"c0-001": "a b x", "c0-002": "d e x"}),
        (["c0-001,keep", "c0-001,drop"], {"c0-003": "g h i"}),
        (["c0,drop", "c0-001,keep"], {}),
        (["c0,correct,quite other words"], {}),
    ],
)
def test_decisions_about_pieces(reviewed, lines, expected):
    assert labels(reviewed(cut_corpus(), lines)) == expected
    assert labels(reviewed(reviewed(cut_corpus(), lines), lines)) == expected


def test_a_replay_can_be_repeated_and_taken_back(tmp_path):
    corpus, file = cut_corpus(), typed(tmp_path / "a.csv", "c0-001,correct,x y z", "c0-003,drop", "c7,keep")
    no_history = (corpus.recognition, None, None)
    once = replay(corpus.clips, corpus.decisions, [file], *no_history)
    twice = replay(*once[:2], [file], *no_history)
    assert_frame_equal(once[0], twice[0])
    assert_frame_equal(once[1].frame, twice[1].frame)
    assert once[2:4] == twice[2:4]
    clips, decisions, findings, *_ = replay(*twice[:2], [], *no_history)
    assert_frame_equal(clips, corpus.clips)
    assert_frame_equal(decisions.frame, corpus.decisions.frame)
    assert findings == []


def test_a_corrected_clip_loses_the_misfit_of_its_old_text(reviewed):
    corpus = reviewed(plain(2, label_misfit=[0.9, 0.9]), ["c0,correct,a b c"])
    assert list(labels(corpus.drop(misfit=pl.col("label_misfit") > 0.8))) == ["c0"]


def test_a_correction_reaches_every_copy_that_has_no_decision_of_its_own(reviewed):
    corpus = plain(3, audio_hash=["same", "same", "other"], split=["test", "train", "train"])
    assert labels(reviewed(corpus, ["c1,correct,a b c"])) == {"c0": "a b c", "c2": "one two 2"}
    assert labels(reviewed(corpus, ["c0,correct,a [?] c"])) == {"c2": "one two 2"}
    assert labels(reviewed(corpus, ["c1,correct,a b c", "c0,keep"]))["c0"] == "one two 0"


def test_a_path_names_the_clip_in_that_folder_and_never_its_namesake(reviewed):
    corpus = plain(3, id=["a", "a~2", "b"], audio_file=["/in/p/a.wav", "/in/q/a.wav", "/in/p/b.wav"])
    assert list(labels(reviewed(corpus, ["q\\a.wav,drop", "elsewhere/b.wav,drop"]))) == ["a"]
    unclear = reviewed(corpus, ["a.wav,drop"])
    assert (len(unclear), warnings(unclear)) == (3, {"review_unknown_id": ["a.wav"]})


def test_a_decision_that_cannot_bring_its_clip_back_is_reported(reviewed):
    corpus = corpus_of(duration=[1.0, 1.0, 60.0, 1.0, 1.0], raw_text=["a [?]", "b [?]", "c d", "e [?]", "f [?]"])
    lines = ["c0,keep", "c1,correct,g [?]", "c2,correct,c e", "c3,correct,e f"]
    finding = reviewed(corpus, lines).audit()["review_left_out"]
    assert (finding.status, finding.evidence["id"].to_list()) == ("warning", ["c0", "c1", "c2"])
    assert reviewed(corpus, lines[3:]).audit()["review_left_out"].status == "passed"


def test_a_clip_whose_audio_changed_comes_back_only_if_it_was_last_found_right(reviewed):
    first, second, third = (text_hash(f"one two {number}") for number in range(3))
    lines = [f"c0,drop,,old,{first},1", f"c0,keep,,old,{first},2"]
    lines += [f"c1,correct,a b c,old,{second},1", f"c1,keep,,old,{text_hash('a b c')},2"]
    lines += [f"c2,keep,,old,{third},1", f"c2,drop,,old,{third},2"]
    lines += [f"c3,correct,one two 3,old,{text_hash('since mended')},1", "c4,drop,,old,,1", "c4,keep,,h4,,2"]
    corpus = reviewed(plain(5), lines, header="id,decision,text,audio_hash,text_hash,round")
    assert list(labels(corpus)) == ["c0", "c3", "c4"]
    assert corpus.ledger.table.filter(reason="review_quarantine")["id"].to_list() == ["c1", "c2"]


def test_a_note_with_no_decision_is_recorded_and_changes_nothing_else(reviewed):
    lines = ["c0,,a cough,1", "c1,drop,,1", "c1,,listened again,2", ",,a remark about the whole sheet,"]
    corpus = reviewed(plain(2), lines, header="id,decision,note,round")
    assert (list(labels(corpus)), warnings(corpus)) == (["c0"], {})
    notes = corpus.ledger.table.filter(reason="review_note")["detail"].to_list()
    assert notes == ["no decision (0.csv, line 2; note: a cough)", "no decision (0.csv, line 4; note: listened again)"]


@pytest.mark.slow
def test_a_new_file_replaces_an_earlier_one_of_its_name_only_if_it_is_the_same_persons(tmp_path):
    source = write_anv(tmp_path / "source", [clip(0), clip(1)])

    def built(name, *lines):
        file = typed(tmp_path / name, *lines, header="id,decision,reviewer,note")
        result = build(source, tmp_path / "out", reviews=file, workers=1)
        return entries(result, "drop"), result.ledger.table.filter(reason="review_note").height

    assert built("review-amina.csv", "c0,drop,amina,", "c1,,amina,faint") == ({"c0": "review"}, 1)
    assert built("review-Amina.csv", "c0,keep,Amina,", "c1,,Amina,very faint") == ({}, 1)
    built("sheet.csv", "c1,drop,Ann,")
    assert built("sheet.csv", "c1,keep,Ben,")[0] == {"c1": "review"}
