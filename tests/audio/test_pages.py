"""The direct page reader gives what was written, and refuses whatever pyarrow refuses."""

import errno
import mmap
import random

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kencorpus.audio import pages
from kencorpus.audio.page_encodings import UnusualPage
from kencorpus.audio.pages import column_cells
from kencorpus.audio.payloads import UnreadableFile, open_shard, shard_payloads
from kencorpus.storage.footers import chunk_span, column_chunks

CHANCE = random.Random(0)
DISTINCT = [CHANCE.randbytes(CHANCE.randrange(300)) for _ in range(40)]
CELLS = [*DISTINCT, None, b"", *[DISTINCT[3]] * 20, *[None] * 20, bytes(5000), None, DISTINCT[0]]
ROWS = [None if cell is None and row % 2 else {"path": "a.wav", "bytes": cell} for row, cell in enumerate(CELLS)]
TABLE = pa.table({"audio": ROWS})
SMALL_PAGES = {"write_batch_size": 7, "data_page_size": 1, "dictionary_pagesize_limit": 2000}


def as_bytes(cells):
    return [cell if cell is None else bytes(cell) for cell in cells]


def directly(path, column="audio.bytes"):
    footer = pq.read_metadata(path)
    with path.open("rb") as file:
        groups = range(footer.num_row_groups)
        return as_bytes(cell for group in groups for cell in column_cells(file, footer, column, group))


def as_a_build_does(path, rows):
    with open_shard(str(path)) as shard:
        found = list(shard_payloads(str(path), shard, "audio.bytes", 0, rows))
    assert [row for row, _ in found] == list(rows)
    return as_bytes(cell for _, cell in found)


def by_pyarrow(path):
    with open_shard(str(path)) as shard:
        cells = shard.read(["audio.bytes"], use_threads=False).flatten()["audio.bytes"].to_pylist()
        # pyarrow passes over a page of an unknown kind, and returns too few rows.
        return cells if len(cells) == shard.metadata.num_rows else "refused"


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd", "gzip", "brotli"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(
    "layout",
    [{}, SMALL_PAGES, {"use_dictionary": False, **SMALL_PAGES}, {"row_group_size": 9, "write_page_checksum": True}],
)
def test_pyarrows_usual_files_are_read_directly(tmp_path, compression, version, layout):
    pq.write_table(TABLE, tmp_path / "a", compression=compression, data_page_version=version, **layout)
    assert directly(tmp_path / "a") == CELLS


def test_polars_files_are_read_directly(tmp_path):
    pl.from_arrow(TABLE).write_parquet(tmp_path / "a")
    assert directly(tmp_path / "a") == CELLS


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_a_flat_column_that_cannot_be_null_is_read_directly(tmp_path, version):
    schema = pa.schema([pa.field("audio", pa.large_binary(), nullable=False)])
    pq.write_table(pa.table([DISTINCT], schema=schema), tmp_path / "a", data_page_version=version)
    assert directly(tmp_path / "a", "audio") == DISTINCT


@pytest.mark.parametrize(
    "layout",
    [{"compression": "lz4"}, {"use_dictionary": False, "column_encoding": "DELTA_LENGTH_BYTE_ARRAY", **SMALL_PAGES}],
)
def test_unusual_files_are_left_to_pyarrow(tmp_path, layout):
    pq.write_table(TABLE, tmp_path / "a", **layout)
    with pytest.raises(UnusualPage):
        directly(tmp_path / "a")
    assert as_a_build_does(tmp_path / "a", range(len(CELLS))) == CELLS


def test_pyarrow_goes_on_from_the_first_unusual_page(tmp_path, monkeypatch):
    pq.write_table(TABLE, tmp_path / "a", **SMALL_PAGES)
    real, calls = pages._cells, []

    def failing(*arguments):
        calls.append(arguments)
        if len(calls) > 3:
            raise UnusualPage
        return real(*arguments)

    monkeypatch.setattr(pages, "_cells", failing)
    assert as_a_build_does(tmp_path / "a", range(1, 70, 3)) == CELLS[1:70:3]
    assert len(calls) == 4


