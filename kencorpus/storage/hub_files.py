"""The files of a dataset on the Hugging Face hub, and ranges of their bytes."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import quote, urlsplit

from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_stream_backoff

from kencorpus.errors import KencorpusError
from kencorpus.storage.hub_requests import LOST_CONNECTION, PATIENCE, RETRIES, ask_hub, explaining, httpx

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


def find_commit(dataset: str, revision: str) -> str:
    url = f"{constants.ENDPOINT}/api/datasets/{dataset}"
    if revision:
        url += f"/revision/{quote(revision, safe='')}"
    with explaining(dataset):
        return str(ask_hub(f"{url}?expand=sha").json()["sha"])


def list_files(dataset: str, commit: str, folder: str) -> list[HubFile]:
    """Every file in and below a folder, in order of path."""
    tree = f"{constants.ENDPOINT}/api/datasets/{dataset}/tree/{commit}/{quote(folder, safe='')}"
    next_page = f"{tree.rstrip('/')}?recursive=true"
    entries = []
    with explaining(dataset):
        while next_page:
            page = ask_hub(next_page)
            entries += [entry for entry in page.json() if entry["type"] == "file"]
            next_page = page.links.get("next", {}).get("url")
    entries.sort(key=lambda entry: entry["path"])
    return [HubFile(dataset, commit, entry["path"], entry["size"], entry["oid"]) for entry in entries]


def stream_range(file: HubFile, start: int, end: int) -> Generator[bytes, None, None]:
    """The bytes from `start` up to `end`, by one request. After a broken reply it goes on where it was."""
    fruitless = 0
    with explaining(file.dataset):
        while start < end:
            if fruitless > RETRIES:
                raise httpx.ConnectError("the storage server sends nothing")
            fruitless += 1
            for block in _request_range(file, start, end):
                start += len(block)
                fruitless = 0
                yield block


class _SignedUrl(str):
    """huggingface_hub logs the address of each request that it retries, and a signature opens a gated file."""

    def __format__(self, _: str) -> str:
        return self.partition("?")[0]


@lru_cache(maxsize=1024)
def _download_url(file: HubFile, endpoint: str) -> str:
    """The signed address in storage to which the hub points. Using it again spends none of the hub's rate limit."""
    url = hf_hub_url(file.dataset, file.path, repo_type="dataset", revision=file.commit, endpoint=endpoint)
    # By default the hub is asked to describe the file for a Xet client, and gives no such address.
    found = get_hf_file_metadata(url, timeout=PATIENCE["timeout"], headers={"Accept": "*/*"}, retry_on_errors=True)
    return _SignedUrl(found.location)


def _is_storage(url: str) -> bool:
    return urlsplit(url)[:2] != urlsplit(constants.ENDPOINT)[:2]


def _request_range(file: HubFile, start: int, end: int) -> Iterator[bytes]:
    """As much of the range as one reply brings."""
    url = _download_url(file, constants.ENDPOINT)
    headers = build_hf_headers(token=False if _is_storage(url) else None)
    headers |= {"Range": f"bytes={start}-{end - 1}", "Accept-Encoding": "identity"}
    with http_stream_backoff("GET", url, headers=headers, **PATIENCE) as response:
        if _is_storage(url) and response.status_code in _EXPIRED:
            _download_url.cache_clear()
            return
        hf_raise_for_status(response)
        is_whole = response.status_code == 200 and end - start == file.size
        if not is_whole and response.headers.get("Content-Range") != f"bytes {start}-{end - 1}/{file.size}":
            raise KencorpusError(
                f"The server did not send the part of {file.address} that was asked for. "
                "Check HF_ENDPOINT and any proxy, or fetch the dataset with `hf download` and name its folder."
            )
        with suppress(*LOST_CONNECTION):
            yield from response.iter_bytes()
