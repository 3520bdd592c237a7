import re

import numpy as np
import pytest
from torch.utils.data import DataLoader

import kencorpus as kc
from tests.doc_examples import run_page
from tests.notebooks import run_notebook


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize(("start", "audio_format"), [("fork", "flac"), ("spawn", "wav")])
def test_a_data_loader_gives_every_clip(corpus, moved_export, start, audio_format):
    clips = kc.load(moved_export(audio_format=audio_format)[0], "train")
    loader = DataLoader(clips, batch_size=None, num_workers=1, multiprocessing_context=start, timeout=200)
    loaded = {clip["id"]: clip["audio"].numpy() for clip in loader}
    assert list(loaded) == corpus.table.filter(split="train")["id"].to_list()
    assert all(np.array_equal(audio, corpus.audio(clip)) for clip, audio in loaded.items())


def test_the_notebook_trains_a_ctc_model(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    notebook = run_notebook("dataset_to_ctc.ipynb", tmp_path, monkeypatch)
    printed = "".join(output.get("text", "") for cell in notebook.cells for output in cell.get("outputs", ()))
    first, _, last = map(float, re.findall(r"loss (\S+)", printed))
    assert 0 < last < first
    assert not kc.verify(tmp_path / "ctc-corpus").failed


def test_the_guide_trains_and_scores_a_model(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert run_page("docs/guides/train-with-your-own-code.md", cli) == 8
    assert (tmp_path / "my-model/vocab.json").is_file() and (tmp_path / "out/lhotse/cuts_train.jsonl.gz").is_file()
    assert "snr_db" in kc.load("out", "train")[0]