def test_a_disk_that_cannot_be_mapped_is_read(tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.ENODEV, "No such device")

    monkeypatch.setattr(mmap, "mmap", refuse)
    pq.write_table(TABLE, tmp_path / "a")
    assert directly(tmp_path / "a") == CELLS


@pytest.mark.parametrize("compression", ["none", "snappy"])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_cells_outlast_their_file(tmp_path, compression, version):
    path, noise = tmp_path / "a", [CHANCE.randbytes(9000) for _ in range(3)]
    layout = {"compression": compression, "data_page_version": version, "use_dictionary": False}
    pq.write_table(pa.table({"audio": noise}), path, **layout)
    with path.open("rb") as file:
        cells = list(column_cells(file, pq.read_metadata(path), "audio", 0))
    path.write_bytes(bytes(path.stat().st_size))
    assert as_bytes(cells) == noise


def test_a_page_that_fails_its_checksum_is_refused(tmp_path):
    path = tmp_path / "a"
    pq.write_table(TABLE, path, write_page_checksum=True, compression="none")
    path.write_bytes(path.read_bytes().replace(DISTINCT[7], DISTINCT[7][::-1]))
    with pytest.raises(UnreadableFile, match="CRC"):
        as_a_build_does(path, range(len(CELLS)))


def outcome(read, *arguments):
    try:
        return read(*arguments)
    except UnreadableFile:
        return "refused"


def mangled_files(path, seed, count):
    """Yield after each of `count` mutations of the audio's pages, whose cells are tiny so that most hit structure."""
    chance = random.Random(seed)
    cells = [chance.choice([None, {"bytes": None}, {"bytes": bytes([chance.randrange(9)] * 2)}]) for _ in range(30)]
    layout = {
        "compression": chance.choice(["none", "snappy", "zstd", "gzip"]),
        "data_page_version": chance.choice(["1.0", "2.0"]),
        "use_dictionary": chance.random() < 0.5,
    }
    pq.write_table(pa.table({"audio": cells}), path, **layout, **chance.choice([{}, SMALL_PAGES]))
    whole, span = path.read_bytes(), chunk_span(pq.read_metadata(path).row_group(0).column(0))
    for _ in range(count):
        mangled = bytearray(whole)
        for _ in range(chance.choice([1, 1, 3])):
            place = chance.randrange(*span)
            mangled[place] = chance.choice([chance.randrange(256), mangled[place] ^ 1 << chance.randrange(8)])
        path.write_bytes(mangled)
        yield


@pytest.mark.parametrize("seed", range(8))
def test_a_mangled_page_ends_as_it_does_in_pyarrow(tmp_path, seed):
    path = tmp_path / "a"
    for _ in mangled_files(path, seed, 100):
        assert outcome(as_a_build_does, path, range(30)) == outcome(by_pyarrow, path)


@pytest.mark.parametrize(("column", "row_group"), [("audio.bytes", 1), ("sound.bytes", 0)])
def test_a_shard_that_lost_the_listed_audio_is_refused(tmp_path, column, row_group):
    pq.write_table(TABLE, path := str(tmp_path / "a"))
    with pytest.raises(UnreadableFile, match="it has no"), open_shard(path) as shard:
        list(shard_payloads(path, shard, column, row_group, [0]))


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
def test_a_footer_on_which_pyarrow_would_abort_is_refused(tmp_path, good, bad):
    path = tmp_path / "a"
    pq.write_table(pa.table({"audio": [{"bytes": b"ab"}, None]}), path)
    assert chunk_codecs(path) == ["SNAPPY"]
    path.write_bytes(path.read_bytes().replace(good, bad))
    assert outcome(chunk_codecs, path) == outcome(as_a_build_does, path, range(2)) == "refused"
