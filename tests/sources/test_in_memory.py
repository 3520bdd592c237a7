import base64
import gc
import json
import pickle
import tempfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kencorpus as kc
from kencorpus.audio.held import for_a_worker
from kencorpus.audio.payloads import file_payload
from kencorpus.errors import InputError
from kencorpus.sources.reader import read_sources
from kencorpus.testing import voice
from tests.helpers import audio_folder, manifests, sound, visible_files

RATE = 16_000
SAME = ("id", "split", "speaker", "raw_text", "language", "source_row", "audio_hash", "duration", "audio_fault")


def rows_with(audio, count=4):
    return [
        {"id": f"c{n}", "audio": audio(n), "Sentence": f"Ber {'a' * (n + 1)}.", "client_id": n, "locale": "luo"}
        | {"subset": "dev" if n == 0 else "train"}
        for n in range(count)
    ]


def samples(number):
    return voice(1.0, number, RATE)


def listed(source, *columns, **options):
    return read_sources(source, **options).rows.select(columns).rows()


def pandas(rows):
    return pd.DataFrame(rows)


def as_columns(rows):
    return {key: [row[key] for row in rows] for key in rows[0]}


@pytest.fixture(scope="module")
def of_a_file(tmp_path_factory):
    shard = tmp_path_factory.mktemp("source") / "clips.parquet"
    pq.write_table(pa.Table.from_pylist(rows_with(sound)), shard)
    return kc.scan(shard).clips.select(SAME).rows()


@pytest.mark.parametrize("make", [list, as_columns, pl.DataFrame, pl.LazyFrame, pa.Table.from_pylist, pandas])
def test_each_kind_of_table_gives_what_a_file_gives(make, of_a_file):
    assert kc.scan(make(rows_with(sound))).clips.select(SAME).rows() == of_a_file
    assert [row[1:3] for row in of_a_file[:2]] == [("validation", "0"), ("train", "1")]


CELLS = {
    "bytes and a path": lambda n: {"bytes": sound(n), "path": "x.wav"},
    "base64": lambda n: base64.b64encode(sound(n)).decode(),
    "floats": lambda n: {"array": (samples(n) / 32768).tolist(), "sampling_rate": RATE},
    "integers": lambda n: {"array": samples(n).tolist(), "sampling_rate": RATE},
    "two channels": lambda n: {"array": [samples(n).tolist()] * 2, "sampling_rate": float(RATE)},
}


@pytest.mark.parametrize("make", [list, pl.DataFrame])
@pytest.mark.parametrize("cell", CELLS)
def test_each_kind_of_cell_gives_the_same_audio(cell, make, of_a_file):
    assert kc.scan(make(rows_with(CELLS[cell]))).clips.select(SAME).rows() == of_a_file


def test_bare_arrays_take_the_rate_of_their_row(of_a_file):
    shapes = [lambda x: x, lambda x: x / np.float32(32768), lambda x: np.stack([x, x], 1), lambda x: x]
    rows = [row | {"sample_rate": np.int64(RATE)} for row in rows_with(lambda n: shapes[n](samples(n)))]
    rows[3]["sample_rate"] = None
    found = kc.scan(rows).clips
    assert found.select(SAME).rows()[:3] == of_a_file[:3]
    assert found["audio_fault"][3] == "decode_error"


@pytest.mark.slow
def test_paths_give_the_build_that_a_list_gives(tmp_path, monkeypatch):
    audio_folder(tmp_path / "data", "train/a.wav", "train/b.wav", "test/c.wav")
    names = ["train/a.wav", "train/b.wav", "test/c.wav", "train/lost.wav"]
    frame = pl.DataFrame({"file": names, "text": ["Ber", "Ber ahinya", "Erokamano", "Oriti"], "spk": [*"aaba"]})
    frame.write_csv(tmp_path / "data/metadata.csv")
    kc.build(tmp_path / "data", tmp_path / "file")
    expected = listed(tmp_path / "data", "id", "split", "audio_file", "audio_fault")
    absolute = [row | {"file": tmp_path / "data" / row["file"]} for row in frame.to_dicts()]
    assert listed(absolute, "id", "split", "audio_file", "audio_fault") == expected
    monkeypatch.chdir(tmp_path / "data")
    kc.build(frame, tmp_path / "frame")
    assert manifests(tmp_path / "frame") == manifests(tmp_path / "file") and len(manifests(tmp_path / "file")) == 2


