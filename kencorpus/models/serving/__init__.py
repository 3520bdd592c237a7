"""One streaming model behind a WebSocket, with a page that shows the text live."""

from kencorpus.errors import require_extra

require_extra("serve", "fastapi", "uvicorn", "websockets", "jwt")

from kencorpus.models.serving.server import Server, serve  # noqa: E402
from kencorpus.models.serving.session import Limits  # noqa: E402

__all__ = ["Limits", "Server", "serve"]
