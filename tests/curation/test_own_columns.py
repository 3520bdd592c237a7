import numpy as np
import polars as pl
import pytest

import kencorpus as kc
from kencorpus.errors import BuildRefused, InputError
from tests.helpers import corpus_of, manifest, speakers_folder


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return kc.scan(speakers_folder(tmp_path_factory.mktemp("own") / "source", 3), workers=1).normalize()


def test_columns_come_as_expressions_lists_or_tables(corpus):
    fewer = corpus.drop(first=pl.col("id") == "c0")
    notes = pl.DataFrame({"id": ["c3"], "note": ["hum"]})
    added = fewer.with_columns(notes, long=pl.col("duration") > 0.6, rank=[5, 4, 3, 2, 1])
    assert added.clips.select("note", "long", "rank").rows()[::3] == [(None, False, None), ("hum", True, 3)]
    assert "note" not in fewer.table.columns


def test_rules_and_slices_can_use_them(corpus, tmp_path):
    measured = corpus.measure(samples=len, peak=lambda samples: np.abs(samples).max())
    assert measured.table["samples"].to_list() == [8000, 16_000] * 3
    assert (20 * measured.table["peak"].log10()).to_list() == pytest.approx(corpus.table["peak_db"].to_list(), abs=0.01)
    sized = measured.with_columns(size=pl.when(pl.col("samples") > 9000).then(pl.lit("big")).otherwise(pl.lit("small")))
    out = sized.drop(mine=(pl.col("size") == "big") & (pl.col("speaker") == "s0")).export(tmp_path / "out").out
    assert kc.open(out).table["size"].to_list() == ["small", "small", "big", "small", "big"]
    hypotheses = {row["id"]: row["text"] for row in manifest(out)}
    assert "big" in repr(kc.score(out / "train.jsonl", hypotheses, by="size"))


@pytest.mark.slow
def test_measuring_in_workers(corpus):
    in_workers = kc.scan(corpus.table["audio_file"][0].removesuffix("c0.wav"), workers=2)
    assert in_workers.measure(samples=lambda samples: samples.size).table["samples"].sum() == 72_000


def test_joining_two_ids_of_one_person_is_on_record_and_shows_their_leak(tmp_path):
    corpus = corpus_of(speaker=["a", "b", "c"], split=["train", "test", "train"], duration=[1.0] * 3)
    joined = corpus.with_columns(speaker=pl.col("speaker").replace("a", "B"))
    edits = joined.ledger.table.filter(action="edit", reason="speaker")
    assert joined.table["speaker"].n_unique() == 2 and ("c0", "a") in edits.select("id", "before").rows()
    assert corpus.audit()["speaker_overlap"].status == "passed"
    assert joined.audit()["speaker_overlap"].status == "failed"
    with pytest.raises(BuildRefused, match="speaker"):
        joined.export(tmp_path / "out")
    dropping = corpus.curate(speaker_overlap="drop").with_columns(speaker=["b", "b", "c"])
    assert dropping.table["id"].to_list() == ["c1", "c2"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda corpus: corpus.with_columns(text=pl.lit("x")), "use a policy"),
        (lambda corpus: corpus.with_columns(pl.col("id") + "x"), "id"),
        (lambda corpus: corpus.with_columns(id=list("abcdef")), "id"),
        (lambda corpus: corpus.with_columns(mine=[1, 2]), "has 2 values"),
        (lambda corpus: corpus.with_columns(mine=pl.col("absent")), "cannot be computed"),
        (lambda corpus: corpus.with_columns(pl.DataFrame({"id": ["c9"], "a": [1]})), "No clip has the id c9"),
        (lambda corpus: corpus.measure(duration=len), "another name"),
        (lambda corpus: corpus.measure(mine=lambda samples: 1 / 0), "failed on the clip c.: ZeroDivisionError"),
    ],
)
def test_what_cannot_be_done(corpus, change, message):
    with pytest.raises(InputError, match=message):
        change(corpus)


def test_a_speaker_s_new_id_reaches_rows_that_come_back(corpus):
    joined = corpus.curate(max_duration=0.7).with_columns(speaker=["s1", "s1", "s2"])
    assert joined.curate(max_duration=30).table["speaker"].to_list() == ["s1"] * 4 + ["s2"] * 2


def test_what_is_said_of_a_cut_clip_reaches_its_pieces(corpus, tmp_path):
    (tmp_path / "words.ctm").write_text("c1 1 0.1 0.1 ber\nc1 1 0.25 0.1 aa\nc1 1 0.7 0.2 ahinya\n")
    cut = corpus.segment(ctm=tmp_path / "words.ctm", max_duration=0.7)
    pieces = cut.with_columns(pl.DataFrame({"id": ["c1"], "speaker": ["s2"]})).clips.filter(parent_id="c1")
    assert set(pieces["speaker"]) == {"s2"}
