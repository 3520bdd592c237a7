"""Lists a dataset's files on the Hugging Face hub, and lets pyarrow read its shards with nothing written to disk.

pyarrow asks for 64 kB at a time, and reads the small columns one by one across all row groups. So the footer is used to
divide the file: each chunk of audio is streamed, and what lies between two of them is fetched whole and kept.
huggingface_hub holds the token, and retries.
"""

import io
from bisect import bisect_right
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import quote, urlsplit

import pyarrow.parquet as pq
from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff, http_stream_backoff

from kencorpus.base.parquet_footers import chunk_span, column_chunks
from kencorpus.errors import InputError, KencorpusError

try:
    from huggingface_hub.utils import httpx as httpx
except ImportError:  # before 1.33
    import httpx  # type: ignore[import-not-found, no-redef, unused-ignore]

_RETRIES = 6
_LOST_CONNECTION = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError)
RETRY_OPTIONS: dict[str, Any] = {
    "timeout": 60,
    "max_retries": _RETRIES,
    "max_wait_time": 30,
    "retry_on_exceptions": _LOST_CONNECTION,
    "retry_on_status_codes": (408, 429, 500, 502, 503, 504),
}

_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"

_PREFIX = "hf://datasets/"
_EXPIRED = (401, 403, 410)

Span = tuple[int, int]

_LARGEST_CHUNK_KEPT = 8 * 1024**2


@dataclass(frozen=True)
class HubFile:
    """Its `location` says all that a worker needs, so that no request is spent on asking for a size or a version."""

    dataset: str
    commit: str
    path: str
    size: int
    content_hash: str

    @property
    def address(self) -> str:
        return f"{_PREFIX}{self.dataset}@{self.commit}/{self.path}"

    @property
    def location(self) -> str:
        return f"{self.address}#{self.size}:{self.content_hash}"

    @classmethod
    def at(cls, location: str) -> "HubFile":
        address, _, version = location.removeprefix(_PREFIX).rpartition("#")
        dataset, _, rest = address.partition("@")
        commit, _, path = rest.partition("/")
        size, _, content_hash = version.partition(":")
        return cls(dataset, commit, path, int(size), content_hash)


def find_commit(dataset: str, revision: str) -> str:
    url = f"{constants.ENDPOINT}/api/datasets/{dataset}"
    if revision:
        url += f"/revision/{quote(revision, safe='')}"
    with _explaining(dataset):
        return str(_get(f"{url}?expand=sha").json()["sha"])


def list_files(dataset: str, commit: str, folder: str) -> list[HubFile]:
    """Every file in and below a folder, in order of path."""
    tree = f"{constants.ENDPOINT}/api/datasets/{dataset}/tree/{commit}/{quote(folder, safe='')}"
    next_page = f"{tree.rstrip('/')}?recursive=true"
    entries = []
    with _explaining(dataset):
        while next_page:
            page = _get(next_page)
            entries += [entry for entry in page.json() if entry["type"] == "file"]
            next_page = page.links.get("next", {}).get("url")
    entries.sort(key=lambda entry: entry["path"])
    return [HubFile(dataset, commit, entry["path"], entry["size"], entry["oid"]) for entry in entries]


@contextmanager
def opened(location: str) -> Iterator[tuple["_Reader", Any]]:
    """A shard as a file for pyarrow, and its footer."""
    file = HubFile.at(location)
    footer, streamed = _layout(file)
    with _Reader(file, streamed) as reader:
        yield reader, footer


def stream_range(file: HubFile, start: int, end: int) -> Generator[bytes, None, None]:
    """The bytes from `start` up to `end`, by one request. After a broken reply it goes on where it was."""
    failures = 0
    with _explaining(file.dataset):
        while start < end:
            if failures > _RETRIES:
                raise httpx.ConnectError("the storage server sends nothing")
            failures += 1
            for block in _request_range(file, start, end):
                start += len(block)
                failures = 0
                yield block


def _get(url: str) -> Any:
    """The hub's successful response to a GET. HfApi would wait for ever on a listing that stalls."""
    response = http_backoff("GET", url, headers=build_hf_headers(), **RETRY_OPTIONS)
    hf_raise_for_status(response)
    return response


@contextmanager
def _explaining(dataset: str) -> Iterator[None]:
    """Turn the hub's errors into ours. Theirs are left out of the chain, since they can quote signed addresses."""
    try:
        yield
    except errors.OfflineModeIsEnabled:
        raise InputError(f"{dataset} cannot be read while HF_HUB_OFFLINE is set. Unset it.") from None
    except errors.HfHubHTTPError as error:
        raise _refusal(dataset, error) from None
    except httpx.HTTPError as error:
        cause = f"{type(error).__name__}: {error}" if isinstance(error, httpx.ConnectError) else type(error).__name__
        raise KencorpusError(
            f"The connection to the hub keeps failing for {dataset} ({cause}). "
            "Check the network and run the command again. Finished work is kept."
        ) from None


