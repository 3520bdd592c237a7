import threading
from http.server import ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants

from kencorpus.base.hub import find_commit, list_files, stream_range
from tests.sources.conftest import hub  # noqa: F401
from tests.sources.mock_hub import DATASET


@pytest.mark.parametrize("refusing", ["hub", "storage"])
def test_one_refused_connection_is_tried_again(hub, tmp_path, monkeypatch, refusing):  # noqa: F811
    """Older releases of huggingface-hub closed their client after a refusal, and then used it again."""
    (tmp_path / "data").mkdir()
    (tmp_path / "data/shard.parquet").write_bytes(b"content")
    hub.publish(tmp_path / "data")
    late = ThreadingHTTPServer(("127.0.0.1", 0), hub.servers[0].RequestHandlerClass, bind_and_activate=False)
    late.server_bind()  # it holds its port, and refuses connections until it listens
    address = f"http://127.0.0.1:{late.server_port}"
    monkeypatch.setattr(*((constants, "ENDPOINT") if refusing == "hub" else (hub, "storage")), address)

    def start_listening(seconds):
        late.server_activate()
        threading.Thread(target=late.serve_forever, args=(0.01,), daemon=True).start()
        hub.servers.append(late)

    monkeypatch.setattr("huggingface_hub.utils._http.time", SimpleNamespace(sleep=start_listening))
    [file] = list_files(DATASET, find_commit(DATASET, ""), "")
    assert b"".join(stream_range(file, 0, file.size)) == b"content"
    assert hub.servers.count(late) == 1
