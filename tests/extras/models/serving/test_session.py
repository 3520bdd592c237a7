"""What admitted clients get, and that none of them can spoil it for the others."""

import itertools
import json
import logging
import re
import socket as sockets
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import pytest
from websockets.exceptions import ConnectionClosed

from kencorpus.models.nemotron.recognizer import Stream
from tests.extras.models.serving.client import (
    END,
    PATIENCE,
    SECOND,
    dial,
    exchange,
    get,
    health,
    opened,
    pieces,
    token,
    transcribe,
    until,
)


@pytest.fixture
def turns(monkeypatch):
    """Lists the stream of each turn at the real model, and holds the model up while `turns.may_run` is clear."""

    class Turns(list):
        may_run = threading.Event()
        most_bytes = 0

    seen, feed = Turns(), Stream.feed

    def watched(stream, audio):
        seen.append(stream)
        seen.most_bytes = max(seen.most_bytes, len(audio))
        assert seen.may_run.wait(PATIENCE)
        return feed(stream, audio)

    monkeypatch.setattr(Stream, "feed", watched)
    yield seen
    seen.may_run.set()


def drop(socket):
    """Vanish with a reset, and no closing handshake."""
    socket.socket.setsockopt(sockets.SOL_SOCKET, sockets.SO_LINGER, struct.pack("ii", 1, 0))
    socket.socket.shutdown(sockets.SHUT_RDWR)


@contextmanager
def flooding(server):
    """A client that sends silence as fast as the server takes it. Yields a list with an item for each second sent."""
    sent = []

    def flood():
        with suppress(ConnectionClosed):
            while len(sent) < 10_000:
                socket.send(bytes(8 * SECOND))
                sent.extend(range(8))

    with opened(server.stream_url) as socket, ThreadPoolExecutor(1) as pool:
        pool.submit(flood)
        try:
            yield sent
        finally:
            drop(socket)


@pytest.mark.parametrize("frame_bytes", [3200, 333, 256 * 1024])
def test_the_final_text_equals_evaluates_for_frames_of_any_size(server, clips, frame_bytes):
    reply = transcribe(server.stream_url, clips[-1].audio, frame_bytes)
    assert reply.text == clips[-1].text
    partials = [message["text"] for message in reply.messages[:-1]]
    assert len(set(partials)) == len(partials) > 2
    assert all(reply.text.startswith(text) for text in partials)


def test_text_comes_as_soon_as_the_model_has_its_first_chunk(server, clips):
    with opened(server.stream_url) as socket:
        socket.send(clips[0].audio[: int(1.06 * SECOND)])
        first = json.loads(socket.recv(PATIENCE))
    assert first["text"] and not first["final"]


def test_only_a_client_that_asks_gets_heartbeats_while_the_model_is_busy(server, clips, turns, monkeypatch):
    monkeypatch.setattr("kencorpus.models.serving.session._HEARTBEAT_SECONDS", 0.02)
    with opened(server.stream_url) as plain, dial(server.stream_url) as asking:
        asking.send(json.dumps({"token": token(), "heartbeat": True}))
        for socket in (plain, asking):
            socket.send(clips[1].audio)
        assert [json.loads(asking.recv(PATIENCE)) for _ in range(10)] == [{"heartbeat": True}] * 10
        turns.may_run.set()
        assert exchange(asking, END).messages[-1] == {"text": clips[1].text, "final": True}
        assert all(message.keys() == {"text", "final"} for message in exchange(plain, END).messages)


@pytest.mark.parametrize("frames", [[], [b""], [b"\x01"]])
def test_no_audio_is_no_text(server, frames):
    with opened(server.stream_url) as socket:
        assert exchange(socket, *frames, END).text == ""


def test_eight_streams_at_once_do_not_mix(server, clips):
    with ExitStack() as stack:
        streams = [stack.enter_context(opened(server.stream_url)) for _ in clips]
        until(lambda: health(server.url)["streams"] == 8)
        frames = [pieces(clip.audio, 2001 + 500 * index) for index, clip in enumerate(clips)]
        for turn in range(max(map(len, frames))):
            for socket, own in zip(streams, frames, strict=True):
                if turn < len(own):
                    socket.send(own[turn])
        assert [exchange(socket, END).text for socket in streams] == [clip.text for clip in clips]


@pytest.mark.parametrize("size", [256 * 1024 + 1, 8 * 1024**2])
def test_an_oversized_frame_ends_only_its_own_stream(server, bystander, size):
    with opened(server.stream_url) as socket:
        reply = exchange(socket, bytes(size), END)
    assert reply.messages == []
    assert reply.code in (1009, None)  # a reset can overtake the close frame while the client is still sending


def test_an_oversized_frame_is_refused_from_its_header_alone(server):
    with opened(server.stream_url) as socket:
        socket.socket.sendall(struct.pack("!BBQI", 0x82, 0xFF, 256 * 1024 + 1, 0))
        assert exchange(socket).code == 1009


def test_dropped_connections_free_their_places(server, bystander, clips, turns, caplog):
    with opened(server.stream_url) as mid_step, opened(server.stream_url) as mid_frame:
        mid_step.send(clips[1].audio)
        mid_frame.socket.sendall(b"\x82\xfe\x10")
        until(lambda: turns and health(server.url)["streams"] == 3)
        drop(mid_step)
        drop(mid_frame)
    turns.may_run.set()
    until(lambda: health(server.url)["streams"] == 1)
    assert not [record for record in caplog.records if record.name.startswith("uvicorn")]


