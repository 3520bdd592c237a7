"""The Hugging Face hub's HTTP protocol for one dataset, on the loopback interface.

As on the real hub, anyone can list a gated dataset, and a shard redirects to a signed address on another server.
"""

import hashlib
import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

DATASET, TOKEN = "owner/corpus", "hf_notARealToken0123456789"
PAGE = 5


@dataclass
class Seen:
    kind: str  # info, tree, resolve or storage
    path: str
    token: str | None
    span: tuple[int, int] | None
    sent: int = 0


class MockHub:
    """`mishap` sees each request, and returns `(status, headers)`, "cut", "whole" or "hang up" to spoil its reply."""

    def __init__(self):
        self.commits, self.refs, self.requests = {}, {}, []
        self.gated, self.signature, self.mishap = False, "first", lambda seen: None
        handler = type("Handler", (_Handler,), {"hub": self})
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), handler) for _ in range(2)]
        self.endpoint, self.storage = (f"http://127.0.0.1:{server.server_port}" for server in self.servers)
        for server in self.servers:
            server.handle_error = lambda *_: None  # clients hang up in the middle of replies
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, folder, ref="main"):
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit], self.refs[ref], self.refs[commit] = files, commit, commit
        return commit

    def count(self, kind):
        return sum(seen.kind == kind for seen in self.requests)

    @property
    def shard_bytes_sent(self):
        return sum(seen.sent for seen in self.requests if seen.kind == "storage")

    def close(self):
        for server in self.servers:
            server.shutdown()
            server.server_close()


_ROUTES = {
    "tree": r"/api/datasets/(?P<dataset>[^/]+/[^/]+)/tree/(?P<revision>[^/]+)/?(?P<path>.*)",
    "info": r"/api/datasets/(?P<dataset>[^/]+/[^/]+)(/revision/(?P<revision>[^/]+))?(?P<path>)",
    "resolve": r"/datasets/(?P<dataset>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<path>.+)",
    "storage": r"/blobs/(?P<dataset>[^/]+/[^/]+)/(?P<revision>[^/]+)/(?P<path>.+)",
}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        url = urlsplit(self.path)
        kind, match = next((kind, match) for kind in _ROUTES if (match := re.fullmatch(_ROUTES[kind], url.path)))
        span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ") or None
        self.seen = Seen(kind, unquote(match["path"]), token, span and (int(span[1]), int(span[2]) + 1))
        self.hub.requests.append(self.seen)
        self.query, self.mishap = parse_qs(url.query), self.hub.mishap(self.seen)
        self.commit = self.hub.refs.get(unquote(match["revision"] or "main"))
        if self.mishap == "hang up":
            self.close_connection = True
        elif isinstance(self.mishap, tuple):
            self.reply(*self.mishap)
        elif match["dataset"] != DATASET:
            self.reply(404, {"X-Error-Code": "RepoNotFound"}) if token else self.reply(401, {})
        elif not self.commit:
            self.reply(404, {"X-Error-Code": "RevisionNotFound"})
        else:
            getattr(self, kind)(self.hub.commits[self.commit], self.seen.path)

    do_HEAD = do_GET

    def info(self, files, path):
        self.reply(200, {}, json.dumps({"id": DATASET, "sha": self.commit}).encode())

    def tree(self, files, path):
        names = sorted(name for name in files if not path or name.startswith(f"{path}/"))
        if not names:
            return self.reply(404, {"X-Error-Code": "EntryNotFound"})
        start = int(self.query.get("cursor", [0])[0])
        entries = [{"type": "directory", "path": f"{path}/folder".lstrip("/"), "oid": "0"}] + [
            {"type": "file", "path": name, "size": len(files[name]), "oid": hashlib.sha1(files[name]).hexdigest()}
            for name in names[start : start + PAGE]
        ]
        link = f'<{self.hub.endpoint}{urlsplit(self.path).path}?cursor={start + PAGE}>; rel="next"'
        return self.reply(200, {"Link": link} if start + PAGE < len(names) else {}, json.dumps(entries).encode())

    def resolve(self, files, path):
        if self.hub.gated and self.seen.token != TOKEN:
            self.reply(403 if self.seen.token else 401, {"X-Error-Code": "GatedRepo"})
        elif path.endswith(".parquet"):
            location = f"{self.hub.storage}/blobs/{DATASET}/{self.commit}/{quote(path)}?signature={self.hub.signature}"
            self.reply(302, {"Location": location, "X-Linked-Etag": '"0"', "X-Linked-Size": len(files[path])})
        else:
            self.send_file(files[path])

    def storage(self, files, path):
        self.send_file(files[path]) if self.query["signature"] == [self.hub.signature] else self.reply(403, {})

    def send_file(self, content):
        if not self.seen.span or self.mishap == "whole":
            return self.reply(200, {}, content)
        start, end = self.seen.span
        return self.reply(206, {"Content-Range": f"bytes {start}-{end - 1}/{len(content)}"}, content[start:end])

    def reply(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.mishap == "cut":
            body, self.close_connection = body[: len(body) // 2], True
        if self.command == "GET":
            self.seen.sent = len(body)
            self.wfile.write(body)

    def log_message(self, *_):
        pass
