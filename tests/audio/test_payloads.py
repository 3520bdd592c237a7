"""A shard's cells come back as they were written, and a damaged shard is refused."""

import random
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kencorpus.audio.payloads import UnreadableFile, open_shard, shard_payloads
from kencorpus.base.parquet_footers import column_chunks

CHANCE = random.Random(0)
DISTINCT = [CHANCE.randbytes(CHANCE.randrange(300)) for _ in range(40)]
CELLS = [*DISTINCT, None, b"", *[DISTINCT[3]] * 20, *[None] * 20, bytes(5000), None, DISTINCT[0]]
ROWS = [None if cell is None and row % 2 else {"path": "a.wav", "bytes": cell} for row, cell in enumerate(CELLS)]
TABLE = pa.table({"audio": ROWS})
SMALL_PAGES = {"write_batch_size": 7, "data_page_size": 1, "dictionary_pagesize_limit": 2000}


def as_bytes(cells):
    return [cell if cell is None else bytes(cell) for cell in cells]


def as_a_build_does(path, rows):
    with open_shard(str(path)) as shard:
        found = list(shard_payloads(shard, "audio.bytes", 0, rows))
    assert [row for row, _ in found] == list(rows)
    return as_bytes(cell for _, cell in found)


@pytest.mark.parametrize("layout", [{}, SMALL_PAGES, {"compression": "lz4", "data_page_version": "2.0"}])
def test_the_rows_asked_for_are_read(tmp_path, layout):
    pq.write_table(TABLE, tmp_path / "a", **layout)
    assert as_a_build_does(tmp_path / "a", range(1, len(CELLS), 2)) == CELLS[1::2]


def test_a_page_that_fails_its_checksum_is_refused(tmp_path):
    path = tmp_path / "a"
    pq.write_table(TABLE, path, write_page_checksum=True, compression="none")
    path.write_bytes(path.read_bytes().replace(DISTINCT[7], DISTINCT[7][::-1]))
    with pytest.raises(UnreadableFile, match="CRC"):
        as_a_build_does(path, range(len(CELLS)))


@pytest.mark.parametrize(("column", "row_group"), [("audio.bytes", 1), ("sound.bytes", 0)])
def test_a_shard_that_lost_the_listed_audio_is_refused(tmp_path, column, row_group):
    pq.write_table(TABLE, path := str(tmp_path / "a"))
    with pytest.raises(UnreadableFile, match="it has no"), open_shard(path) as shard:
        list(shard_payloads(shard, column, row_group, [0]))


def chunk_codecs(path):
    with open_shard(str(path)) as shard:
        return [chunk.compression for chunk in column_chunks(shard.metadata, 0)]


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (b"\x05bytes\x15\x02", b"\x05bytes\x15\x03"),  # the codec
        (b"\x25\x02\x18\x05bytes", b"\x25\x00\x18\x05bytes"),  # whether it can be null
    ],
)
def test_a_damaged_footer_does_not_abort_the_process(tmp_path, good, bad):
    path = tmp_path / "a"
    pq.write_table(pa.table({"audio": [{"bytes": b"ab"}, None]}), path)
    assert chunk_codecs(path) == ["SNAPPY"]
    path.write_bytes(path.read_bytes().replace(good, bad))
    # Older versions of pyarrow read such a footer without complaint.
    for read in (chunk_codecs, lambda path: as_a_build_does(path, range(2))):
        with suppress(UnreadableFile):
            assert read(path)
