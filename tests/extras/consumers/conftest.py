import pytest

import kencorpus as kc
from kencorpus.testing import voice, wav_bytes, write_shard
from tests.helpers import clip


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Values that loaders like to mistake for numbers or dates, and split names that they like to merge."""
    splits = ["train"] * 34 + ["dev", "dev_test", "train-extra", "all"]
    speakers = {"train": "007", "dev": "7", "dev_test": "1e3"}
    clips = [
        clip(
            number,
            id=f"{number:03}",
            split=split,
            speaker=speakers.get(split, split),
            text="2024-01-01" if split == "dev" else f"Mũndũ\u2028ng’ato {'la' * (number + 1)}",
            domain="Healthcare" if split == "train" else "",
            audio=wav_bytes(voice(2 + number / 777, number)),
        )
        for number, split in enumerate(splits)
    ]
    return kc.scan(write_shard(tmp_path_factory.mktemp("source") / "clips.parquet", clips, "Kikuyu"))


@pytest.fixture
def moved_export(corpus, tmp_path):
    """Export, then move OUT. Returns the new folder and the content of its build.json."""

    def export(**options):
        build = corpus.export(tmp_path / "out", **options)
        return build.out.rename(tmp_path / "moved"), build.record

    return export
