import contextlib
import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import kencorpus as kc
from kencorpus.audio import load
from kencorpus.sources.reader import read_sources
from kencorpus.sources.tables.headers import FIELDS
from kencorpus.sources.tables.tabular import read_table
from kencorpus.testing import make_corpus
from tests.helpers import audio_folder, entries, manifest, sound

ROWS = [("path", "text", "speaker"), ("clips/a.wav", "Ng’ato, ber", "007"), ("clips/b.wav", 'Owacho "ni"', "7")]
EXPECTED = [("a", "Ng’ato, ber", "007", "a.wav"), ("b", 'Owacho "ni"', "7", "b.wav")]
CLEAN = 'path,text,speaker\nclips/a.wav,"Ng’ato, ber",007\nclips/b.wav,"Owacho ""ni""",7\n'


def joined(delimiter, rows=ROWS):
    return "".join(delimiter.join(row) + "\n" for row in rows)


@pytest.fixture
def folder(tmp_path):
    return audio_folder(tmp_path / "corpus", "clips/a.wav", "clips/b.wav")


def listed(folder, content, name="list.csv", **options):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_sources(folder / name, **options)


def essentials(listing):
    rows = listing.rows.select("id", "raw_text", "speaker", "audio_file").rows()
    return [(*row[:3], row[3] and row[3].replace("\\", "/").rpartition("/")[2]) for row in rows]


VARIANTS = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": joined("\t"),
    "semicolons": "sep=;\n" + joined(";"),
    "bars": joined("|"),
    "padded bars": joined(" | "),
    "title": "Recordings, with text,,\n,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "header spelling": CLEAN.replace("path,text,speaker", "File Path,Text ,SPEAKER_ID"),
    "header twice": CLEAN.replace("007\n", "007\npath,text,speaker\n"),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "index column": ",path,text,speaker\n0," + CLEAN.split("\n")[1] + "\n1," + CLEAN.split("\n")[2],
    "backslashes": CLEAN.replace("/", "\\"),
    "another machine": CLEAN.replace("clips/", "C:\\Users\\me\\clips\\"),
    "bare names": CLEAN.replace("clips/", ""),
    "no extensions": CLEAN.replace(".wav", ""),
    "no header": joined("|", ROWS[1:]),
    "json lines": "".join(json.dumps(dict(zip(ROWS[0], row, strict=True))) + "\n" for row in ROWS[1:]),
    "commented json": "# clips\n"
    + "".join(json.dumps(dict(zip(ROWS[0], row, strict=True))) + ",\n" for row in ROWS[1:]),
    "nul padding": CLEAN.replace("007", "007\0\0"),
    "json array": json.dumps([dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]], indent=1),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_list_as_people_save_it_reads_like_the_clean_one(folder, variant):
    assert essentials(listed(folder, VARIANTS[variant])) == EXPECTED


@pytest.mark.parametrize("delimiter", ["\t", ",", "|"])
@pytest.mark.parametrize("second", ["fine", 'closes it"'])
def test_a_quote_that_never_closes_swallows_no_row(folder, delimiter, second):
    rows = [ROWS[0], ("clips/a.wav", '"Opens a quote', "x"), ("clips/b.wav", second, "y")]
    assert listed(folder, joined(delimiter, rows)).rows["raw_text"].to_list() == ['"Opens a quote', second]


def test_a_quoted_cell_may_hold_a_line_break(folder):
    rows = listed(folder, 'path,text\nclips/a.wav,"one\ntwo, three"\nclips/b.wav,four\n').rows
    assert rows.select("raw_text", "source_row").rows() == [("one\ntwo, three", 2), ("four", 4)]


def test_words_that_look_like_nulls_stay_words(tmp_path):
    words = ["null", "NA", "nan", "na"]
    audio_folder(tmp_path, *(f"{n}.wav" for n in range(4)))
    rows = [("file", "sentence", "speaker"), *((f"{n}.wav", word, ("007", "7")[n % 2]) for n, word in enumerate(words))]
    (tmp_path / "list.csv").write_text(joined(",", rows))
    kept = manifest(kc.build(tmp_path, tmp_path / "out").out)
    assert [row["raw_text"] for row in kept] == words
    assert {row["speaker"] for row in kept} == {"007", "7"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("list.csv", "path,text\nclips/a.wav,one, two\nclips/b.wav,three\n"),
        ("list.jsonl", '{"path": "clips/a.wav", "text": "one\n{"path": "clips/b.wav", "text": "three"}\n'),
    ],
)
def test_a_malformed_line_gets_a_ledger_entry_and_costs_no_other_row(folder, tmp_path, name, content):
    (folder / name).write_text(content)
    built = kc.build(folder, tmp_path / "out")
    assert built.rows == {"seen": 2, "kept": 1, "dropped": 1}
    assert entries(built, "drop") == {"a": "malformed_row"}


