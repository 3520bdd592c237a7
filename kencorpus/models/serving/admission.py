"""Admission: a socket's origin, then its token, then a free place. It all runs on the event loop, so needs no locks.

The short-lived signed tokens that open a stream.

Which web pages may open a stream.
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
from contextlib import contextmanager
from typing import Any

import jwt
from starlette.websockets import WebSocket

from kencorpus.errors import InputError
from kencorpus.models.serving.loading import ServedModel
from kencorpus.models.serving.session import Code, Ending, Limits, Session, Wire

_ORIGIN = re.compile(r"(?P<scheme>https?)://(?P<name>[a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::(?P<port>[0-9]{1,5}))?/?")
_DEFAULT_PORTS = {"http": "80", "https": "443"}

Origin = tuple[str, str, int]


class Origins:
    """The server's own page, and the `others` that the user names. `host` is what the server was told to bind to."""

    def __init__(self, host: str, others: Iterable[str] = ()) -> None:
        self._names = {"localhost", host.lower()}
        self._others = {_required(origin) for origin in others}

    def allow(self, origin_header: str | None, host_header: str) -> bool:
        """Only browsers send an origin, and only they need the check."""
        if origin_header is None:
            return True
        origin = _parse(origin_header)
        return origin is not None and (origin in self._others or self._is_own(origin, host_header))

    def _is_own(self, origin: Origin, host_header: str) -> bool:
        """Matching `Host` is not enough: a stranger's name that is rebound to this address matches it too."""
        scheme, name, _ = origin
        return origin == _parse(f"{scheme}://{host_header}") and (name in self._names or _is_address(name))


def _parse(origin: str) -> Origin | None:
    if not (parts := _ORIGIN.fullmatch(origin.strip().lower())):
        return None
    return parts["scheme"], parts["name"].strip("[]"), int(parts["port"] or _DEFAULT_PORTS[parts["scheme"]])


def _required(origin: str) -> Origin:
    if not (parsed := _parse(origin)):
        raise InputError(
            f"'{origin}' is not an origin. Give a scheme, a host and any port, with no path or wildcard, "
            "such as https://speech.example.org."
        )
    return parsed


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


SECRET_VARIABLE = "KENCORPUS_SERVE_SECRET"
AUDIENCE, ALGORITHM = "kencorpus", "HS256"
MAX_TOKEN_SECONDS = 3600

_MIN_SECRET_BYTES = 32  # RFC 7518, section 3.2: no shorter than the hash
_CLOCK_SKEW = 60
_MAKE_ONE = 'Make one with: python -c "import secrets; print(secrets.token_urlsafe(32))"'


class BadToken(Exception):
    """Its message is safe to log and to send: it never quotes the token."""


class Tokens:
    """Issues and checks tokens under the environment's secret, or under a random one that dies with the process."""

    def __init__(self) -> None:
        self._secret = os.fsencode(os.environ.get(SECRET_VARIABLE, secrets.token_urlsafe(_MIN_SECRET_BYTES)))
        if len(self._secret) < _MIN_SECRET_BYTES:
            raise InputError(
                f"{SECRET_VARIABLE} is too short: anyone who saw one token could guess it. "
                f"It needs {_MIN_SECRET_BYTES} or more random characters. {_MAKE_ONE}"
            )
        try:
            self.issue()
        except jwt.InvalidKeyError as error:
            raise InputError(f"{SECRET_VARIABLE} must be random text, not a key file. {_MAKE_ONE}") from error

    def issue(self) -> str:
        claims = {"aud": AUDIENCE, "exp": int(time.time()) + MAX_TOKEN_SECONDS}
        return str(jwt.encode(claims, self._secret, ALGORITHM))

    def check(self, token: str) -> None:
        if self._expiry(token) > time.time() + MAX_TOKEN_SECONDS + _CLOCK_SKEW:
            raise BadToken(f"The token must expire within {MAX_TOKEN_SECONDS} seconds.")

    def _expiry(self, token: str) -> int:
        try:
            claims = jwt.decode(
                token.encode(errors="replace"),
                self._secret,
                algorithms=[ALGORITHM],
                audience=AUDIENCE,
                # A fresh token from an issuer whose clock is a second ahead would fail on its `iat`.
                options={"require": ["exp", "aud"], "verify_iat": False},
            )
        except jwt.ExpiredSignatureError as error:
            raise BadToken("The token has expired. Get a new link or token.") from error
        except (jwt.MissingRequiredClaimError, jwt.InvalidAudienceError) as error:
            raise BadToken(f"The token needs an expiry, and the audience '{AUDIENCE}'.") from error
        except jwt.PyJWTError as error:
            raise BadToken("The token is not valid for this server. Get a new link or token.") from error
        return int(claims["exp"])


log = logging.getLogger("kencorpus.serve")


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
        number, started = next(self._numbers), time.monotonic()
        if not self.origins.allow(socket.headers.get("origin"), socket.headers.get("host", "")):
            log.info("Socket %d came from a page of another origin. If it is yours, give --allow-origin.", number)
            await socket.close()
            return
        await socket.accept()
        wire, ending = Wire(socket), Ending(Code.FAILED, "The server failed. Its log says why.")
        try:
            ending = await self._converse(wire, number)
        except Ending as early:
            ending = early.with_traceback(None)  # or a cycle would keep its caches on the GPU
        finally:
            seconds = time.monotonic() - started
            log.info("Socket %d closed with %d after %.1f s. %s", number, ending.code, seconds, ending.reason)
            await wire.close(ending, self.limits.max_idle_seconds)

    async def _converse(self, wire: Wire, number: int) -> Ending:
        try:
            self.tokens.check(await self._token(wire))
        except BadToken as error:
            raise Ending(Code.REFUSED, str(error)) from None
        with self._place() as model:
            log.info("Socket %d is streaming (%d of %d).", number, self._streams, self.limits.max_streams)
            final, ending = await Session(wire, model, self.limits).run()
        if not await wire.send(final, self.limits.max_idle_seconds):
            return Ending(Code.REFUSED, "The client did not read its final text.")
        return ending

    async def _token(self, wire: Wire) -> str:
        try:
            async with asyncio.timeout(self.limits.max_greeting_seconds) as timeout:
                with self._waiting_until(timeout):
                    message = await wire.receive()
        except TimeoutError:
            raise BadToken("No token came in time.") from None
        if not (isinstance(message, dict) and isinstance(token := message.get("token"), str)):
            raise BadToken('The first message must be {"token": "..."}.')
        return token

    @contextmanager
    def _waiting_until(self, timeout: asyncio.Timeout) -> Iterator[None]:
        """A full room turns out its oldest. Turning away the newest would let silent sockets lock everyone out."""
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
    def _place(self) -> Iterator[ServedModel]:
        if self.model is None:
            raise Ending(Code.TRY_LATER, "The model is still loading. Try again shortly.")
        if self._streams >= self.limits.max_streams:
            raise Ending(Code.TRY_LATER, "The server is busy with other streams. Try again shortly.")
        self._streams += 1
        try:
            yield self.model
        finally:
            self._streams -= 1
