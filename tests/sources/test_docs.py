from kencorpus.testing import make_clips, write_anv
from tests.doc_examples import run_page
from tests.helpers import audio_folder
from tests.sources.layouts.test_common_voice import release
from tests.sources.mock_hub import DATASET


def test_the_exports_page(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    write_anv("Kalenjin", make_clips(4, seconds=0.5))
    assert run_page("docs/exports.md", cli) == 5


def test_the_sources_page(hub, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    hub.publish(write_anv("Kalenjin", make_clips(12)))
    release(tmp_path / "cv-corpus/kln", audio=True, train=[1], test=[2], validated=range(1, 6))
    audio_folder(tmp_path / "recordings", "a.wav", "b.wav")
    assert run_page("docs/sources.md", cli, {"Anv-ke/Kalenjin": DATASET}) == 5
