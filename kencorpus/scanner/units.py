"""Divides rows into units of work, runs them, and reads the bytes of each unit's audio.

A unit is safe to run twice and writes only whole files. That allows resuming, local workers and Dask alike.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import groupby, starmap
from typing import TypeVar

import polars as pl

from kencorpus.audio.clip_job import Resources
from kencorpus.audio.gathering import Selection
from kencorpus.audio.held import for_a_worker
from kencorpus.audio.payloads import Payload, UnreadableFile, file_payload, file_version, open_shard, shard_payloads
from kencorpus.base.engine import Engine, Result
from kencorpus.errors import BuildRefused, name_some
from kencorpus.scanner.workspace import Workspace

SECONDS_BETWEEN_SAVES = 1800  # of audio, so that a kill loses little even in a huge row group

_MB = 1024**2
_LARGEST_UNIT = 128 * _MB
_UNITS_PER_WORKER = 16  # enough that no worker idles long at the end
_WORKER_OVERHEAD = 350 * _MB
_COST_OF_A_ROW = 50_000  # opening and writing a file, in bytes of audio that take as long
_NOT_WORTH_WORKERS = 100 * _MB  # they take longer to start than this takes to do
_FILE_ORDER = ("audio_file", "row_group", "row_in_group", "audio_channel", "span_start", "key")


@dataclass(slots=True)
class Request:
    """Where one row's audio is."""

    key: str
    audio_file: str
    audio_column: str | None
    row_group: int | None
    row_in_group: int | None
    audio_channel: int | None
    span_start: float | None
    span_end: float | None


_Request = TypeVar("_Request", bound=Request)
_Item = TypeVar("_Item")


def run_in_file_order(
    rows: pl.DataFrame, kind: type[_Request], work: Callable[[list[_Request]], Result], engine: Engine, description: str
) -> list[Result]:
    """The result of `work` for each unit of these rows, which have a column for each field of `kind`.

    A unit is a run of whole blocks. A block is a row group or a file, which can only be read from its start.
    """
    rows = rows.join(_block_sizes(rows), on=["audio_file", "row_group"], how="left", nulls_equal=True).sort(_FILE_ORDER)
    weight = pl.col("bytes").first().fill_null(0) + pl.len().cast(pl.Int64) * _COST_OF_A_ROW
    blocks = rows.group_by("audio_file", "row_group", maintain_order=True).agg(pl.len(), weight=weight)
    weights = blocks["weight"].to_list()
    # pyarrow holds a page both compressed and not, and one page can be a whole row group.
    bytes_per_worker = 2 * max(weights, default=0) + _WORKER_OVERHEAD
    if engine == Engine() and sum(weights) < _NOT_WORTH_WORKERS:
        engine = Engine(workers=1)
    target = min(_LARGEST_UNIT, sum(weights) / (engine.worker_count(bytes_per_worker) * _UNITS_PER_WORKER))
    ranges = sorted(_ranges(blocks["len"].to_list(), weights, target), key=lambda each: -each[0])
    units = [_requests(rows.slice(start, count), kind) for _, start, count in ranges]
    weights = [unit_weight for unit_weight, _, _ in ranges]
    return engine.map(work, units, description=description, weights=weights, bytes_per_worker=bytes_per_worker)


def run_by_length(
    rows: pl.DataFrame,
    kind: type[_Request],
    work: Callable[[list[_Request]], Result],
    engine: Engine,
    description: str,
    resources: Resources,
) -> list[Result]:
    """As `run_in_file_order`, for a model. The longest clips go first, so that a batch has clips of similar length."""
    rows = rows.sort("duration", "key", descending=[True, False])
    batches = [rows[places] for places in in_batches(enumerate(rows["duration"]), resources.batch_seconds)]
    units = [_requests(batch.sort(_FILE_ORDER), kind) for batch in batches]
    weights = [float(batch["duration"].sum()) for batch in batches]
    if resources.gpus:
        engine = Engine(min(resources.gpus, engine.workers or resources.gpus))
    memory = resources.bytes_per_worker
    return engine.map(work, units, description=description, weights=weights, bytes_per_worker=memory)


