import kencorpus as kc
from kencorpus.testing import make_clips, write_anv
from tests.doc_examples import run_page
from tests.helpers import audio_folder
from tests.sources.examples import listed, write
from tests.sources.layouts.test_common_voice import release
from tests.sources.mock_hub import DATASET


def test_the_exports_page(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    write_anv("Kalenjin", make_clips(4, seconds=0.5))
    assert run_page("docs/reference/exports.md", cli) == 6
    assert run_page("docs/reference/lm-text.md", cli) == 2


def test_the_sources_page(hub, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    hub.publish(write_anv("Kalenjin", make_clips(12)))
    release(tmp_path / "cv-corpus/kln", audio=True, train=[1], test=[2], validated=range(1, 6))
    audio_folder(tmp_path / "recordings", "a.wav", "b.wav")
    assert run_page("docs/reference/sources.md", cli, {"Anv-ke/Kalenjin": DATASET}) == 5


def test_the_options_that_use_no_splits_do_what_the_page_says(tmp_path):
    rows = "audio,text,split\na.wav,habari yako,test\ntest/b.wav,asante sana,train\ntrain/c.wav,karibu tena,train\n"
    source = write(tmp_path / "in", {"a.wav": None, "test/b.wav": None, "train/c.wav": None, "metadata.csv": rows})
    splits = dict(listed(source, "id", "split", split=""))
    assert (splits["a"] == "test", splits["b"]) == (False, "test")
    build = kc.build(source, tmp_path / "out", language="swahili", workers=1, resplit=True, shares={"train": 1})
    assert kc.open(build.out).table["split"].to_list() == ["train"] * 3
