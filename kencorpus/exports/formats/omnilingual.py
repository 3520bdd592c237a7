"""Omnilingual ASR's partitioned parquet dataset, with the dataset card and the table of hours that its recipe needs."""

import math
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from kencorpus.audio.conversion import encode
from kencorpus.base.files import write_atomically
from kencorpus.base.progress import progress
from kencorpus.exports.formats.tarred import assign_shards
from kencorpus.exports.kept_columns import kept_names
from kencorpus.exports.manifests import WAV_HEADER_BYTES, Export, sample_count
from kencorpus.languages import iso_code
from kencorpus.ledgers import total_seconds
from kencorpus.ledgers.schema import TRAIN, UNKNOWN_LANGUAGE, VALIDATION

OMNILINGUAL = "omnilingual"  # the folder, and the key in build.json

_NAME = "kencorpus"  # of the dataset, and of its one corpus
_DATA = f"{OMNILINGUAL}/version=0"
_CARD = f"{OMNILINGUAL}/cards/{_NAME}.yaml"
_HOURS = f"{OMNILINGUAL}/language_distribution_0.tsv"
_CARD_TEXT = f"""name: {_NAME}
dataset_family: mixture_parquet_asr_dataset
dataset_config:
  data: {_DATA}
tokenizer_ref: omniASR_tokenizer_v1
"""
# Omnilingual ASR uses the code of standard Swahili, and kencorpus uses that of the whole language group.
_OMNILINGUAL_CODES = {"swahili": "swh", UNKNOWN_LANGUAGE: "und"}

_ROWS_IN_A_GROUP = 100
_SECONDS_IN_A_GROUP = 4000  # keeps a group of very long test clips within memory
_SECONDS_IN_A_FILE = 4 * 3600


def write_omnilingual(export: Export) -> None:
    names = _split_names(export.splits)
    everything = pl.concat(export.splits.values())
    codes = {name: _language_code(name, rows["text"]) for (name,), rows in everything.group_by("language")}
    kept = kept_names(export.output.keep)
    parts = {}
    hours = []
    for split, rows in export.splits.items():
        rows = rows.with_columns(pl.col("language").replace_strict(codes))
        for (code,), some in rows.sort("language").group_by("language", maintain_order=True):
            seconds = some.select(total_seconds()).item()
            hours += [f"{_NAME}\t{code}\t{seconds / 3600}\n"] if split == TRAIN else []
            folder = export.staging / _DATA / f"corpus={_NAME}/split={names[split]}/language={code}"
            # Omnilingual's recipe shuffles only whole row groups, so the rows are shuffled here.
            shuffled = assign_shards(some, math.ceil(seconds / _SECONDS_IN_A_FILE), export.output.seed)
            for (number,), part in shuffled.group_by("shard_id"):
                parts[folder / f"part-{number}.flac.parquet"] = part

    def write_part(path: Path) -> int:
        _write_part(parts[path], kept, export.out, path)
        return parts[path].height

    with ThreadPoolExecutor(4) as pool, progress("Writing parquet files", everything.height) as advance:
        for written in pool.map(write_part, parts):
            advance(written)
    write_atomically(export.staging / _CARD, _CARD_TEXT)
    write_atomically(export.staging / _HOURS, "corpus\tlanguage\thours\n" + "".join(hours))
    about = {"data": _DATA, "card": _CARD, "hours": _HOURS, "splits": names, "languages": dict(sorted(codes.items()))}
    export.record[OMNILINGUAL] = about


def _split_names(splits: Iterable[str]) -> dict[str, str]:
    """Omnilingual reads `true_test` as the split `true` of the corpus `test`, so a name must not have a `_`.

    >>> _split_names(["train", "validation", "true-test", "true_test"])
    {'train': 'train', 'validation': 'dev', 'true-test': 'true-test', 'true_test': 'true-test-'}
    """
    names: dict[str, str] = {}
    for split in splits:
        name = "dev" if split == VALIDATION else split.replace("_", "-")
        while name in names.values():
            name += "-"
        names[split] = name
    return names


def _language_code(language: str, labels: pl.Series) -> str:
    """The ISO 639-3 code if it is known, and `_Latn` if the labels are in that script.

    >>> [_language_code(name, pl.Series(["ber"])) for name in ("dholuo", "swahili", "luganda", "../my own")]
    ['luo_Latn', 'swh_Latn', 'lug_Latn', 'myown_Latn']
    """
    code = _OMNILINGUAL_CODES.get(language) or iso_code(language) or re.sub(r"_latn$|\W", "", language) or "und"
    is_latin = 2 * labels.str.contains(r"^\P{L}*\p{Latin}").sum() > len(labels)
    return f"{code}_Latn" if is_latin else code


def _write_part(rows: pl.DataFrame, kept: list[str], out: Path, path: Path) -> None:
    import pyarrow.parquet as pq

    tables = (_row_group(group, kept, out) for group in _groups(rows))
    first = next(tables)
    path.parent.mkdir(parents=True, exist_ok=True)
    with pq.ParquetWriter(path, first.schema, compression="none", write_statistics=False) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _groups(rows: pl.DataFrame) -> Iterator[pl.DataFrame]:
    for hundred in rows.iter_slices(_ROWS_IN_A_GROUP):
        numbered = hundred.with_columns(_group=pl.col("duration").cum_sum() // _SECONDS_IN_A_GROUP)
        yield from numbered.partition_by("_group")


def _row_group(rows: pl.DataFrame, kept: list[str], out: Path) -> pa.Table:
    paths = [f"{out}/{name}" for name in rows["audio_filepath"]]
    files = list(map(_as_flac, paths))
    offsets = np.cumsum([0, *map(len, files)], dtype=np.int32)
    columns = {
        "text": pa.array(rows["text"].to_list(), pa.string()),
        "audio_bytes": pa.ListArray.from_arrays(offsets, np.frombuffer(b"".join(files), np.int8)),
        "audio_size": pa.array(map(sample_count, paths), pa.int64()),
    }
    return pa.table(columns | {name: rows[name].to_arrow() for name in ("id", *kept)})


def _as_flac(path: str) -> bytes:
    content = Path(path).read_bytes()
    return content if path.endswith(".flac") else encode(np.frombuffer(content, "<i2", offset=WAV_HEADER_BYTES), "flac")