def _refusal(dataset: str, error: errors.HfHubHTTPError) -> KencorpusError:
    status = error.response.status_code
    if isinstance(error, errors.GatedRepoError):
        has_token = "authorization" in error.response.request.headers
        return InputError(
            f"{dataset} is gated, and {'your token has no access to it' if has_token else 'no token was found'}. "
            f"Accept its terms at https://huggingface.co/datasets/{dataset} and wait for approval. "
            f"Then {_LOG_IN}, with a token that may read gated datasets."
        )
    if isinstance(error, errors.RepositoryNotFoundError):
        return InputError(
            f"There is no dataset {dataset}, or it is private. Check the name. If it is private, {_LOG_IN}."
        )
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(f"{dataset} has no such revision. Check the branch, tag or commit after the @.")
    if isinstance(error, errors.EntryNotFoundError):
        return InputError(f"{dataset} has no such folder or file. Check the path, and its letter case.")
    if error.response.headers.get("X-Error-Code") == "EgressLimitReached":
        return KencorpusError(
            f"The hub's download limit was reached while reading {dataset}. "
            "Run the command again later. Finished work is kept."
        )
    if status in (401, 403):
        return InputError(f"The hub refused access to {dataset} (HTTP {status}). Renew your token: {_LOG_IN}.")
    return KencorpusError(
        f"The hub keeps answering HTTP {status} for {dataset}. Run the command again later. Finished work is kept."
    )


class _SignedUrl(str):
    """huggingface_hub logs the address of each request that it retries, and a signature opens a gated file."""

    def __format__(self, _: str) -> str:
        return self.partition("?")[0]


@lru_cache(maxsize=1024)
def _download_url(file: HubFile, endpoint: str) -> str:
    """The signed address in storage to which the hub points. Using it again spends none of the hub's rate limit."""
    url = hf_hub_url(file.dataset, file.path, repo_type="dataset", revision=file.commit, endpoint=endpoint)
    # By default the hub is asked to describe the file for a Xet client, and gives no such address.
    found = get_hf_file_metadata(url, timeout=RETRY_OPTIONS["timeout"], headers={"Accept": "*/*"}, retry_on_errors=True)
    return _SignedUrl(found.location)


def _is_storage(url: str) -> bool:
    return urlsplit(url)[:2] != urlsplit(constants.ENDPOINT)[:2]


def _request_range(file: HubFile, start: int, end: int) -> Iterator[bytes]:
    """As much of the range as one reply brings."""
    url = _download_url(file, constants.ENDPOINT)
    headers = build_hf_headers(token=False if _is_storage(url) else None)
    headers |= {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
    with http_stream_backoff("GET", url, headers=headers, **RETRY_OPTIONS) as response:
        if _is_storage(url) and response.status_code in _EXPIRED:
            _download_url.cache_clear()
            return
        hf_raise_for_status(response)
        is_whole = response.status_code == 200 and end - start == file.size
        if not is_whole and response.headers.get("Content-Range") != f"bytes {start}-{end - 1}/{file.size}":
            raise KencorpusError(
                f"The server did not send the part of {file.address} that was asked for. "
                "Check HF_ENDPOINT and any proxy, or download the dataset with `hf download` and name its folder."
            )
        with suppress(*_LOST_CONNECTION):
            yield from response.iter_bytes()


@lru_cache(maxsize=512)
def _layout(file: HubFile) -> tuple[Any, list[Span]]:
    with _Reader(file, None) as reader:
        footer = pq.read_metadata(reader)
    return footer, _streamed_spans(footer)


def _streamed_spans(footer: Any) -> list[Span]:
    """The chunks of the largest column, and any other that is too large to keep."""
    groups = [column_chunks(footer, index) for index in range(footer.num_row_groups)]
    columns = [list(map(chunk_span, chunks)) for chunks in zip(*groups, strict=True)]
    largest = max(columns, key=lambda spans: sum(end - start for start, end in spans), default=[])
    large = [(start, end) for spans in columns for start, end in spans if end - start > _LARGEST_CHUNK_KEPT]
    return sorted({*largest, *large})


class _Reader(io.RawIOBase):
    """With no `streamed` spans known, each read is a request of its own."""

    def __init__(self, file: HubFile, streamed: Sequence[Span] | None) -> None:
        self._file = file
        self._position = 0
        self._streamed = {start for start, end in streamed or () if start < end}
        edges = {0, file.size, *(edge for span in streamed or () for edge in span)}
        self._edges = None if streamed is None else sorted(edge for edge in edges if 0 <= edge <= file.size)
        self._kept: dict[int, bytes] = {}
        self._stream: Generator[bytes, None, None] | None = None
        self._block, self._block_start = b"", 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1, /) -> bytes:
        end = self._file.size if size < 0 else min(self._position + size, self._file.size)
        output = io.BytesIO()
        while self._position < end:
            self._position += output.write(self._ahead(end)[: end - self._position])
        return output.getvalue()

    def _ahead(self, wanted_end: int) -> memoryview:
        """Some bytes from the current position on."""
        if self._edges is None:
            return memoryview(b"".join(stream_range(self._file, self._position, wanted_end)))
        index = bisect_right(self._edges, self._position)
        start, end = self._edges[index - 1 : index + 1]
        if start in self._streamed:
            return self._next_streamed(end)
        if start not in self._kept:
            self._kept[start] = b"".join(stream_range(self._file, start, end))
        return memoryview(self._kept[start])[self._position - start :]

    def _next_streamed(self, end: int) -> memoryview:
        offset = self._position - self._block_start
        if 0 <= offset < len(self._block):
            return memoryview(self._block)[offset:]
        if self._stream is None or offset != len(self._block):
            self._close_stream()
            self._stream = stream_range(self._file, self._position, end)
        self._block, self._block_start = next(self._stream), self._position
        if self._position + len(self._block) == end:
            next(self._stream, None)  # only a reply read to its end leaves the connection fit for reuse
            self._stream = None
        return memoryview(self._block)

    def _close_stream(self) -> None:
        if self._stream:
            self._stream.close()

    def close(self) -> None:
        self._close_stream()
        super().close()
