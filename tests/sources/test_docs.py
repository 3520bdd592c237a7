from kencorpus.testing import make_clips, write_anv
from tests.doc_examples import run_page
from tests.helpers import audio_folder
from tests.sources.mock_hub import DATASET
from tests.sources.test_common_voice import release
from tests.sources.test_kaldi import one_row
from tests.sources.test_nemo_manifests import write_manifest


def test_the_exports_page(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    write_anv("Kalenjin", make_clips(4, seconds=0.5))
    assert run_page("docs/exports.md", cli) == 5


def test_the_sources_page(hub, tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    hub.publish(write_anv("Kalenjin", make_clips(12)))
    release(tmp_path / "cv-corpus/kln", audio=True, train=[1], test=[2], validated=range(1, 6))
    audio_folder(one_row(tmp_path / "recipe/data/train", "a"), "a.wav")
    audio_folder(tmp_path, "train.wav", "dev.wav")
    for split in ("train", "dev"):
        write_manifest(tmp_path / f"{split}_manifest.json", {"audio_filepath": f"{split}.wav"})
    assert run_page("docs/more-sources.md", cli, {"Anv-ke/Kalenjin": DATASET}) == 8