def test_unusual_columns_are_refused_with_the_remedy_and_can_be_named(folder, tmp_path, cli):
    (folder / "list.csv").write_text("sauti,maneno\nclips/a.wav,habari za leo\n")
    refused = cli("build", folder, "-o", tmp_path / "out")
    assert refused.status == 2
    assert all(word in refused.err for word in ("list.csv", "sauti, maneno", "--column"))
    assert (
        cli("build", folder, "-o", tmp_path / "out", "--column", "audio=sauti", "--column", "text=maneno").status == 0
    )
    assert manifest(tmp_path / "out")[0]["text"] == "habari za leo"


def test_a_headerless_list_is_read_by_what_its_columns_hold(folder):
    assert essentials(listed(folder, joined("|", [(a, c, b) for a, b, c in ROWS[1:]]))) == EXPECTED
    one_word_each = "clips/a.wav|moja|asha\nclips/b.wav|mbili|juma\n"
    with pytest.raises(kc.KencorpusError, match="--column text=2"):
        listed(folder, one_word_each)
    assert listed(folder, one_word_each, columns={"text": "2"}).rows["speaker"].to_list() == ["asha", "juma"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"path,text\n", "no rows"),
        (b"PK\x03\x04 a workbook", "spreadsheet"),
        (CLEAN.encode("utf-16-le"), "UTF-16"),
        (CLEAN.encode("utf-16")[:-1], "cut short"),
        (b"path,text,Text\nclips/a.wav,one,two\n", "two different columns"),
    ],
)
def test_a_list_that_cannot_be_read_names_the_cause(folder, content, cause):
    with pytest.raises(kc.KencorpusError, match=cause):
        listed(folder, content)


def test_clips_with_one_name_or_a_hostile_id_get_distinct_ids_and_files_inside_out(tmp_path):
    source = audio_folder(tmp_path / "deep/corpus", "x/a.wav", "y/a.wav", "z/b.wav")
    (source / "list.csv").write_text(
        "id,path,text,split\n,x/a.wav,one,train\n,y/a.wav,two,train\n../../x,z/b.wav,three,../../y\n"
    )
    out = kc.build(source, tmp_path / "deep/out").out
    rows = manifest(out) + manifest(out, "y")
    assert [row["id"] for row in rows] == ["a", "a~2", "../../x"]
    files = {(out / row["audio_filepath"]).resolve() for row in rows}
    assert len(files) == 3
    assert all(file.is_file() and file.is_relative_to(out.resolve()) for file in files)
    assert {path.name for path in tmp_path.iterdir()} == {"deep"}


def test_an_absent_file_never_takes_the_audio_of_a_namesake(tmp_path):
    audio_folder(tmp_path, "x/a.wav", "b.wav", "p/c.wav", "q/c.wav")
    rows = listed(tmp_path, "path,text\ny/a.wav,one\nb.wav,two\ny/b.wav,three\nc.wav,four\n").rows
    assert rows["audio_fault"].to_list() == ["missing_audio", None, "missing_audio", "missing_audio"]


def test_system_files_are_ignored_and_unlisted_audio_is_reported(folder):
    for name in ("clips/._a.wav", ".DS_Store", "._list.csv"):
        (folder / name).write_bytes(b"\0\5\26\7")
    (folder / "list.csv").write_text(CLEAN, encoding="utf-8")
    (folder / "README.txt").write_text("Recorded in 2024, on phones.")
    listing = read_sources(folder)
    assert (essentials(listing), listing.notices) == (EXPECTED, ())
    audio_folder(folder, "clips/extra.wav")
    assert "clips/extra.wav" in read_sources(folder).notices[0].message


