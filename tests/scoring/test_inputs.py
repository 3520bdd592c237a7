import json

import numpy as np
import polars as pl
import pytest

from kencorpus.errors import InputError
from kencorpus.scoring import score

SAID = {"007": "nĩ wega mũno", "7": "null", "c": "ng'ato ber"}
HEARD = {"c": "", "7": "null", "007": "nĩ mwega mũno"}
BOTH = [{"id": key, "text": text, "pred_text": HEARD[key]} for key, text in SAID.items()]
CSV = "id,text,pred_text\n007,nĩ wega mũno,nĩ mwega mũno\n7,null,null\nc,ng'ato ber,\n"


def rows(texts, column, key="id", pattern="{}"):
    return [{key: pattern.format(name), column: text} for name, text in texts.items()]


def edits(*arguments, **options):
    return score(*arguments, policy="none", **options).clips.select("substitutions", "deletions", "insertions").rows()


EXPECTED = [(1, 0, 0), (0, 0, 0), (0, 2, 0)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("both.jsonl", BOTH),
        ("both.json", BOTH),
        ("both.manifest", BOTH),
        ("both.json", json.dumps(BOTH, indent=1)),
        ("both.json", json.dumps({"model": "m", "predictions": BOTH}, indent=1)),
        ("both.csv", CSV),
        ("both.csv", CSV + "Total,,\n"),
        ("both.csv", f"```csv\n{CSV}```\n"),
        (
            "both.csv",
            "Results\r\n\r\n" + CSV.replace(",", ";").replace("id;text;pred_text", "ID;Reference ;Hypothesis"),
        ),
        ("both.txt", CSV.replace(",", "\t").encode("utf-16")),
    ],
)
def test_one_file_can_hold_both_sides(write, name, content):
    assert edits(write(name, content)) == EXPECTED


@pytest.mark.parametrize("sides", [[SAID], []])
def test_a_clip_that_could_not_be_transcribed_is_missing_and_not_silent(write, sides):
    failed = {"id": "c", "text": SAID["c"], "error": "Cannot read c.wav: No such file."}
    heard = write("heard.jsonl", [*BOTH[:2], failed])
    with pytest.raises(InputError, match=r"1 clip, first in row 3: Cannot read c\.wav"):
        score(*sides, heard)
    assert edits(*sides, heard, missing="empty") == EXPECTED
    assert score(*sides, heard, missing="empty").to_dict()["missing_hypotheses"] == 1


def test_a_column_of_error_rates_is_no_failure(write):
    assert edits(write("both.jsonl", [{**row, "error": 1.0} for row in BOTH])) == EXPECTED


def test_frames_lists_and_dicts(tmp_path):
    frame = pl.DataFrame(BOTH)
    frame.with_columns(audio=pl.struct(bytes=b"RIFF")).write_parquet(tmp_path / "[both].parquet")
    for arguments in [
        (frame,),
        (frame.lazy(),),
        (BOTH,),
        (tmp_path / "[both].parquet",),
        (SAID, HEARD),
        (frame.drop("pred_text"), frame.select("id", "pred_text").reverse()),
        (frame.drop("pred_text"), ["nĩ mwega mũno", "null", None]),
        (frame["text"], frame["pred_text"]),
        (np.array(list(SAID.values())), ("nĩ mwega mũno", "null", float("nan"))),
    ]:
        assert edits(*arguments) == EXPECTED


@pytest.mark.parametrize(
    ("said", "heard"),
    [
        (("id", "{}"), ("id", "{}")),
        (("audio_filepath", "audio/{}.wav"), ("audio_filepath", "audio/{}.wav")),
        (("audio_filepath", "./audio/{}.wav"), ("audio_filepath", "C:\\out\\audio\\{}.wav")),
        (("audio_filepath", "/data/audio/{}.wav"), ("file", "{}.wav")),
        (("id", "{}"), ("audio_filepath", "/data/{}.wav")),
    ],
)
def test_files_are_matched_by_id_or_path(write, said, heard):
    files = write("ref.jsonl", rows(SAID, "text", *said)), write("hyp.jsonl", rows(HEARD, "pred_text", *heard))
    assert edits(*files) == EXPECTED


