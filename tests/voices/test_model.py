import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from huggingface_hub import close_session, constants

from kencorpus.audio.clip_job import Clip
from kencorpus.testing import voice
from kencorpus.voices import model
from kencorpus.voices.embedding import Embed, as_vectors

CONTENT = b"a small file in place of the model"


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.send_response(self.server.status)
        for name, value in {"X-Repo-Commit": model.REVISION, "ETag": '"1"', "Content-Length": len(CONTENT)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(CONTENT)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = HTTPServer(("127.0.0.1", 0), Hub)
    server.paths, server.status = [], 200
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    settings = {"ENDPOINT": endpoint, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": str(tmp_path)}
    for name, value in (settings | {"HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_IMPLICIT_TOKEN": True}).items():
        monkeypatch.setattr(constants, name, value)
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.setenv(name, "127.0.0.1")
    monkeypatch.delenv(model.VARIABLE)
    close_session()
    yield server
    close_session()
    server.shutdown()
    server.server_close()


def test_the_pinned_revision_is_downloaded_once(hub, monkeypatch):
    monkeypatch.setattr(model, "SHA256", hashlib.sha256(CONTENT).hexdigest())
    assert model.find_model() == (None, model.SHA256)
    assert set(hub.paths) == {f"/{model.REPOSITORY}/resolve/{model.REVISION}/{model.FILE}"}
    hub.paths.clear()
    model.find_model()
    assert hub.paths == []


def test_a_download_with_another_digest_is_refused(hub):
    with pytest.raises(model.NoVoiceModel, match="SHA-256 differs"):
        model.find_model()


@pytest.mark.parametrize("status", [403, 404])
def test_a_failed_download_names_the_way_to_a_local_file(hub, status):
    hub.status = status
    with pytest.raises(model.NoVoiceModel, match=r"could not be downloaded.*--voice-model"):
        model.find_model()


@pytest.mark.parametrize(
    "content", [b"", b"<html>Not found</html>", b"framework output_dim sample_rate normalize_samples"]
)
def test_a_file_that_is_no_model_is_refused(write, content):
    with pytest.raises(model.NoVoiceModel, match=r"model\.onnx"):
        model.find_model(write("model.onnx", content)).extractor()


def test_a_clip_that_is_too_short_has_no_embedding(voice_model):
    sounds = [voice(seconds, 0, 16_000) / np.float32(32768) for seconds in (0.01, 0.3, 5)]
    values = Embed(model.find_model(voice_model)).compute([Clip("", "", "", 0, each, None) for each in sounds])
    vectors, has_one = as_vectors(values)
    assert has_one.tolist() == [False, True, True]
    assert np.linalg.norm(vectors, axis=1) == pytest.approx([1, 1], abs=1e-5)
