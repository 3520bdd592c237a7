import io
import json
import pickle

import numpy as np
import polars as pl
import pytest

import kencorpus as kc
from kencorpus.errors import InputError
from kencorpus.sources.reader import read_sources
from tests.helpers import audio_folder, manifest
from tests.sources.layouts.test_common_voice import release
from tests.sources.makers import advice, column, folder_of, shard
from tests.sources.mock_hub import DATASET
from tests.sources.tables.test_tabular import workbook

AUDIO = [f"clips/f{n}.wav" for n in range(1, 5)]
WORDS = ["mvua inanyesha", "jua linawaka", "upepo unavuma", "watoto wanacheza"]
SPEAKERS = ["amina", "juma", "zawadi", "zawadi"]
ROWS = [(f"u{n}", *row) for n, row in enumerate(zip(AUDIO, WORDS, SPEAKERS, strict=True), 1)]
HELD_OUT = {"u1": "train", "u2": "train", "u3": "test", "u4": "test"}


def table(rows, header="id,path,text,speaker"):
    return "\n".join([header, *map(",".join, rows)]) + "\n"


def nemo(rows, **more):
    keys = ("id", "audio_filepath", "text", "speaker")
    return "".join(json.dumps(dict(zip(keys, row, strict=True)) | more) + "\n" for row in rows)


def corpus(root, files, name="metadata.csv"):
    """The source to name: a file or folder with the four rows, and `files` beside it."""
    folder_of(root, *AUDIO)
    if name.endswith(".parquet"):
        shard(root / name, "f1", "f2", "f3", "f4", id=list(HELD_OUT), speaker=SPEAKERS, sentence=WORDS)
    elif name == "kaldi":
        lines = {file: "".join(f"{row[0]} {row[n]}\n" for row in ROWS) for n, file in enumerate(KALDI, 1)}
        files = {f"kaldi/{file}": text for file, text in lines.items()} | files
    else:
        files = {name: nemo(ROWS) if name.endswith(".jsonl") else table(ROWS)} | files
    for file, content in files.items():
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root / name


def saved(write):
    write(file := io.BytesIO())
    return file.getvalue()


def npy(values):
    return saved(lambda file: np.save(file, np.array(values)))


KALDI = ("wav.scp", "text", "utt2spk")
LISTS = [
    ("test.txt", "f3.wav\nf4.wav\n"),
    ("test.txt", "u3\nu4"),
    ("Test.TXT", "\ufeffU3\r\nU4 \r\n\r\n"),
    ("test.txt", 'ID\r\n"u3"\r\n"u4"\r\n'.encode("utf-16")),
    ("test.txt", "# held out in May\nC:\\old\\clips\\F3.WAV\nC:\\old\\clips\\F4.WAV"),
    ("test.txt", "u3, u4"),
    ("test.txt", "u3 upepo unavuma\nu4 watoto wanacheza"),
    ("test.txt", "u3 zawadi\nu4 zawadi"),
    ("test.txt", "zawadi"),
    ("testing_list.txt", "clips/f3.wav\nclips/f4.wav"),
    ("testids.lst", "f3\nf4"),
    ("ids.test", "u3\nu4"),
    ("test_speakers.txt", "Zawadi\n"),
    ("test.csv", ",utt\n0,u3\n1,u4"),
    ("test_labels.csv", "id,text\nu3,upepo unavuma\nu4,watoto wanacheza"),
    ("test.json", '["u3", "u4"]'),
    ("test.xlsx", workbook(one=[["id"], ["u3"], ["u4"]])),
    ("splits/test.txt", "u3\nu4"),
    ("splits/test/ids.txt", "u3\nu4"),
    ("splits.json", '{"train": ["u1", "u2"], "test": ["u3", "u4"]}'),
    ("info.json", '{"name": "x", "splits": {"test": {"speakers": ["zawadi"]}}}'),
    ("splits.json", '{"u1": "train", "u2": "train", "u3": "test", "u4": "test"}'),
    ("splits.txt", "u1 train\nu2 train\nu3 test\nu4 test"),
    ("test.txt", "zawadi F"),
    ("train_test_split.csv", "Recording ID,Set\nu1,Train\nu2,Train\nu3,Test\nu4,Test"),
    ("speakers.csv", "speaker;set\namina;train\njuma;train\nzawadi;test"),
    ("folds.csv", "id,is_test\nu1,\nu2,\nu3,x\nu4,x"),
]


