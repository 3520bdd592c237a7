from pathlib import Path

import pytest

from tests.models import parrot

WORDS = {"train": "nne", "validation": "tano", "test": "mbili"}


@pytest.fixture
def workshop(tmp_path, monkeypatch):
    """A current folder with sound manifests in `data/` and an untrained parrot in `base/`."""
    monkeypatch.chdir(tmp_path)
    for module in ("finetuning", "evaluation", "transcription"):
        monkeypatch.setattr(f"kencorpus.models.{module}.family_of", lambda _: parrot)
    for split in ("train", "validation", "test"):
        parrot.write_manifest(Path(f"data/{split}.jsonl"), parrot.rows(split, text=f"moja {WORDS[split]}"))
    parrot.write_model(Path("base"))
    return tmp_path
