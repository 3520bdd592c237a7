from types import SimpleNamespace

import pytest

from tests.sources.mock_hub import TOKEN, MockHub


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A mock hub at which the real client points, here and in worker processes. `hub.pauses` lists its waits."""
    from huggingface_hub import close_session, constants

    from kencorpus.base import hub as hub_files
    from kencorpus.base import hub as hub_shards

    mock = MockHub()
    mock.pauses = []
    environment = {"HF_ENDPOINT": mock.endpoint, "HF_TOKEN": TOKEN, "HF_HOME": tmp_path / "hf", "HF_HUB_OFFLINE": 0}
    for name, value in {**environment, "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, str(value))
    # The client read its environment when it was imported.
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, mock.endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", mock.endpoint)
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "hf/token"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=mock.pauses.append))
    close_session()
    hub_files._download_url.cache_clear()
    hub_shards._layout.cache_clear()
    yield mock
    close_session()
    mock.close()