@pytest.mark.parametrize(("name", "content"), LISTS, ids=[name for name, _ in LISTS])
@pytest.mark.parametrize("source", ["metadata.csv", "train.csv", "all.jsonl", "data.parquet", "kaldi"])
def test_the_rows_that_a_list_beside_the_source_names_are_held_out(tmp_path, source, name, content):
    if source == "kaldi" and name in ("info.json", "speakers.csv"):
        name = f"kaldi/{name}"  # outside a source's folder, a list counts only if it is named for splits
    listing = read_sources(corpus(tmp_path, {name: content}, source))
    assert dict(listing.rows.select("id", "split").rows()) == HELD_OUT
    assert "no_split" not in listing.flags["reason"]
    assert name.removeprefix("kaldi/") in listing.understanding[0]


@pytest.mark.parametrize(("name", "content"), LISTS, ids=[name for name, _ in LISTS])
@pytest.mark.parametrize("source", ["metadata.csv", "train.csv", "data/0.parquet", "kaldi"])
def test_a_list_in_the_sources_folder_is_used(tmp_path, source, name, content):
    corpus(tmp_path / "corpus", {name: content, "valid.txt": "u2\nu3"}, source)
    assert column("split", tmp_path / "corpus") == HELD_OUT | {"u2": "validation"}


def test_a_build_keeps_the_listed_rows_in_test_and_its_manifests_can_be_read_again(tmp_path):
    source = corpus(tmp_path / "corpus", {"test.txt": "u3\nu4"})
    audio_folder(source.parent, *AUDIO)
    out = kc.build(source, tmp_path / "out", language="swahili", workers=1).out
    assert [row["id"] for row in manifest(out, "test")] == ["u3", "u4"]
    assert column("split", out) == column("split", out / "train.jsonl") | column("split", out / "test.jsonl")
    assert column("split", out) == HELD_OUT


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("test.txt", "x3\nx4"),
        ("test_speakers.txt", "baraka"),
        ("sw_test_v2.txt", "x3\nx4"),
        ("splits/unseen.txt", "u3\nu4"),
        ("test.txt", "u3\nu4".encode("utf-16-le")),
        ("test.txt", "u2 u3\nu4"),
        ("splits.yaml", "train:\n  - u1\ntest:\n  - u3\n  - u4"),
        ("splits.csv", "train,test\nu1,u3\nu2,u4"),
        ("splits.csv", "id,fold\nu1,0\nu3,1"),
        ("test.txt", "baraka\nneema"),
        ("test.txt", "Baraka Otieno\nneema wa kamau"),
        ("test.txt", "Zawadi Otieno"),
        ("assignments.csv", "id,split\nx1,train\nx3,test"),
        ("assignments.txt", "x1 train\nx3 test"),
        ("people.csv", "speaker,usage\nneema,train\nbaraka,test"),
        ("assignments.csv", "id,a,b\nu1,train,test\nu3,test,train"),
        ("splits.pkl", pickle.dumps({"test": ["u3", "u4"]})),
        ("sw_test_ids.pickle", pickle.dumps(["u3", "u4"], 0)),
        ("test.npy", npy(["u3", "u4"])),
        ("splits/val_idx.npy", npy([2, 3])),
    ],
)
def test_a_list_that_is_not_understood_is_refused_with_a_way_to_ignore_it(tmp_path, name, content):
    source = corpus(tmp_path, {name: content})
    [columns] = advice(source, f"{name} seems to list splits")
    assert set(column("split", source, columns=columns).values()) == {"train"}


def test_a_pickle_works_once_it_is_saved_as_the_refusal_says(tmp_path):
    source = corpus(tmp_path, {"test_ids.pkl": pickle.dumps(["u3", "u4"])})
    with pytest.raises(InputError, match=r"never loaded\. Replace the file with a CSV file"):
        read_sources(source)
    (tmp_path / "test_ids.pkl").unlink()
    folder_of(tmp_path, test_ids_csv="id\nu3\nu4")
    assert column("split", source) == HELD_OUT


@pytest.mark.parametrize("name", ["assignments.parquet", "assignments.lst", "assignments.csv"])
def test_a_column_of_splits_is_used_whatever_its_file_is_called(tmp_path, name):
    frame = pl.DataFrame({"id": list(HELD_OUT), "usage": list(HELD_OUT.values())})
    content = saved(frame.write_parquet if name.endswith(".parquet") else frame.write_csv)
    assert column("split", corpus(tmp_path, {name: content})) == column("split", tmp_path) == HELD_OUT


