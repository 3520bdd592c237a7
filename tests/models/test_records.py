import pytest

from kencorpus.errors import InputError
from kencorpus.models.records import locate, public_name


@pytest.fixture
def snapshot(tmp_path, monkeypatch):
    """The hub's cache as an earlier download of `lab/model` left it, with the network switched off."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    repository, commit = tmp_path / "hub/models--lab--model", "0" * 40
    for folder in ("refs", f"snapshots/{commit}"):
        (repository / folder).mkdir(parents=True)
    (repository / "refs/main").write_text(commit)
    (repository / f"snapshots/{commit}/streaming.nemo").touch()
    return repository / "snapshots" / commit


def test_a_hub_name_stands_for_its_one_archive(snapshot):
    assert locate("lab/model") == snapshot / "streaming.nemo"
    assert public_name("lab/model") == "lab/model"
    (snapshot / "other.nemo").touch()
    with pytest.raises(InputError, match="holds 2"):
        locate("lab/model")


def test_a_downloaded_folder_stands_for_its_one_archive(tmp_path):
    for name in ("README.md", "config.json", "._streaming.nemo", "streaming.nemo"):
        (tmp_path / name).touch()
    assert locate(tmp_path) == tmp_path / "streaming.nemo"
    (tmp_path / "other.nemo").touch()
    with pytest.raises(InputError, match="holds 2"):
        locate(tmp_path)


def test_a_name_that_is_nowhere_is_explained(snapshot):
    with pytest.raises(InputError, match="from the Hugging Face Hub failed"):
        locate("lab/absent")
    with pytest.raises(InputError, match="There is no model at hub/typo"):
        locate("hub/typo")