def test_a_folder_that_only_has_the_name_of_a_split_is_not_one(tmp_path):
    audio_folder(tmp_path / "dev", "clips/a.wav")
    assert listed([{"audio": tmp_path / "dev/clips/a.wav", "text": "Ber"}], "split") == [("train",)]


def test_a_column_may_mix_bytes_paths_and_nothing(tmp_path):
    audio_folder(tmp_path, "a.wav")
    cells = [
        {"bytes": None, "path": str(tmp_path / "a.wav")},
        {"bytes": b"", "path": "b.wav"},
        None,
        {"bytes": sound(3)},
    ]
    found = kc.scan(rows_with(cells.__getitem__)).clips
    assert found["audio_fault"].to_list() == [None, "missing_audio", "missing_audio", None]


def test_the_keys_of_a_dict_are_splits():
    rows = [{"audio": sound(n), "text": "Ber"} for n in range(3)]
    found = listed({"train": rows[:1], "dev": pl.DataFrame(rows[1:2]), "radio": rows[2:]}, "id", "split")
    assert found == [("train-0", "train"), ("dev-0", "validation"), ("radio-0", "radio")]


def test_common_voice_parts_that_repeat_the_splits_are_left_out(tmp_path):
    audio_folder(tmp_path, "a.wav", "b.wav")
    first, second = ({"path": str(tmp_path / name), "sentence": "Ber"} for name in ("a.wav", "b.wav"))
    found = listed({"train": [first], "test": [second], "validated": [first, second]}, "id", "split")
    assert found == [("a", "train"), ("b", "test")]


def test_a_named_pandas_index_is_a_column():
    frame = pandas(rows_with(sound)).iloc[[2, 1]]
    assert listed(frame.set_index(["id", "client_id"]), "id", "speaker") == [("c2", "2"), ("c1", "1")]
    assert listed(frame.drop(columns="id"), "id") == [("table-0",), ("table-1",)]


def test_values_of_mixed_types_become_text():
    rows = [{"audio": sound(0), "text": "Ber", "speaker": each} for each in (7, "Akinyi", float("nan"))]
    assert listed(rows, "speaker") == [("7",), ("Akinyi",), (None,)]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (rows_with(samples), "does not give their sampling rate"),
        (rows_with(lambda n: {"array": samples(n)}), "does not give their sampling rate"),
        (rows_with(lambda n: {"array": np.ones(9, np.uint8), "sampling_rate": RATE}), "uint8, whose scale"),
        ([{"audio": b"RIFF", "maneno": "Ber ahinya"}], "^The table has no column for text.*text=maneno"),
        ({"test": [{"path": "a.wav", "text": "7"}]}, r"^The column 'text' of the table \(test\) holds numbers"),
        ([{"audio": b"RIFF"}, "b.wav"], "Row 1 of the list"),
        ({"audio": b"RIFF", "text": "Ber"}, "a single row, put it in a list"),
        (pl.DataFrame(schema=["audio", "text"]), "The table has no rows"),
        (iter([]), "cannot be of the type list_iterator"),
    ],
)
def test_refusals(source, message):
    with pytest.raises(InputError, match=message):
        kc.scan(source)


@pytest.mark.parametrize("kind", ["int8", "uint8", "uint16"])
def test_samples_of_an_unknown_scale_are_refused_in_a_file_too(tmp_path, kind):
    table = pa.Table.from_pylist(rows_with(lambda n: {"array": np.ones(9, kind), "sampling_rate": RATE}))
    pq.write_table(table, tmp_path / "clips.parquet")
    for source in (table, tmp_path / "clips.parquet"):
        with pytest.raises(InputError, match=f" {kind}, whose scale"):
            read_sources(source)


def test_why_gives_the_row_of_a_table():
    assert "from table, row 0;" in repr(kc.scan(rows_with(sound, 1)).ledger.why("c0"))


@pytest.mark.slow
def test_audits_take_tables_with_and_without_audio():
    rows = [{"audio": sound(n % 2), "text": f"Ber {'a' * (n + 1)}"} for n in range(3)]
    assert kc.audit([rows[:2], rows[2:]])["audio_overlap"].count
    assert kc.audit(pl.DataFrame({"text": ["Ngâ€™ato", "Ber"]}), language="dholuo")["mojibake"].count == 1


