"""Requests to the Hugging Face hub: bounded retries, and messages for its refusals. huggingface_hub holds the token."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import sleep

from huggingface_hub import errors
from huggingface_hub.utils import httpx, parse_ratelimit_headers

from kencorpus.errors import InputError, KencorpusError

TIMEOUT_SECONDS = 60
PAUSES = (1, 2, 4, 8, 15, 30)  # seconds before each retry

_LONGEST_PAUSE = 330  # the hub counts requests in windows of five minutes
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_LOST_CONNECTION = (httpx.TimeoutException, httpx.NetworkError, httpx.RemoteProtocolError)
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"


class Retries:
    """Counts failures in a row. A `with retries.attempt():` block that fails for a passing cause pauses, and ends."""

    def __init__(self) -> None:
        self.failures = 0

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except (*_LOST_CONNECTION, errors.HfHubHTTPError) as error:
            response = error.response if isinstance(error, errors.HfHubHTTPError) else None
            is_lasting = response is not None and response.status_code not in _PASSING_STATUSES
            if is_lasting or isinstance(error, errors.EgressLimitError) or self.failures == len(PAUSES):
                raise
            asked = 0 if response is None else min(_asked_pause(response), _LONGEST_PAUSE)
            if asked > 10:
                print(f"The hub asks for a pause of {asked} s.", file=sys.stderr)
            sleep(max(asked, PAUSES[self.failures]))
            self.failures += 1


def _asked_pause(response: httpx.Response) -> int:
    limit, after = parse_ratelimit_headers(response.headers), response.headers.get("Retry-After", "")
    if limit and limit.remaining == 0:
        return int(limit.reset_in_seconds) + 1
    return int(after) if after.isdecimal() else 0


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
    if isinstance(error, errors.EgressLimitError):
        return KencorpusError(f"The hub's download limit was reached while reading {dataset}. Finished work is kept.")
    if status in (401, 403):
        return InputError(f"The hub refused access to {dataset} (HTTP {status}). Renew your token: {_LOG_IN}.")
    return KencorpusError(
        f"The hub keeps answering HTTP {status} for {dataset}. Run the build again later: finished work is kept."
    )
