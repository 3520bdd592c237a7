"""Start-up, its refusals, and the real command."""

import json
import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from kencorpus.models.nemotron.archive import Archive
from kencorpus.models.serving import Limits, Server, serve
from kencorpus.models.serving import server as starting
from tests.doc_examples import run_page
from tests.extras.models.serving import client


@pytest.fixture
def interrupted(monkeypatch):
    """Presses Ctrl+C as soon as the command has started its server."""

    def interrupt(server, seconds=None):
        raise KeyboardInterrupt

    monkeypatch.setattr(Server, "wait", interrupt)


@pytest.fixture
def refusal(cli, interrupted, monkeypatch):
    """The message of a `serve` that must stop before it loads a model."""
    monkeypatch.setattr(Archive, "restore", lambda *_: pytest.fail("the model was loaded"))

    def run(*arguments, status=2):
        outcome = cli("serve", "--port", 0, *arguments)
        assert (outcome.status, outcome.out) == (status, ""), outcome.err
        assert len(outcome.err.splitlines()) <= 4
        return outcome.err

    return run


def test_the_command_serves_a_champion_as_it_was_evaluated(crown, monkeypatch):
    champion = crown("brisk", contexts=["56,6"], prompt="so-SO")
    monkeypatch.delenv("KENCORPUS_SERVE_SECRET")
    command = [sys.executable, "-m", "kencorpus", "serve", champion.line, "--port", "0", "--max-streams", "3"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8") as process:
        try:
            link = next((line.strip() for line in process.stdout if "#token=" in line), None)
            assert link, process.stderr.read()
            url, token = link.split("#token=")
            assert url.startswith("http://127.0.0.1:")
            health, stream_url = client.health(url), f"ws{url[4:]}stream"
            assert (health["prompt"], health["context"], health["max_streams"]) == ("so-SO", [56, 6], 3)
            clip = champion.clips[-1]
            assert client.transcribe(stream_url, clip.audio, with_token=token).text == clip.text
            assert client.transcribe(stream_url, b"").code == 1008
            with client.opened(stream_url, token) as unfinished:
                client.until(lambda: client.health(url)["streams"] == 1)
                process.send_signal(signal.SIGTERM)
                assert client.exchange(unfinished).code == 1012
            log = process.communicate(timeout=client.PATIENCE)[1]
        finally:
            process.kill()
    assert process.returncode == 0
    assert log.count("closed with 1000") == 1
    assert token[-20:] not in log and "Traceback" not in log


def test_options_override_a_champion_and_the_link_can_be_left_out(cli, champion, interrupted):
    outcome = cli("serve", champion.line, "--port", 0, "--context", "56,3", "--prompt", "en-US", "--no-link", "--json")
    assert outcome.status == 0
    assert (outcome.json["context"], outcome.json["prompt"], outcome.json["link"]) == ([56, 3], "en-US", None)


@pytest.mark.parametrize(("is_terminal", "links"), [(True, 2), (False, 1)])
def test_only_a_terminal_is_given_new_links(cli, tiny_nemo, monkeypatch, is_terminal, links):
    monkeypatch.setattr(Server, "wait", Mock(side_effect=[None, KeyboardInterrupt]))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: is_terminal)
    assert cli("serve", tiny_nemo, "--port", 0).out.count("#token=") == links


def test_it_is_not_ready_until_the_model_has_loaded(tiny_nemo, monkeypatch):
    listen, load, seen = starting.listen, starting.load, {}

    def listening(*address):
        listener = listen(*address)
        seen["address"] = "{}:{}".format(*listener.getsockname())
        return listener

    def loading(*arguments):
        seen["health"] = client.get(f"http://{seen['address']}/health")
        seen["stream"] = client.transcribe(f"ws://{seen['address']}/stream", b"")
        return load(*arguments)

    monkeypatch.setattr(starting, "listen", listening)
    monkeypatch.setattr(starting, "load", loading)
    with serve(tiny_nemo, port=0) as server:
        assert client.get(f"{server.url}health")[0] == 200
    assert (seen["health"][0], json.loads(seen["health"][2])["status"], seen["stream"].code) == (503, "loading", 1013)


