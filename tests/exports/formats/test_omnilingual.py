import io

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

import kencorpus as kc
from kencorpus.exports.formats import omnilingual
from tests.helpers import manifest


@pytest.mark.slow
def test_the_dataset_has_every_clip_and_loses_one_who_withdraws(odd_corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(omnilingual, "_ROWS_IN_A_GROUP", 3)
    about = odd_corpus.export(tmp_path, format="omnilingual", keep="note").record["omnilingual"]
    table = pq.ParquetDataset(tmp_path / about["data"]).read()
    assert table.schema.field("audio_bytes").type == pa.list_(pa.int8())
    assert set(table["split"].to_pylist()) == {"train", "dev", "true-test"}
    stored = {row["id"]: row for row in table.to_pylist()}
    for row in manifest(tmp_path):
        file = np.array(stored[row["id"]]["audio_bytes"], np.int8).tobytes()
        samples, _ = soundfile.read(io.BytesIO(file))
        assert file[:4] == b"fLaC" and np.array_equal(samples, soundfile.read(tmp_path / row["audio_filepath"])[0])
        expected = {"text": row["text"], "note": row.get("note"), "audio_size": len(samples), "language": "kln_Latn"}
        assert {key: stored[row["id"]][key] for key in expected} == expected
    [part] = tmp_path.glob("omnilingual/*/*/split=train/*/part-*.parquet")
    assert pq.read_metadata(part).num_row_groups == 2
    [(corpus, language, hours)] = pl.read_csv(tmp_path / about["hours"], separator="\t").rows()
    assert (corpus, language, round(hours * 3600)) == ("kencorpus", "kln_Latn", 6)

    assert "q" not in (tmp_path / "vocab.json").read_text() and '"h"' in (tmp_path / "vocab.json").read_text()
    kc.withdraw(tmp_path, speaker=["a_b", "Akinyi"])
    left = pq.ParquetDataset(tmp_path / about["data"]).read(["id", "note"])
    assert sorted(left["id"].to_pylist()) == ["a b", "rm -rf x |", "t", "z"]
    assert '"h"' not in (tmp_path / "vocab.json").read_text()
    assert "| withdrawn | the clip or its speaker was withdrawn" in (tmp_path / "datasheet.md").read_text(
        encoding="utf-8"
    )
    assert not kc.verify(tmp_path).failed
