import json

import pytest

from kencorpus.sources.reader import read_sources
from tests.sources.makers import advice, column, folder_of, shard

AUDIO = ("train/a.wav", "val/b.wav", "test/c.wav")
SPLITS = {"a": "train", "b": "validation", "c": "test"}


def listing_of(paths, header="path,text", cells=("", "", "")):
    return "\n".join([header, *(f"{path},habari yako{cell}" for path, cell in zip(paths, cells, strict=False))])


@pytest.mark.parametrize("root", ["corpus", "training_data", "test"])
@pytest.mark.parametrize("form", ["{path}", "{root}/{path}", "C:\\test\\old\\{path}", "/home/dev/{path}", "{name}"])
def test_the_folder_in_which_a_file_is_found_gives_its_split(tmp_path, root, form):
    paths = [form.format(root=tmp_path / root, path=path, name=path.split("/")[1]) for path in AUDIO]
    assert column("split", folder_of(tmp_path / root, *AUDIO, list_csv=listing_of(paths))) == SPLITS


@pytest.mark.parametrize(
    "names",
    [
        ("train-clean-100/19/a", "dev-other/84/b", "test-clean/61/c"),
        ("sw_train/a", "dev_unverified/b", "test_unverified/c"),
        ("TrainSet/a", "wav/Validation/b", "test_set1/c"),
        ("test/train/a", "test/dev/b", "test/test/c"),
    ],
)
def test_folders_as_corpora_name_them(tmp_path, names):
    audio = [f"{name}.flac" for name in names]
    assert column("split", folder_of(tmp_path, *audio, list_csv=listing_of(audio))) == SPLITS


def test_a_list_kept_far_from_its_audio_goes_by_the_audios_folders(tmp_path):
    audio = folder_of(tmp_path / "disk/test/corpus", *AUDIO)
    lists = folder_of(tmp_path / "home/me/lists", **{f"{n}_csv": listing_of([audio / AUDIO[n]]) for n in range(3)})
    assert column("split", [lists / f"{n}.csv" for n in range(3)]) == SPLITS
    flat = folder_of(tmp_path / "other/test", "a.wav")
    assert column("split", folder_of(tmp_path / "home/you", list_csv=listing_of([flat / "a.wav"]))) == {"a": "train"}


def test_the_folders_that_a_list_gives_count_where_the_files_were_flattened(tmp_path):
    paths = [f"/old/{path}" for path in AUDIO]
    assert column("split", folder_of(tmp_path, "a.wav", "b.wav", "c.wav", list_csv=listing_of(paths))) == SPLITS


def test_names_of_audio_give_splits_only_where_all_are_so(tmp_path):
    audio = ["train_01.wav", "dev_01.wav", "test_01.wav"]
    assert list(column("split", folder_of(tmp_path / "x", *audio, l_csv=listing_of(audio))).values()) == [
        *SPLITS.values()
    ]
    words = ["train.wav", "test.wav", "dev_patel/bus.wav"]
    assert set(column("split", folder_of(tmp_path / "y", *words, l_csv=listing_of(words))).values()) == {"train"}


@pytest.mark.parametrize(("header", "held_out"), [("id", "test"), ("part", "sw_test")])
def test_ids_or_values_that_each_hold_a_splits_name_count(tmp_path, header, held_out):
    content = listing_of(["a.wav", "b.wav"], f"path,text,{header}", (",sw_train", ",sw_test"))
    assert list(column("split", folder_of(tmp_path, l_csv=content)).values()) == ["train", held_out]


def test_a_corpus_called_test_is_not_a_test_set_but_one_part_of_a_corpus_is(tmp_path):
    alone = folder_of(tmp_path / "test", "c.wav", metadata_csv=listing_of(["c.wav"]))
    assert column("split", alone) == {"c": "train"}
    folder_of(alone, more_csv=listing_of(["b.wav"]))
    assert set(column("split", [alone / "metadata.csv", alone / "more.csv"]).values()) == {"train"}
    other = folder_of(tmp_path / "elsewhere/more", "a.wav", metadata_csv=listing_of(["a.wav"]))
    assert column("split", [other, alone]) == {"a": "train", "c": "test"}
    (tmp_path / "train").mkdir()
    assert column("split", alone) == column("split", alone / "metadata.csv") == {"c": "test"}


@pytest.mark.parametrize("header", ["data_split", "original_split", "Usage", "type", "fungu", "source_split"])
@pytest.mark.parametrize("cells", [(",train", ",dev", ",test"), (",train-clean-100", ",Validation", ",Test set")])
def test_a_column_of_splits_counts_under_any_header(tmp_path, header, cells):
    audio = ["a.wav", "b.wav", "c.wav"]
    assert column("split", folder_of(tmp_path, *audio, l_csv=listing_of(audio, f"path,text,{header}", cells))) == SPLITS


def test_a_shards_column_of_splits_and_a_column_of_flags_count(tmp_path):
    shard(tmp_path / "x/train-00000-of-00001.parquet", "a", "b", "c", usage=["train", "val", "test"])
    shard(tmp_path / "x/full-00000-of-00001.parquet", "d", usage="train")
    assert column("split", tmp_path / "x") == SPLITS | {"d": "train"}
    flags = listing_of(["a.wav", "c.wav"], "path,text,is_test", (",0", ",TRUE"))
    assert column("split", folder_of(tmp_path / "y", l_csv=flags)) == {"a": "train", "c": "test"}


