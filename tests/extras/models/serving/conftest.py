import json
import subprocess
from dataclasses import dataclass, replace

import pytest
import soundfile

from kencorpus.models import evaluate, promote
from kencorpus.models.serving import serve
from tests.extras.models.nemotron import speech
from tests.extras.models.serving import client


@dataclass
class Heard:
    """A clip's bytes, and the text that `evaluate` gave for it."""

    audio: bytes
    text: str


@dataclass
class Champion:
    line: object
    clips: list[Heard]


@pytest.fixture(scope="session")
def crown(tiny_nemo, tmp_path_factory):
    """Evaluates the tiny model on eight clips, and promotes it to a new line of champions."""
    folder = tmp_path_factory.mktemp("serve")
    clips = speech.clips(7, speech.TEST_VOICES, (4, 6), seed=31) + speech.clips(
        1, speech.TEST_VOICES, (12, 12), seed=32
    )
    manifest = speech.write_manifest(folder / "test.jsonl", clips, language="kalenjin")

    def crown(name, **conditions):
        evaluate(manifest, tiny_nemo, folder / name, policy="none", **conditions)
        promote(folder / name, folder / "champions", name=name)
        rows = map(json.loads, (folder / name / "hypotheses.jsonl").read_text(encoding="utf-8").splitlines())
        heard = [Heard(_pcm(folder / row["audio_filepath"]), row["pred_text"]) for row in rows]
        return Champion(folder / "champions" / name, heard)

    return crown


def _pcm(path):
    return soundfile.read(path, dtype="int16")[0].astype("<i2").tobytes()


@pytest.fixture(scope="session")
def champion(crown):
    return crown("kalenjin")


@pytest.fixture(scope="session")
def clips(champion):
    assert len({clip.text for clip in champion.clips} - {""}) == 8
    return champion.clips


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("KENCORPUS_SERVE_SECRET", client.SECRET)


@pytest.fixture(scope="session")
def shared_server(champion):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KENCORPUS_SERVE_SECRET", client.SECRET)
        with serve(champion.line, port=0, allow_origins=["https://App.example.org/"]) as server:
            patch.undo()
            yield server


@pytest.fixture
def server(shared_server, monkeypatch):
    """The one server, with waits that no slow machine uses up. Every test must leave all its places free."""
    service = shared_server.service
    monkeypatch.setattr(service, "limits", replace(service.limits, max_idle_seconds=600, max_greeting_seconds=600))
    yield shared_server
    client.until(lambda: client.health(shared_server.url)["streams"] == 0)


@pytest.fixture
def limit(server):
    """Changes limits for the streams that this test opens from now on."""

    def limit(**changes):
        server.service.limits = replace(server.service.limits, **changes)

    return limit


@pytest.fixture
def bystander(server, clips):
    """A stream that is half way through its clip while the test runs, and must still get the right text."""
    audio = clips[0].audio
    with client.opened(server.stream_url) as socket:
        socket.send(audio[: len(audio) // 2])
        socket.recv(client.PATIENCE)
        yield
        assert client.exchange(socket, audio[len(audio) // 2 :], client.END).text == clips[0].text


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", "cert.pem", "-keyout", "key.pem"], cwd=folder, check=True)
    return folder / "cert.pem", folder / "key.pem"