def test_a_nemo_file_is_served_over_tls(tiny_nemo, certificate, clips):
    cert, key = certificate
    with serve(tiny_nemo, port=0, tls_cert=cert, tls_key=key, limits=Limits(max_idle_seconds=600)) as server:
        options = {"ssl": ssl.create_default_context(cafile=cert), "origin": server.url.rstrip("/")}
        assert server.link().startswith("https://127.0.0.1:")
        assert client.transcribe(server.stream_url, clips[1].audio, 100_000, **options).text == clips[1].text


@pytest.mark.parametrize("named", ["", "v1", "v1/model.nemo"])
def test_a_changed_champion_is_never_loaded(refusal, champion, tmp_path, named):
    line = shutil.copytree(champion.line, tmp_path / "kalenjin", copy_function=shutil.copyfile)
    with (line / "v1/model.nemo").open("ab") as model:
        model.write(b"\0")
    assert "model.nemo has changed" in refusal(line / named, status=1)


def test_whisper_is_refused(refusal, tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "whisper"}')
    for model in (tmp_path, "openai/whisper-tiny"):
        assert "Whisper decodes 30 seconds at a time and cannot stream" in refusal(model)


def test_other_things_that_are_not_one_model_are_refused(refusal, champion, tmp_path):
    assert "One process serves one language" in refusal(champion.line.parent)
    assert "There is no model at" in refusal(tmp_path / "beats-whisper.nemo")


@pytest.mark.parametrize("weak", ["", "hunter2", "x" * 31, "ssh-rsa " + "A" * 60])
def test_an_unfit_secret_is_refused_and_not_shown(refusal, tiny_nemo, monkeypatch, weak):
    monkeypatch.setenv("KENCORPUS_SERVE_SECRET", weak)
    message = refusal(tiny_nemo)
    assert "KENCORPUS_SERVE_SECRET" in message and "token_urlsafe" in message
    assert not weak or weak not in message


def test_a_port_in_use(refusal, tiny_nemo):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is in use" in refusal(tiny_nemo, "--port", port)


def test_a_missing_extra(refusal, tiny_nemo, monkeypatch):
    monkeypatch.delitem(sys.modules, "kencorpus.models.serving")
    monkeypatch.delattr("kencorpus.models.serving")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert """'serve' extra (missing: uvicorn)""" in refusal(tiny_nemo)


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--allow-origin", "*", "is not an origin"),
        ("--allow-origin", "example.org", "is not an origin"),
        ("--allow-origin", "https://example.org/speech", "is not an origin"),
        ("--max-streams", "0", "above 0"),
        ("--max-idle-seconds", "nan", "above 0"),
        ("--max-frame-bytes", "100", "a token fits"),
        ("--port", "70000", "0 to 65535"),
        ("--context", "56", "two whole numbers"),
        ("--tls-key", "key.pem", "Add --tls-cert"),
        ("--tls-cert", "absent.pem", "Cannot use the certificate absent.pem"),
        ("--tls-cert", os.devnull, "PEM files"),
    ],
)
def test_bad_options(refusal, tiny_nemo, option, value, message):
    assert message in refusal(tiny_nemo, option, value)


def test_only_an_exposed_server_without_tls_draws_a_warning(caplog):
    caplog.set_level("WARNING", "kencorpus.serve")  # whatever level another library left the root logger at
    for address, is_encrypted in [("127.0.0.1", False), ("::1", False), ("0.0.0.0", True)]:
        starting.warn_if_exposed(address, is_encrypted=is_encrypted)
    assert not caplog.records
    starting.warn_if_exposed("0.0.0.0", is_encrypted=False)
    assert "unencrypted" in caplog.text


def test_the_link_names_an_address_that_a_browser_can_open():
    urls = [starting.page_url(host, 80, is_encrypted=False) for host in ("0.0.0.0", "::", "gpu-box")]
    assert urls == ["http://127.0.0.1:80/", "http://[::1]:80/", "http://gpu-box:80/"]


def test_the_guide_and_the_reference_run(cli, champion, certificate, interrupted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    for file in certificate:
        shutil.copy(file, Path())
    shutil.copy(champion.line.parents[1] / "test/test-0.wav", "interview.wav")
    local = {
        "serve champions/kalenjin": "serve champions/kalenjin --port 0",
        "champions/kalenjin": champion.line.as_posix(),
        "192.168.1.20": "127.0.0.1",
    }
    assert run_page("docs/guides/serve-a-model.md", cli, local) == 3
    assert run_page("docs/reference/serving.md", cli, local) == 2