@pytest.mark.parametrize(("header", "cells"), [("check", (",valid",) * 3), ("topic", (",Training", ",Food", ",Sport"))])
def test_words_that_happen_to_be_splits_hold_nothing_out(tmp_path, header, cells):
    source = folder_of(tmp_path, l_csv=listing_of(["a.wav", "b.wav", "c.wav"], f"path,text,{header}", cells))
    assert read_sources(source).rows["source_split"].to_list() == ["train"] * 3


def test_columns_that_disagree_are_refused_until_one_is_named(tmp_path):
    source = folder_of(
        tmp_path, l_csv=listing_of(["a.wav", "c.wav"], "path,text,Fold 1,Fold 2", (",train,test", ",test,train"))
    )
    [columns] = advice(source, "Fold 1, Fold 2")
    assert column("split", source, columns=columns) == {"a": "train", "c": "test"}


def test_the_more_held_out_claim_wins_unless_a_column_is_named(tmp_path):
    audio = ["train/a.wav", "train/b.wav", "test/c.wav"]
    source = folder_of(tmp_path, *audio, train_csv=listing_of(audio, "path,text,split", (",train", ",dev", ",train")))
    listing = read_sources(source)
    assert dict(listing.rows.select("id", "split").rows()) == SPLITS
    assert listing.flags["id"].to_list() == ["b", "c"]
    assert "its audio's folder says test" in listing.flags["detail"][1]
    assert [(notice.code, notice.count) for notice in listing.notices] == [("split_against_file", 2)]
    assert column("split", source, columns={"split": "split"}) == SPLITS | {"c": "train"}


def test_a_manifest_that_was_split_afresh_is_not_put_back(tmp_path):
    row = {"audio_filepath": "a.wav", "text": "habari", "source_split": "test"}
    assert column("split", folder_of(tmp_path, train_jsonl=json.dumps(row))) == {"a": "train"}


@pytest.mark.parametrize("form", ["{}-00000-of-00001.parquet", "sw/{}/0000.parquet", "cv_{}.parquet"])
def test_a_parquet_copy_of_common_voice_is_read_as_a_release(tmp_path, form):
    parts = {"train": "a", "validation": "b", "test": "c", "validated": "abcd", "other": "e", "invalidated": "f"}
    for part, ids in parts.items():
        shard(tmp_path / form.format(part), *ids)
    listing = read_sources(tmp_path)
    assert dict(listing.rows.select("id", "split").rows()) == SPLITS
    assert (sorted(listing.strays["id"]), listing.notices[0].code) == (["d", "e", "f"], "outside_splits")
    assert column("split", tmp_path / form.format("validated")) == dict.fromkeys("abcd", "train")
    for part in ("train", "validation", "test"):
        (tmp_path / form.format(part)).unlink()
    assert column("split", tmp_path) == dict.fromkeys("abcd", "train")


def test_a_column_called_split_that_holds_no_splits_can_be_set_aside(tmp_path):
    source = folder_of(tmp_path, l_csv="path,text,split\n" + "".join(f"{n}.wav,moja,part{n}\n" for n in range(60)))
    assert set(column("split", source, columns=advice(source, "over 50 splits")[-1]).values()) == {"train"}


@pytest.mark.parametrize("folders", [("sw_train", "sw_dev", "sw_test"), ("train", "dev_unverified", "test_unseen")])
@pytest.mark.parametrize("own_list", [True, False])
def test_loosely_named_folders_that_hold_their_own_text_are_splits(tmp_path, folders, own_list):
    for name, clip in zip(folders, SPLITS, strict=True):
        text = {"metadata_csv": listing_of([f"{clip}.wav"])} if own_list else {f"{clip}_txt": "habari yako"}
        folder_of(tmp_path / "my_test_corpus" / name, f"{clip}.wav", **text)
    assert column("split", tmp_path) == SPLITS


@pytest.mark.parametrize(
    "files",
    [
        {"test_txt": "c.wav"},
        {"folds_csv": "path,split\na.wav,train\nc.wav,test"},
        {"metadata_test_csv": listing_of(["c.wav"])},
        {"metadata_csv": listing_of(["a.wav"]), "test_csv": listing_of(["c.wav"])},
        {"metadata_csv": listing_of(["a.wav", "c.wav"], "path,text,fold", (",trn", ",tst"))},
        {"metadata_csv": listing_of(["a.wav", "c.wav"], "path,text,is_test", (",N", ",Y"))},
        {"metadata_csv": listing_of(["a.wav", "c.wav"], "path,text,meta", (",", ',"{""split"": ""test""}"'))},
    ],
)
def test_a_test_set_is_found_wherever_it_is_named(tmp_path, files):
    source = folder_of(tmp_path, "a.wav", "c.wav", **{"metadata_csv": listing_of(["a.wav", "c.wav"]), **files})
    assert column("split", source) == {"a": "train", "c": "test"}


def test_splits_in_merged_cells_are_refused(tmp_path):
    cells = ("train", "", "", "test", "")
    source = folder_of(tmp_path, l_csv="path,text,split\n" + "".join(f"{n}.wav,moja,{cells[n]}\n" for n in range(5)))
    [columns] = advice(source, "cells are merged")
    assert list(column("split", source, columns=columns).values()) == ["train", "train", "train", "test", "train"]


def test_a_split_inside_a_shards_struct_counts(tmp_path):
    shard(tmp_path / "0.parquet", "a", "c", meta=[{"age": 30, "split": split} for split in ("train", "test")])
    assert column("split", tmp_path) == {"a": "train", "c": "test"}