def test_the_same_file_name_in_another_folder_is_another_clip():
    with pytest.raises(InputError, match=r"lacks 3 of the 3 clips: test/007\.wav"):
        score(rows(SAID, "text", "path", "test/{}.wav"), rows(HEARD, "pred_text", "path", "train/{}.wav"))


def test_spans_of_one_recording_are_told_apart_by_offset():
    said = [{"audio_filepath": "a.wav", "offset": offset, "text": text} for offset, text in [(0, "a"), (2.5, "b")]]
    heard = [
        {"audio_filepath": "a.wav", "offset": offset, "pred_text": text} for offset, text in [(2.5, "b"), (0.0, "a")]
    ]
    assert score(said, heard).clips.select("id", "errors").rows() == [("a.wav", 0), ("a.wav@2.5", 0)]


@pytest.mark.parametrize(("end", "tail"), [("\n", ""), ("\r\n", "\r\n"), ("\r", "\r\r\r")])
def test_blank_lines_stay_paired(write, end, tail):
    said = write("ref.txt", end.join(["a b", "", "c\u2028d", "e"]) + tail)
    assert edits(said, write("hyp.txt", "\nx y\nc d\ne\n")) == [(0, 2, 0), (0, 0, 2), (0, 0, 0), (0, 0, 0)]


def test_a_blank_last_line_is_a_row_but_an_absent_one_is_not(write):
    said = write("ref.txt", "a\nb\n")
    assert edits(said, write("hyp.txt", "a\n\n")) == [(0, 0, 0), (0, 1, 0)]
    with pytest.raises(InputError, match=r"2 rows in .* and 1 in"):
        score(said, write("hyp.txt", "a\n"))


def test_kaldi_ids_are_matched_and_never_scored_as_words(write):
    said, heard = write("text", "spk1_1 a b\nspk1_2\tc d\n"), write("hyp.txt", "spk1_2\nspk1_1 a x\n")
    assert edits(said, heard) == edits({"spk1_1": "a b", "spk1_2": "c d"}, heard) == [(1, 0, 0), (0, 2, 0)]


def test_numbers_at_the_start_of_every_line_are_ids_even_on_one_side(write):
    said = write("ref.txt", "001 a b\n002 c d\n")
    assert edits(said, write("hyp.txt", "002 c d\n001 a x\n")) == edits(said, ["a x", "c d"]) == [(1, 0, 0), (0, 0, 0)]


def test_sentences_that_start_with_numbers_are_not_kaldi_lines(write):
    assert score(write("ref.txt", "2008 a\n3.5 b\n"), write("hyp.txt", "2009 a\n3.5 b\n"), policy="none").wer == 0.25


def test_a_table_with_gaps_and_no_ids_is_not_paired_by_guess(write):
    with pytest.raises(InputError, match="cannot be paired safely"):
        score(write("ref.csv", "text\n\na\nb\nc\n"), write("hyp.csv", "pred_text\nx\na\n\nc\n"))


