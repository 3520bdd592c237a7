import datasets
import numpy as np
import pyarrow as pa
import pytest
import soundfile

import kencorpus as kc
from kencorpus.audio import load
from kencorpus.errors import InputError
from kencorpus.sources.tables.tabular import read_manifest
from tests.helpers import audio_folder, sound


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")


def read(path, **options):
    """Each split's examples. Streaming as Arrow is the one way of reading audio rows that needs no torchcodec."""
    splits = datasets.load_dataset(str(path), streaming=True, **options)
    return {name: pa.concat_tables(split.with_format("arrow")).to_pylist() for name, split in splits.items()}


def test_datasets_loads_every_split_by_the_card(moved_export, tmp_path):
    out, record = moved_export(format="audiofolder")
    alone = (out / "audiofolder").rename(tmp_path / "alone")
    loaded = read(alone)
    assert list(loaded) == ["train", "validation", "all_", "train_extra", "test"]
    for split, place in record["audiofolder"]["splits"].items():
        for example, row in zip(loaded[place["name"]], read_manifest(out / f"{split}.jsonl").to_dicts(), strict=True):
            samples, rate = soundfile.read(example.pop("audio")["path"], dtype="float32")
            assert rate == 16_000 and np.array_equal(samples, load(out / row["audio_filepath"]))
            assert example == {key: row.get(key) for key in example} and {"id", "text", "speaker"} <= example.keys()


def test_splits_guessed_from_folder_names_never_mix(moved_export):
    out, _ = moved_export(format="audiofolder")
    loaded = read("audiofolder", data_dir=str(out / "audiofolder"))
    assert {name: len(examples) for name, examples in loaded.items()} == {"train": 34, "validation": 1, "test": 1}


SAME = ("id", "split", "speaker", "gender", "raw_text", "audio_hash")


@pytest.fixture
def dataset():
    rows = [
        {"audio": {"bytes": sound(n), "path": f"c{n}.wav"}, "sentence": f"Ber {'a' * (n + 1)}", "speaker": n % 3 - 1}
        for n in range(9)
    ]
    speakers = datasets.ClassLabel(names=["akinyi", "otieno"])
    return datasets.Dataset.from_list(rows).cast_column("audio", datasets.Audio()).cast_column("speaker", speakers)


def scanned(source):
    return kc.scan(source).clips.select(SAME).rows()


def test_splits_and_class_labels_are_read_as_from_the_hubs_files(dataset, tmp_path):
    splits = dataset.train_test_split(3, seed=0)
    for name, split in splits.items():
        split.to_parquet(tmp_path / f"data/{name}-00000-of-00001.parquet")
    splits.save_to_disk(tmp_path / "saved", num_shards={"train": 2, "test": 1})
    expected = sorted(scanned(tmp_path / "data"))
    assert [row[2] for row in expected[:3]] == [None, "akinyi", "otieno"]
    assert [row[1] for row in expected].count("test") == 3
    for source in (splits, tmp_path / "saved", datasets.load_from_disk(tmp_path / "saved")):
        assert sorted(scanned(source)) == expected


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.shuffle(seed=1).filter(lambda speaker: speaker >= 0, input_columns="speaker"),
        lambda rows: rows.select(range(2, 7)).with_format("numpy"),
        lambda rows: datasets.concatenate_datasets([rows.select(range(5, 9)), rows.select(range(2))]),
    ],
)
def test_a_dataset_on_disk_gives_the_rows_that_it_shows_from_where_they_lie(dataset, change, tmp_path):
    dataset.save_to_disk(tmp_path / "saved", num_shards=3)
    changed = change(datasets.load_from_disk(tmp_path / "saved"))
    by_text = {row[4]: row for row in scanned(dataset)}
    clips = kc.scan(changed).clips
    assert clips.select(SAME).rows() == [by_text[text] for text in changed["sentence"]]
    assert clips["audio_file"].str.starts_with(str(tmp_path / "saved")).all()


def test_a_dataset_of_arrays_or_of_paths(dataset, tmp_path):
    expected = [row[5] for row in scanned(dataset)[:2]]
    files = [str(audio_folder(tmp_path, "a.wav", "b.wav") / name) for name in ("a.wav", "b.wav")]
    texts = ["Ber", "Oriti"]
    arrays = datasets.Dataset.from_dict(
        {"speech": list(map(load, files)), "sampling_rate": [16_000] * 2, "text": texts}
    )
    arrays.save_to_disk(tmp_path / "saved")
    paths = datasets.Dataset.from_dict({"audio": files, "text": texts}, split="test")
    paths = paths.cast_column("audio", datasets.Audio())
    assert [row[5] for row in scanned(tmp_path / "saved")] == expected
    assert [(row[1], row[5]) for row in scanned(paths)] == [("test", each) for each in expected]


def test_datasets_whose_rows_cannot_be_known_are_refused(dataset):
    with pytest.raises(InputError, match="has a transform"):
        kc.scan(dataset.with_transform(dict))
    for streamed in (rows := dataset.to_iterable_dataset(), datasets.IterableDatasetDict(train=rows)):
        with pytest.raises(InputError, match="For a streamed dataset"):
            kc.scan(streamed)
