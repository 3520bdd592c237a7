import pytest
import torch
from transformers import AutoConfig, GenerationConfig, WhisperForConditionalGeneration, WhisperProcessor

from kencorpus.models.records import locate
from tests.models import parrot

WORDS = {"train": "moja mbili", "validation": "mbili moja", "test": "moja moja"}


@pytest.fixture(scope="session")
def miniature(tmp_path_factory):
    """Whisper's real class and tokenizer, with few and random weights, and labels of at most 20 tokens."""
    tiny, folder = locate("openai/whisper-tiny"), tmp_path_factory.mktemp("whisper") / "miniature"
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 32}
    both = {f"{part}_{name}": size for part in ("encoder", "decoder") for name, size in sizes.items()}
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(tiny, d_model=16, max_target_positions=20, init_std=0.3, **both)
    network = WhisperForConditionalGeneration(config)
    network.generation_config = GenerationConfig.from_pretrained(tiny, max_length=20)
    network.save_pretrained(folder)
    WhisperProcessor.from_pretrained(tiny).save_pretrained(folder)
    return folder


@pytest.fixture
def data(tmp_path, monkeypatch):
    """A current folder with manifests of noise in `data/`."""
    monkeypatch.chdir(tmp_path)
    for split, text in WORDS.items():
        rows = parrot.rows(split, 5 if split == "train" else 2, text=text, lang="sw-KE")
        parrot.write_manifest(tmp_path / f"data/{split}.jsonl", rows)
    return tmp_path / "data"
