"""Requests to the Hugging Face hub, and messages for its refusals. huggingface_hub holds the token, and retries."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from huggingface_hub import errors
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status, http_backoff

from kencorpus.errors import InputError, KencorpusError

try:
    from huggingface_hub.utils import httpx as httpx
except ImportError:  # before 1.33
    import httpx  # type: ignore[import-not-found, no-redef, unused-ignore]

RETRIES = 6
LOST_CONNECTION = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError)
PATIENCE: dict[str, Any] = {
    "timeout": 60,
    "max_retries": RETRIES,
    "max_wait_time": 30,
    "retry_on_exceptions": LOST_CONNECTION,
    "retry_on_status_codes": (408, 429, 500, 502, 503, 504),
}

_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


def ask_hub(url: str) -> Any:
    """The hub's successful response to a GET. HfApi would wait for ever on a listing that stalls."""
    response = http_backoff("GET", url, headers=build_hf_headers(), **PATIENCE)
    hf_raise_for_status(response)
    return response


@contextmanager
def explaining(dataset: str) -> Iterator[None]:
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
            "Check the network and run the build again: finished work is kept."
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
        return InputError(f"There is no dataset {dataset}, or it is private. Check the name; if private, {_LOG_IN}.")
    if isinstance(error, errors.RevisionNotFoundError):
        return InputError(f"{dataset} has no such revision. Check the branch, tag or commit after the @.")
    if isinstance(error, errors.EntryNotFoundError):
        return InputError(f"{dataset} has no such folder or file. Check the path, and its letter case.")
    if error.response.headers.get("X-Error-Code") == "EgressLimitReached":
        return KencorpusError(f"The hub's download limit was reached while reading {dataset}. Finished work is kept.")
    if status in (401, 403):
        return InputError(f"The hub refused access to {dataset} (HTTP {status}). Renew your token: {_LOG_IN}.")
    return KencorpusError(
        f"The hub keeps answering HTTP {status} for {dataset}. Run the build again later: finished work is kept."
    )