@pytest.mark.parametrize(
    ("part", "name", "content"),
    [
        ("", "test.txt", "u3\nu4"),
        ("", "data/people.csv", "speaker,set\namina,train\njuma,train\nzawadi,test"),
        ("", "test.csv", table(ROWS[2:])),
        ("/data", "splits/test.txt", "#" * 9000 + "\nu3\nu4"),
        ("/data/0.parquet", "data/splits.json", '{"test": ["u3", "u4"]}'),
    ],
    ids=range(5),
)
def test_a_list_beside_a_source_on_the_hub_is_used(hub, tmp_path, part, name, content):
    corpus(tmp_path / "corpus", {name: content}, "data/0.parquet")
    hub.publish(tmp_path / "corpus")
    assert column("split", f"hf://datasets/{DATASET}{part}") == HELD_OUT


@pytest.mark.parametrize(("name", "content"), [("test.txt", "x3\nx4"), ("splits.pkl", pickle.dumps(["u3"]))])
def test_a_list_on_the_hub_is_refused_under_its_own_address(hub, tmp_path, name, content):
    corpus(tmp_path / "corpus", {name: content}, "data/0.parquet")
    hub.publish(tmp_path / "corpus")
    address = f"hf://datasets/{DATASET}"
    [columns] = advice(address, f"^{address}/{name} seems to list splits.*hf download")
    assert set(column("split", address, columns=columns).values()) == {"train"}


def test_numbers_that_may_be_ids_or_speakers_need_a_header(tmp_path):
    rows = [("1", AUDIO[0], WORDS[0], "2"), ("2", AUDIO[1], WORDS[1], "1")]
    source = corpus(tmp_path, {"metadata.csv": table(rows), "test.txt": "1"})
    with pytest.raises(InputError, match="under the header id, path or speaker"):
        read_sources(source)
    for header, held_out in (("id", "1"), ("speaker", "2")):
        folder_of(tmp_path, test_txt=f"{header}\n01")
        assert read_sources(source).rows.filter(split="test")["id"].to_list() == [held_out]


def test_a_name_that_several_files_have_needs_its_folder(tmp_path):
    rows = [(f"{name}/1.wav", "moja") for name in ("amina", "juma")]
    folder_of(tmp_path, *dict(rows), metadata_csv=table(rows, "path,text"), test_txt="1.wav")
    with pytest.raises(InputError, match=r"1\.wav may be any of"):
        read_sources(tmp_path)
    assert read_sources(folder_of(tmp_path, test_txt="juma/1.wav")).rows["split"].to_list() == ["train", "test"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("test.txt", "Amina alisema ndiyo.\nJuma, njoo hapa.\n1999 ilikuwa mwaka mzuri."),
        ("test.txt", "mvua\njua"),
        ("test.txt", "Mvua inanyesha\njua linawaka"),
        ("test.txt", ""),
        ("README.txt", "The test set is u3."),
        ("notes.txt", "We will test u3 again."),
        ("test.py", "u3"),
        ("test.bin", bytes(100)),
        ("test.npy", npy([[0.5, 0.25]])),
        ("test_features.pkl", pickle.dumps([0.5])),
        ("vocabulary.pkl", pickle.dumps(["test"])),
        ("counts.txt", "train 100\ntest 20"),
        ("results.csv", "run,split,wer\nrun1,test,0.3\nrun2,dev,0.2"),
        ("test_scores.txt", "0.31\n0.25"),
        ("dataset_info.json", '{"splits": {"test": {"name": "test", "num_examples": 2}}}'),
    ],
)
def test_a_file_that_lists_no_clips_changes_nothing(tmp_path, name, content):
    listing = read_sources(corpus(tmp_path, {name: content}))
    assert (set(listing.rows["split"]), listing.notices) == ({"train"}, ())


def test_lines_that_name_no_row_are_reported(tmp_path):
    listing = read_sources(corpus(tmp_path, {"test.txt": "u3\nu4\nu9"}))
    assert dict(listing.rows.select("id", "split").rows()) == HELD_OUT
    assert "u9" in listing.notices[0].message