def test_splits_come_from_the_row_then_the_lists_name_then_the_audios_folder(tmp_path):
    source = audio_folder(tmp_path / "corpus", "a.wav", "b.wav", "test/c.wav", "train/d.wav")
    (source / "train.csv").write_text("path,text\na.wav,one\n")
    (source / "dev.csv").write_text("path,text,split\nb.wav,two,\ntest/c.wav,three,Dev-Test\n")
    assert dict(read_sources(source).rows.select("id", "split").rows()) == {
        "a": "train",
        "b": "validation",
        "c": "test",
    }
    assert listed(source, "path,text\ntest/c.wav,one\ntrain/d.wav,two\n").rows["split"].to_list() == ["test", "train"]


def test_a_speaker_typed_in_two_ways_is_one_speaker(folder, tmp_path):
    (folder / "list.csv").write_text(
        "path,text,speaker,split\nclips/a.wav,one,Asha,train\nclips/b.wav,two,asha ,test\n"
    )
    with pytest.raises(kc.BuildRefused, match="1 speaker in more than one split"):
        kc.build(folder, tmp_path / "out")


def test_a_git_lfs_pointer_is_missing_audio_and_the_summary_says_so(folder, tmp_path):
    (folder / "list.csv").write_text(CLEAN, encoding="utf-8")
    (folder / "clips/a.wav").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 10\n")
    built = kc.build(folder, tmp_path / "out")
    assert entries(built, "drop") == {"a": "missing_audio"}
    assert "Git LFS" in str(built)


def test_a_transcript_over_the_limit_is_refused_as_a_row(folder, tmp_path):
    (folder / "list.csv").write_text(f'path,text\nclips/a.wav,"{"la " * 100_000}"\nclips/b.wav,ber\n')
    assert entries(kc.build(folder, tmp_path / "out"), "drop") == {"a": "over_limit"}


def test_start_and_end_cut_spans_only_where_rows_share_a_file(folder):
    spans = listed(
        folder, 'path,text,start,end\nclips/a.wav,x,0,0.4\nclips/a.wav,y,"0,4",0:01\nclips/a.wav,z,soon,2\n'
    ).rows
    assert spans.select("span_start", "span_end").rows()[:2] == [(0, 0.4), (0.4, 1)]
    assert spans["audio_fault"].to_list() == [None, None, "malformed_row"]
    assert listed(folder, "path,text,start,end\nclips/a.wav,x,30,31\n").rows["span_start"].to_list() == [None]


def splits_of(*sources):
    return dict(read_sources(list(sources)).rows.select("id", "split").rows())


@pytest.mark.parametrize(
    ("first", "second", "split"),
    [
        ("trainset", "testset", "test"),
        ("cv-valid-train", "cv-valid-test", "test"),
        ("train", "eval", "eval"),
        ("train", "test_clean", "test"),
    ],
)
def test_a_held_out_list_is_held_out_under_any_usual_name(folder, first, second, split):
    (folder / f"{first}.csv").write_text("path,text,subset\nclips/a.wav,one,read\n")
    (folder / f"{second}.csv").write_text("path,text,subset\nclips/b.wav,two,read\n")
    assert splits_of(folder) == {"a": "train", "b": split}


def test_a_speaker_number_that_pandas_wrote_as_a_float_is_the_same_speaker(folder):
    assert listed(folder, "path,text,speaker\nclips/a.wav,x,7.0\nclips/b.wav,y,7\n").rows["speaker"].n_unique() == 1


def test_a_note_in_a_headers_brackets_never_picks_the_wrong_text(folder):
    both = "path,Text (English),Text (Swahili)\nclips/a.wav,hello,habari\n"
    with pytest.raises(kc.KencorpusError, match="no column for text"):
        listed(folder, both)
    assert listed(folder, both, columns={"text": "Text (Swahili)"}).rows["raw_text"].to_list() == ["habari"]
    assert listed(folder, both.replace(" (Swahili)", "")).rows["raw_text"].to_list() == ["habari"]


def test_a_row_with_no_raw_text_takes_its_text(folder):
    rows = '{"path": "clips/a.wav", "text": "a", "raw_text": "A!"}\n{"path": "clips/b.wav", "text": "b"}\n'
    assert listed(folder, rows, "list.jsonl").rows["raw_text"].to_list() == ["A!", "b"]


