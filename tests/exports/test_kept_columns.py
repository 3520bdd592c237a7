import datetime
import json

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.errors import InputError
from tests.changing_source import LONG, Recording, save, speakers
from tests.helpers import manifest


@pytest.mark.slow
def test_a_source_s_column_is_written_only_when_kept(odd_build):
    assert [row.get("note") for row in manifest(odd_build.out)] == ["007", "=1+1", "two\nlines", None]
    assert "embedding" not in {*manifest(odd_build.out)[0], *pl.read_parquet_schema(odd_build.out / "clips.parquet")}
    assert not kc.verify(odd_build.out).failed


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Notes", "extra columns are: note"),
        ("embedding", "can identify a speaker"),
        ("vector", "can identify a speaker"),
        ("audio_file", "on this machine"),
        *((name, "another name") for name in ("prompt_mode", "offset", "file_name", "shard_id", "dur", "../x")),
    ],
)
def test_a_column_that_would_do_harm_is_refused(odd_corpus, tmp_path, name, message):
    own = dict.fromkeys(("prompt_mode", "offset", "file_name", "shard_id", "dur", "../x"), 1)
    with pytest.raises(InputError, match=message):
        odd_corpus.with_columns(**own, vector=pl.concat_list("duration", "duration")).export(tmp_path, keep=name)


def test_a_wrong_name_is_refused_before_any_audio_is_read(odd_source, tmp_path, cli):
    assert "no column 'nope'" in cli("build", odd_source, "-o", tmp_path / "out", "--keep", "nope").err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_values_reach_pieces_and_survive_an_edit_of_a_label(tmp_path):
    source = save(tmp_path / "source", [*speakers(2), Recording(12, "Akinyi", name="long", seconds=LONG)])
    own = {"day": datetime.date(2024, 1, 2), "score": 1e-7, "lost": float("nan"), "good": True}
    corpus = kc.scan(source, workers=1).with_columns(**own).segment(ctm=source.with_suffix(".ctm"), max_duration=2.2)
    out = corpus.export(tmp_path / "out", keep=[*own, "speaker"], format="nemo-tarred").out
    rows = manifest(out)
    assert any("parent_id" in row for row in rows) and not kc.verify(out).failed
    assert {(row["day"], row["score"], row["good"], "lost" in row) for row in rows} == {
        ("2024-01-02", 1e-7, True, False)
    }

    def rebuild(**edit):
        lines = [json.dumps(row) + "\n" for row in (rows[0] | edit, *rows[1:])]
        (out / "train.jsonl").write_text("".join(lines))
        return manifest(kc.open(out).export(out).out)[0]

    with pytest.raises(InputError, match="would be lost"):
        rebuild(text="ber ahinya", score=2)
    assert rebuild(text="ber ahinya").items() >= {"text": "ber ahinya", "score": 1e-7}.items()
