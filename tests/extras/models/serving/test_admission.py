"""Who gets a stream, and what can be fetched."""

import json
import socket as sockets
import time
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from websockets.exceptions import InvalidStatus

from kencorpus.models.serving.admission import Origins
from tests.extras.models.serving.client import END, PATIENCE, dial, exchange, get, health, opened, token, transcribe


def tampered():
    header, _, signature = token().split(".")
    return ".".join((header, token(lasts=1000).split(".")[1], signature))


BAD_TOKENS = {
    "expired": (lambda: token(lasts=-1), "has expired"),
    "forged": (lambda: token("another secret of quite sufficient length"), "not valid"),
    "tampered": (tampered, "not valid"),
    "unsigned": (lambda: token(None, "none"), "not valid"),
    "another algorithm": (lambda: token(algorithm="HS512"), "not valid"),
    "not yet valid": (lambda: token(nbf=int(time.time()) + 800), "not valid"),
    "no token at all": (lambda: "ũ\ud800", "not valid"),
    "endless": (lambda: token(exp=float("inf")), "not valid"),
    "no expiry": (lambda: token(exp=None), "needs an expiry"),
    "no audience": (lambda: token(aud=None), "audience"),
    "another audience": (lambda: token(aud="billing"), "audience"),
    "long-lived": (lambda: token(lasts=2 * 3600), "within 3600 seconds"),
    "expiry in milliseconds": (lambda: token(exp=int(time.time() * 1000)), "within 3600 seconds"),
}


def test_bad_tokens_are_refused_without_disturbing_a_stream(server, bystander, clips):
    for name, (make, reason) in BAD_TOKENS.items():
        reply = transcribe(server.stream_url, clips[1].audio, 100_000, with_token=make())
        assert (reply.code, reply.messages) == (1008, []), name
        assert reason in reply.reason, name


def test_a_missing_token_is_refused_without_disturbing_a_stream(server, bystander, clips):
    for first in (clips[1].audio, END, "", "null", '{"token": null}', '{"token": ["a"]}', token()):
        with dial(f"{server.stream_url}?token={token()}") as socket:
            reply = exchange(socket, first, clips[1].audio, END)
        assert (reply.code, reply.messages, "first message" in reply.reason) == (1008, [], True)


def test_a_login_systems_own_claims_and_fast_clock_are_accepted(server):
    issued = token(lasts=3630, iat=int(time.time()) + 30, sub="user-7", iss="login", aud=["other", "kencorpus"])
    assert transcribe(server.stream_url, b"", with_token=issued).text == ""


def test_silent_sockets_take_no_place_and_the_oldest_gives_way(server, limit, clips):
    limit(max_streams=1, max_waiting=3)
    with ExitStack() as stack:
        silent = [stack.enter_context(dial(server.stream_url)) for _ in range(3)]
        assert health(server.url)["streams"] == 0
        assert transcribe(server.stream_url, clips[1].audio).text == clips[1].text
        assert exchange(silent[0]).reason == "The token did not arrive in time. Start again."
        assert exchange(silent[1], json.dumps({"token": token()}), END).text == ""


def test_a_silent_socket_is_closed(server, limit):
    limit(max_greeting_seconds=0.2)
    with dial(server.stream_url) as socket:
        assert exchange(socket).reason == "The token did not arrive in time. Start again."


def test_a_request_that_never_ends_is_cut_off_and_a_stream_of_the_same_age_is_not(server, bystander):
    address = ("127.0.0.1", urlsplit(server.url).port)
    with sockets.create_connection(address, PATIENCE) as mute, sockets.create_connection(address, PATIENCE) as slow:
        slow.sendall(b"GET /stream HTTP/1.1\r\nHost: ")
        assert mute.recv(1) == slow.recv(1) == b""


def opens(server, origin, host="127.0.0.1"):
    """Connects to this server whatever `host` says, as a browser does once a name resolves to it."""
    port = urlsplit(server.url).port
    connection = sockets.create_connection(("127.0.0.1", port))
    try:
        with opened(f"ws://{host}:{port}/stream", sock=connection, origin=origin.format(port=port)) as socket:
            return exchange(socket, END).text == ""
    except InvalidStatus as refusal:
        assert refusal.response.status_code == 403
        return False


@pytest.mark.parametrize(
    ("origin", "host", "is_allowed"),
    [
        ("http://127.0.0.1:{port}", "127.0.0.1", True),
        ("http://localhost:{port}", "localhost", True),
        ("https://app.example.org", "127.0.0.1", True),
        ("https://app.example.org:443", "speech.example.org", True),
        ("http://rebound.example:{port}", "rebound.example", False),
        ("http://127.0.0.1.example:{port}", "127.0.0.1.example", False),
        ("http://elsewhere.example", "127.0.0.1", False),
        ("http://127.0.0.1:1", "127.0.0.1", False),
        ("http://app.example.org", "127.0.0.1", False),
        ("https://app.example.org.example", "127.0.0.1", False),
        ("null", "127.0.0.1", False),
        ("", "127.0.0.1", False),
    ],
)
def test_origins(server, origin, host, is_allowed):
    assert opens(server, origin, host) is is_allowed


def test_the_own_page_is_allowed_through_a_tunnel_by_address_and_by_the_bound_name():
    origins = Origins("GPU-box")
    for own in ("localhost:9000", "192.0.2.7:8000", "[::1]:8000", "gpu-box:8000"):
        assert origins.allow(f"https://{own}", own)
    assert not origins.allow("https://192.0.2.8:8000", "192.0.2.7:8000")


def test_health_says_what_is_served(server):
    assert health(server.url) == {
        "status": "ready",
        "ready": True,
        "language": "kalenjin",
        "prompt": "sw-KE",
        "context": [56, 13],
        "streams": 0,
        "max_streams": 16,
    }


def test_nothing_but_the_page_can_be_fetched(server, champion):
    model = (champion.line / "v1/model.nemo").as_posix()
    paths = ["docs", "redoc", "openapi.json", "model.nemo", "champion.json", "page/page.js", "page.js/", "routes.py"]
    for path in [*paths, model, f"../../../../..{model}", "%2e%2e/routes.py", "stream"]:
        status, _, body = get(server.url + path)
        assert (status, json.loads(body)) == (404, {"detail": "Not Found"}), path
    status, headers, body = get(server.url)
    assert (status, headers["Server"]) == (200, None)
    assert "frame-ancestors 'none'" in headers["Content-Security-Policy"]