def test_missing_ids_are_named_unless_scored_as_empty():
    with pytest.raises(InputError, match=r"lacks 2 of the 3 clips: 007, c\. .*--missing empty"):
        score(SAID, {"7": "null"})
    result = score(SAID, {"7": "null"}, missing="empty")
    assert (result.deletions, result.to_dict()["missing_hypotheses"]) == (5, 2)
    assert "2 clips with no hypothesis: 007, c. They are scored as empty" in repr(result)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((SAID, HEARD | {"z": "a"}), {"missing": "empty"}, "1 clip not in the references: z"),
        ((SAID, rows(HEARD, "pred_text") * 2), {}, "more than one row for 3 clips: c, 7, 007"),
        (([*BOTH, BOTH[1]],), {}, "more than one row for 1 clip: 7"),
        (([*BOTH, {"text": "a", "pred_text": "a"}],), {}, "no id in row 4"),
        ((["a", "b"], ["a"]), {}, "2 rows in the references and 1 in the hypotheses"),
        (([], []), {}, "no rows in the references"),
        ((["a"],), {}, "no hypothesis column"),
        (([{"words": "a"}], ["a"]), {}, "no reference column.*columns are: words"),
        ((BOTH,), {"hypothesis_column": "beam"}, "no column 'beam'"),
        ((BOTH,), {"missing": "skip"}, "Allowed: error, empty"),
        (("mũndũ", "mundu"), {}, "put it in a list"),
        (([["a", "b"]], ["a b"]), {}, "must be a string"),
        ((["a\ud800"], ["a"]), {}, "not valid Unicode"),
        (({"a"}, ["a"]), {}, "Cannot score a set"),
        (([{"text": "a", "duration": "long"}], ["a"]), {}, "Row 1 .* duration 'long'"),
    ],
)
def test_what_cannot_be_paired_is_named(arguments, options, message):
    with pytest.raises(InputError, match=message):
        score(*arguments, **options)


def test_a_broken_line_stops_the_score(write):
    with pytest.raises(InputError, match=r"Line 2 of .* cannot be read"):
        score(write("both.jsonl", json.dumps(BOTH[0]) + '\n{"id": "x", "te\n'))


def test_a_manifest_is_never_scored_against_its_own_labels(write):
    manifest = write("test.jsonl", [{"audio_filepath": "a.wav", "duration": 1, "text": "a"}])
    with pytest.raises(InputError, match="no hypothesis column, such as pred_text"):
        score(manifest, manifest)
    assert score(manifest, write("hyp.csv", "path,text\na.wav,b\n")).wer == 1


def test_columns_can_be_named_and_may_share_our_names():
    frame = pl.DataFrame({"gold": ["a b"], "beam": ["a c"], "pred_text": ["a b"], "wer": [9.0], "errors": ["many"]})
    assert score(frame, reference_column="gold", hypothesis_column="beam").clips["wer"].to_list() == [0.5]


@pytest.mark.parametrize(
    ("header", "value"), [("duration", "2:00:00"), ("Duration (s)", "7200,0"), ("duration (ms)", "7200000")]
)
def test_durations_as_people_write_them(write, header, value):
    assert score(write("both.csv", f"text;pred_text;{header}\na;a;{value}\n")).hours == 2


def test_a_trait_is_known_by_both_its_names():
    rows = [{"sentence": "a", "pred_text": "a", "accent": accent, "client_id": accent} for accent in "xy"]
    result = score(rows, by="accent,dialect")
    assert (result.speakers, result.slices["group"].to_list()) == (2, ["x", "y", "x", "y"])


@pytest.mark.parametrize(
    ("line", "ids"),
    [
        ("{text} ({id})", ["s1_u1", "s1_u2", "s2_u1"]),
        ("{id}|{text}", ["one.wav", "two.wav", "six.wav"]),
        ("{id},{text}", ["c1", "c2", "c3"]),
        ("{id}\t{text}", ["one", "two", "six"]),
        ("{id} {text}", ["u1", "u2", "extra"]),
        ("{id} {text}", ["1", "2", "3"]),
    ],
)
def test_ids_in_lines_are_matched_and_never_scored_as_words(write, line, ids):
    said, heard = (
        [line.format(id=key, text=texts[name]) for key, name in zip(ids, SAID, strict=True)] for texts in (SAID, HEARD)
    )
    files = write("ref.txt", "\n".join(said)), write("hyp.txt", "\n".join(heard[::-1]))
    assert (edits(*files), score(*files).words) == (EXPECTED, 6)


