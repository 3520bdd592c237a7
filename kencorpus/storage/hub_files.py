"""One file of a dataset on the Hugging Face hub, and ranges of its bytes."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit

from huggingface_hub import constants, get_hf_file_metadata, get_session, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, httpx

from kencorpus.errors import KencorpusError
from kencorpus.storage.hub_requests import TIMEOUT_SECONDS, Retries, explaining

_PREFIX = "hf://datasets/"
_EXPIRED = (401, 403, 410)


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


def stream_range(file: HubFile, start: int, end: int) -> Generator[bytes, None, None]:
    """The bytes from `start` up to `end`, by one request. After a broken connection it goes on where it was."""
    retries = Retries()
    with explaining(file.dataset):
        while start < end:
            with retries.attempt():
                for block in _request_range(file, start, end):
                    start, retries.failures = start + len(block), 0
                    yield block


@lru_cache(maxsize=1024)
def _download_url(file: HubFile, endpoint: str) -> str:
    """The signed address in storage to which the hub points. Using it again spends none of the hub's rate limit."""
    url = hf_hub_url(file.dataset, file.path, repo_type="dataset", revision=file.commit, endpoint=endpoint)
    # By default the hub is asked to describe the file for a Xet client, and gives no such address.
    return get_hf_file_metadata(url, timeout=TIMEOUT_SECONDS, headers={"Accept": "*/*"}).location


def _is_storage(url: str) -> bool:
    return urlsplit(url)[:2] != urlsplit(constants.ENDPOINT)[:2]


def _request_range(file: HubFile, start: int, end: int) -> Iterator[bytes]:
    url = _download_url(file, constants.ENDPOINT)
    headers = build_hf_headers(token=False if _is_storage(url) else None)
    headers |= {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
    with get_session().stream("GET", url, headers=headers, timeout=TIMEOUT_SECONDS) as response:
        if _is_storage(url) and response.status_code in _EXPIRED:
            _download_url.cache_clear()
            raise httpx.ConnectError(f"the storage server answers HTTP {response.status_code}")
        hf_raise_for_status(response)
        is_whole = response.status_code == 200 and end - start == file.size
        if not is_whole and response.headers.get("Content-Range") != f"bytes {start}-{end - 1}/{file.size}":
            raise KencorpusError(
                f"The server did not send the part of {file.address} that was asked for. "
                "Check HF_ENDPOINT and any proxy, or fetch the dataset with `hf download` and name its folder."
            )
        for block in response.iter_bytes():
            start += len(block)
            yield block
    if start != end:
        raise httpx.ReadError("the reply ended early")