@pytest.mark.parametrize("bad", ["clips/b.wav,habari, asante,0700123456,", "clips/b.wav,habari\nasante,0700123456,"])
def test_a_row_that_slid_or_broke_is_malformed_and_its_cells_stay_in_the_source(folder, bad):
    rows = listed(folder, f"path,text,phone,notes\nclips/a.wav,one,1,\n{bad}\n").rows
    assert rows.select("id", "audio_fault").rows() == [("a", None), ("b", "malformed_row")]
    assert "0700123456" not in str(rows.rows())


def test_one_span_a_file_is_cut_where_the_file_holds_more_and_milliseconds_are_scaled(folder):
    rows = listed(folder, "path,text,Start (ms),End (ms)\nclips/a.wav,x,200,400\nclips/b.wav,y,0,2s\n").rows
    assert rows.select("span_start", "span_end").row(0) == (0.2, 0.4)
    assert rows["audio_fault"].to_list() == [None, "malformed_row"]


def test_a_span_that_overlaps_a_held_out_one_is_dropped(folder, tmp_path):
    spans = [(0, 0.2, "train"), (0.1, 0.7, "train"), (0.3, 0.8, "test"), (0.8, 1, "dev")]
    lines = "".join(f"s{n},clips/a.wav,word,{a},{b},{split}\n" for n, (a, b, split) in enumerate(spans))
    (folder / "list.csv").write_text("id,path,text,start,end,split\n" + lines)
    built = kc.build(folder, tmp_path / "out")
    assert entries(built, "drop") == {"s1": "duplicate_audio"}
    assert kc.verify(built.out)["audio_overlap"].status == "passed"


def test_bare_names_mean_the_folder_named_like_the_list_and_no_other(tmp_path):
    audio_folder(tmp_path, "train/1.wav", "test/1.wav", "unlabelled/2.wav")
    files = listed(tmp_path, "file,text\n1.wav,one\n2.wav,two\n", "train.csv").rows["audio_file"].to_list()
    assert files == [str(tmp_path / "train" / "1.wav"), None]


def test_other_files_beside_a_list_neither_displace_nor_stop_it(folder):
    (folder / "metadata.csv").write_text(CLEAN, encoding="utf-8")
    (folder / "test_predictions.csv").write_text("path,text\nclips/a.wav,guess\n")
    (folder / "durations.csv").write_text("clips/a.wav,1.0\nclips/b.wav,1.0\n")
    for number in range(205):
        (folder / f"{number}.txt").write_text("a note, or two")
    assert essentials(read_sources(folder)) == EXPECTED


@pytest.mark.slow
def test_every_folders_list_is_read_however_many(tmp_path):
    for number in range(202):
        (tmp_path / f"s{number}").mkdir()
        (tmp_path / f"s{number}/metadata.csv").write_text(f"path,text\n{number}.wav,one\n")
        (tmp_path / f"s{number}/{number}.wav").touch()
    assert read_sources(tmp_path).rows.height == 202


def test_a_parquet_table_of_paths_is_a_list(folder):
    pl.DataFrame(ROWS[1:], schema=ROWS[0], orient="row").write_parquet(folder / "metadata.parquet")
    assert essentials(read_sources(folder)) == EXPECTED


@given(st.lists(st.sampled_from(["a.wav", "x y", ",", "\t", '"', "\n", "\r", "{", "}", "\0", "\xff"]), max_size=30))
def test_no_mangled_list_crashes_the_reader_or_invents_rows(tmp_path_factory, pieces):
    path, body = tmp_path_factory.getbasetemp() / "mangled.csv", "".join(pieces)
    path.write_bytes(f"path,text\n{body}".encode("latin-1"))
    with contextlib.suppress(kc.KencorpusError):
        table = read_table(path, FIELDS, ["audio", "text"])
        assert table.frame.height + len(table.malformed) <= len(body.splitlines())


