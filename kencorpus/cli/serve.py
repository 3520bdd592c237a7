"""`kencorpus serve`."""

import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from kencorpus.cli.models import Device
from kencorpus.cli.output import JsonFlag, show, show_json

if TYPE_CHECKING:
    from kencorpus.models.serving import Server

_SECONDS_BETWEEN_LINKS = 50 * 60


def register(app: typer.Typer) -> None:
    app.command()(serve)


def serve(
    model: Annotated[str, Argument(metavar="MODEL", help="A champion, a run, a .nemo file or a hub name.")],
    context: Annotated[str | None, Option(help="Such as 56,13. Default: the champion's, else the model's.")] = None,
    prompt: Annotated[str | None, Option(help="The language prompt. Default: as for the context.")] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any free port.")] = 8000,
    allow_origin: Annotated[
        list[str] | None, Option(metavar="ORIGIN", help="Another site whose pages may stream. Repeat it for several.")
    ] = None,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="A PEM certificate, to serve HTTPS.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="The certificate's private key.")] = None,
    max_streams: Annotated[int | None, Option(help="Streams at once. Default: 16.")] = None,
    max_session_seconds: Annotated[float | None, Option(help="The longest stream. Default: 1800.")] = None,
    max_idle_seconds: Annotated[float | None, Option(help="The longest wait for audio. Default: 30.")] = None,
    max_frame_bytes: Annotated[int | None, Option(help="The largest frame. Default: 262144.")] = None,
    link: Annotated[bool, Option(help="Print a link with a token. Turn it off where output is logged.")] = True,
    device: Device = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Serve a streaming model on a WebSocket, with a page that transcribes the microphone live."""
    caps = {name: value for name, value in locals().items() if name.startswith("max_") and value is not None}
    from kencorpus.models import serving

    options: dict[str, Any] = {"context": context, "prompt": prompt, "device": device, "limits": serving.Limits(**caps)}
    options |= {"host": host, "port": port, "allow_origins": allow_origin or (), "tls_cert": tls_cert}
    with _until_stopped(), _logging(), serving.serve(model, tls_key=tls_key, **options) as server:
        _announce(server, link, as_json)
        while True:
            server.wait(_SECONDS_BETWEEN_LINKS)
            if link and not as_json and sys.stdout.isatty():
                print(f"A new link, good for an hour: {server.link()}")


def _announce(server: "Server", with_link: bool, as_json: bool) -> None:
    health, link = server.service.health(), server.link() if with_link else None
    if as_json:
        show_json({"url": server.url, "stream_url": server.stream_url, "link": link, **health})
    else:
        what, (left, right) = health["language"] or "the model", health["context"]
        show(f"Serving {what} with prompt {health['prompt']} and context {left},{right}. Ctrl+C stops it.")
        show(f"Open this link, which is good for an hour:\n\n  {link}\n" if link else f"The page is at {server.url}")
    sys.stdout.flush()


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Ctrl+C and a service manager's SIGTERM are both the ordinary way to end."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _logging() -> Iterator[None]:
    log, handler = logging.getLogger("kencorpus.serve"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
