import polars as pl

import kencorpus as kc
from kencorpus.audio import measures
from kencorpus.scanner import scan
from kencorpus.testing import write_anv
from tests.helpers import clip


def test_a_build_from_before_a_measure_opens_without_it(tmp_path):
    out = kc.build(write_anv(tmp_path / "source", [clip(0)], language="kalenjin"), tmp_path / "out").out
    pl.read_parquet(out / "clips.parquet").drop("rms_db").write_parquet(out / "clips.parquet")
    assert kc.Ledger.read(out).clips["rms_db"].to_list() == [None]


def test_a_cache_from_before_a_measure_is_not_trusted(tmp_path, monkeypatch):
    source = write_anv(tmp_path / "source", [clip(0)], language="kalenjin")
    with monkeypatch.context() as earlier:
        earlier.setattr(measures, "MEASURES", [])
        earlier.setattr(scan, "MEASURES", [])
        assert kc.scan(source, cache=tmp_path / "cache").table["rms_db"][0] is None
    assert kc.scan(source, cache=tmp_path / "cache").table["rms_db"][0] < 0
