import datasets
import numpy as np
import pyarrow as pa
import pytest
import soundfile

from kencorpus.audio import load
from kencorpus.sources.tables.tabular import read_manifest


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
