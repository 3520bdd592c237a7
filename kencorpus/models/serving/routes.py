"""All that can be asked for. No request reaches the disk: the page's few files are read once, at the start."""

from collections.abc import Awaitable, Callable
from importlib.resources import files

from fastapi import FastAPI
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from kencorpus.models.serving.service import Service

_SCRIPTS = ("page", "controls", "transcript", "utterance", "watchdog", "microphone", "capture", "resampler")
_PAGE_FILES = {
    "index.html": "text/html",
    "page.css": "text/css",
    **{f"{name}.js": "text/javascript" for name in _SCRIPTS},
}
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


def make_app(service: Service) -> FastAPI:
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
    for name, media_type in _PAGE_FILES.items():
        app.router.add_route("/" + name.removesuffix("index.html"), _page_file(name, media_type))
    return app


def _page_file(name: str, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    content = (files("kencorpus.models.serving") / "page" / name).read_bytes()

    async def respond(_: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=media_type)

    return respond