def test_a_worker_gets_the_audio_with_its_request_and_a_corpus_keeps_it():
    rows = rows_with(sound)
    corpus = pickle.loads(pickle.dumps(kc.concat(kc.scan(rows[:2]), kc.scan(rows[2:]))))
    gc.collect()
    assert np.array_equal(corpus.audio("c3") * 32768, samples(3))
    location = corpus.clips["audio_file"][3]
    sent = pickle.dumps(for_a_worker(location))
    del corpus
    gc.collect()
    assert file_payload(pickle.loads(sent)) == sound(3)
    with pytest.raises(InputError, match="table in memory, and that table was deleted"):
        file_payload(location)


@pytest.mark.slow
def test_workers_give_the_same_result(of_a_file):
    assert kc.scan(pl.DataFrame(rows_with(CELLS["floats"])), workers=2).clips.select(SAME).rows() == of_a_file


def test_samples_that_are_changed_after_the_scan_are_not_used():
    rows = rows_with(lambda n: {"array": samples(n), "sampling_rate": RATE}, 1)
    corpus = kc.scan(rows)
    rows[0]["audio"]["array"][:] = 0
    with pytest.raises(InputError, match="has changed"):
        corpus.audio("c0")


@pytest.mark.slow
def test_rebuilds_recipes_and_withdrawals(tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    rows, out = rows_with(lambda n: sound(n + 50), 5), tmp_path / "out"
    kc.build(rows[:4], out)
    kc.build(pl.DataFrame(rows[:4]), tmp_path / "again", recipe=out / "recipe.toml")
    assert manifests(tmp_path / "again") == manifests(out)
    assert visible_files(tmp_path / "again")["clips.parquet"] == visible_files(out)["clips.parquet"]

    kc.build(rows[::-1], out)
    measured = [line for part in out.glob(".kencorpus/cache/measurements*/*") for line in part.read_text().splitlines()]
    assert len(measured) == 5  # only the new row was scanned

    gc.collect()
    with pytest.raises(InputError, match="may hold the only audio of 1 clip"):
        kc.build(rows[:4], out)
    kc.withdraw(out, speaker="2")
    kc.build(rows, out)
    assert [clip["id"] for clip in kc.load(out)] == ["c1", "c3", "c4"]
    files = [file for folder in (out, temporary) for file in folder.rglob("*") if file.is_file()]
    holds = [any(samples(n).tobytes()[:2000] in file.read_bytes() for file in files) for n in (51, 52)]
    assert holds == [True, False]


def save(table, folder, split=None):
    """As `save_to_disk` does. tests/extras reads folders that the library itself wrote."""
    folder.mkdir(parents=True)
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": "data.arrow"}], "_split": split}))
    with pa.ipc.new_stream(folder / "data.arrow", table.schema) as file:
        file.write_table(table, max_chunksize=3)
    return folder


def test_a_saved_dataset_is_read_where_it_lies(tmp_path, of_a_file):
    folder = save(pa.Table.from_pylist(rows_with(CELLS["bytes and a path"])), tmp_path / "saved")
    found = kc.scan(folder).clips
    assert found.select(SAME).rows() == of_a_file
    assert found["audio_file"].str.starts_with(f"{folder}/data.arrow#bytes=").all()
    (folder / "data.arrow").write_bytes((folder / "data.arrow").read_bytes()[:-5000])
    with pytest.raises(InputError, match=r"data\.arrow is missing, cut short or damaged"):
        kc.scan(folder)


def test_a_saved_split_goes_by_its_folder_before_its_own_name(tmp_path):
    for number, (name, own) in enumerate({"both/train": "train", "both/test": "train", "alone": "dev"}.items()):
        save(pa.table({"audio": [sound(number)], "text": ["Ber"]}), tmp_path / name, own)
    assert listed(tmp_path / "both", "split") == [("test",), ("train",)]
    assert listed(tmp_path / "both/test", "split") == [("test",)]
    assert listed(tmp_path / "alone", "split") == [("validation",)]


def test_a_list_of_splits_in_a_saved_dataset_applies(tmp_path):
    folder = save(pa.Table.from_pylist(rows_with(sound)).drop_columns("subset"), tmp_path / "saved")
    (folder / "test.txt").write_text("c1\nc2\n")
    assert listed(folder, "split") == [("train",), ("test",), ("test",), ("train",)]
