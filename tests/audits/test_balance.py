import random

import polars as pl
import pytest

import kencorpus as kc
from kencorpus.corpus.audit import audit
from kencorpus.testing import make_clips, make_corpus, write_anv
from tests.audits.makers import audit_of, outcome
from tests.helpers import clip, corpus_of, sound


def shards_of(*nandi_counts, size=9):
    dialects = [name for count in nandi_counts for name in ["Nandi"] * count + ["Kipsigis"] * (size - count)]
    files = [f"train/{row // size:03}.parquet" for row in range(len(dialects))]
    corpus = corpus_of(dialect=dialects, duration=[2.0] * len(dialects))
    return type(corpus)(corpus.clips.with_columns(source_file=pl.Series(files)), corpus.seen, corpus.decisions)


def test_first_shards_78_percent_one_dialect_corpus_50():
    report = shards_of(7, 7, 2, 2).audit()
    assert outcome(report, "shard_order_skew") == ("warning", 1)
    expected = "in the first 2 of 4 shards of train, 78% of the hours are Nandi, compared with 50%"
    assert expected in report["shard_order_skew"].message
    assert report["dialect_balance"].status == "passed"


@pytest.mark.parametrize(("counts", "size"), [((6, 4, 4, 4), 9), ((560, 540, 460, 440), 1000)])
def test_neither_luck_in_a_small_corpus_nor_a_slight_tilt_in_a_large_one_is_skew(counts, size):
    assert shards_of(*counts, size=size).audit()["shard_order_skew"].status == "passed"


def test_a_sorted_list_is_skewed_and_a_shuffled_one_is_not():
    dialects = ["Nandi"] * 100 + ["Kipsigis"] * 100
    assert audit_of(dialect=dialects)["shard_order_skew"].status == "warning"
    assert audit_of(dialect=random.Random(0).sample(dialects, 200))["shard_order_skew"].status == "passed"


@pytest.mark.slow
def test_a_long_clip_is_shown_as_lost_by_type_and_dialect(tmp_path):
    short = clip(0, audio=sound(0, 5), dialect="NANDI", speaker="a", seconds=5)
    long = clip(1, audio=sound(1, 60), dialect="KIPSIGIS", type="unscripted", speaker="b", seconds=60)
    source = write_anv(tmp_path / "in", [short, long])
    built = kc.build(source, tmp_path / "out", max_duration=20)
    for report in (audit(source, max_duration=20), built.report, audit(built.out)):
        lost = report["hours_lost"]
        assert lost.status == "warning"
        assert lost.evidence.rows() == [("too_long", "unscripted", "Kipsigis", 1, 60, 92.3, "c1")]
        assert ("dialect", "Kipsigis", 92.3, 0) in report["curation_skew"].evidence.drop("id").rows()
        assert report["curation_skew"].status == "warning"
    assert outcome(audit(source, max_duration=float("inf")), "hours_lost") == ("passed", 0)


@pytest.mark.slow
def test_an_audit_foresees_exactly_what_a_build_drops(tmp_path):
    faults = [name for name in kc.testing.FAULTS if name not in ("shared_speaker", "webm_audio", "m4a_audio")]
    corpus = kc.scan(make_corpus(tmp_path, 12, faults))
    foreseen, happened = corpus.audit().to_dict()["lost"], corpus.draft().report.to_dict()["lost"]
    assert foreseen == happened
    assert sum(row["clips"] for row in foreseen) == corpus.draft().ledger.rows["dropped"] > 10


def test_balance_is_in_hours_clips_and_speakers():
    report = audit_of(
        dialect=["Nandi"] * 2 + ["Kipsigis"] * 9 + [None],
        duration=[36.0] * 2 + [2.0] * 10,
        speaker=list("aabbbbcccccd"),
    )
    finding = report["dialect_balance"]
    assert (finding.status, finding.message) == (
        "warning",
        "The mix by dialect is uneven: 80% of the hours in train are Nandi. The dialect is unknown for 1 clip.",
    )
    assert finding.evidence.rows()[:2] == [
        ("train", "Nandi", 0.02, 2, 1, 78.3),
        ("train", "Kipsigis", 0.005, 9, 2, 19.6),
    ]


def test_a_test_split_without_a_dialect():
    report = audit_of(dialect=["Nandi", "Kipsigis"] * 8 + ["Nandi"] * 4, split=["train"] * 16 + ["test"] * 4)
    assert (
        report["dialect_balance"].message
        == "The mix by dialect is uneven: 0% of the hours in test are Kipsigis, compared with 50% in train."
    )
    assert report["gender_balance"].status == "not_checked"


def test_any_column_can_be_broken_down():
    columns = {"weight": ["light"] * 40 + ["heavy"] * 40, "split": ["train"] * 40 + ["test"] * 40}
    assert outcome(audit_of(**columns, by="Weight"), "weight_balance") == ("warning", 1)
    assert audit_of(**columns, by=["split", "speaker", "source_file"])["source_file_balance"].status == "passed"
    with pytest.raises(kc.KencorpusError, match=r"no column 'wieght'.*weight"):
        audit_of(**columns, by="wieght")


def test_dominant_speakers():
    crowd = [f"s{number}" for number in range(60)]
    finding = audit_of(speaker=crowd + ["loud"] * 20)["dominant_speakers"]
    assert (finding.status, finding.evidence["speaker"].to_list()) == ("warning", ["loud"])
    assert audit_of(speaker=["a"] * 12 + ["b"] * 8)["dominant_speakers"].status == "passed"


@pytest.mark.slow
@pytest.mark.parametrize(("count", "seed"), [(1, 0), (9, 1), (13, 2), (24, 3), (50, 4), (131, 5)])
def test_a_clean_corpus_raises_no_warning(tmp_path, count, seed):
    corpus = kc.scan(write_anv(tmp_path, make_clips(count, seed=seed, seconds=1), rows_per_shard=10))
    assert corpus.audit().having("warning", "failed") == corpus.draft().report.having("warning", "failed") == []


def test_a_small_sample_does_not_make_a_small_loss_look_large():
    corpus = corpus_of(duration=[10.0] * 100, raw_text=[None] * 5 + ["a b"] * 95).sample(hours=100 / 3600)
    lost = corpus.audit()["hours_lost"]
    assert (lost.status, "5 of 100 clips (5.0% of the hours)" in lost.message) == ("passed", True)


def test_a_type_of_speech_that_rests_on_few_speakers_is_named():
    def finding(tellers):
        speakers = [f"reader{n % 30}" for n in range(60)] + [f"teller{n % tellers}" for n in range(60)]
        return corpus_of(speaker=speakers, type=["read"] * 60 + ["told"] * 60, duration=4.0).audit()["few_voices"]

    assert (finding(4).status, finding(4).count) == ("warning", 1)
    assert "90% of the hours of told speech come from only 4 speakers" in finding(4).message
    assert finding(20).status == "passed"
    assert corpus_of(duration=[20.0] * 20).audit()["few_voices"].status == "not_checked"
