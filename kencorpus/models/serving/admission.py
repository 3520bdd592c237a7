"""Decides whether a socket may stream: by its page's origin, then its token, then the number of open streams.

It all runs on the event loop, so it needs no locks.
"""

import asyncio
import ipaddress
import itertools
import logging
import os
import re
import secrets
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import jwt
from starlette.websockets import WebSocket

from kencorpus.errors import InputError
from kencorpus.models.serving.served_model import ServedModel
from kencorpus.models.serving.session import Code, Connection, Ending, Limits, Session

_ORIGIN = re.compile(r"(?P<scheme>https?)://(?P<name>[a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::(?P<port>[0-9]{1,5}))?/?")
_DEFAULT_PORTS = {"http": "80", "https": "443"}

_Origin = tuple[str, str, int]

_SECRET_VARIABLE = "KENCORPUS_SERVE_SECRET"
_AUDIENCE = "kencorpus"
_ALGORITHM = "HS256"
_MAX_TOKEN_SECONDS = 3600

_MIN_SECRET_BYTES = 32  # RFC 7518, section 3.2: no shorter than the hash
_CLOCK_SKEW = 60
_MAKE_ONE = 'To make a secret, run: python -c "import secrets; print(secrets.token_urlsafe(32))"'
_TELL_THE_ISSUER = "Ask whoever made it for a new one."

log = logging.getLogger("kencorpus.serve")


class Origins:
    """The server's own page, and the `others` that the user names. `host` is what the server was told to bind to."""

    def __init__(self, host: str, others: Iterable[str] = ()) -> None:
        self._names = {"localhost", host.lower()}
        self._others = {_require_origin(origin) for origin in others}

    def allow(self, origin_header: str | None, host_header: str) -> bool:
        """Only browsers send an origin, and only they need the check."""
        if origin_header is None:
            return True
        origin = _parse_origin(origin_header)
        return origin is not None and (origin in self._others or self._is_own(origin, host_header))

    def _is_own(self, origin: _Origin, host_header: str) -> bool:
        """Matching `Host` is not enough: a stranger's name that is rebound to this address matches it too."""
        scheme, name, _ = origin
        return origin == _parse_origin(f"{scheme}://{host_header}") and (name in self._names or _is_address(name))


class Tokens:
    """Issues and checks tokens under the environment's secret, or a random one that lasts until the process ends."""

    def __init__(self) -> None:
        self._secret = os.fsencode(os.environ.get(_SECRET_VARIABLE, secrets.token_urlsafe(_MIN_SECRET_BYTES)))
        if len(self._secret) < _MIN_SECRET_BYTES:
            raise InputError(
                f"{_SECRET_VARIABLE} is so short that anyone who saw one token could guess it. "
                f"It needs {_MIN_SECRET_BYTES} or more random characters. {_MAKE_ONE}"
            )
        try:
            self.issue()
        except jwt.InvalidKeyError as error:
            raise InputError(f"{_SECRET_VARIABLE} must be random text, not a key file. {_MAKE_ONE}") from error

    def issue(self) -> str:
        claims = {"aud": _AUDIENCE, "exp": int(time.time()) + _MAX_TOKEN_SECONDS}
        return str(jwt.encode(claims, self._secret, _ALGORITHM))

    def check(self, token: str) -> None:
        """A refusal is logged and sent, so it never quotes the token."""
        try:
            claims = jwt.decode(
                token.encode(errors="replace"),
                self._secret,
                algorithms=[_ALGORITHM],
                audience=_AUDIENCE,
                # A fresh token from an issuer whose clock is a second ahead would fail on its `iat`.
                options={"require": ["exp", "aud"], "verify_iat": False},
            )
        except jwt.ExpiredSignatureError as error:
            raise Ending(Code.REFUSED, "The token has expired. Get a new link or token.") from error
        except (jwt.MissingRequiredClaimError, jwt.InvalidAudienceError) as error:
            reason = f"The token needs an expiry time and the audience '{_AUDIENCE}'. {_TELL_THE_ISSUER}"
            raise Ending(Code.REFUSED, reason) from error
        except jwt.PyJWTError as error:
            raise Ending(Code.REFUSED, "The token is not valid for this server. Get a new link or token.") from error
        if int(claims["exp"]) > time.time() + _MAX_TOKEN_SECONDS + _CLOCK_SKEW:
            raise Ending(Code.REFUSED, f"The token must expire within {_MAX_TOKEN_SECONDS} seconds. {_TELL_THE_ISSUER}")