def test_one_full_list_can_be_named_beside_another_and_loses_only_the_rows_they_share(tmp_path):
    renumbered = [(f"u{n}", *row[1:]) for n, row in enumerate(ROWS[2:], 1)]
    source = corpus(tmp_path, {"train.csv": table(ROWS[:2]), "test.csv": table(renumbered)}, "train.csv")
    assert column("split", source) == {"u1": "train", "u2": "train"}
    assert column("split", tmp_path / "test.csv") == {"u1": "test", "u2": "test"}
    source.write_text(table(ROWS))
    assert column("split", source) == HELD_OUT
    # Lists that are both named keep their own rows, so that an audit reports the leak.
    assert read_sources([source, tmp_path / "test.csv"]).rows["split"].to_list() == ["train"] * 4 + ["test"] * 2


def test_splits_that_number_their_clips_alike_share_no_row(tmp_path):
    lists = {f"{split}_csv": "path,text\n1.wav,moja" for split in ("train", "test")}
    folder_of(audio_folder(tmp_path, "train/1.wav", "test/1.wav"), **lists, test_txt="1.wav")
    assert column("split", tmp_path / "train.csv") == {"1": "train"}


def test_only_the_listed_span_of_a_recording_is_held_out(tmp_path):
    spans = [nemo([(f"u{n}", AUDIO[0], WORDS[n], "amina")], offset=n * 2, duration=2.1) for n in range(3)]
    source = corpus(tmp_path, {"all.jsonl": "".join(spans), "test.jsonl": spans[1]}, "all.jsonl")
    assert column("split", source) == {"u0": "train", "u1": "test", "u2": "train"}


def test_common_voices_held_out_speakers_stay_held_out_when_validated_is_named(tmp_path):
    fields = {5: {"client_id": "s2"}, 6: {"client_id": "s3"}}
    folder = release(tmp_path / "kln", fields=fields, audio=True, train=[1], dev=[2], test=[3], validated=range(1, 7))
    out = kc.build(folder / "validated.tsv", tmp_path / "out", workers=1).out
    numbers = {split: [row["id"][-1] for row in manifest(out, split)] for split in ("train", "validation", "test")}
    assert numbers == {"train": ["1", "4"], "validation": ["2", "5"], "test": ["3", "6"]}


def test_a_parquet_copy_of_common_voice_keeps_its_held_out_speakers(tmp_path):
    shard(tmp_path / "validated-00000-of-00001.parquet", *"abc", client_id=["x", "y", "y"], up_votes=2)
    shard(tmp_path / "test-00000-of-00001.parquet", "b", client_id="y", up_votes=2)
    assert column("split", tmp_path / "validated-00000-of-00001.parquet") == {"a": "train", "b": "test", "c": "test"}


def blank_ids(sources):
    listing = read_sources(sources)
    ids = listing.flags.filter(reason="no_split")["id"].to_list()
    assert all(dict(listing.rows.select("id", "split").rows())[each] == "train" for each in ids)
    return ids


def test_a_blank_split_is_flagged_only_where_the_same_list_gives_splits(tmp_path):
    cells = zip(ROWS, ["train", "", "test", "N/A"], strict=True)
    marked = table([(*row, split) for row, split in cells], "id,path,text,speaker,split")
    source = corpus(tmp_path / "old", {"metadata.csv": marked})
    batch = folder_of(tmp_path / "new", "n.wav", metadata_csv="path,text\nn.wav,habari yako")
    bench = folder_of(tmp_path / "bench", "b.wav", test_csv="path,text\nb.wav,habari yako")
    assert blank_ids(source) == blank_ids([source, batch]) == ["u2", "u4"]
    assert blank_ids([batch, bench / "test.csv"]) == []
    assert blank_ids(corpus(tmp_path / "named", {"train.csv": marked}, "train.csv")) == []
    assert blank_ids(corpus(tmp_path / "lists", {"train.txt": "u1", "test.txt": "u3\nu4"})) == ["u2"]


def test_a_row_outside_the_folders_of_splits_is_flagged_if_train_has_a_folder(tmp_path):
    for name, first, expected in (("x", "train", ["c"]), ("y", "clips", [])):
        clips = [f"{first}/a", "test/b", "more/c"]
        texts = {f"{clip}_txt": "habari yako" for clip in clips}
        assert blank_ids(folder_of(tmp_path / name, *(f"{clip}.wav" for clip in clips), **texts)) == expected
