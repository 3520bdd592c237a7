"""Starts and stops the service: its routes, its listening socket, and uvicorn in a thread of its own."""

import asyncio
import errno
import ipaddress
import os
import socket
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import uvicorn
from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from uvicorn.protocols.http.h11_impl import H11Protocol

from kencorpus.base.files import PathLike
from kencorpus.errors import InputError, KencorpusError
from kencorpus.models.serving.admission import Origins, Service, Tokens, log
from kencorpus.models.serving.served_model import load
from kencorpus.models.serving.session import Limits

_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "Connection": "close",  # a connection that was kept would meet the greeting's deadline in mid-request
}

_SECONDS_TO_STOP = 5

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Server:
    """A running server. `url` is its page."""

    url: str
    service: Service
    _thread: threading.Thread

    @property
    def stream_url(self) -> str:
        return f"ws{self.url.removeprefix('http')}stream"

    def token(self) -> str:
        """A new token, which is valid for an hour."""
        return self.service.tokens.issue()

    def link(self) -> str:
        """The page's address with a new token. A browser never sends the part after `#`, so no proxy can log it."""
        return f"{self.url}#token={self.token()}"

    def wait(self, seconds: float = float("inf")) -> None:
        """Wait while the server runs. Unlike a thread's `join`, this can be interrupted by Ctrl+C on Windows."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            if not self._thread.is_alive():
                raise KencorpusError("The server has stopped. Start it again.")
            time.sleep(_POLL_SECONDS)


@contextmanager
def serve(
    model: PathLike,
    *,
    context: str | Sequence[int] | None = None,
    prompt: str | None = None,
    device: str = "auto",
    host: str = "127.0.0.1",
    port: int = 8000,
    allow_origins: Sequence[str] = (),
    limits: Limits | None = None,
    tls_cert: PathLike | None = None,
    tls_key: PathLike | None = None,
) -> Iterator[Server]:
    """Serve a champion, a run or a `.nemo` file inside a `with` block. The server is ready when the block begins.

    The port opens before the model loads, so that a wrong option shows at once and `/health` can say "loading".
    """
    service = Service(Tokens(), Origins(host, allow_origins), limits or Limits())
    config = _configure(_make_app(service), service.limits, tls_cert, tls_key)
    with listen(host, port) as listener, ExitStack() as after, _running(config, listener) as thread:
        address, port = listener.getsockname()[:2]
        warn_if_exposed(address, is_encrypted=bool(tls_cert))
        log.info("Checking and loading the model.")
        service.model = load(model, context, prompt, device)
        after.callback(setattr, service, "model", None)  # a notebook keeps the `Server` after the block
        after.callback(service.model.close)
        yield Server(page_url(host, port, is_encrypted=bool(tls_cert)), service, thread)


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes any free one."""
    if not 0 <= port <= 65535:
        raise InputError(f"The port must be from 0 to 65535, not {port}.")
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (socket.gaierror, UnicodeError) as error:
        raise InputError(f"'{host}' is not an address or a known name. Set --host to a local address.") from error
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(f"Port {port} is in use. Choose another --port, or 0 for any free one.") from error
        reason = os.strerror(error.errno or 0)
        raise InputError(f"Cannot listen on {host}, port {port}: {reason}. Choose another --host or --port.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets of its own making
    return listener


def page_url(host: str, port: int, *, is_encrypted: bool) -> str:
    name = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"{'https' if is_encrypted else 'http'}://{f'[{name}]' if ':' in name else name}:{port}/"


def warn_if_exposed(address: str, *, is_encrypted: bool) -> None:
    if not (is_encrypted or ipaddress.ip_address(address).is_loopback):
        log.warning(
            "Other machines can reach this server, and tokens, audio and text will cross the network unencrypted. "
            "Their browsers will also refuse the microphone. Add --tls-cert, or put the server behind an HTTPS proxy."
        )


def _make_app(service: Service) -> FastAPI:
    """No request reaches the disk: the page's few files are read once, here."""
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )

    async def health(_: Request) -> Response:
        report = service.health()
        return JSONResponse(report, 200 if report["ready"] else 503, _HEADERS)

    app.router.add_route("/health", health)
    app.router.add_websocket_route("/stream", service.stream)
    for file in (files("kencorpus.models.serving") / "page").iterdir():
        if media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]):
            page = Response(file.read_bytes(), headers=_HEADERS, media_type=media_type)
            app.router.add_route("/" + file.name.removesuffix("index.html"), page, methods=["GET"])
    return app


def _configure(app: Any, limits: Limits, tls_cert: PathLike | None, tls_key: PathLike | None) -> uvicorn.Config:
    if tls_key and not tls_cert:
        raise InputError("--tls-key needs the certificate that belongs to the key. Add --tls-cert.")
    config = uvicorn.Config(
        app,
        http=_http_with_deadline(limits.max_greeting_seconds),
        ws="websockets-sansio",
        ws_max_size=limits.max_frame_bytes,
        ws_per_message_deflate=False,  # one small read could unpack into hundreds of full frames
        ws_ping_timeout=None,  # a fast sender's pong waits behind its audio; the idle limit finds dead clients
        lifespan="off",
        log_config=None,
        log_level="warning",  # below this, uvicorn logs query strings, and then the frames themselves
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_SECONDS_TO_STOP,
        ssl_certfile=tls_cert,
        ssl_keyfile=tls_key,
    )
    try:
        config.load()
    except OSError as error:
        raise InputError(
            f"Cannot use the certificate {tls_cert} with the key in {tls_key or tls_cert}: {error.strerror}. "
            "Set --tls-cert and --tls-key to a matching pair of PEM files."
        ) from error
    return config


@contextmanager
def _running(config: uvicorn.Config, listener: socket.socket) -> Iterator[threading.Thread]:
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="kencorpus-server", daemon=True)
    thread.start()
    try:
        yield thread
    finally:
        server.should_exit = True
        thread.join()


def _http_with_deadline(seconds: float) -> type[H11Protocol]:
    class Http(H11Protocol):
        """uvicorn would wait for ever for a request that never comes, or never ends."""

        def connection_made(self, transport: Any) -> None:
            super().connection_made(transport)
            self._cutoff = asyncio.get_running_loop().call_later(seconds, transport.abort)

        def handle_websocket_upgrade(self, event: Any) -> None:
            self._cutoff.cancel()
            super().handle_websocket_upgrade(event)

        def connection_lost(self, exc: Exception | None) -> None:
            self._cutoff.cancel()
            super().connection_lost(exc)

    return Http
