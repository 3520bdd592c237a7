import polars as pl
from polars.testing import assert_frame_equal

from kencorpus.ledgers import decide
from kencorpus.ledgers.suspect_words import SUSPECT_WORD, SUSPECT_WORDS, flag_suspect_words, read_suspect_words

SUSPECTS = pl.DataFrame(
    [("story-002", None, 0, 0.0, 0.45, 12.5), ("juma", "mũndũ", 11, 3.21, 3.9, 4.0)], SUSPECT_WORDS, orient="row"
)


def test_flags_are_read_back_with_the_worst_first():
    assert_frame_equal(read_suspect_words(flag_suspect_words(SUSPECTS.reverse())), SUSPECTS)


def test_flags_count_words_from_one():
    assert flag_suspect_words(SUSPECTS)["detail"].to_list() == [
        "a missing word 1 may be spoken from 0.0 to 0.45 s (score 12.5)",
        "word 12 does not fit the sound from 3.21 to 3.9 s (score 4.0)",
    ]


def test_other_flags_name_no_word():
    others = [decide(SUSPECTS, "flag", reason, detail='col("x") > 1') for reason in (SUSPECT_WORD, "label_mismatch")]
    assert_frame_equal(read_suspect_words(pl.concat(others)), SUSPECTS.clear())