@pytest.mark.parametrize("message", ["end", "[]", '{"end": false}', '{"end": "true"}', "[" * 100_000], ids=range(5))
def test_other_text_ends_the_stream_and_says_why(server, clips, message):
    with opened(server.stream_url) as socket:
        reply = exchange(socket, clips[1].audio, message)
    assert (reply.code, reply.messages[-1]) == (1003, {"text": clips[1].text, "final": True, "error": reply.reason})


def test_a_full_server_refuses_until_a_place_is_free(server, bystander, limit, clips):
    limit(max_streams=2)
    with opened(server.stream_url) as second:
        until(lambda: health(server.url)["streams"] == 2)
        refused = transcribe(server.stream_url, clips[1].audio)
        assert (refused.code, refused.messages) == (1013, [])
        exchange(second, END)
    assert transcribe(server.stream_url, clips[1].audio).text == clips[1].text


def test_an_idle_stream_ends_though_it_sends_empty_frames(server, bystander, limit):
    limit(max_idle_seconds=0.5)
    with opened(server.stream_url) as socket:
        reply = exchange(socket)
    assert (reply.code, reply.messages) == (1008, [{"text": "", "final": True, "error": reply.reason}])
    assert reply.reason == "No audio arrived for 0.5 s, so the stream was closed. Start again."
    with opened(server.stream_url) as socket, pytest.raises(ConnectionClosed, match="No audio arrived"):
        until(lambda: socket.send(b""))


def test_a_stream_ends_when_its_time_is_up_though_audio_trickles_in(server, limit):
    limit(max_session_seconds=1)
    with opened(server.stream_url) as socket, pytest.raises(ConnectionClosed, match="may last at most 1 s"):
        until(lambda: socket.send(b"\0"))


def test_audio_past_the_session_limit_is_not_heard(server, limit, clips, monkeypatch):
    backwards = SimpleNamespace(monotonic=itertools.count(0, -PATIENCE).__next__)  # so that only the audio runs out
    monkeypatch.setattr("kencorpus.models.serving.session.time", backwards)
    limit(max_session_seconds=(len(clips[1].audio) + 0.5) / SECOND)
    with opened(server.stream_url) as socket:
        reply = exchange(socket, (clips[1].audio + clips[2].audio)[: 256 * 1024], END)
    assert (reply.code, reply.messages[-1]) == (1008, {"text": clips[1].text, "final": True, "error": reply.reason})


def test_a_busy_model_leaves_health_live_and_holds_a_fast_sender_back(server, turns):
    with flooding(server) as sent:
        until(lambda: turns)
        before = -1
        while before < (before := len(sent)):
            time.sleep(0.5)
        assert health(server.url)["streams"] == 1
        assert len(sent) * SECOND < 64 * 1024**2  # only the system's socket buffers took any
        turns.may_run.set()


def test_a_fast_sender_gets_no_more_turns_than_a_sender_of_small_frames(server, clips, turns):
    with flooding(server):
        until(lambda: turns)
        with opened(server.stream_url) as socket:
            for frame in [*pieces(clips[-1].audio[: 3 * SECOND], 640), END]:
                socket.send(frame)
            until(lambda: health(server.url)["streams"] == 2)
            turns.may_run.set()
            assert exchange(socket).text
    own = [index for index, stream in enumerate(turns) if stream is not turns[0]]
    assert len(own) == 3
    assert own[-1] - own[0] <= 3 * len(own)
    assert turns.most_bytes == 1120 * SECOND // 1000  # one chunk, though each of the flood's frames holds seven


def test_a_client_that_reads_only_at_the_end_misses_partial_text_but_not_the_final(server, monkeypatch):
    turns = []

    def long_text(stream, audio):
        turns.append(stream)
        stream.text = f"{len(turns)} {'word ' * 100_000}"
        return stream.text

    monkeypatch.setattr(Stream, "feed", long_text)
    with opened(server.stream_url, max_queue=1) as socket:
        for frame in [*[bytes(int(1.12 * SECOND))] * 100, END]:
            socket.send(frame)
        until(lambda: len(turns) == 101)
        reply = exchange(socket)
    assert reply.text.startswith("101 ")
    assert len(reply.messages) < 100


def test_a_failed_step_ends_only_its_own_stream_and_tells_it_nothing(server, bystander, clips):
    def fail(stream, audio):
        raise RuntimeError("out of memory in /secret/model.nemo")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stream, "feed", fail)
        reply = transcribe(server.stream_url, clips[1].audio)
    assert (reply.code, reply.messages) == (1011, [])
    assert reply.reason == "The server had an error, and its log gives the cause. Start again."


def test_logs_hold_no_token_audio_or_text_at_any_level(server, clips, caplog):
    caplog.set_level(logging.DEBUG)
    good, expired = token(), token(lasts=-5)
    text = transcribe(f"{server.stream_url}?token={good}", clips[1].audio, with_token=good).text
    transcribe(server.stream_url, clips[1].audio, with_token=expired)
    get(f"{server.url}?token={good}")
    logged = "\n".join(record.getMessage() for record in caplog.records if record.name != "websockets.client")
    assert "closed with 1000" in logged and "has expired" in logged
    assert not [part for part in (good[:20], good[-20:], expired[-20:], "BINARY", "\\x") if part in logged]
    assert not set(text.split()) & set(re.findall(r"\w+", logged))
