"""Divides rows into units of work, and sizes the workers from the shards' footers."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import polars as pl

from kencorpus.audio.payloads import UnreadableFile, file_version, open_shard
from kencorpus.base import journal
from kencorpus.base.engine import Engine, Result, Unit
from kencorpus.errors import BuildRefused, name_some
from kencorpus.ledgers.schema import MEASURED
from kencorpus.scanner.fingerprints import FingerprintStore
from kencorpus.scanner.store import AudioStore
from kencorpus.scanner.units import Request, ScanUnit, scan_unit

MEASUREMENT = {"key": pl.String, **MEASURED}
NEVER = -1.0  # the `convert_up_to` of a row that is only measured

_MB = 1024**2
_LARGEST_UNIT = 128 * _MB
_UNITS_PER_WORKER = 16  # enough that no worker idles long at the end
_WORKER_OVERHEAD = 350 * _MB
_COST_OF_A_ROW = 50_000  # opening and writing a file, in bytes of audio that take as long
_NOT_WORTH_WORKERS = 100 * _MB  # they take longer to start than this takes to do


class Outcome(NamedTuple):
    measurements: pl.DataFrame
    unreadable: list[str]


def run_requests(
    requests: pl.DataFrame,
    engine: Engine,
    description: str,
    store: AudioStore | None,
    measurements: journal.Journal | None = None,
    overwrite: bool = False,
    fingerprints: FingerprintStore | None = None,
) -> Outcome:
    """Scan rows that have the columns of a Request."""
    # With no cache, the workers of a cluster see no folder of ours, and hand their fingerprints back.
    within_reach = fingerprints if measurements or engine.scheduler is None else None

    def unit_of(some: list[Request]) -> ScanUnit:
        return ScanUnit(some, measurements, store, overwrite, within_reach)

    results, unreadable = run_units(requests, engine, description, unit_of, scan_unit)
    if fingerprints:
        for result in results:
            fingerprints.add(result.fingerprints)
    measured = journal.decode(b"".join(result.measurements for result in results), MEASUREMENT)
    return Outcome(measured, [*unreadable, *(message for result in results for message in result.unreadable)])


def run_units(
    requests: pl.DataFrame,
    engine: Engine,
    description: str,
    unit_of: Callable[[list[Request]], Unit],
    work: Callable[[Unit], Result],
) -> tuple[list[Result], list[str]]:
    """The result of each unit of these requests, and a message for each shard that cannot be opened."""
    sizes, unreadable = _block_sizes(requests)
    blocks = requests.join(sizes, on=["audio_file", "row_group"], nulls_equal=True)
    blocks = blocks.sort("audio_file", "row_group", "row_in_group", "span_start", "key")
    totals = blocks.group_by("audio_file", "row_group", maintain_order=True).agg(pl.len(), pl.col("bytes").first())
    weights = (totals["bytes"] + totals["len"].cast(pl.Int64) * _COST_OF_A_ROW).to_list()
    # pyarrow holds a page both compressed and not, and one page can be a whole row group.
    bytes_per_worker = 2 * max(weights, default=0) + _WORKER_OVERHEAD
    if engine == Engine() and sum(weights) < _NOT_WORTH_WORKERS:
        engine = Engine(workers=1)
    target = min(_LARGEST_UNIT, sum(weights) / (engine.worker_count(bytes_per_worker) * _UNITS_PER_WORKER))
    ranges = sorted(_ranges(totals["len"].to_list(), weights, target), key=lambda each: -each.weight)
    rows = blocks.select(Request._fields)
    units = [unit_of(list(map(Request._make, rows.slice(start, count).iter_rows()))) for start, count, _ in ranges]
    weights = [each.weight for each in ranges]
    results = engine.map(work, units, description=description, weights=weights, bytes_per_worker=bytes_per_worker)
    return results, unreadable


def refuse_unreadable(messages: list[str]) -> None:
    if messages:
        listed = name_some((f"\n  {message}" for message in sorted(set(messages))), 10).replace(", \n", "\n")
        raise BuildRefused(f"Part of the source cannot be read, so no manifests were written:{listed}")


class _Range(NamedTuple):
    start: int
    rows: int
    weight: int


def _ranges(block_rows: list[int], weights: list[int], target: float) -> Iterator[_Range]:
    """Runs of whole blocks. A row group or a file is never split, since it can only be read from its start."""
    start = rows = total = 0
    for count, weight in zip(block_rows, weights, strict=True):
        if rows and total + weight > target:
            yield _Range(start, rows, total)
            start, rows, total = start + rows, 0, 0
        rows, total = rows + count, total + weight
    if rows:
        yield _Range(start, rows, total)


def _block_sizes(requests: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    sizes: list[tuple[str, int | None, int]] = []
    unreadable = []
    for file, in_shard in requests.select("audio_file", pl.col("audio_column").is_not_null()).unique().iter_rows():
        if not in_shard:
            version = file_version(file)
            sizes.append((file, None, version[0] if version else 0))
            continue
        try:
            with open_shard(file) as shard:
                groups = map(shard.metadata.row_group, range(shard.num_row_groups))
                sizes += [(file, index, group.total_byte_size) for index, group in enumerate(groups)]
        except UnreadableFile as error:
            unreadable.append(str(error))
    schema = {"audio_file": pl.String, "row_group": pl.Int64, "bytes": pl.Int64}
    return pl.DataFrame(sizes, schema=schema, orient="row"), unreadable