class Service:
    """`model` is None until it has loaded."""

    def __init__(self, tokens: Tokens, origins: Origins, limits: Limits) -> None:
        self.tokens, self.origins, self.limits = tokens, origins, limits
        self.model: ServedModel | None = None
        self._streams = 0
        self._waiting: dict[asyncio.Timeout, None] = {}  # oldest first
        self._numbers = itertools.count(1)

    def health(self) -> dict[str, Any]:
        if self.model is None:
            return {"status": "loading", "ready": False}
        return {
            "status": "ready",
            "ready": True,
            "language": self.model.language,
            "prompt": self.model.recognizer.prompt,
            "context": self.model.recognizer.context,
            "streams": self._streams,
            "max_streams": self.limits.max_streams,
        }

    async def stream(self, socket: WebSocket) -> None:
        number = next(self._numbers)
        started = time.monotonic()
        if not self.origins.allow(socket.headers.get("origin"), socket.headers.get("host", "")):
            log.info("Socket %d was refused: its page is on another site. To allow a site, use --allow-origin.", number)
            await socket.close()
            return
        await socket.accept()
        connection = Connection(socket)
        ending = Ending(Code.FAILED, "The server had an error, and its log gives the cause. Start again.")
        try:
            ending = await self._run_session(connection, number)
        except Ending as early:
            ending = early.with_traceback(None)  # or a cycle would keep its caches on the GPU
        finally:
            seconds = time.monotonic() - started
            log.info("Socket %d closed with %d after %.1f s. %s", number, ending.code, seconds, ending.reason)
            await connection.close(ending, self.limits.max_idle_seconds)

    async def _run_session(self, connection: Connection, number: int) -> Ending:
        greeting = await self._greeting(connection)
        self.tokens.check(greeting["token"])
        with self._stream_slot() as model:
            log.info("Socket %d is streaming (%d of %d).", number, self._streams, self.limits.max_streams)
            final, ending = await Session(connection, model, self.limits).run(greeting.get("heartbeat") is True)
        if not await connection.send(final, self.limits.max_idle_seconds):
            return Ending(Code.REFUSED, "The client did not read its final text in time. Start again.")
        return ending

    async def _greeting(self, connection: Connection) -> dict[str, Any]:
        """The client's first message, which holds its token."""
        try:
            async with asyncio.timeout(self.limits.max_greeting_seconds) as timeout:
                with self._waiting_until(timeout):
                    message = await connection.receive()
        except TimeoutError:
            raise Ending(Code.REFUSED, "The token did not arrive in time. Start again.") from None
        if not (isinstance(message, dict) and isinstance(message.get("token"), str)):
            raise Ending(Code.REFUSED, 'The first message must be {"token": "..."}.')
        return message

    @contextmanager
    def _waiting_until(self, timeout: asyncio.Timeout) -> Iterator[None]:
        """If too many sockets wait, close the oldest. Refusing the newest would let idle sockets block everyone."""
        if len(self._waiting) >= self.limits.max_waiting:
            oldest = next(iter(self._waiting))
            del self._waiting[oldest]
            if not oldest.expired():
                oldest.reschedule(0)
        self._waiting[timeout] = None
        try:
            yield
        finally:
            self._waiting.pop(timeout, None)

    @contextmanager
    def _stream_slot(self) -> Iterator[ServedModel]:
        if self.model is None:
            raise Ending(Code.TRY_LATER, "The model is still loading. Start again in a minute.")
        if self._streams >= self.limits.max_streams:
            raise Ending(Code.TRY_LATER, "The server is busy with other streams. Start again in a minute.")
        self._streams += 1
        try:
            yield self.model
        finally:
            self._streams -= 1


def _parse_origin(origin: str) -> _Origin | None:
    if not (parts := _ORIGIN.fullmatch(origin.strip().lower())):
        return None
    return parts["scheme"], parts["name"].strip("[]"), int(parts["port"] or _DEFAULT_PORTS[parts["scheme"]])


def _require_origin(origin: str) -> _Origin:
    if not (parsed := _parse_origin(origin)):
        raise InputError(
            f"'{origin}' is not an origin. Write it like https://speech.example.org or http://localhost:3000, "
            "with no path and no wildcard."
        )
    return parsed


def _is_address(name: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(name))
    return False