def write_manifest(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    usual = {"audio_filepath": "long.wav", "text": "habari yako", "lang": "sw-KE"}
    path.write_text("".join(json.dumps(usual | row) + "\n" for row in rows), encoding="utf-8")
    return path


def test_offset_and_duration_mean_what_they_mean_to_nemo(tmp_path):
    audio_folder(tmp_path, "short.wav")
    (tmp_path / "long.wav").write_bytes(sound(9, seconds=4))
    source = write_manifest(
        tmp_path / "train.json",
        {"id": "whole", "audio_filepath": "short.wav", "duration": 0.2},
        {"id": "from_zero", "offset": 0, "duration": 0.5},
        {"id": "slice", "offset": 0.3, "duration": 1.0, "sampling_rate": 16000},
        {"id": "to_end", "offset": 2.5},
        {"id": "rounded", "offset": 3, "duration": 1.05},
        {"id": "overshoots", "offset": 3.2, "duration": 2},
        {"id": "past_end", "offset": 7, "duration": 1},
        {"id": "negative", "offset": -1, "duration": 1},
    )
    build = kc.build(source, tmp_path / "out")
    rows = {row["id"]: row for row in manifest(build.out)}
    durations = {"whole": 1, "from_zero": 0.5, "slice": 1, "to_end": 1.5, "rounded": 1}
    assert {name: row["duration"] for name, row in rows.items()} == durations
    assert np.array_equal(load(build.out / rows["slice"]["audio_filepath"]), load(tmp_path / "long.wav")[4800:20800])
    assert not {"offset", "sampling_rate"} & rows["slice"].keys() and rows["slice"]["language"] == "unknown"
    # NeMo would clip the first in silence, though its label then has words that the audio lacks.
    faults = {"overshoots": "truncated_audio", "past_end": "truncated_audio", "negative": "malformed_row"}
    assert entries(build, "drop") == faults


def test_rows_that_nemo_skips_are_not_trained_on(tmp_path):
    audio_folder(tmp_path, *(f"{n}.wav" for n in range(5)))
    marks = [
        {"_skipme": False},
        {"validation_status": "pass"},
        {"_skipme": ""},
        {"_skipme": "low snr"},
        {"validation_status": "fail"},
    ]
    source = write_manifest(tmp_path / "m.jsonl", *({"audio_filepath": f"{n}.wav", **marks[n]} for n in range(5)))
    build = kc.build(source, tmp_path / "out")
    assert [row["id"] for row in manifest(build.out)] == ["0", "1", "2"]
    assert entries(build, "drop").keys() == {"3", "4"}


@pytest.mark.parametrize("by_folder", [False, True])
def test_several_manifests_are_several_splits(tmp_path, by_folder):
    (tmp_path / "long.wav").write_bytes(sound(9, seconds=4))
    spans = {"train_manifest.json": [0, 1, 3], "dev_manifest.json": [2], "test_manifest.json": [3]}
    files = [write_manifest(tmp_path / name, *({"offset": at, "duration": 1} for at in spans[name])) for name in spans]
    build = kc.build(tmp_path if by_folder else files, tmp_path / "out")
    assert [len(manifest(build.out, split)) for split in ("train", "validation", "test")] == [2, 1, 1]
    assert build.ledger.table.filter(action="drop").select("reason", "split").rows() == [("duplicate_audio", "train")]


@pytest.mark.slow
def test_an_earlier_build_is_a_source_that_gives_the_same_rows(tmp_path):
    first = kc.build(make_corpus(tmp_path / "Kalenjin", 12), tmp_path / "first", format="audiofolder")
    moved = first.out.rename(tmp_path / "moved")
    second = kc.build(moved, tmp_path / "second")
    for split in ("train", "validation", "test"):
        for before, after in zip(manifest(moved, split), manifest(second.out, split), strict=True):
            assert np.array_equal(
                load(moved / before.pop("audio_filepath")), load(second.out / after.pop("audio_filepath"))
            )
            assert before == after
    relabelled = manifest(kc.build(moved, tmp_path / "second", policy="none").out)
    assert all(row["text"] == row["raw_text"] for row in relabelled)


@pytest.mark.slow
@pytest.mark.parametrize("key", ["text", "raw_text"])
@pytest.mark.parametrize("source", ["plain", "plain/train.jsonl"])
def test_an_edit_to_a_builds_manifest_counts_in_a_build_made_from_it(released, source, key):
    rows = manifest(released / "plain")
    rows[0][key] = "kongoi ng'alek"
    (released / "plain/train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    first, *others = manifest(kc.build(released / source, released / "again").out)
    assert first["text"] == "kongoi ng'alek"
    assert [row["raw_text"] for row in others] == [row["raw_text"] for row in rows[1:]]
