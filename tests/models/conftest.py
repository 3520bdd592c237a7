from pathlib import Path

import pytest

from tests.models import parrot

WORDS = {"train": "nne", "validation": "tano", "test": "mbili"}


@pytest.fixture
def workshop(tmp_path, monkeypatch):
    """A current folder with sound manifests in `data/` and an untrained parrot in `base/`."""
    monkeypatch.chdir(tmp_path)
    # The one that the whole process shares would grow with every test, and is read whole.
    monkeypatch.setattr("kencorpus.scanner.workspace._temporary_cache", lambda: tmp_path / ".cache")
    for module in ("finetuning", "evaluation", "transcription"):
        monkeypatch.setattr(f"kencorpus.models.{module}.family_of", lambda _: parrot)
    for split in ("train", "validation", "test"):
        parrot.write_manifest(Path(f"data/{split}.jsonl"), parrot.rows(split, text=f"moja {WORDS[split]}"))
    parrot.write_model(Path("base"))
    return tmp_path
