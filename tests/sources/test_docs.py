import pytest

import kencorpus as kc
from kencorpus.testing import make_clips, write_anv
from tests.doc_examples import run_page
from tests.helpers import audio_folder
from tests.sources.examples import listed, write
from tests.sources.layouts.test_common_voice import release
from tests.sources.mock_hub import DATASET


@pytest.mark.slow
def test_the_sources_page(hub, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    hub.publish(write_anv("Kalenjin", make_clips(12)))
    release(tmp_path / "cv-corpus/kln", audio=True, train=[1], test=[2], validated=range(1, 6))
    assert run_page("docs/reference/sources.md", cli, {"Anv-ke/Kalenjin": DATASET}) == 4


@pytest.mark.slow
def test_the_guide_to_reading_data(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    audio_folder(tmp_path / "recordings", "a.wav", "b.wav", "c.wav", "d.wav")
    assert run_page("docs/guides/read-your-data.md", cli) == 4
    assert kc.open("out").table.filter(split="test")["speaker"].to_list() == ["zawadi"]


def test_the_options_that_use_no_splits_do_what_the_page_says(tmp_path):
    rows = "audio,text,split\na.wav,habari yako,test\ntest/b.wav,asante sana,train\ntrain/c.wav,karibu tena,train\n"
    source = write(tmp_path / "in", {"a.wav": None, "test/b.wav": None, "train/c.wav": None, "metadata.csv": rows})
    splits = dict(listed(source, "id", "split", split=""))
    assert (splits["a"] == "test", splits["b"]) == (False, "test")
    build = kc.build(source, tmp_path / "out", language="swahili", workers=1, resplit=True, shares={"train": 1})
    assert kc.open(build.out).table["split"].to_list() == ["train"] * 3