def test_the_references_ids_are_known_in_a_sparse_file_of_hypotheses(write):
    assert edits({"u1": "a b", "u2": "c"}, write("hyp.txt", "u2 c\n"), missing="empty") == [(0, 2, 0), (0, 0, 0)]
    numbered = {str(number): "a" for number in range(12)}
    assert edits(numbered, write("hyp.txt", "\n".join(numbered))) == [(0, 1, 0)] * 12


def test_json_can_be_a_list_of_texts_or_an_object_with_nulls(write):
    assert edits(SAID, write("hyp.json", json.dumps([HEARD[key] for key in SAID]))) == EXPECTED
    assert edits(SAID, write("hyp.json", json.dumps(HEARD | {"c": None}))) == EXPECTED


def test_a_data_sets_audio_field_gives_the_path():
    said = [{"audio": {"path": f"{key}.wav", "array": [0.0]}, "text": text} for key, text in SAID.items()]
    assert edits(said, rows(HEARD, "pred_text", "audio_filepath", "{}.wav")) == EXPECTED


def test_blank_lines_that_cannot_be_rows_are_harmless(write):
    said = write("ref.jsonl", '{"text": "a"}\n\n{"text": "b"}\n{"text": "c"}\n')
    assert score(said, write("hyp.csv", 'pred_text,score\n"\na",1\nb,1\nc,1\n')).wer == 0


@pytest.mark.parametrize(
    ("said", "name", "heard", "message"),
    [
        ("text\n\nb\nc\n", "hyp.csv", "pred_text\na\nb\n\n", "cannot be paired safely"),
        ("id,text\n1,a b\n2,c d\n", "hyp.csv", "id,text,asr\n1,a b,a x\n2,c d,c x\n", "could be in text, asr"),
        ("text\na\nb\n", "hyp.csv", "text,pred_text\nb,b\na,a\n", "different orders, as text shows"),
        ("take,text\nx,a\ny,b\n", "hyp.csv", "take,hyp\ny,b\nx,a\n", "different orders, as take shows"),
        ("id,path,text\n0,x,a\n1,y,b\n", "hyp.csv", "id,path,hyp\n0,y,b\n1,x,a\n", "same ids to different clips"),
        ("id,text\nu,a\n", "hyp.json", '{"u": "a", "u": "b"}', "more than one row for 1 clip: u"),
        ("id,text\nu,a\n", "hyp.jsonl", [{"id": "u", "pred_text": ["a", "b"]}], "a list or an object"),
        ("path,text\nx.wav,a\ny.wav,b\n", "hyp.txt", "x.wav|a|s1\ny.wav|b|s2\n", "more than two columns"),
    ],
)
def test_files_that_would_give_a_wrong_score_are_refused(write, said, name, heard, message):
    with pytest.raises(InputError, match=message):
        score(write("ref.csv", said), write(name, heard))


def test_a_text_column_beside_other_facts_still_holds_the_hypotheses(write):
    heard = write("hyp.csv", "id,text,model,confidence,row\nv,x,base,1e-3,0\nu,a,base,0.9,1\n")
    assert score(write("ref.csv", "id,text,row\nu,a,0\nv,b,1\n"), heard).wer == 0.5


def test_a_list_in_a_row_is_not_an_empty_hypothesis():
    with pytest.raises(InputError, match="Each hypothesis must be a string"):
        score([{"text": "a", "pred_text": ["a"]}])


def test_a_group_is_one_however_it_is_typed():
    typed = {"dialect": ["Nandi", "Nandi", "nandi ", "", "N/A"], "speaker": ["s", "s ", "t", "t", "t"]}
    result = score(pl.DataFrame({"text": ["a"] * 5, **typed}), ["a"] * 5, by="dialect")
    assert (result.slices.select("group", "rows").rows(), result.speakers) == ([("Nandi", 3), ("unknown", 2)], 2)
