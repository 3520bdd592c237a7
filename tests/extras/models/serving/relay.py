"""A TCP relay between the browser and a test's own server. It can stop passing bytes, as a bad network does."""

import socket
import threading
import time
from contextlib import suppress

from tests.extras.models.serving.client import token


class Relay:
    """Connections that asked for `path` pass nothing in the `blocked` directions: "up" to the server, or "down"."""

    def __init__(self, port):
        self.path, self.blocked = "/stream", set()
        self._port, self._sockets = port, []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}/"

    def __enter__(self):
        _in_thread(self._accept)
        return self

    def __exit__(self, *_):
        self._sockets.append(self._listener)
        self.disconnect()
        self.blocked = set()

    def link(self):
        return f"{self.url}#token={token()}"

    def disconnect(self):
        while self._sockets:
            with self._sockets.pop() as one, suppress(OSError):
                one.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        while True:
            browser, _ = self._listener.accept()
            self._sockets.append(browser)
            _in_thread(self._connect, browser)

    def _connect(self, browser):
        request = browser.recv(64, socket.MSG_PEEK)
        server = socket.create_connection(("127.0.0.1", self._port))
        self._sockets.append(server)
        _in_thread(self._pass, server, browser, "down", request)
        self._pass(browser, server, "up", request)

    def _pass(self, sender, receiver, direction, request):
        while data := sender.recv(65536):
            while direction in self.blocked and request.startswith(f"GET {self.path} ".encode()):
                time.sleep(0.02)
            receiver.sendall(data)
        receiver.shutdown(socket.SHUT_WR)


def _in_thread(function, *arguments):
    def run():
        with suppress(OSError):  # either side may close at any time
            function(*arguments)

    threading.Thread(target=run, daemon=True).start()