def in_batches(items: Iterable[tuple[_Item, float]], seconds: float) -> Iterator[list[_Item]]:
    """Takes items with their durations. A batch ends as soon as it has `seconds` of audio.

    >>> list(in_batches([("a", 2), ("b", 2), ("c", 1)], 3))
    [['a', 'b'], ['c']]
    """
    batch = []
    total = 0.0
    for item, duration in items:
        batch.append(item)
        total += duration
        if total >= seconds:
            yield batch
            batch = []
            total = 0.0
    if batch:
        yield batch


def payloads(requests: list[_Request], unreadable: dict[str, str]) -> Iterator[tuple[Payload, list[_Request]]]:
    """Each payload, with the rows that share one channel of it. A file that fails gets a message in `unreadable`."""
    for file, same_file in groupby(requests, key=lambda request: request.audio_file):
        try:
            yield from _payloads_of_file(list(same_file))
        except UnreadableFile as error:
            unreadable[file] = str(error)


def selection_of(requests: Sequence[Request]) -> Selection:
    """What the rows that share a payload need of it."""
    spans = [(each.span_start, each.span_end) for each in requests if each.span_start is not None]
    return Selection(requests[0].audio_channel, spans if len(spans) == len(requests) else None)


def refuse_unreadable(messages: Iterable[str], workspace: Workspace) -> None:
    if distinct := sorted(set(messages)):
        listed = name_some((f"\n  {message}" for message in distinct), 10).replace(", \n", "\n")
        consequence = ", so no manifests were written" if workspace.out else ""
        raise BuildRefused(f"Part of the source cannot be read{consequence}:{listed}")


def _payloads_of_file(requests: list[_Request]) -> Iterator[tuple[Payload, list[_Request]]]:
    first = requests[0]
    if first.audio_column is None or first.row_group is None:
        payload = file_payload(first.audio_file)
        for _, same_channel in groupby(requests, key=lambda request: request.audio_channel):
            yield payload, list(same_channel)
        return
    with open_shard(first.audio_file) as shard:
        for row_group, in_group in groupby(requests, key=lambda request: request.row_group or 0):
            by_row = {row: list(same) for row, same in groupby(in_group, key=lambda request: request.row_in_group or 0)}
            for row, payload in shard_payloads(shard, first.audio_column, row_group, by_row):
                yield payload, by_row[row]
                del payload


def _requests(rows: pl.DataFrame, kind: type[_Request]) -> list[_Request]:
    columns = rows[[field.name for field in fields(kind)]]
    requests = list(starmap(kind, columns.iter_rows()))
    for request in requests:
        request.audio_file = for_a_worker(request.audio_file)
    return requests


def _ranges(block_rows: list[int], weights: list[int], target: float) -> Iterator[tuple[int, int, int]]:
    """The weight, first row and number of rows of each unit."""
    start = rows = total = 0
    for count, weight in zip(block_rows, weights, strict=True):
        if rows and total + weight > target:
            yield total, start, rows
            start += rows
            rows = total = 0
        rows += count
        total += weight
    if rows:
        yield total, start, rows


def _block_sizes(rows: pl.DataFrame) -> pl.DataFrame:
    sizes: list[tuple[str, int | None, int]] = []
    for file, in_shard in rows.select("audio_file", pl.col("row_group").is_not_null()).unique().iter_rows():
        if in_shard:
            # The worker that reads such a shard reports it.
            with suppress(UnreadableFile), open_shard(file) as shard:
                groups = map(shard.metadata.row_group, range(shard.num_row_groups))
                sizes += [(file, index, group.total_byte_size) for index, group in enumerate(groups)]
        elif version := file_version(file):
            sizes.append((file, None, version[0]))
    schema = {"audio_file": pl.String, "row_group": pl.Int64, "bytes": pl.Int64}
    return pl.DataFrame(sizes, schema=schema, orient="row")
