"""One admitted stream: audio comes in and text goes out, with a limit on every wait and every size."""

import asyncio
import json
import math
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from enum import IntEnum
from functools import partial
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from kencorpus.errors import InputError
from kencorpus.models.serving.served_model import BYTES_PER_SECOND, ServedModel

_TOKEN_BYTES = 4096

_PARTIAL_SEND_SECONDS = 0.01
_HEARTBEAT_SECONDS = 1.0


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The limits on streams and sockets."""

    max_streams: int = 16
    max_session_seconds: float = 1800  # of audio, and on the clock
    max_idle_seconds: float = 30
    max_frame_bytes: int = 256 * 1024
    max_greeting_seconds: float = 10  # for the HTTP request, and again for the token
    max_waiting: int = 128  # sockets that have not sent their token yet

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value < math.inf:
                raise InputError(f"{name} must be a number above 0, not {value}.")
        if self.max_frame_bytes < _TOKEN_BYTES:
            raise InputError(f"max_frame_bytes must be {_TOKEN_BYTES} or more, so that a token fits in a frame.")


class Code(IntEnum):
    """WebSocket close codes. uvicorn itself closes with 1009 on an oversized frame, and with 1012 when it stops."""

    DONE = 1000
    BAD_MESSAGE = 1003
    GONE = 1006
    REFUSED = 1008
    FAILED = 1011
    TRY_LATER = 1013


class Ending(Exception):
    """The reason goes to the client and the log, so it holds nothing that the client sent. At most 123 bytes fit."""

    def __init__(self, code: int, reason: str = "") -> None:
        super().__init__(reason)
        self.code, self.reason = code, reason


class Connection:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket

    async def receive(self) -> bytes | dict[str, Any]:
        """A frame of audio, or a text frame's JSON object. Any other text is an empty object."""
        message = await self._socket.receive()
        if message["type"] == "websocket.disconnect":
            raise _Disconnected(message["code"])
        if message.get("text") is None:
            return bytes(message["bytes"])
        try:
            value = json.loads(message["text"])
        except (ValueError, RecursionError):
            return {}
        return value if isinstance(value, dict) else {}

    async def send(self, message: dict[str, Any], within: float) -> bool:
        """False if the client has left so much unread that there was no room for `message` in time."""
        return await self._send({"type": "websocket.send", "text": json.dumps(message, ensure_ascii=False)}, within)

    async def close(self, ending: Ending, within: float) -> None:
        if not isinstance(ending, _Disconnected):
            with suppress(_Disconnected):
                await self._send({"type": "websocket.close", "code": ending.code, "reason": ending.reason}, within)

    async def _send(self, event: dict[str, Any], within: float) -> bool:
        try:
            async with asyncio.timeout(within):
                await self._socket.send(event)
        except TimeoutError:
            return False
        except (WebSocketDisconnect, RuntimeError) as error:  # the second, if uvicorn has just closed the socket itself
            raise _Disconnected from error
        return True


class Session:
    """The socket is read only between turns, so a fast sender is held back by TCP and not queued in memory."""

    def __init__(self, connection: Connection, model: ServedModel, limits: Limits) -> None:
        self._connection, self._model, self._limits = connection, model, limits
        self._stream = model.recognizer.stream()
        self._deadline = time.monotonic() + limits.max_session_seconds
        self._bytes_left = int(limits.max_session_seconds * BYTES_PER_SECOND)
        self._pending = bytearray()
        self._next_turn_bytes = model.first_turn_bytes
        self._shown = ""
        self._waiting_since: float | None = None  # None while the server has audio to work on

    async def run(self, with_heartbeats: bool) -> tuple[dict[str, Any], Ending]:
        """The final message, and why the stream ended. A stream that ends early still gets the text so far."""
        heartbeats = asyncio.create_task(self._send_heartbeats()) if with_heartbeats else None
        try:
            return await self._transcribe()
        finally:
            if heartbeats:
                heartbeats.cancel()

    async def _send_heartbeats(self) -> None:
        """None is sent while the client's audio fails to arrive, so the client notices a break in either direction."""
        with suppress(_Disconnected):
            while True:
                if self._waiting_since is None or time.monotonic() - self._waiting_since < _HEARTBEAT_SECONDS:
                    await self._connection.send({"heartbeat": True}, _PARTIAL_SEND_SECONDS)
                await asyncio.sleep(_HEARTBEAT_SECONDS)

    async def _transcribe(self) -> tuple[dict[str, Any], Ending]:
        try:
            while audio := await self._next_audio():
                await self._feed(audio)
        except _Disconnected:
            raise
        except Ending as ending:
            return await self._final() | {"error": ending.reason}, ending
        return await self._final(), Ending(Code.DONE)

    async def _next_audio(self) -> bytes | None:
        """None at the client's end mark. Empty frames do not reset the idle time."""
        idle = self._limits.max_idle_seconds
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise self._too_long()
        self._waiting_since = time.monotonic()
        try:
            async with asyncio.timeout(min(idle, left)):
                while (message := await self._connection.receive()) == b"":
                    pass
        except TimeoutError:
            no_audio = Ending(Code.REFUSED, f"No audio arrived for {idle:g} s, so the stream was closed. Start again.")
            raise self._too_long() if left < idle else no_audio from None
        finally:
            self._waiting_since = None
        if isinstance(message, bytes):
            return message
        if message.get("end") is not True:
            raise Ending(Code.BAD_MESSAGE, 'This text frame is not allowed. Send binary audio, then {"end": true}.')
        return None

    async def _feed(self, audio: bytes) -> None:
        self._pending += audio[: self._bytes_left]
        self._bytes_left -= len(audio)
        while len(self._pending) >= self._next_turn_bytes:
            piece = self._pending[: self._next_turn_bytes]
            del self._pending[: self._next_turn_bytes]
            self._next_turn_bytes = self._model.turn_bytes
            await self._show(await self._model.take_turn(partial(self._stream.feed, piece)))
        if self._bytes_left < 0:
            raise self._too_long()

    async def _show(self, text: str) -> None:
        """Each message holds the whole text, so a client that reads only at the end loses nothing by missing some."""
        if text != self._shown and await self._connection.send({"text": text, "final": False}, _PARTIAL_SEND_SECONDS):
            self._shown = text

    async def _final(self) -> dict[str, Any]:
        def finish() -> str:
            self._stream.feed(self._pending)
            return self._stream.finish()

        return {"text": await self._model.take_turn(finish), "final": True}

    def _too_long(self) -> Ending:
        seconds = self._limits.max_session_seconds
        return Ending(Code.REFUSED, f"A stream may last at most {seconds:g} s. Start again to continue.")


class _Disconnected(Ending):
    def __init__(self, code: int = Code.GONE) -> None:
        super().__init__(code, "The connection closed before the final text was sent.")
