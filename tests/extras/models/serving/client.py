"""A client as a user would write one. Waits are long, because they only bound a failure."""

import json
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import jwt
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

SECRET = "a secret that only these tests use, and long enough for HS512 as well"
PATIENCE = 180
SECOND = 32_000
END = json.dumps({"end": True})


def token(secret=SECRET, algorithm="HS256", lasts=900, **claims):
    claims = {"aud": "kencorpus", "exp": int(time.time()) + lasts} | claims
    return jwt.encode({name: value for name, value in claims.items() if value is not None}, secret, algorithm)


def dial(url, max_queue=None, **options):
    return connect(url, proxy=None, open_timeout=PATIENCE, ping_interval=None, max_queue=max_queue, **options)


@contextmanager
def opened(url, with_token=None, **options):
    with dial(url, **options) as socket:
        socket.send(json.dumps({"token": with_token or token()}))
        yield socket


def pieces(audio, size=3200):
    return [audio[start : start + size] for start in range(0, len(audio), size)]


@dataclass
class Reply:
    messages: list
    code: int | None
    reason: str

    @property
    def text(self):
        """The final text of a stream that ended well."""
        assert (self.code, self.messages[-1].keys()) == (1000, {"text", "final"}), self
        assert [message["final"] for message in self.messages] == [False] * (len(self.messages) - 1) + [True]
        return self.messages[-1]["text"]


def exchange(socket, *frames):
    """Send `frames`, and read until the server closes."""
    with suppress(ConnectionClosed):
        for frame in frames:
            socket.send(frame)
    messages = []
    try:
        while True:
            messages.append(json.loads(socket.recv(PATIENCE)))
    except ConnectionClosed as closed:
        return Reply(messages, closed.rcvd and closed.rcvd.code, closed.rcvd.reason if closed.rcvd else "")


def transcribe(url, audio, size=3200, **options):
    with opened(url, **options) as socket:
        return exchange(socket, *pieces(audio, size), END)


def get(url):
    """The status, headers and body."""
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=PATIENCE)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.headers, response.read().decode()


def health(url):
    return json.loads(get(f"{url}health")[2])


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
